//! The largest magnitudes of square blocks, in a thread block that holds a whole tile.
//!
//! Each team has four neighbouring rows, so a warp has eight. Shared memory gets a word for each warp and
//! each block along its rows. A square is as many warps high as it is lanes wide, so each of a block's
//! lanes reads one of its words. With 16x16:
//!
//! ```text
//!                      columns 0..16     columns 16..32
//! warp 0, rows 0..8    lane 0 reads      lane 2 reads
//! warp 1, rows 8..16   lane 1 reads      lane 3 reads
//! ```

use super::reduce::across;
use crate::abi::{Constants, LANES_ACROSS, WARP};
use crate::device::isa::{shared, thread};

/// A square's largest magnitude, for this lane's place in the tile and for that in its transpose.
///
/// # Safety
/// All `SQUARE_THREADS` must call this, once, with `SQUARE_BYTES` of shared memory. The lanes' places
/// must be from `tile::neighbouring_rows`.
pub unsafe fn amax_bits(constants: &Constants, of_lane: u32) -> [u32; 2] {
    let (lanes, warp) = (constants.block.lanes(), thread::thread_in_block() / WARP);
    // In units of eight, a lane's row is its warp, and its column its place in the team.
    let (col, first) = (thread::lane() % LANES_ACROSS, |eights: u32| eights & !(lanes - 1));
    let offset = |row: u32, col: u32| 4 * (row * LANES_ACROSS + first(col));
    // SAFETY: by the caller's promise. Each word has one writer, and is read after the barrier.
    unsafe {
        let of_team = across(of_lane, 1, lanes, u32::max);
        let of_warp = of_team.max(thread::lane_xor(of_team, LANES_ACROSS, WARP));
        if thread::lane() == first(col) {
            shared::store32(offset(warp, col), [of_warp]);
        }
        thread::barrier();
        [offset(first(warp) + col - first(col), col), offset(col, warp)]
            .map(|offset| across(shared::load32(offset)[0], 1, lanes, u32::max))
    }
}
