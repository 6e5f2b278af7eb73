//! A thread's position, and its exchanges with the rest of its warp and thread block.

use core::arch::{asm, nvptx};

pub use super::shuffle::{from_lane, lane_above, lane_xor};
use crate::abi::WARP;

/// The number of this thread block.
pub fn block_index() -> u32 {
    // SAFETY: this only reads a special register.
    unsafe { nvptx::_block_idx_x() as u32 }
}

/// The number of this thread block's row of the grid.
pub fn grid_row() -> u32 {
    // SAFETY: this only reads a special register.
    unsafe { nvptx::_block_idx_y() as u32 }
}

/// The number of thread blocks in a row of the grid.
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

/// # Safety
/// Every thread of the thread block must make the same call.
pub unsafe fn barrier() {
    // SAFETY: by the caller's promise. This form does not need the warp to have converged.
    unsafe { asm!("barrier.sync 0;", options(nostack)) };
}
