//! The arithmetic of the packed and block routines, in stable Rust. It chooses between values and never
//! between paths, since a branch for each element costs a GPU more than both sides do.

use core::hint::select_unpredictable;

use crate::abi::FloatType;
use crate::f32_bits::{EXPONENT, MANTISSA_BITS, NAN, SIGN, power_of_two};
use crate::number::Narrow;
use crate::packed::for_each_index;
use crate::scaler::Scaler;
use crate::{Overflow, Packed, Scale, Wide};

/// How much longer an `f32`'s mantissa is than an `f16`'s.
const F16_DROPPED: u32 = 13;
/// An `f32`'s bias less an `f16`'s.
const F16_REBIAS: i32 = 112;

/// Widens a value exactly. A NaN stays one, with any payload.
#[inline(always)]
pub fn widen<T: Wide>(value: T) -> f32 {
    let word = value.to_word();
    f32::from_bits(match T::FLOAT_TYPE {
        FloatType::F32 => word,
        FloatType::Bf16 => word << 16,
        FloatType::F16 => {
            // With its fields in an f32's, it reads as its value over 2^112, subnormals too.
            let magnitude = word & 0x7fff;
            let finite = f32::from_bits(magnitude << F16_DROPPED) * power_of_two(F16_REBIAS);
            let exponent = select_unpredictable(magnitude >= 0x7c00, EXPONENT, 0);
            finite.to_bits() | exponent | word >> 15 << 31
        }
    })
}

/// Rounds to nearest even the `f32` with these bits, which if it is NaN must be the canonical one.
#[inline(always)]
fn narrow<T: Wide>(bits: u32) -> T {
    // Just under half a step carries everything above a tie, and an odd kept part carries the tie.
    let shifted =
        |bits: u32, by: u32| bits.wrapping_add((1 << (by - 1)) - 1 + (bits >> by & 1)) >> by;
    let rounded = match T::FLOAT_TYPE {
        FloatType::F32 => return T::from_word(bits),
        FloatType::Bf16 => shifted(bits, 16),
        FloatType::F16 => {
            // 2^16 is where Inf's code falls.
            let magnitude = (bits & !SIGN).min(65536_f32.to_bits());
            let normal =
                shifted(magnitude.wrapping_sub((F16_REBIAS as u32) << MANTISSA_BITS), F16_DROPPED);
            // The last bit of 0.5 is worth f16's least subnormal, so the addition rounds to those.
            let subnormal = (f32::from_bits(magnitude) + 0.5).to_bits() - 0.5_f32.to_bits();
            let is_normal = magnitude >= power_of_two(-14).to_bits();
            select_unpredictable(is_normal, normal, subnormal) | bits >> 31 << 15
        }
    };
    T::from_word(select_unpredictable(bits == NAN, 0x7fff, rounded))
}

/// The bits of the largest magnitude. Magnitudes order as their bits do, with NaN above all.
#[inline(always)]
pub fn amax_bits<T: Wide, const N: usize>(values: [T; N]) -> u32 {
    let magnitudes = if T::FLOAT_TYPE == FloatType::F32 { !SIGN } else { 0x7fff };
    let mut largest = 0;
    for_each_index!(index < N, {
        largest = largest.max(values[index].to_word() & magnitudes);
    });
    widen(T::from_word(largest)).to_bits()
}

/// The codes of the values over `scale`, to nearest even. `F` must be an element.
#[inline(always)]
pub fn nearest<F: Narrow, T: Wide, const N: usize, const WORDS: usize>(
    values: [T; N],
    scale: Scale,
    overflow: Overflow,
) -> Packed<F, N, WORDS> {
    let (spec, factor, mut codes) = (F::FORMAT.spec(), scale.recip().to_f32(), [0; N]);
    let ceiling = spec.value_of(spec.ceiling(overflow) as u32);
    for_each_index!(index < N, {
        let scaled = widen(values[index]) * factor;
        let rounded = spec.round(scaled, ceiling);
        codes[index] = select_unpredictable(scaled.is_nan(), spec.nan_code() as u32, rounded);
    });
    Packed::from_exact_codes(codes)
}

/// The values of the codes times `scale`.
#[inline(always)]
pub fn decode<F: Narrow, T: Wide, const N: usize, const WORDS: usize>(
    packed: Packed<F, N, WORDS>,
    scale: Scale,
) -> [T; N] {
    let (codes, mut values) = (packed.codes(), [T::default(); N]);
    for_each_index!(index < N, {
        values[index] = narrow(F::FORMAT.spec().decode(codes[index].into(), scale));
    });
    values
}

#[inline(always)]
pub fn default_scale(scaler: &Scaler, amax_bits: u32, global: f32) -> u32 {
    scaler.default_scale(amax_bits, global)
}

/// The codes of finite values under a scale of NVFP4 or scaled FP8, whose element `F` must be. The NaN
/// scale gives junk.
#[inline(always)]
pub fn scaled<F: Narrow, T: Wide, const N: usize, const WORDS: usize>(
    scaler: &Scaler,
    scale: u32,
    global: f32,
    values: [T; N],
) -> Packed<F, N, WORDS> {
    let (spec, operand, mut codes) = (F::FORMAT.spec(), scaler.operand(scale, global), [0; N]);
    for_each_index!(index < N, {
        let value = widen(values[index]);
        codes[index] = spec
            .round(if scaler.divides() { value / operand } else { value * operand }, spec.max());
    });
    Packed::from_exact_codes(codes)
}

/// Replaces with NaN the code of each value that is not finite.
#[inline(always)]
pub fn with_nans<F: Narrow, T: Wide, const N: usize, const WORDS: usize>(
    packed: Packed<F, N, WORDS>,
    values: [T; N],
) -> Packed<F, N, WORDS> {
    let (mut codes, nan) = (packed.codes(), F::FORMAT.spec().nan_code() as u8);
    for_each_index!(index < N, {
        codes[index] = select_unpredictable(widen(values[index]).is_finite(), codes[index], nan);
    });
    Packed::from_codes(codes)
}
