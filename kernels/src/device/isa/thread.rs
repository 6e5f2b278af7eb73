//! A thread's position, and its exchanges with the rest of its warp and thread block.

use core::arch::{asm, nvptx};

use crate::abi::WARP;

/// The number of this thread block.
pub fn block_index() -> u32 {
    // SAFETY: this only reads a special register.
    unsafe { nvptx::_block_idx_x() as u32 }
}

/// The number of thread blocks.
pub fn grid_blocks() -> u32 {
    // SAFETY: this only reads a special register.
    unsafe { nvptx::_grid_dim_x() as u32 }
}

/// The number of threads in a thread block.
pub fn block_threads() -> u32 {
    // SAFETY: this only reads a special register.
    unsafe { nvptx::_block_dim_x() as u32 }
}

/// This thread's index in its thread block.
pub fn thread_in_block() -> u32 {
    // SAFETY: this only reads a special register.
    unsafe { nvptx::_thread_idx_x() as u32 }
}

/// This thread's index in its warp.
pub fn lane() -> u32 {
    thread_in_block() % WARP
}

/// This thread's index in the grid.
pub fn thread_index() -> u64 {
    u64::from(block_index()) * u64::from(block_threads()) + u64::from(thread_in_block())
}

/// Defines an exchange among aligned sets of `width` lanes, a power of two.
macro_rules! shuffle {
    ($(#[$meta:meta])* $name:ident, $mode:literal) => {
        $(#[$meta])*
        ///
        /// # Safety
        /// All 32 lanes of the warp must make the same call.
        pub unsafe fn $name(value: u32, lane: u32, width: u32) -> u32 {
            let result;
            // SAFETY: every lane that the mask names takes part, by the caller's promise.
            unsafe {
                asm!(
                    concat!("shfl.sync.", $mode, ".b32 {}, {}, {}, {}, 0xffffffff;"),
                    out(reg32) result, in(reg32) value, in(reg32) lane, in(reg32) (WARP - width) << 8 | 0x1f,
                    options(nostack),
                )
            };
            result
        }
    };
}

shuffle! {
    /// The value of the lane whose number is this one's xor `lane`.
    lane_xor, "bfly"
}
shuffle! {
    /// The value of the set's lane number `lane`.
    from_lane, "idx"
}
shuffle! {
    /// The value of the lane that is `lane` above, or this one's own past the end of the set.
    lane_above, "down"
}

/// # Safety
/// Every thread of the thread block must make the same call.
pub unsafe fn barrier() {
    // SAFETY: by the caller's promise. This form does not need the warp to have converged.
    unsafe { asm!("barrier.sync 0;", options(nostack)) };
}
