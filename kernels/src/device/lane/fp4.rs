//! Encoding E2M1 with no conversion instruction.
//!
//! Its code as a function of the scaled magnitude `y` is `min(2y, y + 2, y/2 + 4, 7)` rounded to
//! nearest even: each line is exact on its own binades and too high on the others.
//!
//! Rounding never reorders, so each line can be rounded first, by an FMA onto a magic number whose
//! last bit is worth one code. That bit is a quarter, so that no slope overflows.

use super::octet::{Pairs, constant_bf16x2, splat_bf16x2};
use crate::device::isa::arithmetic::{fma, permute};
use crate::device::isa::packed::{fma_bf16x2, min_positive_bf16x2, min_u16x2, mul_bf16x2};
use crate::device::unroll::{OCTET, unrolled};

const CODE: f32 = 0.25;
const SLOPES: [f32; 3] = [2.0 * CODE, CODE, 0.5 * CODE];
const INTERCEPTS: [f32; 3] = [0.0, 2.0 * CODE, 4.0 * CODE];
const CEILING: f32 = 7.0 * CODE;

const MAGNITUDES: u32 = 0x7fff_7fff;

/// The packed codes of the values times `factor`, a power of two.
#[inline(always)]
pub fn from_f32(values: [f32; OCTET], factor: f32) -> u32 {
    const MAGIC: f32 = CODE * (1 << 23) as f32;
    let slopes = SLOPES.map(|slope| factor * slope);
    // Each word's low byte is a magnitude's code.
    let codes: [u32; OCTET] = unrolled(|index| {
        let line = |line: usize| fma(values[index].abs(), slopes[line], MAGIC + INTERCEPTS[line]);
        line(0).min(line(1)).min(line(2)).min(MAGIC + CEILING).to_bits()
    });
    let every_other = |words: [u32; OCTET], first: usize, selector: u32| {
        let pair = |index: usize| permute(words[index], words[index + 2], selector);
        permute(pair(first), pair(first + 4), 0x5410)
    };
    let nibbles = |first| {
        let signs = every_other(values.map(f32::to_bits), first, 0xfb);
        with_signs(every_other(codes, first, 0x40), signs)
    };
    nibbles(0) + (nibbles(1) << 4)
}

/// Encodes FP4 from bf16, two values at a time. It needs Ampere. bf16 has f32's range and its arithmetic
/// keeps subnormals, so scaling in it is as exact.
#[inline(always)]
pub fn from_bf16(pairs: Pairs, factor: f32) -> u32 {
    // At least 2^-127 * 2^-3, which a bf16 holds as a subnormal.
    let slopes = SLOPES.map(|slope| mul_bf16x2(splat_bf16x2(factor), constant_bf16x2(slope)));
    from_magnitudes(pairs.map(|pair| pair & MAGNITUDES), slopes, pairs)
}

/// The packed codes of scaled values, by way of bf16. It needs Hopper.
///
/// Each is first rounded to odd: truncated, with its last bit set if that was inexact. bf16 has more
/// than two bits beyond E2M1's, so rounding that again gives what rounding once would (Boldo and
/// Melquiond, "Emulation of FMA and correctly rounded sums").
#[inline(always)]
pub fn through_bf16(scaled: [f32; OCTET]) -> u32 {
    let halves = |selector: u32| -> Pairs {
        unrolled(|pair| {
            permute(scaled[2 * pair].to_bits(), scaled[2 * pair + 1].to_bits(), selector)
        })
    };
    let (kept, dropped) = (halves(0x7632), halves(0x5410));
    let magnitudes =
        unrolled(|pair| kept[pair] & MAGNITUDES | min_u16x2(dropped[pair], 0x0001_0001));
    from_magnitudes(magnitudes, SLOPES.map(constant_bf16x2), kept)
}

/// The packed codes of bf16 magnitudes, by lines of these `slopes`, with the signs of `signed`.
#[inline(always)]
fn from_magnitudes(magnitudes: Pairs, slopes: [u32; 3], signed: Pairs) -> u32 {
    const MAGIC: f32 = CODE * (1 << 7) as f32;
    let codes = magnitudes.map(|pair| {
        let line =
            |line: usize| fma_bf16x2(pair, slopes[line], constant_bf16x2(MAGIC + INTERCEPTS[line]));
        let lowest = min_positive_bf16x2(min_positive_bf16x2(line(0), line(1)), line(2));
        min_positive_bf16x2(lowest, constant_bf16x2(MAGIC + CEILING))
    });
    // Four codes, one to a byte, in the order 0, 2, 1, 3.
    let four = |first: usize| {
        let magnitudes = permute(codes[first], codes[first + 1], 0x6240);
        with_signs(magnitudes, permute(signed[first], signed[first + 1], 0xfbd9))
    };
    let (low, high) = (four(0), four(2));
    permute(low, high, 0x5410) + (permute(low, high, 0x7632) << 4)
}

/// Sets the sign in each byte of `magnitudes` whose byte of `signs` is full.
#[inline(always)]
fn with_signs(magnitudes: u32, signs: u32) -> u32 {
    magnitudes | signs & 0x0808_0808
}
