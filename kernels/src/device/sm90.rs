//! What sm_90 adds: FP8 conversion in hardware, and arithmetic on two bf16 in a register.
//!
//! bf16 has f32's range, and its arithmetic keeps subnormals, so scaling in it is as exact.

use super::group::{Group, Lines, encode_any, is_fp4, join_quads, with_fp4_signs};
use super::ptx::{self, instruction};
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
    fn abs_bf16x2(a: u32 = reg32) -> u32 = reg32, "abs.bf16x2 {}, {};"
}
instruction! {
    fn min_bf16x2(a: u32 = reg32, b: u32 = reg32) -> u32 = reg32, "min.bf16x2 {}, {}, {};"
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
#[inline(always)]
const fn constant_bf16x2(value: f32) -> u32 {
    (value.to_bits() >> 16) * 0x0001_0001
}

/// [`constant_bf16x2`] for a value known only at run time.
#[inline(always)]
fn splat_bf16x2(value: f32) -> u32 {
    ptx::permute(value.to_bits(), 0, 0x3232)
}

/// The FP8 format with the same mantissa, if any. Its lowest binades, subnormals included, are
/// `format`'s scaled by [`carrier_factor`], so its conversion rounds for both.
#[inline(always)]
pub fn carrier(format: Spec) -> Option<Spec> {
    match format.mantissa_bits {
        3 => Some(Format::E4m3fn.spec()),
        2 => Some(Format::E5m2.spec()),
        _ => None,
    }
}

#[inline(always)]
fn carrier_factor(format: Spec, fp8: Spec) -> f32 {
    power_of_two(format.bias - fp8.bias)
}

#[inline(always)]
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
#[inline(always)]
fn convert(values: [f32; GROUP], format: Spec, fp8: Spec) -> u64 {
    let pair = |first: usize| {
        let (high, low) = (values[first + 1], values[first]);
        if fp8 == Format::E4m3fn.spec() { to_e4m3x2(high, low) } else { to_e5m2x2(high, low) }
    };
    let quad = |first: usize| {
        let bytes = join_halves(pair(first), pair(first + 2));
        // An FP6 code's sign moves down beside its magnitude.
        if format == fp8 {
            bytes
        } else {
            squeeze_fp6(ptx::select_bits(0x1f1f_1f1f, bytes, bytes >> 2))
        }
    };
    join_quads(quad(0), quad(4), format)
}

/// Packs four bytes whose low six bits are codes into 24 bits.
#[inline(always)]
pub fn squeeze_fp6(codes: u32) -> u32 {
    // Each step closes the gaps between twice as many bits, and overwrites the last step's junk.
    let pairs = ptx::select_bits(0x003f_003f, codes, codes >> 2);
    ptx::select_bits(0x0000_0fff, pairs, pairs >> 4) & 0x00ff_ffff
}

#[derive(Clone, Copy, Default)]
pub struct Bf16x8(pub [u32; 4]);

impl Bf16x8 {
    #[inline(always)]
    fn map(self, each: impl Fn(u32) -> u32) -> Self {
        Self(unrolled(|pair| each(self.0[pair])))
    }

    /// Evaluates [`Lines`] on two values at a time.
    #[inline(always)]
    fn encode_fp4(self, factor: u32) -> u32 {
        const MAGIC: f32 = Lines::CODE * (1 << 7) as f32;
        // At least 2^-127 * 2^-3, which a bf16 holds as a subnormal.
        let slopes: [u32; 3] =
            unrolled(|line| mul_bf16x2(factor, constant_bf16x2(Lines::SLOPES[line])));
        let codes = self.map(|pair| {
            let line = |line: usize| {
                fma_bf16x2(
                    abs_bf16x2(pair),
                    slopes[line],
                    constant_bf16x2(MAGIC + Lines::INTERCEPTS[line]),
                )
            };
            let ceiling = constant_bf16x2(MAGIC + Lines::CEILING);
            min_bf16x2(min_bf16x2(line(0), line(1)), min_bf16x2(line(2), ceiling))
        });
        // Four codes, one to a byte, in the order 0, 2, 1, 3.
        let quad = |first: usize| {
            let magnitudes = ptx::permute(codes.0[first], codes.0[first + 1], 0x6240);
            with_fp4_signs(magnitudes, ptx::permute(self.0[first], self.0[first + 1], 0xfbd9))
        };
        let (low, high) = (quad(0), quad(2));
        ptx::permute(low, high, 0x5410) + (ptx::permute(low, high, 0x7632) << 4)
    }
}

impl Group for Bf16x8 {
    #[inline(always)]
    fn widen(self) -> [f32; GROUP] {
        let word = |index: usize| self.0[index / 2];
        unrolled(|index| {
            f32::from_bits(if index % 2 == 0 {
                word(index) << 16
            } else {
                word(index) & 0xffff_0000
            })
        })
    }

    #[inline(always)]
    fn peak(self) -> u32 {
        let [a, b, c, d] = self.0;
        Self::merge(Self::merge(a, b), Self::merge(c, d))
    }

    #[inline(always)]
    fn merge(peak: u32, other: u32) -> u32 {
        larger_magnitude_bf16x2(peak, other)
    }

    #[inline(always)]
    fn amax_bits(peak: u32) -> u32 {
        Self::merge(peak, peak << 16) & 0x7fff_0000
    }

    #[inline(always)]
    fn encode(self, format: Spec, factor: f32) -> u64 {
        let factors = splat_bf16x2(factor);
        #[cfg(mxcast_tier = "blackwell")]
        if super::blackwell::converts(format) {
            return super::blackwell::convert(
                self.map(|pair| mul_bf16x2(pair, factors)).widen(),
                format,
            );
        }
        if is_fp4(format) {
            return self.encode_fp4(factors).into();
        }
        let Some(fp8) = carrier(format) else {
            return encode_any(self.widen(), format, factor);
        };
        let mut scaled = self.map(|pair| mul_bf16x2(pair, factors));
        if format != fp8 {
            // A second multiplication, because the two factors' product can be too small for bf16.
            let limit = constant_bf16x2(format.max());
            let shrink = constant_bf16x2(carrier_factor(format, fp8));
            scaled = scaled.map(|pair| mul_bf16x2(clamp_bf16x2(pair, limit), shrink));
        }
        convert(scaled.widen(), format, fp8)
    }
}

/// Decodes finite codes `2 * pair` and `2 * pair + 1` as [`Spec::finite_value`] does, but in bf16.
/// The first product is exact, so the second is the only rounding.
#[inline(always)]
pub fn decode_bf16x2(format: Spec, codes: u64, pair: usize, scale: f32) -> u32 {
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
    mul_bf16x2(mul_bf16x2(placed, rebias), splat_bf16x2(scale))
}
