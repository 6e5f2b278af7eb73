//! The SIMD loops over whole blocks of elements, written once for every level.
//!
//! Everything under `dispatch!` must be inlined into it, or it is compiled for the baseline.

use fearless_simd::{Level, dispatch, f32x16, prelude::*, u8x32};
use mxcast_kernels::internal::{Encoder, Scaler, Spec, scale_from_carry};
use mxcast_kernels::{MX_BLOCK, Scale};

use super::codes::{pack, unpack};
use super::element;
use super::prefetch::{Ahead, prefetch};
use super::values::{SimdValue, blocks, with_value};
use crate::FloatType;

/// The elements of one `f32` vector: half an MX block, and a whole NVFP4 one.
pub const HALF: usize = MX_BLOCK / 2;

/// Consecutive whole blocks to narrow. Values are bytes, so that only the loops are generic.
pub struct Run<'a> {
    pub values: &'a [u8],
    /// The high half of each element's random word, or nothing if rounding is not stochastic.
    pub random: &'a [u16],
    pub codes: &'a mut [u8],
}

/// A block's scale is chosen this many blocks before it is used. The chain from loading a block to
/// having its scale is too long for a CPU to overlap by itself.
const LOOKAHEAD: usize = 4;

/// Calls the loop that is built for a value type, a packed block's size, and integers or floats.
/// The rest of a format stays data, held in registers.
macro_rules! specialized {
    ($function:ident, $kind:expr, $format:expr, $arguments:tt) => {
        with_value!($kind, W => match ($format.bits, $format.is_integer()) {
            (4, false) => $function::<W, 16, false> $arguments,
            (4, true) => $function::<W, 16, true> $arguments,
            (6, _) => $function::<W, 24, false> $arguments,
            (_, false) => $function::<W, 32, false> $arguments,
            (_, true) => $function::<W, 32, true> $arguments,
        })
    };
}

/// Chooses MX scales by a rule that needs no search, and encodes, in one pass.
pub fn quantize_mx(
    level: Level,
    scaler: &Scaler,
    kind: FloatType,
    run: Run<'_>,
    ahead: Option<Ahead>,
    scales: &mut [u8],
) {
    specialized!(
        quantize_as,
        kind,
        scaler.format,
        (level, scaler.format, scaler.carry, run, ahead, scales)
    );
}

/// What each half block is scaled with.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub per_half: &'a [f32],
    /// Whether one may be finite though its values are not, as an FP8 scale that the caller gave may.
    pub may_meet_non_finite: bool,
}

/// Encodes each half block under its operand.
pub fn encode_scaled(
    level: Level,
    scaler: &Scaler,
    kind: FloatType,
    run: Run<'_>,
    ahead: Option<Ahead>,
    operands: Operands<'_>,
) {
    specialized!(encode_scaled_as, kind, scaler.format, (level, scaler, run, ahead, operands));
}

/// The format must be an element.
pub fn encode(level: Level, encoder: &Encoder, kind: FloatType, run: Run<'_>) {
    specialized!(encode_as, kind, encoder.spec, (level, encoder, run));
}

/// Decodes each half block times its step. The format may be any of eight bits or fewer.
pub fn decode(
    level: Level,
    format: Spec,
    codes: &[u8],
    steps: &[f32],
    kind: FloatType,
    values: &mut [u8],
) {
    specialized!(
        decode_as,
        kind,
        format,
        (level, format, codes, steps, bytemuck::cast_slice_mut(values))
    );
}

fn quantize_as<W: SimdValue, const BYTES: usize, const INTEGER: bool>(
    level: Level,
    format: Spec,
    carry: u32,
    run: Run<'_>,
    ahead: Option<Ahead>,
    scales: &mut [u8],
) {
    let values = blocks::<W>(run.values);
    let (random, codes) = (run.random.as_chunks().0, run.codes.as_chunks_mut::<BYTES>().0);
    dispatch!(level, simd => {
        let (format, values, random, mut ahead) = (format, values, random, ahead);
        let (codes, scales) = (&mut codes[..values.len()], &mut scales[..values.len()]);
        let max = format.max_code as u8;
        for lead in 0..values.len() + LOOKAHEAD {
            if let Some(values) = values.get(lead) {
                if let Some(ahead) = &mut ahead {
                    ahead.step::<W>();
                }
                let amax = W::amax_bits(simd, std::slice::from_ref(values));
                scales[lead] = scale_from_carry(format, carry, amax).to_bits();
            }
            let Some(index) = lead.checked_sub(LOOKAHEAD) else { continue };
            let scale = Scale::from_bits(scales[index]);
            if scale.is_nan() {
                codes[index].fill(0);
                continue;
            }
            let ([low, high], factor) = (W::load(simd, &values[index]), scale.recip().to_f32());
            let scaled = [low * factor, high * factor];
            let rounded = element::round::<_, INTEGER, false>(format, max, scaled, random.get(index));
            pack(simd, rounded, &mut codes[index]);
        }
    });
}

fn encode_scaled_as<W: SimdValue, const BYTES: usize, const INTEGER: bool>(
    level: Level,
    scaler: &Scaler,
    run: Run<'_>,
    ahead: Option<Ahead>,
    operands: Operands<'_>,
) {
    let values = blocks::<W>(run.values);
    let (random, codes) = (run.random.as_chunks().0, run.codes.as_chunks_mut::<BYTES>().0);
    dispatch!(level, simd => {
        let (format, divides, zero, mut ahead) = (scaler.format, scaler.divides(), scaler.zero(), ahead);
        let (max, checks) = (format.max_code as u8, operands.may_meet_non_finite);
        let blocks = values.iter().zip(codes).zip(operands.per_half.as_chunks().0);
        for (index, ((values, codes), &[first, second])) in blocks.enumerate() {
            if let Some(ahead) = &mut ahead {
                ahead.step::<W>();
            }
            let [low, high] = W::load(simd, values);
            let scaled = [scaled(low, first, divides, zero), scaled(high, second, divides, zero)];
            pack(simd, element::round::<_, INTEGER, true>(format, max, scaled, random.get(index)), codes);
            if BYTES == 32 && checks && !first.is_nan() && W::any_non_finite(simd, values) {
                mark_non_finite(format, values, codes);
            }
        }
    });
}

/// Scaled values, or zeros under the NaN scale.
#[inline(always)]
fn scaled<S: Simd>(values: f32x16<S>, operand: f32, divides: bool, zero: f32) -> f32x16<S> {
    if operand.is_nan() {
        return f32x16::splat(values.token(), 0.0);
    }
    if divides { values / operand } else { (values + zero) * operand }
}

#[cold]
#[inline(never)]
fn mark_non_finite<W: SimdValue>(format: Spec, values: &[W; MX_BLOCK], codes: &mut [u8]) {
    for (code, _) in codes.iter_mut().zip(values).filter(|(_, value)| !(**value).into().is_finite())
    {
        *code = format.nan_code() as u8;
    }
}

fn encode_as<W: SimdValue, const BYTES: usize, const INTEGER: bool>(
    level: Level,
    encoder: &Encoder,
    run: Run<'_>,
) {
    let values = blocks::<W>(run.values);
    let (random, codes) = (run.random.as_chunks().0, run.codes.as_chunks_mut::<BYTES>().0);
    dispatch!(level, simd => {
        let (format, ceiling, factor) = (encoder.spec, encoder.ceiling as u8, encoder.scale().recip().to_f32());
        for (index, (values, codes)) in values.iter().zip(codes).enumerate() {
            prefetch(values);
            let [low, high] = W::load(simd, values);
            let (low, high) = (low * factor, high * factor);
            let rounded = if (low.is_nan() | high.is_nan()).any_true() {
                u8x32::load_array(simd, encode_one_by_one(encoder, values, random.get(index)))
            } else {
                element::round::<_, INTEGER, true>(format, ceiling, [low, high], random.get(index))
            };
            pack(simd, rounded, codes);
        }
    });
}

#[cold]
#[inline(never)]
fn encode_one_by_one<W: SimdValue>(
    encoder: &Encoder,
    values: &[W; MX_BLOCK],
    random: Option<&[u16; MX_BLOCK]>,
) -> [u8; MX_BLOCK] {
    std::array::from_fn(|index| {
        let word = random.map_or(0, |halves| u32::from(halves[index]) << 16 | 0x8000);
        encoder.encode(values[index].into().to_bits(), word) as u8
    })
}

fn decode_as<W: SimdValue, const BYTES: usize, const INTEGER: bool>(
    level: Level,
    format: Spec,
    codes: &[u8],
    steps: &[f32],
    values: &mut [W],
) {
    let blocks = values
        .as_chunks_mut()
        .0
        .iter_mut()
        .zip(codes.as_chunks::<BYTES>().0)
        .zip(steps.as_chunks().0);
    dispatch!(level, simd => {
        let format = { format };
        for ((values, codes), &[first, second]) in blocks {
            let codes = unpack(simd, codes);
            if !(first - second).is_finite() || BYTES == 32 && !INTEGER && element::any_special(format, codes) {
                decode_one_by_one(format, codes.map(u32::from), [first, second], values);
                continue;
            }
            let [low, high] = element::values::<_, BYTES, INTEGER>(format, codes);
            W::store(simd, [low * first, high * second], values);
        }
    });
}

#[cold]
#[inline(never)]
pub fn decode_one_by_one<W: SimdValue>(
    format: Spec,
    codes: [u32; MX_BLOCK],
    steps: [f32; 2],
    out: &mut [W; MX_BLOCK],
) {
    *out = std::array::from_fn(|index| {
        let value = f32::from_bits(format.decode(codes[index], Scale::ONE)) * steps[index / HALF];
        W::narrow(if value.is_nan() { Scale::NAN.to_f32() } else { value }.to_bits())
    });
}
