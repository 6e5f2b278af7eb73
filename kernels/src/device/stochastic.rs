//! Seeded stochastic rounding of elements.

use super::group::squeeze;
use super::{GROUP, ptx, unrolled};
use crate::Seed;
use crate::f32_bits::power_of_two;
use crate::spec::{Encoding, Spec};

/// The random halves of eight elements' words, in order.
pub type Halves = [u32; GROUP / 2];

/// The random word of element `index`.
pub fn word(halves: Halves, index: usize) -> u32 {
    ptx::permute(halves[index / 2], 0x8000, if index.is_multiple_of(2) { 0x1054 } else { 0x3254 })
}

/// The halves of group number `group`, in a stream whose offset is a multiple of eight.
pub fn aligned_halves(seed: Seed, group: u64) -> Halves {
    seed.halves(group * GROUP as u64)
}

/// The halves from element `first` on, which may come from two of the generator's results.
pub fn any_halves(seed: Seed, first: u64) -> Halves {
    let (low, high) = (seed.halves(first), seed.halves(first + GROUP as u64));
    let skipped = seed.skip(first).offset() as u32;
    // Shifts out 4, 2 and 1 halves as `skipped` has those bits, so that no index is a variable.
    let all: [u32; 8] = unrolled(|index| if index < 4 { low[index] } else { high[index - 4] });
    let shifted = |bit: u32, stay: u32, moved: u32| {
        ptx::select_bits((skipped >> bit & 1).wrapping_neg(), moved, stay)
    };
    let six: [u32; 6] = unrolled(|index| shifted(2, all[index], all[index + 2]));
    let five: [u32; 5] = unrolled(|index| shifted(1, six[index], six[index + 1]));
    unrolled(|index| {
        ptx::permute(five[index], five[index + 1], if skipped & 1 == 0 { 0x3210 } else { 0x5432 })
    })
}

/// The halves of elements that are `stride` apart, each from a result of its own.
pub fn strided_halves(seed: Seed, first: u64, stride: u64) -> Halves {
    let mut halves = 0_u128;
    for index in 0..GROUP as u64 {
        halves = halves >> 16 | u128::from(seed.word(first + index * stride) >> 16) << 112;
    }
    unrolled(|pair| (halves >> (32 * pair)) as u32)
}

/// The packed codes of scaled values, as `Spec::round` gives them but stochastic. NaN gives junk.
///
/// Moved down so that the format's subnormals are an `f32`'s, a magnitude's bits are its code and
/// at least 17 bits of the fraction of a step, which are all that a seeded word can carry into.
/// Rounding that product toward zero keeps them exact.
pub fn encode(format: Spec, scaled: [f32; GROUP], ceiling: f32, halves: Halves) -> u64 {
    let floor = -format.value_of(format.negative_ceiling() as u32);
    let sums: [u32; GROUP] = unrolled(|index| {
        let value = scaled[index];
        let held = if format.is_integer() { value.max(floor) } else { value.abs() }.min(ceiling);
        let placed = ptx::mul_toward_zero(held, f32::MIN_POSITIVE * power_of_two(format.bias - 1));
        // The code moves to the top byte, which pushes out any sign, and the word goes below it.
        let selector = if index.is_multiple_of(2) { 0x5104 } else { 0x5324 };
        (placed.to_bits() << (format.mantissa_bits + 1))
            + ptx::permute(halves[index / 2], 0x80, selector)
    });
    let quad = |first: usize| {
        let top_bytes = |words: [u32; GROUP], selector: u32| {
            let pair = |index: usize| ptx::permute(words[index], words[index + 1], selector);
            ptx::permute(pair(first), pair(first + 2), 0x5410)
        };
        with_signs(format, top_bytes(sums, 0x73), top_bytes(scaled.map(f32::to_bits), 0xfb))
    };
    squeeze([quad(0), quad(4)], format)
}

/// Negates each byte of `magnitudes`, which is at most 0x80, whose byte of `signs` is full.
fn with_signs(format: Spec, magnitudes: u32, signs: u32) -> u32 {
    const TOPS: u32 = 0x8080_8080;
    match format.encoding {
        // No byte borrows from 0x80, and flipping that bit back leaves the two's complement.
        Encoding::Integer => ptx::select_bits(signs, (TOPS - magnitudes) ^ TOPS, magnitudes),
        // Adding 0x7f reaches the top bit of every byte but zero, and never passes it.
        Encoding::NanForNegativeZero => magnitudes | signs & (magnitudes + !TOPS) & TOPS,
        _ => magnitudes | signs & (format.sign_mask() as u32 * 0x0101_0101),
    }
}
