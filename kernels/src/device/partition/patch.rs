//! Which elements a lane of a patch kernel takes.
//!
//! Each cell is an octet, or in dequantizing a vector, or in a search a block, and `tN.S` is slot `S`
//! of thread `N`. With 64 threads:
//!
//! ```text
//! Row      t0.0 t1.0 ... t63.0   t0.1 ... t63.1   t0.2 ... t63.2   t0.3 ... t63.3
//!
//! Stack    row 0     t0.0  t1.0 ... t15.0
//!          row 1    t16.0 t17.0 ... t31.0
//!          ...
//!          row 4     t0.1  t1.1 ... t15.1
//!          ...
//!          row 15   t48.3 t49.3 ... t63.3
//! ```

use super::window::{Corner, Place, Places, Rest};
use crate::abi::{LANES_ACROSS, PatchShape, Values, WARP};
use crate::device::isa::thread;

/// The matrix from the patch's corner on, and the places of a lane that has `per_slot` elements in each
/// slot.
pub fn of_thread(shape: PatchShape, values: &Values, per_slot: u32) -> (Rest, Places) {
    let corner = Corner::of_thread_block(values, shape.size(thread::block_threads(), per_slot));
    (corner.within(values.rows, values.cols), places(shape, per_slot))
}

pub fn places(shape: PatchShape, per_slot: u32) -> Places {
    let (thread, threads) = (thread::thread_in_block(), thread::block_threads());
    match shape {
        PatchShape::Row => Places {
            first: Place { row: 0, col: thread * per_slot },
            apart: Place { row: 0, col: threads * per_slot },
            neighbours: WARP,
        },
        PatchShape::Stack => Places::down(
            thread / LANES_ACROSS,
            thread % LANES_ACROSS * per_slot,
            threads / LANES_ACROSS,
        ),
    }
}
