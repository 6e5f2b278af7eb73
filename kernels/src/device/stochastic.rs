//! Seeded stochastic rounding of elements.

use super::{GROUP, ptx, unrolled};
use crate::Seed;
use crate::f32_bits::power_of_two;
use crate::spec::Spec;

/// The random words of eight consecutive elements.
pub type Words = [u32; GROUP];

#[inline(always)]
fn words(halves: [u32; 4]) -> Words {
    unrolled(|index| {
        ptx::permute(halves[index / 2], 0x8000, if index % 2 == 0 { 0x1054 } else { 0x3254 })
    })
}

/// The words of group number `group`, in a stream whose offset is a multiple of eight.
#[inline(always)]
pub fn aligned_words(seed: Seed, group: u64) -> Words {
    words(seed.halves(group * GROUP as u64))
}

/// The words from element `first` on, which may come from two of the generator's results.
#[inline(always)]
pub fn any_words(seed: Seed, first: u64) -> Words {
    let (low, high) = (seed.halves(first), seed.halves(first + GROUP as u64));
    let skipped = seed.skip(first).offset() as u32;
    // Shifts out 4, 2 and 1 halves as `skipped` has those bits, so that no index is a variable.
    let all: [u32; 8] = unrolled(|index| if index < 4 { low[index] } else { high[index - 4] });
    let shifted = |bit: u32, stay: u32, moved: u32| {
        ptx::select_bits((skipped >> bit & 1).wrapping_neg(), moved, stay)
    };
    let six: [u32; 6] = unrolled(|index| shifted(2, all[index], all[index + 2]));
    let five: [u32; 5] = unrolled(|index| shifted(1, six[index], six[index + 1]));
    words(unrolled(|index| {
        ptx::permute(five[index], five[index + 1], if skipped & 1 == 0 { 0x3210 } else { 0x5432 })
    }))
}

/// The words of elements that are `stride` apart, each from a result of its own.
#[inline(always)]
pub fn strided_words(seed: Seed, first: u64, stride: u64) -> Words {
    let mut halves = 0_u128;
    for index in 0..GROUP as u64 {
        halves = halves >> 16 | u128::from(seed.word(first + index * stride) >> 16) << 112;
    }
    words(unrolled(|pair| (halves >> (32 * pair)) as u32))
}

/// `Spec::round`, but stochastic. The word must be a seeded one, which has only 17 bits that count.
///
/// Moved down so that the format's subnormals are an `f32`'s, a magnitude's bits are its code and
/// at least 17 bits of the fraction of a step. Rounding that product toward zero keeps them exact.
#[inline(always)]
pub fn round(format: Spec, scaled: f32, ceiling: f32, word: u32) -> u32 {
    let floor = -format.value_of(format.negative_ceiling() as u32);
    let magnitude = if format.is_integer() {
        scaled.max(floor).min(ceiling).abs()
    } else {
        scaled.abs().min(ceiling)
    };
    let placed = ptx::mul_toward_zero(magnitude, f32::MIN_POSITIVE * power_of_two(format.bias - 1));
    let code = (placed.to_bits() + (word >> (32 - format.dropped_bits()))) >> format.dropped_bits();
    if format.is_integer() {
        (if scaled.is_sign_negative() { code.wrapping_neg() } else { code })
            & format.code_mask() as u32
    } else {
        format.with_sign_of(scaled, code)
    }
}
