//! The random words of seeded stochastic rounding.

use super::shift::skipping;
use crate::Seed;
use crate::device::isa::arithmetic::permute;
use crate::device::unroll::{OCTET, unrolled};

/// The random halves of eight elements' words, in order.
pub type Halves = [u32; OCTET / 2];

/// The random word of element `index`.
pub fn word(halves: Halves, index: usize) -> u32 {
    permute(halves[index / 2], 0x8000, if index.is_multiple_of(2) { 0x1054 } else { 0x3254 })
}

/// The halves of octet number `octet`, in a stream whose offset is a multiple of eight.
pub fn aligned_halves(seed: Seed, octet: u64) -> Halves {
    seed.halves(octet * OCTET as u64)
}

/// The halves from element `first` on. Only if `is_irregular` may they come from two of the generator's
/// results.
pub fn halves_from(seed: Seed, first: u64, is_irregular: bool) -> Halves {
    let low = seed.halves(first);
    if !is_irregular {
        return low;
    }
    let skipped = seed.skip(first).offset() as u32 % OCTET as u32;
    skipping(low, seed.halves(first + OCTET as u64), 2 * skipped, 2)
}

/// The halves of elements that are `stride` apart, each from a result of its own.
pub fn strided_halves(seed: Seed, first: u64, stride: u64) -> Halves {
    let mut halves = 0_u128;
    for index in 0..OCTET as u64 {
        halves = halves >> 16 | u128::from(seed.word(first + index * stride) >> 16) << 112;
    }
    unrolled(|pair| (halves >> (32 * pair)) as u32)
}
