//! What sm_90 adds: FP8 conversion in hardware, and arithmetic on two bf16 in a register.
//!
//! bf16 has f32's range, and its arithmetic keeps subnormals, so scaling in it is as exact.

use super::group::{Group, Lines, Pairs, encode_any, is_fp4, squeeze, with_fp4_signs};
use super::ptx::{self, instruction};
use super::wide::Wide;
use super::{GROUP, unrolled};
use crate::Format;
use crate::f32_bits::{BIAS, power_of_two};
use crate::spec::Spec;

instruction! {
    /// The larger magnitude, or NaN if either is. The sign is junk.
    fn larger_magnitude_f32(a: u32 = reg32, b: u32 = reg32) -> u32 = reg32,
    "max.NaN.xorsign.abs.f32 {}, {}, {};"
}
instruction! {
    /// [`larger_magnitude_f32`] on each half.
    fn larger_magnitude_bf16x2(a: u32 = reg32, b: u32 = reg32) -> u32 = reg32,
    "max.NaN.xorsign.abs.bf16x2 {}, {}, {};"
}
instruction! {
    /// [`larger_magnitude_bf16x2`] for f16.
    fn larger_magnitude_f16x2(a: u32 = reg32, b: u32 = reg32) -> u32 = reg32,
    "max.NaN.xorsign.abs.f16x2 {}, {}, {};"
}
instruction! {
    /// Holds a magnitude to a positive limit, and keeps the sign.
    fn clamp_f32(value: f32 = reg32, limit: f32 = reg32) -> f32 = reg32,
    "min.xorsign.abs.f32 {}, {}, {};"
}
instruction! {
    /// [`clamp_f32`] on each half.
    fn clamp_bf16x2(value: u32 = reg32, limit: u32 = reg32) -> u32 = reg32,
    "min.xorsign.abs.bf16x2 {}, {}, {};"
}
instruction! {
    fn min_u16x2(a: u32 = reg32, b: u32 = reg32) -> u32 = reg32, "min.u16x2 {}, {}, {};"
}
instruction! {
    /// The larger of each half, or the canonical NaN if either is a NaN.
    fn max_or_nan_f16x2(a: u32 = reg32, b: u32 = reg32) -> u32 = reg32, "max.NaN.f16x2 {}, {}, {};"
}
instruction! {
    /// [`max_or_nan_f16x2`] for bf16.
    fn max_or_nan_bf16x2(a: u32 = reg32, b: u32 = reg32) -> u32 = reg32, "max.NaN.bf16x2 {}, {}, {};"
}
instruction! {
    fn from_e4m3x2(codes: u16 = reg16) -> u32 = reg32, "cvt.rn.f16x2.e4m3x2 {}, {};"
}
instruction! {
    fn from_e5m2x2(codes: u16 = reg16) -> u32 = reg32, "cvt.rn.f16x2.e5m2x2 {}, {};"
}
instruction! {
    fn mul_bf16x2(a: u32 = reg32, b: u32 = reg32) -> u32 = reg32, "mul.rn.bf16x2 {}, {}, {};"
}
instruction! {
    fn fma_bf16x2(a: u32 = reg32, b: u32 = reg32, c: u32 = reg32) -> u32 = reg32,
    "fma.rn.bf16x2 {}, {}, {}, {};"
}
instruction! {
    fn to_f16x2(high: f32 = reg32, low: f32 = reg32) -> u32 = reg32, "cvt.rn.f16x2.f32 {}, {}, {};"
}
instruction! {
    fn to_bf16x2(high: f32 = reg32, low: f32 = reg32) -> u32 = reg32, "cvt.rn.bf16x2.f32 {}, {}, {};"
}
instruction! {
    fn to_e4m3x2(high: f32 = reg32, low: f32 = reg32) -> u16 = reg16,
    "cvt.rn.satfinite.e4m3x2.f32 {}, {}, {};"
}
instruction! {
    fn to_e5m2x2(high: f32 = reg32, low: f32 = reg32) -> u16 = reg16,
    "cvt.rn.satfinite.e5m2x2.f32 {}, {}, {};"
}
instruction! {
    /// Written out, because `ptxas` folds this form into the conversions that feed it.
    fn join_halves(low: u16 = reg16, high: u16 = reg16) -> u32 = reg32, "mov.b32 {}, {{{}, {}}};"
}

/// A constant that bf16 holds exactly, in both halves.
const fn constant_bf16x2(value: f32) -> u32 {
    (value.to_bits() >> 16) * 0x0001_0001
}

/// [`constant_bf16x2`] for a value known only at run time.
pub fn splat_bf16x2(value: f32) -> u32 {
    let high = (value.to_bits() >> 16) as u16;
    join_halves(high, high)
}

/// The FP8 format with the same mantissa, if any. Its lowest binades, subnormals included, are
/// `format`'s scaled by [`carrier_factor`], so its conversion rounds for both.
pub fn carrier(format: Spec) -> Option<Spec> {
    match format.mantissa_bits {
        3 => Some(Format::E4m3fn.spec()),
        2 => Some(Format::E5m2.spec()),
        _ => None,
    }
}

fn carrier_factor(format: Spec, fp8: Spec) -> f32 {
    power_of_two(format.bias - fp8.bias)
}

pub fn encode_f32_through_fp8(values: [f32; GROUP], format: Spec, fp8: Spec, factor: f32) -> u64 {
    if format == fp8 {
        return convert(unrolled(|index| values[index] * factor), format, fp8);
    }
    // At least 2^-127 * 2^-12, which an f32 holds as a subnormal.
    let factor = factor * carrier_factor(format, fp8);
    let limit = format.max() * carrier_factor(format, fp8);
    convert(unrolled(|index| clamp_f32(values[index] * factor, limit)), format, fp8)
}

/// Converts values that are in the carrier's scale, and within `format`'s range if it is FP6.
fn convert(values: [f32; GROUP], format: Spec, fp8: Spec) -> u64 {
    let pair = |first: usize| {
        let (high, low) = (values[first + 1], values[first]);
        if fp8 == Format::E4m3fn.spec() { to_e4m3x2(high, low) } else { to_e5m2x2(high, low) }
    };
    let quad = |first: usize| {
        let bytes = join_halves(pair(first), pair(first + 2));
        // An FP6 code's sign moves down beside its magnitude.
        if format == fp8 { bytes } else { ptx::select_bits(0x1f1f_1f1f, bytes, bytes >> 2) }
    };
    squeeze([quad(0), quad(4)], format)
}

/// The packed FP4 codes of scaled values, by way of bf16. Each is truncated, and gets its last bit
/// set if that was inexact. It then is no tie of FP4 and has passed none, so it rounds as it would have.
pub fn encode_f32_to_fp4(scaled: [f32; GROUP]) -> u32 {
    let halves = |selector: u32| {
        Pairs::<true>(unrolled(|pair| {
            ptx::permute(scaled[2 * pair].to_bits(), scaled[2 * pair + 1].to_bits(), selector)
        }))
    };
    let (kept, dropped) = (halves(0x7632), halves(0x5410));
    let magnitudes =
        unrolled(|pair| kept.0[pair] & MAGNITUDES | min_u16x2(dropped.0[pair], 0x0001_0001));
    Pairs(magnitudes).encode_fp4(Lines::SLOPES.map(constant_bf16x2), kept)
}

const MAGNITUDES: u32 = 0x7fff_7fff;

type Bf16x8 = Pairs<true>;

impl Bf16x8 {
    fn map(self, each: impl Fn(u32) -> u32) -> Self {
        Self(unrolled(|pair| each(self.0[pair])))
    }

    /// The packed FP4 codes of these magnitudes, by [`Lines`] of these `slopes`, with the signs of `signed`.
    fn encode_fp4(self, slopes: [u32; 3], signed: Self) -> u32 {
        const MAGIC: f32 = Lines::CODE * (1 << 7) as f32;
        let codes = self.map(|pair| {
            let line = |line: usize| {
                fma_bf16x2(pair, slopes[line], constant_bf16x2(MAGIC + Lines::INTERCEPTS[line]))
            };
            let ceiling = constant_bf16x2(MAGIC + Lines::CEILING);
            // Positive values order as their bits do, and integer minima fuse three at a time.
            min_u16x2(min_u16x2(min_u16x2(line(0), line(1)), line(2)), ceiling)
        });
        // Four codes, one to a byte, in the order 0, 2, 1, 3.
        let quad = |first: usize| {
            let magnitudes = ptx::permute(codes.0[first], codes.0[first + 1], 0x6240);
            with_fp4_signs(magnitudes, ptx::permute(signed.0[first], signed.0[first + 1], 0xfbd9))
        };
        let (low, high) = (quad(0), quad(2));
        ptx::permute(low, high, 0x5410) + (ptx::permute(low, high, 0x7632) << 4)
    }
}

/// [`Group::encode`] on two values at a time.
pub fn encode_bf16(group: Bf16x8, format: Spec, factor: f32) -> u64 {
    let factors = splat_bf16x2(factor);
    #[cfg(mxcast_tier = "blackwell")]
    if super::blackwell::converts(format) {
        return super::blackwell::convert(
            group.map(|pair| mul_bf16x2(pair, factors)).widen(),
            format,
        );
    }
    if is_fp4(format) {
        // At least 2^-127 * 2^-3, which a bf16 holds as a subnormal.
        let slopes = Lines::SLOPES.map(|slope| mul_bf16x2(factors, constant_bf16x2(slope)));
        return group.map(|pair| pair & MAGNITUDES).encode_fp4(slopes, group).into();
    }
    let Some(fp8) = carrier(format) else {
        return encode_any(group.widen(), format, factor);
    };
    let mut scaled = group.map(|pair| mul_bf16x2(pair, factors));
    if format != fp8 {
        // A second multiplication, because the two factors' product can be too small for bf16.
        let limit = constant_bf16x2(format.max());
        let shrink = constant_bf16x2(carrier_factor(format, fp8));
        scaled = scaled.map(|pair| mul_bf16x2(clamp_bf16x2(pair, limit), shrink));
    }
    convert(scaled.widen(), format, fp8)
}

/// Codes `2 * pair` and `2 * pair + 1` of FP4 or FP6, decoded as [`Spec::finite_value`] does.
pub fn decode_bf16x2(format: Spec, codes: u64, pair: usize) -> u32 {
    // A word in which a code's sign is the top bit of a byte, and that byte's number.
    let align = |index: u32| {
        let quad = if format.bits == 4 { 0 } else { index / 4 };
        let end = format.bits * (index - 4 * quad + 1);
        let word = (codes >> (4 * format.bits * quad)) as u32;
        (word << (end.next_multiple_of(8) - end), end.div_ceil(8) - 1)
    };
    let ((low, low_byte), (high, high_byte)) = (align(2 * pair as u32), align(2 * pair as u32 + 1));
    // Each byte, sign-extended to a half, so that the shift leaves the sign on top.
    let extended = ptx::permute(low, high, 0xc480 + low_byte * 0x0011 + high_byte * 0x1100);
    let fields = 0x8000 | (format.magnitude_mask() as u32) << (7 - format.mantissa_bits);
    let placed = (extended << format.exponent_bits()) & (fields * 0x0001_0001);
    let rebias = constant_bf16x2(power_of_two(BIAS - format.bias));
    mul_bf16x2(placed, rebias)
}

/// Two codes of a format that is its own [`carrier`], as two f16.
pub fn decode_fp8(format: Spec, codes: u16) -> u32 {
    if format == Format::E4m3fn.spec() { from_e4m3x2(codes) } else { from_e5m2x2(codes) }
}

/// Rounds two values to a 16-bit type.
pub fn narrow_pair<W: Wide + ?Sized>(low: f32, high: f32) -> u32 {
    if W::IS_BF16 { to_bf16x2(high, low) } else { to_f16x2(high, low) }
}

/// Makes a NaN in either half the canonical one. Nothing is below -Inf.
pub fn canonical_pair<W: Wide + ?Sized>(pair: u32) -> u32 {
    match W::IS_BF16 {
        true => max_or_nan_bf16x2(pair, constant_bf16x2(f32::NEG_INFINITY)),
        false => max_or_nan_f16x2(pair, 0xfc00_fc00),
    }
}

/// The saturated E4M3 code nearest to a value that is not NaN.
pub fn e4m3_code(value: f32) -> u32 {
    to_e4m3x2(0.0, value).into()
}

/// The value of the E4M3 code in the low byte.
pub fn e4m3_value(code: u32) -> f32 {
    ptx::f16_to_f32(from_e4m3x2(code as u16) as u16)
}

/// `amax / 6` as [`Operand`](super::operand::Operand) divides: exact unless the quotient is
/// subnormal, since the remainder is a small multiple of its last bit.
pub fn normal_sixth(amax: f32) -> f32 {
    let estimate = amax * (1.0 / 6.0);
    ptx::fma(ptx::fma(estimate, -6.0, amax), 1.0 / 6.0, estimate)
}
