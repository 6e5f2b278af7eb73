//! Counts conflicts between lanes over the banks of shared memory.
//!
//! There are 32 banks, which take turns word by word, and each serves one word at a time to all the lanes
//! that want it. Accesses of 8 bytes are served half a warp at a time, and those of 16 a quarter.

use std::collections::BTreeSet;

use crate::alu::{LANES, Lanes, lanes};
use crate::parse::{Action, Space};
use crate::registers::Registers;

const BANKS: u64 = 32;

/// The turns that an instruction takes beyond the least.
pub fn of_action(action: &Action, registers: &Registers, active: u32) -> usize {
    let (base, offset, size, active) = match *action {
        Action::Load { space: Space::Shared, outs: ref words, bytes, base, offset, .. }
        | Action::Store { space: Space::Shared, inputs: ref words, bytes, base, offset } => {
            (base, offset, words.len() * bytes, active)
        }
        Action::LoadMatrices { ref outs, base, offset } => {
            (base, offset, 16, u32::MAX >> (LANES - 8 * outs.len()))
        }
        _ => return 0,
    };
    conflicts(&registers[base].map(|address| address.wrapping_add(offset)), size, active)
}

pub fn conflicts(addresses: &Lanes, size: usize, active: u32) -> usize {
    let words = size.div_ceil(4);
    let in_part = |part: usize| {
        let own = lanes(active).filter(|lane| lane * words / LANES == part);
        let wanted: BTreeSet<u64> =
            own.flat_map(|lane| (addresses[lane] / 4..).take(words)).collect();
        let of_bank = |bank| wanted.iter().filter(|&word| word % BANKS == bank).count();
        (0..BANKS).map(of_bank).max().unwrap_or(0).saturating_sub(1)
    };
    (0..words).map(in_part).sum()
}
