//! Which elements a lane of a dense kernel takes.
//!
//! A warp takes a *run* of 32 units, or 1024 elements. For each slot its lanes take consecutive octets,
//! so that each load and store is of consecutive bytes:
//!
//! ```text
//! elements    0..8    8..16   ...   248..256   256..264   ...   1016..1024
//! lane         0        1             31          0                31
//! slot         0        0              0          1                 3
//! ```
//!
//! In dequantizing, a slot has a vector of values, so f32 has eight slots of four elements.

use super::window::Spans;
use crate::abi::{FloatType, UNIT, WARP};
use crate::device::isa::arithmetic::mul_wide_add;
use crate::device::isa::thread;
use crate::device::unroll::{OCTET, SLOTS, unrolled};

/// A warp's share of a dense kernel's elements.
#[derive(Clone, Copy)]
pub struct Run {
    first_unit: u32,
}

impl Run {
    /// The last warps move back so that they end with the input, which must fill one. They write
    /// again the bytes that another warp does, and so no access needs a bound. That suits only work
    /// that can be repeated: not a sum, and not an output that is also an input.
    pub fn of_thread(len: u64) -> Self {
        let thread = thread::block_index() * thread::block_threads() + thread::thread_in_block();
        Self { first_unit: (thread - thread % WARP).min((len / UNIT) as u32 - WARP) }
    }

    /// How far the run starts into an array of which a unit takes `unit_size`.
    pub fn start(self, unit_size: u32) -> u64 {
        u64::from(self.first_unit) * u64::from(unit_size)
    }

    /// Where this lane's slot is, in an array from `base` of which a unit takes `unit_size` and a slot
    /// `size`.
    pub fn offset(self, base: u64, unit_size: u32, size: u32, slot: usize) -> u64 {
        let of_lane =
            mul_wide_add(self.first_unit, unit_size, mul_wide_add(thread::lane(), size, base));
        of_lane + u64::from(slot as u32 * WARP * size)
    }

    /// The address of a slot's octet, in an array in which an octet takes `size`.
    pub fn octet_in(self, base: u64, size: u32, slot: usize) -> u64 {
        self.offset(base, SLOTS as u32 * size, size, slot)
    }

    /// The number of a slot's octet among all.
    pub fn octet_number(self, slot: usize) -> u64 {
        self.start(SLOTS as u32) + u64::from(thread::lane()) + slot as u64 * u64::from(WARP)
    }

    /// `values` must be aligned to a vector.
    pub fn spans(self, values: u64, kind: FloatType) -> Spans<SLOTS> {
        Spans::Whole(unrolled(|slot| self.octet_in(values, (OCTET * kind.size()) as u32, slot)))
    }
}
