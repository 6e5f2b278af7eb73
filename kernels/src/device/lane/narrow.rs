//! Rounding decoded values to the output's type. Every NaN becomes the canonical one.

use super::octet::{Octet, constant_bf16x2};
use crate::abi::{FloatType, Generation};
use crate::device::isa::convert::{f32_to_f16, to_bf16x2, to_f16x2};
use crate::device::isa::packed::{max_or_nan_bf16x2, max_or_nan_f16x2};
use crate::device::unroll::{OCTET, unrolled};
use crate::f32_bits::NAN;

const NAN_16: u32 = 0x7fff;

/// A value's bits, with any NaN made the canonical one.
#[inline(always)]
pub fn canonical_bits(value: f32) -> u32 {
    if value.is_nan() { NAN } else { value.to_bits() }
}

/// Rounds to nearest even the `f32`s with these bits, each to a word of its own. A NaN must be the
/// canonical one.
#[inline(always)]
pub fn each(kind: FloatType, bits: [u32; OCTET]) -> [u32; OCTET] {
    let unless_nan = |narrow: fn(u32) -> u32, bits| if bits == NAN { NAN_16 } else { narrow(bits) };
    match kind {
        FloatType::F32 => bits,
        FloatType::F16 => bits.map(|bits| unless_nan(to_f16, bits)),
        FloatType::Bf16 => bits.map(|bits| unless_nan(to_bf16, bits)),
    }
}

#[inline(always)]
fn to_f16(bits: u32) -> u32 {
    f32_to_f16(f32::from_bits(bits)).into()
}

/// Just under half a step carries everything above a tie; the kept part's last bit carries the tie
/// itself when that part is odd.
#[inline(always)]
fn to_bf16(bits: u32) -> u32 {
    bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16
}

/// As many of the values as fill a vector: four of f32, or all eight.
#[inline(always)]
pub fn vector(generation: Generation, kind: FloatType, values: [f32; OCTET]) -> [u32; 4] {
    if kind == FloatType::F32 {
        unrolled(|index| canonical_bits(values[index]))
    } else if generation >= Generation::Ampere {
        canonical_pairs(kind, pairs(kind, values))
    } else {
        let halves = each(kind, values.map(canonical_bits));
        unrolled(|pair| halves[2 * pair] | halves[2 * pair + 1] << 16)
    }
}

/// All eight values.
#[inline(always)]
pub fn octet(generation: Generation, kind: FloatType, values: [f32; OCTET]) -> Octet {
    match kind {
        FloatType::F32 => Octet { kind, words: values.map(canonical_bits) },
        _ => Octet::of_pairs(kind, vector(generation, kind, values)),
    }
}

/// Rounds to a 16-bit type, two values at a time. It needs Ampere, and a NaN may get any bits.
#[inline(always)]
pub fn pairs(kind: FloatType, values: [f32; OCTET]) -> [u32; 4] {
    match kind {
        FloatType::Bf16 => unrolled(|pair| to_bf16x2(values[2 * pair + 1], values[2 * pair])),
        _ => unrolled(|pair| to_f16x2(values[2 * pair + 1], values[2 * pair])),
    }
}

/// Makes each NaN the canonical one, by a maximum with -Inf, below which is nothing. It needs Ampere.
#[inline(always)]
pub fn canonical_pairs(kind: FloatType, pairs: [u32; 4]) -> [u32; 4] {
    match kind {
        FloatType::Bf16 => {
            pairs.map(|pair| max_or_nan_bf16x2(pair, constant_bf16x2(f32::NEG_INFINITY)))
        }
        _ => pairs.map(|pair| max_or_nan_f16x2(pair, 0xfc00_fc00)),
    }
}
