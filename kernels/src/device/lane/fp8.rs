//! The two FP8 formats that the hardware converts, and what else their instructions serve.

use super::octet::Pairs;
use crate::Format;
use crate::abi::Generation;
use crate::device::isa::arithmetic::{join_halves, permute};
use crate::device::isa::convert::{from_e4m3x2, from_e5m2x2, to_e4m3x2, to_e5m2x2};
use crate::device::isa::packed::mul_f16x2;
use crate::device::unroll::{OCTET, unrolled};
use crate::spec::Spec;

const E4M3: Spec = Format::E4m3fn.spec();
const E5M2: Spec = Format::E5m2.spec();

/// Whether the format is exactly one of those two. Any other FP8 is converted in software.
#[inline(always)]
pub fn is_native(format: Spec) -> bool {
    (format == E4M3) | (format == E5M2)
}

/// The native format with the mantissa of this one, which must be native or FP6. Its lowest binades,
/// subnormals included, are an FP6 format's scaled by a power of two, so its conversion rounds for both.
#[inline(always)]
pub fn carrier(format: Spec) -> Spec {
    if format.mantissa_bits == E4M3.mantissa_bits { E4M3 } else { E5M2 }
}

/// The codes of eight values in a native format, four to a word. It needs Ada.
#[inline(always)]
pub fn encode(values: [f32; OCTET], format: Spec) -> [u32; 2] {
    match format.mantissa_bits == E4M3.mantissa_bits {
        true => by_pairs(values, to_e4m3x2),
        false => by_pairs(values, to_e5m2x2),
    }
}

/// Eight bytes, four to a word, from an instruction that converts a high value and a low one.
#[inline(always)]
pub fn by_pairs(values: [f32; OCTET], convert: impl Fn(f32, f32) -> u16) -> [u32; 2] {
    let pair = |first: usize| convert(values[first + 1], values[first]);
    unrolled(|word| join_halves(pair(4 * word), pair(4 * word + 2)))
}

/// Eight codes of a native format, as f16. A NaN may have any bits.
#[inline(always)]
pub fn decode(generation: Generation, format: Spec, codes: u64) -> Pairs {
    let two = |pair: usize| (codes >> (16 * pair)) as u16;
    // Each of two codes as the high byte of a half.
    let raised = |pair: usize| {
        let selector = if pair.is_multiple_of(2) { 0x1404 } else { 0x3424 };
        permute((codes >> (pair / 2 * 32)) as u32, 0, selector)
    };
    match (generation >= Generation::Ada, format.mantissa_bits == E4M3.mantissa_bits) {
        (true, true) => unrolled(|pair| from_e4m3x2(two(pair))),
        (true, false) => unrolled(|pair| from_e5m2x2(two(pair))),
        (false, true) => unrolled(|pair| raised_e4m3_to_f16(raised(pair))),
        // E5M2 is the high byte of an f16.
        (false, false) => unrolled(raised),
    }
}

/// With its fields in an f16's, a code reads as its value over 2^8, subnormals too. That leaves the
/// exponent's top bit clear. Adding one to a magnitude carries into that bit only from NaN's, which is
/// all ones, and setting it then makes an f16 NaN.
///
/// ```text
/// raised   s eeee mmm 00000000
/// placed   s n eeee mmm 0000000     n: the carry
/// ```
#[inline(always)]
fn raised_e4m3_to_f16(raised: u32) -> u32 {
    const TWO_TO_THE_8: u32 = 0x5c00_5c00;
    let magnitudes = raised >> 1 & 0x3f80_3f80;
    let carries = (magnitudes + 0x0080_0080) & 0x4000_4000;
    mul_f16x2(raised & 0x8000_8000 | magnitudes | carries, TWO_TO_THE_8)
}
