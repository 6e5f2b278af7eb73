//! The SIMD loops over whole MX blocks, written once for every level.
//!
//! Everything under `dispatch!` must be inlined into it, or it is compiled for the baseline.

use fearless_simd::{Level, dispatch, f32x16, i16x32, i32x16, prelude::*, u8x32, u32x16};
use half::{bf16, f16};
use mxcast_kernels::launch::{carry, scale_from_carry};
use mxcast_kernels::{Format, MX_BLOCK, Scale};

use super::codes::{pack, unpack};
use super::wide::{Block, Wide, prefetch, with_subnormals};
use crate::value::ValueKind;
use crate::{Recipe, Scheme};

const MANTISSA_BITS: u32 = 23;
const EXPONENT: u32 = 0x7f80_0000;
const SIGN: u32 = 0x8000_0000;

/// A block's scale is chosen this many blocks before it is used. The chain from loading a block to
/// having its scale is too long for a CPU to overlap by itself.
const LOOKAHEAD: usize = 4;

/// Calls the loop that is built for a value type, a packed block's size, and integers or floats.
/// The rest of a format stays data, held in registers.
macro_rules! specialized {
    ($function:ident, $kind:expr, $format:expr, $arguments:tt) => {
        match $kind {
            ValueKind::F32 => specialized!(@ $function, f32, $format, $arguments),
            ValueKind::F16 => specialized!(@ $function, f16, $format, $arguments),
            ValueKind::Bf16 => specialized!(@ $function, bf16, $format, $arguments),
        }
    };
    (@ $function:ident, $value:ty, $format:expr, $arguments:tt) => {
        match $format.bits() {
            4 => $function::<$value, 16, false> $arguments,
            6 => $function::<$value, 24, false> $arguments,
            _ if $format.is_integer() => $function::<$value, 32, true> $arguments,
            _ => $function::<$value, 32, false> $arguments,
        }
    };
}

pub fn quantize(
    level: Level,
    recipe: &Recipe,
    kind: ValueKind,
    values: &[u8],
    codes: &mut [u8],
    scales: &mut [u8],
) {
    let format = recipe.scheme.element();
    let carry = carry(recipe.scale_rule, format);
    specialized!(
        quantize_as,
        kind,
        format,
        (level, format, carry, bytemuck::cast_slice(values), codes, scales)
    );
}

pub fn dequantize(
    level: Level,
    scheme: Scheme,
    codes: &[u8],
    scales: &[u8],
    kind: ValueKind,
    values: &mut [u8],
) {
    let format = scheme.element();
    specialized!(
        dequantize_as,
        kind,
        format,
        (level, format, codes, scales, bytemuck::cast_slice_mut(values))
    );
}

fn quantize_as<W: Wide, const BYTES: usize, const INTEGER: bool>(
    level: Level,
    format: Format,
    carry: u32,
    values: &[W],
    codes: &mut [u8],
    scales: &mut [u8],
) {
    let (values, codes) = (values.as_chunks().0, codes.as_chunks_mut::<BYTES>().0);
    dispatch!(level, simd => {
        let (format, values, codes, scales) = (format, values, &mut codes[..values.len()], &mut scales[..values.len()]);
        for ahead in 0..values.len() + LOOKAHEAD {
            if let Some(values) = values.get(ahead) {
                prefetch(values);
                scales[ahead] = scale_from_carry(format, carry, W::amax_bits(simd, values)).to_bits();
            }
            let Some(index) = ahead.checked_sub(LOOKAHEAD) else { continue };
            let scale = Scale::from_bits(scales[index]);
            if scale.is_nan() {
                codes[index].fill(0);
                continue;
            }
            let ([low, high], factor) = (W::load(simd, &values[index]), scale.recip().to_f32());
            let scaled = [low * factor, high * factor];
            let rounded = if INTEGER { round_integers(format, scaled) } else { round_floats::<_, BYTES>(format, scaled) };
            pack(simd, rounded, &mut codes[index]);
        }
    });
}

fn dequantize_as<W: Wide, const BYTES: usize, const INTEGER: bool>(
    level: Level,
    format: Format,
    codes: &[u8],
    scales: &[u8],
    values: &mut [W],
) {
    let blocks = values.as_chunks_mut().0.iter_mut().zip(codes.as_chunks::<BYTES>().0).zip(scales);
    dispatch!(level, simd => {
        let format = { format };
        for ((values, codes), &scale_byte) in blocks {
            let (codes, scale) = (unpack(simd, codes), Scale::from_bits(scale_byte));
            let is_fp8 = BYTES == 32 && !INTEGER;
            if scale.is_nan() || is_fp8 && (codes & 0x7f).simd_gt(format.max_code()).any_true() {
                decode_non_finite(format, *codes, scale, values);
                continue;
            }
            let [low, high] = if INTEGER { integer_values(format, codes) } else { float_values::<_, BYTES>(format, codes) };
            W::store(simd, [low * scale.to_f32(), high * scale.to_f32()], values);
        }
    });
}

#[cold]
#[inline(never)]
fn decode_non_finite<W: Wide>(
    format: Format,
    codes: [u8; MX_BLOCK],
    scale: Scale,
    out: &mut [W; MX_BLOCK],
) {
    *out = codes.map(|code| W::narrow(format.decode(code, scale)));
}

/// The vector form of `Format::round` in the kernels crate, which gives the reasoning. A block's
/// scale leaves every value below twice the largest, so saturation can wait for the codes.
#[inline(always)]
fn round_floats<S: Simd, const BYTES: usize>(format: Format, [low, high]: Block<S>) -> u8x32<S> {
    let lowest_magic =
        format.min_normal().to_bits() + ((MANTISSA_BITS - format.mantissa_bits()) << MANTISSA_BITS);
    let sums = round_magnitudes(format, low).saturating_narrow(round_magnitudes(format, high));
    let (first, second) =
        ((sums - (lowest_magic >> 16) as i16) >> (7 - format.mantissa_bits())).split();
    let magnitudes = first.saturating_narrow(second).cast_unsigned().min(format.max_code());
    // Saturation keeps the sign of an f32's bits, so signs are handled a byte at a time.
    let (low_signs, high_signs) =
        low.bitcast::<i32x16<S>>().saturating_narrow(high.bitcast()).split();
    let negative =
        low_signs.saturating_narrow(high_signs).simd_lt(0).to_vector().bitcast::<u8x32<S>>();
    magnitudes | (negative & (1 << (BYTES / 4 - 1)))
}

/// Each code times 2^(7 - mantissa bits), plus the high half of the lowest binade's magic number.
#[inline(always)]
fn round_magnitudes<S: Simd>(format: Format, scaled: f32x16<S>) -> i32x16<S> {
    let dropped_bits = MANTISSA_BITS - format.mantissa_bits();
    let min_normal = format.min_normal().to_bits() as i32;
    let binade = (scaled.bitcast::<i32x16<S>>() & EXPONENT as i32).max(min_normal);
    let magic = binade + (dropped_bits << MANTISSA_BITS) as i32;
    let sum = scaled.abs() + magic.bitcast::<f32x16<S>>();
    // The sum's low half is the count of steps, and its high half the exponent field times 2^7.
    let weights = i32x16::splat(scaled.token(), 1 << 16 | 1 << (7 - format.mantissa_bits()));
    sum.bitcast::<i16x32<S>>().pairwise_dot_product(weights.bitcast::<i16x32<S>>())
}

#[inline(always)]
fn round_integers<S: Simd>(format: Format, [low, high]: Block<S>) -> u8x32<S> {
    // The sum's last bit is worth one step, so the addition rounds; the narrowing saturates.
    let magic = 1.5 * (1 << (MANTISSA_BITS - format.mantissa_bits())) as f32;
    let low = (low + magic).bitcast::<i32x16<S>>() - magic.to_bits() as i32;
    let high = (high + magic).bitcast::<i32x16<S>>() - magic.to_bits() as i32;
    let (first, second) = low.saturating_narrow(high).split();
    first.saturating_narrow(second).bitcast()
}

#[inline(always)]
fn float_values<S: Simd, const BYTES: usize>(format: Format, codes: u8x32<S>) -> Block<S> {
    let (low, high) = codes.widen();
    let (low, high) = low.combine(high).widen();
    [float_value::<S, BYTES>(format, low), float_value::<S, BYTES>(format, high)]
}

#[inline(always)]
fn float_value<S: Simd, const BYTES: usize>(format: Format, codes: u32x16<S>) -> f32x16<S> {
    let bits = BYTES as u32 / 4;
    let fields = (codes & ((1 << (bits - 1)) - 1)) << (MANTISSA_BITS - format.mantissa_bits());
    let as_if_normal = fields + (format.min_normal() / 2.0).to_bits();
    let magnitude = with_subnormals(as_if_normal.bitcast(), format.min_normal());
    (magnitude.to_bits() | ((codes << (32 - bits)) & SIGN)).bitcast()
}

#[inline(always)]
fn integer_values<S: Simd>(format: Format, codes: u8x32<S>) -> Block<S> {
    let step = 1.0 / (1 << format.mantissa_bits()) as f32;
    let (low, high) = codes.cast_signed().widen();
    let (low, high) = low.combine(high).widen();
    [low.to_float::<f32x16<S>>() * step, high.to_float::<f32x16<S>>() * step]
}
