//! The SIMD loops for the formats that are not elements: the two scale types, and tf32.

use fearless_simd::{Level, dispatch, f32x16, i32x16, prelude::*, u8x64, u16x32, u32x16};
use mxcast_kernels::internal::{Encoder, Spec, TF32_PADDING};
use mxcast_kernels::{Format, MX_BLOCK, Scale};

use super::bits::{EXPONENT, MANTISSA, MANTISSA_BITS};
use super::block::{Run, decode_one_by_one};
use super::narrow::{in_order, to_unsigned_bytes, to_words};
use super::prefetch::prefetch;
use super::values::{Block, SimdValue, blocks, with_value};
use crate::FloatType;

const TF32_BYTES: usize = 4 * MX_BLOCK;

pub fn encode(level: Level, encoder: &Encoder, kind: FloatType, run: Run<'_>) {
    with_value!(kind, W => encode_as::<W>(level, encoder, run));
}

pub fn decode_tf32(level: Level, codes: &[u8], scale: Scale, kind: FloatType, values: &mut [u8]) {
    with_value!(kind, W => decode_tf32_as::<W>(level, codes, scale, bytemuck::cast_slice_mut(values)));
}

fn encode_as<W: SimdValue>(level: Level, encoder: &Encoder, run: Run<'_>) {
    let is_tf32 = encoder.spec.bits > 8;
    let codes = run.codes.chunks_exact_mut(if is_tf32 { TF32_BYTES } else { MX_BLOCK });
    let blocks = blocks::<W>(run.values).iter().zip(codes);
    let random = run.random.as_chunks::<MX_BLOCK>().0;
    dispatch!(level, simd => {
        let encoder = *encoder;
        for (index, (values, codes)) in blocks.enumerate() {
            prefetch(values);
            let (mut first, mut second) = (u32x16::splat(simd, encoder.addend), u32x16::splat(simd, encoder.addend));
            if let Some(halves) = random.get(index) {
                let (low, high) = u16x32::from_slice(simd, halves).widen();
                (first, second) = ((low << 16) | 0x8000, (high << 16) | 0x8000);
            }
            let [low, high] = W::load(simd, values);
            let (low, high) = if all_normal(&encoder, [low, high]) {
                (round_normal(&encoder, low, first), round_normal(&encoder, high, second))
            } else {
                (round(&encoder, low, first), round(&encoder, high, second))
            };
            if is_tf32 {
                // These are as large as the input, and a store must read its line first.
                prefetch(codes);
                (low << TF32_PADDING).to_bytes().store_slice(&mut codes[..64]);
                (high << TF32_PADDING).to_bytes().store_slice(&mut codes[64..]);
            } else {
                let words = to_words(low.cast_signed(), high.cast_signed());
                in_order(to_unsigned_bytes(words)).store_slice(codes);
            }
        }
    });
}

/// Whether each value is zero, or is normal both as an `f32` and in the format under the scale.
#[inline(always)]
fn all_normal<S: Simd>(encoder: &Encoder, [low, high]: Block<S>) -> bool {
    let (low, high) = (low.abs().to_bits(), high.abs().to_bits());
    // Taking one off wraps zero round to the top, where the minimum does not see it.
    let (first, second) = (low - 1).min(high - 1).split();
    let lowest = (encoder.lowest_field.max(1) as u32) << MANTISSA_BITS;
    let large_enough = first.min(second).simd_ge(lowest - 1);
    let (first, second) = low.max(high).cast_signed().split();
    (large_enough & first.max(second).simd_lt(EXPONENT)).all_true() && !encoder.scale().is_nan()
}

/// [`round`] where [`all_normal`] holds. Every value then drops the same bits, so the addend's top
/// bits are added to them in place, and a carry runs on into the exponent. The addend's lower bits meet
/// only zeros; where ties go to even they are all ones, so the tie's one carries through them.
#[inline(always)]
fn round_normal<S: Simd>(encoder: &Encoder, values: f32x16<S>, addend: u32x16<S>) -> u32x16<S> {
    let (format, magnitude) = (encoder.spec, values.abs().to_bits());
    let dropped = format.dropped_bits();
    // The hidden bit is the last that a format with no mantissa keeps.
    let tie = ((magnitude | 1 << MANTISSA_BITS) >> dropped) & encoder.tie_mask;
    let kept = ((magnitude + (addend >> (32 - dropped)) + tie) >> dropped).cast_signed();
    let rebias =
        ((encoder.lowest_field - 1) << format.mantissa_bits) + encoder.missing_zero() as i32;
    let code = (kept - rebias).min(encoder.finite_ceiling as i32);
    with_sign(format, values, (code & !magnitude.simd_eq(0).to_vector()).cast_unsigned())
}

#[inline(always)]
fn with_sign<S: Simd>(format: Spec, values: f32x16<S>, magnitudes: u32x16<S>) -> u32x16<S> {
    magnitudes | ((values.to_bits() >> (32 - format.bits)) & format.sign_mask() as u32)
}

/// The vector form of [`Encoder::encode`], for floats that have -0 or no sign. Every shift is clamped
/// under 32, because levels differ on longer ones.
#[inline(always)]
fn round<S: Simd>(encoder: &Encoder, values: f32x16<S>, addend: u32x16<S>) -> u32x16<S> {
    let (simd, format) = (values.token(), encoder.spec);
    let (splat, zero) = (u32x16::splat, i32x16::splat(simd, 0));
    let magnitude = values.bitcast::<i32x16<S>>() & i32::MAX;
    let converted =
        magnitude.to_float::<f32x16<S>>().bitcast::<i32x16<S>>() - (149 << MANTISSA_BITS);
    let normalized = magnitude.simd_gt(MANTISSA).select(magnitude, converted);
    let significand =
        ((normalized & MANTISSA) | (magnitude.min(1) << MANTISSA_BITS)).cast_unsigned();
    let binades_up = (normalized >> MANTISSA_BITS) - encoder.lowest_field;
    let shift =
        (zero - binades_up.min(0) + format.dropped_bits() as i32).min(encoder.longest_shift);

    let steps = significand >> shift.min(31).cast_unsigned();
    let fraction = significand << (zero - shift + 32).max(0).cast_unsigned()
        >> (shift - 32).max(0).cast_unsigned();
    let carries = fraction.simd_gt(!(addend + (steps & encoder.tie_mask))).to_vector();
    let code = (binades_up.max(0) << format.mantissa_bits) + steps.cast_signed()
        - carries
        - encoder.missing_zero() as i32;

    let code = code.max(0).min(encoder.finite_ceiling as i32).cast_unsigned();
    let code = magnitude.simd_eq(EXPONENT).select(splat(simd, encoder.ceiling), code);
    let code = with_sign(format, values, code);
    let is_nan = magnitude.simd_gt(if encoder.scale().is_nan() { -1 } else { EXPONENT });
    is_nan.select(splat(simd, format.nan_code() as u32), code)
}

fn decode_tf32_as<W: SimdValue>(level: Level, codes: &[u8], scale: Scale, values: &mut [W]) {
    let blocks = values.as_chunks_mut().0.iter_mut().zip(codes.as_chunks::<TF32_BYTES>().0);
    dispatch!(level, simd => {
        let (factor, fields) = (scale.to_f32(), u32::MAX << TF32_PADDING);
        for (values, codes) in blocks {
            let low = (u8x64::from_slice(simd, &codes[..64]).bitcast::<u32x16<_>>() & fields).bitcast::<f32x16<_>>() * factor;
            let high = (u8x64::from_slice(simd, &codes[64..]).bitcast::<u32x16<_>>() & fields).bitcast::<f32x16<_>>() * factor;
            if (low.is_nan() | high.is_nan()).any_true() {
                let words: [u32; MX_BLOCK] = bytemuck::pod_read_unaligned(codes);
                decode_one_by_one(Format::Tf32.spec(), words.map(|word| word >> TF32_PADDING), [factor; 2], values);
            } else {
                W::store(simd, [low, high], values);
            }
        }
    });
}
