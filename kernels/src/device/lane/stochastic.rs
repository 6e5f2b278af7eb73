//! An octet's codes, rounded stochastically.

use super::pack::squeeze;
use super::random::Halves;
use crate::device::isa::arithmetic::{mul_toward_zero, permute, select_bits};
use crate::device::unroll::{OCTET, unrolled};
use crate::f32_bits::power_of_two;
use crate::spec::{Encoding, Spec};

/// The packed codes of scaled values, as `Spec::round` gives them but stochastic. NaN gives junk.
///
/// Moved down so that the format's subnormals are an `f32`'s, a magnitude's bits are its code and
/// at least 17 bits of the fraction of a step, which are all that a seeded word can carry into.
/// Rounding that product toward zero keeps them exact.
pub fn encode(format: Spec, scaled: [f32; OCTET], ceiling: f32, halves: Halves) -> u64 {
    let floor = -format.value_of(format.negative_ceiling() as u32);
    let held = match format.is_integer() {
        true => scaled.map(|value| value.max(floor).min(ceiling)),
        false => scaled.map(|value| value.abs().min(ceiling)),
    };
    let sums: [u32; OCTET] = unrolled(|index| {
        let placed =
            mul_toward_zero(held[index], f32::MIN_POSITIVE * power_of_two(format.bias - 1));
        // The code moves to the top byte, which pushes out any sign, and the word goes below it.
        let selector = if index.is_multiple_of(2) { 0x5104 } else { 0x5324 };
        (placed.to_bits() << (format.mantissa_bits + 1))
            + permute(halves[index / 2], 0x80, selector)
    });
    let four = |first: usize| {
        let top_bytes = |words: [u32; OCTET], selector: u32| {
            let pair = |index: usize| permute(words[index], words[index + 1], selector);
            permute(pair(first), pair(first + 2), 0x5410)
        };
        with_signs(format, top_bytes(sums, 0x73), top_bytes(scaled.map(f32::to_bits), 0xfb))
    };
    squeeze([four(0), four(4)], format.bits)
}

/// Negates each byte of `magnitudes`, which is at most 0x80, whose byte of `signs` is full.
fn with_signs(format: Spec, magnitudes: u32, signs: u32) -> u32 {
    const TOPS: u32 = 0x8080_8080;
    match format.encoding {
        // No byte borrows from 0x80, and flipping that bit back leaves the two's complement.
        Encoding::Integer => select_bits(signs, (TOPS - magnitudes) ^ TOPS, magnitudes),
        // Adding 0x7f reaches the top bit of every byte but zero, and never passes it.
        Encoding::NanForNegativeZero => magnitudes | signs & (magnitudes + !TOPS) & TOPS,
        _ => magnitudes | signs & (format.sign_mask() as u32 * 0x0101_0101),
    }
}
