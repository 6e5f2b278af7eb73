//! The SIMD loops that choose and read a tile's scales. Each half block, of sixteen elements, gets the
//! factor of the scale that it falls under.

use fearless_simd::{Level, dispatch, f32x16, i32x16, prelude::*, u8x16, u8x64, u32x16};
use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::{Method, Scaler};

use super::wide::{Wide, prefetch, with_wide};
use crate::value::ValueKind;

/// Evaluates an expression with a copy of a scaler whose method is a constant, so that the compiler
/// can vectorize a loop over its formulas.
macro_rules! with_method {
    ($scaler:ident => $body:expr) => {
        with_method!($scaler => $body, PowerOfTwo Multiplier Divisor Float)
    };
    ($scaler:ident => $body:expr, $($method:ident)+) => {
        match $scaler.method {
            $(Method::$method => {
                let $scaler = Scaler { method: Method::$method, ..*$scaler };
                $body
            })+
        }
    };
}

fn blocks<W: Wide>(values: &[u8]) -> &[[W; MX_BLOCK]] {
    bytemuck::cast_slice(values).as_chunks().0
}

/// The bits of the largest magnitude below `ignore_from`.
pub fn amax(level: Level, kind: ValueKind, values: &[u8], ignore_from: u32) -> u32 {
    with_wide!(kind, W => dispatch!(level, simd => {
        let (zero, mut largest) = (u32x16::splat(simd, 0), u32x16::splat(simd, 0));
        for values in blocks::<W>(values) {
            prefetch(values);
            for half in W::load(simd, values) {
                let magnitude = half.abs().to_bits();
                largest = largest.max(magnitude.simd_lt(ignore_from).select(magnitude, zero));
            }
        }
        largest.reduce_max()
    }))
}

/// Fills `stored` with the tile's scales, and `operands` with what encoding scales each half block by.
/// `scratch` is as long as that.
#[allow(clippy::too_many_arguments)]
pub fn choose(
    level: Level,
    scaler: &Scaler,
    global: f32,
    kind: ValueKind,
    values: &[u8],
    scratch: &mut [u32],
    stored: &mut [u8],
    operands: &mut [f32],
) {
    let count = if scaler.method == Method::Float { stored.len() / 4 } else { stored.len() };
    let span = operands.len() / count;
    with_wide!(kind, W => dispatch!(level, simd => {
        for (values, amaxes) in blocks::<W>(values).iter().zip(scratch.as_chunks_mut().0) {
            prefetch(values);
            let [low, high] = W::load(simd, values);
            *amaxes = [low.abs().to_bits().reduce_max(), high.abs().to_bits().reduce_max()];
        }
    }));
    dispatch!(level, _ => {
        for index in (0..count).filter(|_| span > 1) {
            scratch[index] = scratch[index * span..][..span].iter().fold(0, |largest, &amax| amax.max(largest));
        }
        with_method!(scaler => for scale in &mut scratch[..count] {
            *scale = scaler.default_scale(*scale, global);
        });
    });
    let scales = &mut scratch[..count];
    if scaler.candidates > 0 {
        with_wide!(kind, W => search::<W>(level, scaler, global, blocks(values), scales));
    }
    dispatch!(level, _ => {
        with_method!(scaler => for (operand, &scale) in operands.iter_mut().zip(&*scales) {
            *operand = scaler.operand(scale, global);
        });
        spread(operands, span);
        if scaler.method == Method::Float {
            stored.copy_from_slice(bytemuck::cast_slice(scales));
        } else {
            stored.iter_mut().zip(&*scales).for_each(|(byte, &scale)| *byte = scale as u8);
        }
    });
}

/// Fills `steps` with what decoding multiplies each half block by.
pub fn steps(level: Level, scaler: &Scaler, global: f32, stored: &[u8], steps: &mut [f32]) {
    dispatch!(level, _ => with_method!(scaler => match scaler.method {
        Method::Float => {
            steps[..stored.len() / 4].copy_from_slice(bytemuck::cast_slice(stored));
            spread(steps, 4 * steps.len() / stored.len());
        }
        Method::PowerOfTwo => {
            for (pair, &scale) in steps.as_chunks_mut().0.iter_mut().zip(stored) {
                *pair = [scaler.step(scale.into(), global); 2];
            }
        }
        Method::Multiplier | Method::Divisor => {
            for (step, &scale) in steps.iter_mut().zip(stored) {
                *step = scaler.step(scale.into(), global);
            }
        }
    }));
}

/// Repeats each of the first factors `span` times, in place.
#[inline(always)]
fn spread(factors: &mut [f32], span: usize) {
    for index in (0..factors.len() / span).rev().filter(|_| span > 1) {
        let factor = factors[index];
        factors[index * span..][..span].fill(factor);
    }
}

/// Replaces each default scale by the candidate with the least error.
fn search<W: Wide>(
    level: Level,
    scaler: &Scaler,
    global: f32,
    blocks: &[[W; MX_BLOCK]],
    scales: &mut [u32],
) {
    dispatch!(level, simd => {
        if scaler.method == Method::PowerOfTwo {
            let scaler = Scaler { method: Method::PowerOfTwo, ..*scaler };
            for (values, scale) in blocks.iter().zip(scales) {
                *scale = best(&scaler, global, W::load(simd, values), *scale);
            }
        } else {
            let scaler = *scaler;
            for (values, [first, second]) in blocks.iter().zip(scales.as_chunks_mut().0) {
                let [low, high] = W::load(simd, values);
                (*first, *second) = (best(&scaler, global, [low], *first), best(&scaler, global, [high], *second));
            }
        }
    });
}

#[inline(always)]
fn best<S: Simd, const HALVES: usize>(
    scaler: &Scaler,
    global: f32,
    halves: [f32x16<S>; HALVES],
    default: u32,
) -> u32 {
    let (mut best, mut least, mut by_default) = (default, f32::INFINITY, halves);
    for turn in 0..scaler.candidates {
        let (scale, exists, ratio) = scaler.candidate(default, turn);
        let (operand, step, mut error) =
            (scaler.operand(scale, global), scaler.step(scale, global), 0.0);
        for half in 0..HALVES {
            let by_candidate =
                if scaler.divides() { halves[half] / operand } else { halves[half] * operand };
            if turn == 0 {
                by_default[half] = by_candidate.abs();
            }
            error +=
                pairwise_sum(squared_errors(scaler, by_default[half], by_candidate, ratio, step));
        }
        if exists && error < least {
            (best, least) = (scale, error);
        }
    }
    best
}

/// The vector form of [`Scaler::squared_error`]. `by_default` holds magnitudes.
#[inline(always)]
fn squared_errors<S: Simd>(
    scaler: &Scaler,
    by_default: f32x16<S>,
    by_candidate: f32x16<S>,
    ratio: f32,
    step: f32,
) -> f32x16<S> {
    let format = scaler.format;
    let lowest = if format.is_integer() {
        -format.value_of(format.negative_ceiling() as u32)
    } else {
        -format.max()
    };
    let magnitude = by_candidate.max(lowest).min(format.max()).abs();
    let binade =
        (magnitude.bitcast::<i32x16<S>>() & 0x7f80_0000).max(format.min_normal().to_bits() as i32);
    let magic: f32x16<S> = (binade + (format.dropped_bits() << 23) as i32).bitcast();
    let rounded = magnitude + magic - magic;
    let error = by_default - rounded * ratio;
    (rounded * step)
        .simd_ge(scaler.infinite_from)
        .select(f32x16::splat(error.token(), f32::INFINITY), error * error)
}

/// Adds adjacent pairs first, then adjacent sums, as every back end does.
#[inline(always)]
fn pairwise_sum<S: Simd>(values: f32x16<S>) -> f32 {
    let simd = values.token();
    let neighbours = u8x64::block_splat(u8x16::load_array(
        simd,
        [4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11],
    ));
    let other_pair = u8x64::block_splat(u8x16::load_array(
        simd,
        [8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7],
    ));
    let pairs = values + values.swizzle_dyn_within_blocks(neighbours);
    let quads = pairs + pairs.swizzle_dyn_within_blocks(other_pair);
    (quads[0] + quads[4]) + (quads[8] + quads[12])
}
