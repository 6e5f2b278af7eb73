//! Thirty-two elements to their codes and back. These are the vector forms of the kernels crate's
//! `element` module, which gives the reasoning.

use fearless_simd::{f32x16, i16x32, i32x16, prelude::*, u8x32, u16x32, u32x16};
use mxcast_kernels::internal::{Encoding, Spec};
use mxcast_kernels::{Format, MX_BLOCK};

use super::bits::{EXPONENT, MANTISSA_BITS};
use super::narrow::{in_order, to_bytes, to_unsigned_bytes, to_words};
use super::values::{Block, widen_f16_in_hardware, with_subnormals};

/// The codes of scaled values. Unless they may be `HUGE`, their magnitudes must be less than twice the
/// format's largest. A NaN may be given only to a float, if they may, and it overflows.
/// `random` holds the halves of seeded words, for stochastic rounding.
#[inline(always)]
pub fn round<S: Simd, const INTEGER: bool, const HUGE: bool>(
    format: Spec,
    ceiling: u8,
    [low, high]: Block<S>,
    random: Option<&[u16; MX_BLOCK]>,
) -> u8x32<S> {
    let (of_low, of_high) = (magnitude::<_, HUGE>(format, low), magnitude::<_, HUGE>(format, high));
    let magnitudes = match random {
        Some(halves) => {
            let (first, second) = u16x32::from_slice(low.token(), halves).widen();
            to_words(stochastic(format, of_low, first), stochastic(format, of_high, second))
        }
        None if INTEGER && HUGE => {
            let bound = bound(format);
            return nearest_integers(
                format,
                [low.max(-bound).min(bound), high.max(-bound).min(bound)],
            );
        }
        None if INTEGER => return nearest_integers(format, [low, high]),
        None => {
            let lowest_magic =
                format.min_normal().to_bits() + (format.dropped_bits() << MANTISSA_BITS);
            let sums = to_words(nearest(format, of_low), nearest(format, of_high));
            (sums - (lowest_magic >> 16) as i16) >> (7 - format.mantissa_bits)
        }
    };
    let magnitudes = to_unsigned_bytes(magnitudes);
    // Saturation keeps the sign of an f32's bits, so signs are handled a byte at a time.
    let negative = to_bytes(to_words(low.bitcast(), high.bitcast())).simd_lt(0);
    if INTEGER {
        let negated =
            u8x32::splat(low.token(), 0) - magnitudes.min(format.negative_ceiling() as u8);
        return in_order(
            negative.select(negated & format.code_mask() as u8, magnitudes.min(ceiling)),
        );
    }
    let never_signed = if format.has_negative_zero() { u8::MAX } else { 0 };
    let signed = (negative & !magnitudes.simd_eq(never_signed)).to_vector().cast_unsigned();
    in_order(magnitudes.min(ceiling) | (signed & format.sign_mask() as u8))
}

/// A magnitude that overflows, and that the arithmetic here has room for.
#[inline(always)]
fn bound(format: Spec) -> f32 {
    format.value_of(format.max_code as u32 + 1)
}

#[inline(always)]
fn magnitude<S: Simd, const HUGE: bool>(format: Spec, scaled: f32x16<S>) -> f32x16<S> {
    let bits = scaled.bitcast::<i32x16<S>>() & i32::MAX;
    if HUGE { bits.min(bound(format).to_bits() as i32) } else { bits }.bitcast()
}

/// Each magnitude times 2^(7 - mantissa bits), plus the high half of the lowest binade's magic number.
#[inline(always)]
fn nearest<S: Simd>(format: Spec, magnitude: f32x16<S>) -> i32x16<S> {
    let binade =
        (magnitude.bitcast::<i32x16<S>>() & EXPONENT).max(format.min_normal().to_bits() as i32);
    let magic = binade + (format.dropped_bits() << MANTISSA_BITS) as i32;
    let sum = magnitude + magic.bitcast::<f32x16<S>>();
    // The sum's low half is the count of steps, and its high half the exponent field times 2^7.
    let weights = i32x16::splat(magnitude.token(), 1 << 16 | 1 << (7 - format.mantissa_bits));
    sum.bitcast::<i16x32<S>>().pairwise_dot_product(weights.bitcast::<i16x32<S>>())
}

/// Added to an integer element's value, this rounds it to a step.
#[inline(always)]
pub fn integer_magic(format: Spec) -> f32 {
    1.5 * (1 << MANTISSA_BITS) as f32 * format.step()
}

#[inline(always)]
fn nearest_integers<S: Simd>(format: Spec, [low, high]: Block<S>) -> u8x32<S> {
    let magic = integer_magic(format);
    let low = (low + magic).bitcast::<i32x16<S>>() - magic.to_bits() as i32;
    let high = (high + magic).bitcast::<i32x16<S>>() - magic.to_bits() as i32;
    let integers =
        to_bytes(to_words(low, high)).max((format.negative_ceiling() as i8).wrapping_neg());
    in_order(integers.min(format.max_code as i8).cast_unsigned() & format.code_mask() as u8)
}

/// A seeded word has 17 bits that count, so the magnitude's code is found to 17 binary places:
/// the part up to the smallest normal value by truncation, and the rest from its bits.
#[inline(always)]
fn stochastic<S: Simd>(format: Spec, magnitude: f32x16<S>, halves: u32x16<S>) -> i32x16<S> {
    const PLACES: u32 = 17;
    let min_normal = format.min_normal();
    let below: i32x16<S> =
        (magnitude.min(min_normal) * ((1 << PLACES) as f32 / format.step())).to_int();
    let above = (magnitude.max(min_normal).to_bits() - min_normal.to_bits())
        >> (format.dropped_bits() - PLACES);
    (below + (above + halves + halves + 1).cast_signed()) >> PLACES
}

/// Whether any 8-bit code needs more than [`values`] does: NaN, Inf, or e8m0fnu's lowest.
#[inline(always)]
pub fn any_special<S: Simd>(format: Spec, codes: u8x32<S>) -> bool {
    let other = if format.encoding == Encoding::PowerOfTwo { 0 } else { format.nan_code() as u8 };
    ((codes & format.magnitude_mask() as u8).simd_gt(format.max_code as u8) | codes.simd_eq(other))
        .any_true()
}

/// The values of codes of which none is special.
#[inline(always)]
pub fn values<S: Simd, const BYTES: usize, const INTEGER: bool>(
    format: Spec,
    codes: u8x32<S>,
) -> Block<S> {
    if INTEGER {
        let sign = format.sign_mask() as u8;
        let (low, high) = ((codes ^ sign) - sign).cast_signed().widen();
        let (low, high) = low.combine(high).widen();
        return [
            low.to_float::<f32x16<S>>() * format.step(),
            high.to_float::<f32x16<S>>() * format.step(),
        ];
    }
    let (low, high) = codes.widen();
    let codes = low.combine(high);
    if let Some(values) = by_way_of_f16::<S, BYTES>(format, codes) {
        return values;
    }
    let (low, high) = codes.widen();
    [float_values::<S, BYTES>(format, low), float_values::<S, BYTES>(format, high)]
}

/// With its fields in an `f16`'s, a signed code reads as its value times 2^(bias - 15), subnormals
/// too, unless its exponent reaches that of Inf.
#[inline(always)]
fn by_way_of_f16<S: Simd, const BYTES: usize>(format: Spec, codes: u16x32<S>) -> Option<Block<S>> {
    const F16: Spec = Format::F16.spec();
    let top_exponent = format.max_code >> format.mantissa_bits;
    if BYTES == 32 && (format.sign_bits == 0 || top_exponent > F16.max_code >> F16.mantissa_bits) {
        return None;
    }
    let (above, below) = (F16.bits - BYTES as u32 / 4, F16.mantissa_bits - format.mantissa_bits);
    // The arithmetic shift keeps the sign on top while it moves the rest.
    let spread = ((codes << above).cast_signed() >> (above - below)).cast_unsigned();
    let fields = F16.sign_mask() | format.magnitude_mask() << below;
    let [low, high] = widen_f16_in_hardware(spread & fields as u16)?;
    let factor = format.min_normal() * (1.0 / F16.min_normal());
    Some([low * factor, high * factor])
}

#[inline(always)]
fn float_values<S: Simd, const BYTES: usize>(format: Spec, codes: u32x16<S>) -> f32x16<S> {
    let fields = (codes & format.magnitude_mask() as u32) << format.dropped_bits();
    let min_normal =
        if format.encoding == Encoding::PowerOfTwo { 0.0 } else { format.min_normal() };
    let magnitude = with_subnormals((fields + format.value_of(0).to_bits()).bitcast(), min_normal);
    (magnitude.to_bits() | ((codes << (32 - BYTES as u32 / 4)) & (format.sign_bits << 31)))
        .bitcast()
}
