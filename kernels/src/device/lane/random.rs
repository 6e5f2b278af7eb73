//! The random words of seeded stochastic rounding.

use crate::Seed;
use crate::device::isa::arithmetic::{permute, select_bits};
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

/// The halves from element `first` on, which may come from two of the generator's results.
pub fn any_halves(seed: Seed, first: u64) -> Halves {
    let (low, high) = (seed.halves(first), seed.halves(first + OCTET as u64));
    let skipped = seed.skip(first).offset() as u32;
    // Shifts out 4, 2 and 1 halves as `skipped` has those bits, so that no index is a variable.
    let all: [u32; 8] = unrolled(|index| if index < 4 { low[index] } else { high[index - 4] });
    let shifted = |bit: u32, stay: u32, moved: u32| {
        select_bits((skipped >> bit & 1).wrapping_neg(), moved, stay)
    };
    let six: [u32; 6] = unrolled(|index| shifted(2, all[index], all[index + 2]));
    let five: [u32; 5] = unrolled(|index| shifted(1, six[index], six[index + 1]));
    unrolled(|index| {
        permute(five[index], five[index + 1], if skipped & 1 == 0 { 0x3210 } else { 0x5432 })
    })
}

/// The halves of elements that are `stride` apart, each from a result of its own.
pub fn strided_halves(seed: Seed, first: u64, stride: u64) -> Halves {
    let mut halves = 0_u128;
    for index in 0..OCTET as u64 {
        halves = halves >> 16 | u128::from(seed.word(first + index * stride) >> 16) << 112;
    }
    unrolled(|pair| (halves >> (32 * pair)) as u32)
}
