//! Which elements a lane of a patch kernel takes.
//!
//! Each cell is an octet, or in dequantizing a vector, and `tN.S` is slot `S` of thread `N`. With 64
//! threads:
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

use super::window::{Corner, Place, Places};
use crate::abi::{LANES_ACROSS, PatchShape, Values};
use crate::device::isa::thread;

/// The patch's corner, and the places of a lane that has `per_slot` elements in each slot.
pub fn of_thread(shape: PatchShape, values: &Values, per_slot: u32) -> (Corner, Places) {
    let (thread, threads) = (thread::thread_in_block(), thread::block_threads());
    let (row, across, apart) = match shape {
        PatchShape::Row => (0, thread, Place { row: 0, col: threads * per_slot }),
        PatchShape::Stack => (
            thread / LANES_ACROSS,
            thread % LANES_ACROSS,
            Place { row: threads / LANES_ACROSS, col: 0 },
        ),
    };
    let corner = Corner::of_thread_block(values, shape.size(threads, per_slot));
    (corner, Places { first: Place { row, col: across * per_slot }, apart })
}
