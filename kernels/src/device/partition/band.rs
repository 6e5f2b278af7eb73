//! Which elements a lane of a band kernel takes.
//!
//! A *band* is a thread block's share of rows that are so short that a warp holds one or more. Each cell
//! is an octet, and `tN.S` is slot `S` of thread `N`. With two lanes to a row:
//!
//! ```text
//! row 0    t0.0 t1.0   t0.1 t1.1   t0.2 t1.2   t0.3 t1.3
//! row 1    t2.0 t3.0   t2.1 t3.1   t2.2 t3.2   t2.3 t3.3
//! ```

use super::window::{Corner, Place, Places, Rest};
use crate::abi::{OCTET, Values};
use crate::device::isa::thread;

/// The matrix from this lane's row on, and the lane's places.
pub fn of_thread(values: &Values) -> (Rest, Places) {
    let lanes = values.per_row as u32;
    let corner = Corner { row: thread::thread_index() >> (lanes - 1).count_ones(), col: 0 };
    let places = Places {
        first: Place { row: 0, col: (thread::lane() & (lanes - 1)) * OCTET as u32 },
        apart: Place { row: 0, col: lanes * OCTET as u32 },
        neighbours: lanes,
    };
    (corner.within(values.rows, values.cols), places)
}
