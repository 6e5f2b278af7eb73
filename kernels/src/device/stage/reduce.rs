//! Combining values across lanes and warps.

use crate::abi::WARP;
pub use crate::device::isa::shuffle::across;
use crate::device::isa::{shared, thread};
use crate::device::lane::peak::PeakForm;

/// Merges two peaks between lanes that differ in `bit`: the lane without it ends with both lanes'
/// first, and the other with both lanes' second. That is one shuffle where two reductions take two.
///
/// # Safety
/// The whole warp must call this.
pub unsafe fn share_out(form: PeakForm, [first, second]: [u32; 2], bit: u32) -> u32 {
    let (kept, sent) = if thread::lane() & bit == 0 { (first, second) } else { (second, first) };
    // SAFETY: by the caller's promise.
    form.merge(kept, unsafe { thread::lane_xor(sent, bit, WARP) })
}

/// The largest of a thread block's values.
///
/// # Safety
/// Every thread of the thread block must call this, once, with a word of shared memory for each warp.
pub unsafe fn thread_block_max(value: u32) -> u32 {
    let last_warp = thread::block_threads() / WARP - 1;
    // SAFETY: by the caller's promise. Each warp's word is written before the barrier, and read after.
    unsafe {
        let of_warp = across(value, 1, WARP, u32::max);
        if thread::lane() == 0 {
            shared::store32(4 * (thread::thread_in_block() / WARP), [of_warp]);
        }
        thread::barrier();
        across(shared::load32(4 * thread::lane().min(last_warp))[0], 1, WARP, u32::max)
    }
}
