//! The SIMD loops that choose and read a tile's scales. Each half block, of sixteen elements, gets the
//! factor of the scale that it falls under.

use fearless_simd::{Level, dispatch};
use mxcast_kernels::internal::{Method, Scaler};

use super::amax;
use super::block::HALF;
use super::quantize::Job;
use super::search::search;
use super::tiles::SIDE;
use super::weights::Weights;

/// Evaluates an expression with a copy of a scaler whose method is a constant, so that the compiler
/// can vectorize a loop over its formulas.
macro_rules! with_method {
    ($scaler:ident => $body:expr) => {
        with_method!($scaler => $body, PowerOfTwo Multiplier Divisor Reciprocal Float)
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
pub(super) use with_method;

/// Fills `stored` with the tile's scales, and `operands` with what encoding scales each half block by.
/// `scratch` is as long as that. Any weights come with the tile's first column.
pub fn choose(
    job: &Job,
    (values, rows): (&[u8], usize),
    weights: Option<(&Weights, usize)>,
    scratch: &mut [u32],
    stored: &mut [u8],
    operands: &mut [f32],
) {
    let &Job { level, ref scaler, global, kind, square_side } = job;
    let count = if scaler.method == Method::Float { stored.len() / 4 } else { stored.len() };
    let scales = &mut scratch[..count];
    if count == operands.len() {
        amax::of_halves(level, kind, values, scales);
    } else {
        scales.fill(0);
        amax::raise(level, kind, values, operands.len() * HALF, scales);
    }
    if let Some(side) = square_side {
        amax::merge_down(scales, count / rows, side);
    }
    dispatch!(level, _ => with_method!(scaler => for scale in &mut *scales {
        *scale = scaler.default_scale(*scale, global);
    }));
    if scaler.candidates > 0 {
        search(level, scaler, global, kind, values, weights, scales);
    }
    dispatch!(level, _ => with_method!(scaler => if scaler.method == Method::Float {
        stored.copy_from_slice(bytemuck::cast_slice(scales));
        spread(bytemuck::cast_slice(scales), operands);
    } else {
        stored.iter_mut().zip(&*scales).for_each(|(byte, &scale)| *byte = scale as u8);
        each_half(scaler.method, stored, operands, |scale| scaler.operand(scale, global));
    }));
}

/// Fills `steps` with what decoding multiplies each half block by.
pub fn steps(level: Level, scaler: &Scaler, global: f32, stored: &[u8], steps: &mut [f32]) {
    dispatch!(level, _ => with_method!(scaler => if scaler.method == Method::Float {
        spread(bytemuck::cast_slice(stored), steps);
    } else {
        each_half(scaler.method, stored, steps, |scale| scaler.step(scale, global));
    }));
}

/// Gives each half block the factor of its scale byte.
#[inline(always)]
fn each_half(method: Method, stored: &[u8], halves: &mut [f32], factor: impl Fn(u32) -> f32) {
    if method == Method::PowerOfTwo {
        for (pair, &scale) in halves.as_chunks_mut().0.iter_mut().zip(stored) {
            *pair = [factor(scale.into()); 2];
        }
    } else {
        for (half, &scale) in halves.iter_mut().zip(stored) {
            *half = factor(scale.into());
        }
    }
}

/// Gives each scaled FP8 scale, which is its own factor, an equal run of half blocks.
#[inline(always)]
pub fn spread(scales: &[f32], halves: &mut [f32]) {
    match halves.len() / scales.len() {
        // A fill of a constant length is one store.
        span if span == SIDE / HALF => {
            let runs = halves.as_chunks_mut::<{ SIDE / HALF }>().0;
            runs.iter_mut().zip(scales).for_each(|(run, &scale)| run.fill(scale));
        }
        span => halves.chunks_mut(span).zip(scales).for_each(|(run, &scale)| run.fill(scale)),
    }
}
