//! From packed codes to values, by the fastest way that a generation has.

use super::class::with_encoding;
use super::octet::{Pairs, constant_bf16x2, splat_bf16x2, widen_bf16, widen_f16};
use super::{fp8, narrow};
use crate::Scale;
use crate::abi::{Constants, FloatType, Generation};
use crate::device::isa::arithmetic::permute;
use crate::device::isa::packed::mul_bf16x2;
use crate::device::unroll::{OCTET, unrolled};
use crate::f32_bits::{BIAS, power_of_two};
use crate::scaler::Method;
use crate::spec::{Encoding, Spec};

/// The values of eight packed codes of any format, in software.
#[inline(always)]
pub fn in_software(format: Spec, codes: u64) -> [f32; OCTET] {
    let unpacked = |bits: u32| unrolled(|index| (codes >> (bits * index as u32)) as u32);
    let codes: [u32; OCTET] = match format.bits {
        4 => unpacked(4),
        6 => unpacked(6),
        _ => unpacked(8),
    };
    with_encoding(format, |format| match format.encoding {
        Encoding::Finite | Encoding::Integer => codes.map(|code| format.finite_value(code)),
        _ => codes.map(|code| f32::from_bits(format.decode(code, Scale::ONE))),
    })
}

/// As many of the lowest packed codes as fill a vector, each times `step`.
#[inline(always)]
pub fn vector(constants: &Constants, codes: u64, step: f32) -> [u32; 4] {
    let Constants { generation, values: kind, format, method, .. } = *constants;
    let has_pairs = generation >= Generation::Ampere;
    // Writing f32 needs each value alone, so decoding FP4 and FP6 in pairs would gain nothing.
    let is_short_float = (format.encoding == Encoding::Finite) & (format.bits < 8);
    let values = if has_pairs & is_short_float & (kind != FloatType::F32) {
        let pairs = match format.bits {
            4 => to_bf16(Spec { bits: 4, ..format }, codes),
            _ => to_bf16(Spec { bits: 6, ..format }, codes),
        };
        if (kind == FloatType::Bf16) & (method == Method::PowerOfTwo) {
            // bf16 holds both factors, so this rounds their product once.
            let scaled = pairs.map(|pair| mul_bf16x2(pair, splat_bf16x2(step)));
            return narrow::canonical_pairs(FloatType::Bf16, scaled);
        }
        widen_bf16(pairs)
    } else if has_pairs & fp8::is_native(format) {
        widen_f16(fp8::decode(generation, format, codes))
    } else {
        in_software(format, codes)
    };
    narrow::vector(generation, kind, values.map(|value| value * step))
}

/// Eight codes of FP4 or FP6, decoded as `Spec::finite_value` does, but two at a time.
#[inline(always)]
fn to_bf16(format: Spec, codes: u64) -> Pairs {
    // A word in which a code's sign is the top bit of a byte, and that byte's number.
    let align = |index: u32| {
        let first = if format.bits == 4 { 0 } else { index / 4 * 4 };
        let end = format.bits * (index - first + 1);
        let word = (codes >> (format.bits * first)) as u32;
        (word << (end.next_multiple_of(8) - end), end.div_ceil(8) - 1)
    };
    let fields = 0x8000 | (format.magnitude_mask() as u32) << (7 - format.mantissa_bits);
    unrolled(|pair| {
        let ((low, low_byte), (high, high_byte)) =
            (align(2 * pair as u32), align(2 * pair as u32 + 1));
        // Each byte, sign-extended to a half, so that the shift leaves the sign on top.
        let extended = permute(low, high, 0xc480 + low_byte * 0x0011 + high_byte * 0x1100);
        let placed = (extended << format.exponent_bits()) & (fields * 0x0001_0001);
        mul_bf16x2(placed, constant_bf16x2(power_of_two(BIAS - format.bias)))
    })
}
