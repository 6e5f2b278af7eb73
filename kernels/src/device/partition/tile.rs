//! Which elements a lane of a tile kernel takes.
//!
//! Sixteen lanes, a *team*, span the tile's 128 columns with an octet each. A tile has 32 *tasks* of
//! four rows, which the teams take in turn. By rows, task `n` has rows that are 32 apart, as swizzling
//! brings together. By columns it has four neighbouring rows of the transpose, so that one load from
//! shared memory serves all four slots.
//!
//! ```text
//!            by rows       by columns      lane 0    lane 1    ...   lane 15
//! slot 0     row n         row 4n          0..8      8..16           120..128
//! slot 1     row n + 32    row 4n + 1      0..8      8..16           120..128
//! slot 2     row n + 64    row 4n + 2      0..8      8..16           120..128
//! slot 3     row n + 96    row 4n + 3      0..8      8..16           120..128
//! ```

use super::window::{Corner, Places, Rest};
use crate::abi::{LANES_ACROSS, OCTET, SLOTS, TILE, Values};
use crate::device::isa::thread;

pub const SIDE: u32 = TILE as u32;
pub const TASKS: u32 = SIDE / SLOTS;

/// The matrix from the tile's corner on.
pub fn rest(values: &Values) -> Rest {
    Corner::of_thread_block(values, (SIDE, SIDE)).within(values.rows, values.cols)
}

/// The number of this lane's team.
pub fn team() -> u32 {
    thread::thread_in_block() / LANES_ACROSS
}

/// The teams in the thread block.
pub fn teams() -> u32 {
    thread::block_threads() / LANES_ACROSS
}

/// The column at which this lane's octets start.
pub fn first_col() -> u32 {
    thread::thread_in_block() % LANES_ACROSS * OCTET as u32
}

pub fn by_rows(task: u32) -> Places {
    Places::down(task, first_col(), TASKS)
}

/// Places in the tile's transpose, or of square blocks in either.
pub fn neighbouring_rows(task: u32) -> Places {
    Places::down(task * SLOTS, first_col(), 1)
}
