//! Combining values across lanes, rounds and warps.

use super::group::Group;
use super::{ROUNDS, WARP, ptx, unrolled};

/// Combines a value across each aligned set of `lanes`, nearest first. Each gets the result. Sets
/// of `done` lanes must agree already.
///
/// # Safety
/// The whole warp must call this.
pub unsafe fn across(
    mut value: u32,
    done: u32,
    lanes: u32,
    combine: impl Fn(u32, u32) -> u32,
) -> u32 {
    unrolled::<(), 5>(|step| {
        if (done..lanes).contains(&(1 << step)) {
            // SAFETY: by the caller's promise.
            value = combine(value, unsafe { ptx::lane_xor(value, 1 << step, WARP) });
        }
    });
    value
}

/// Merges the peaks of two rounds between lanes that differ in `bit`: the one without it gets the
/// first round's, and the other the second's. That is one shuffle where two reductions take two.
///
/// # Safety
/// The whole warp must call this.
pub unsafe fn share_out<G: Group>([first, second]: [u32; 2], bit: u32) -> u32 {
    let (kept, sent) = if ptx::lane() & bit == 0 { (first, second) } else { (second, first) };
    // SAFETY: by the caller's promise.
    G::merge(kept, unsafe { ptx::lane_xor(sent, bit, WARP) })
}

/// The bits of the largest magnitude in all of a lane's rounds.
pub fn amax_bits<G: Group>(groups: &[G; ROUNDS]) -> u32 {
    let [a, b, c, d] = unrolled(|round| groups[round].peak());
    G::amax_bits(G::merge(G::merge(a, b), G::merge(c, d)))
}

/// The largest of a thread block's values.
///
/// # Safety
/// Every thread of the block must call this, once, with a word of shared memory for each warp.
pub unsafe fn block_max(value: u32) -> u32 {
    let last_warp = ptx::block_threads() / WARP - 1;
    // SAFETY: by the caller's promise. Each warp's word is written before the barrier, and read after.
    unsafe {
        let of_warp = across(value, 1, WARP, u32::max);
        if ptx::lane() == 0 {
            ptx::store_shared32(4 * (ptx::thread_in_block() / WARP), [of_warp]);
        }
        ptx::barrier();
        across(ptx::load_shared32(4 * ptx::lane().min(last_warp))[0], 1, WARP, u32::max)
    }
}
