//! Which elements a lane of a dense kernel takes.

use super::wide::{Wide, load_group};
use super::{GROUP, ROUNDS, WARP, ptx, unrolled};
use crate::internal::UNIT;

/// A lane's share of a dense kernel's input. A warp takes 32 *units* of 32 elements, and in each
/// round its lanes take consecutive groups.
#[derive(Clone, Copy)]
pub struct Run {
    first_unit: u32,
}

impl Run {
    /// The last warps move back so that they end with the input, which must fill one. They write
    /// again the bytes that another warp does, and so no access needs a bound.
    pub fn of_thread(len: u64) -> Self {
        let thread = ptx::block_index() * ptx::block_threads() + ptx::thread_in_block();
        Self { first_unit: (thread - thread % WARP).min((len / UNIT) as u32 - WARP) }
    }

    /// How far the warp's share starts into an array of which a unit takes `unit_size`.
    pub fn start(self, unit_size: u32) -> u64 {
        u64::from(self.first_unit) * u64::from(unit_size)
    }

    /// Where this lane's share of a round is, in an array from `base` of which a unit takes `unit_size`
    /// and a lane `size` at a time.
    pub fn offset(self, base: u64, unit_size: u32, size: u32, round: usize) -> u64 {
        base + self.start(unit_size)
            + u64::from(ptx::lane() * size)
            + round as u64 * u64::from(WARP * size)
    }

    /// The same for an array in which a group takes `size`.
    pub fn group_in(self, base: u64, size: u32, round: usize) -> u64 {
        self.offset(base, ROUNDS as u32 * size, size, round)
    }

    /// Starts all loads before any is used.
    ///
    /// # Safety
    /// `values` must be aligned to 16 bytes, and hold the input.
    pub unsafe fn load<W: Wide>(self, values: u64) -> [W::Group; ROUNDS] {
        unrolled(|round| {
            let address = self.group_in(values, GROUP as u32 * W::BYTES as u32, round);
            // SAFETY: groups are whole vectors from an aligned start.
            W::group(unsafe { load_group::<W>(address, true) })
        })
    }
}
