//! The `search` rule, as the vector form of [`Scaler::squared_error`].
//!
//! Blocks are transposed so that each has a lane of its own. Their candidates are then found
//! together, and their errors are summed in the rule's order with no shuffle.

use fearless_simd::{Level, dispatch, prelude::*};
use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::{Method, Scaler, Spec};

use super::block::HALF;
use super::element::integer_magic;
use super::scales::with_method;
use super::transpose::transpose;
use super::values::{SimdValue, blocks, with_value};
use super::weights::Weights;
use crate::FloatType;

/// The blocks that are searched together.
pub const BATCH: usize = MX_BLOCK;

const MOST_TURNS: usize = Method::Multiplier.weighted_candidates() as usize;

/// One number for each block of a batch.
pub type Lanes = [f32; BATCH];

/// A batch's elements: the first of every block, then the second, and so on.
#[repr(align(64))]
struct Elements([Lanes; MX_BLOCK]);

/// Replaces each block's default scale by the candidate with the least error. Any weights come with the
/// column of the first value, and the values are then whole padded rows, or part of one.
pub fn search(
    level: Level,
    scaler: &Scaler,
    global: f32,
    kind: FloatType,
    values: &[u8],
    weights: Option<(&Weights, usize)>,
    scales: &mut [u32],
) {
    let block_bytes = values.len() / scales.len();
    let len = block_bytes / kind.size();
    let [mut turned, mut elements, mut by_default, mut rounded] =
        [(); 4].map(|()| Elements([[0.0; _]; _]));
    let turned = &mut bytemuck::bytes_of_mut(&mut turned.0)[..BATCH * block_bytes];
    let (elements, by_default) = (&mut elements.0[..len], &mut by_default.0[..len]);
    let rounded = &mut rounded.0[..len];
    let mut turns = [Candidates::default(); MOST_TURNS];
    let turns = &mut turns[..scaler.candidates as usize];
    let mut weighing = weights.map(|weights| (weights, Elements([[0.0; _]; _])));
    let batches = values.chunks(BATCH * block_bytes).zip(scales.chunks_mut(BATCH));
    for (number, (values, scales)) in batches.enumerate() {
        let weights = weighing.as_mut().map(|((all, first_col), Elements(own))| {
            all.of_batch(*first_col + number * BATCH * len, own);
            &own[..len]
        });
        transpose(level, kind.size(), values, len, turned);
        with_value!(kind, W => widen::<W>(level, scaler.format, turned, elements));
        let mut batch = [0; BATCH];
        batch[..scales.len()].copy_from_slice(scales);
        dispatch!(level, simd => with_method!(scaler => {
            // With no chain from one turn's candidates to its elements, their divisions overlap.
            for (turn, candidates) in (0..).zip(&mut *turns) {
                candidates.find(&scaler, global, &batch, turn);
            }
            if scaler.method == Method::PowerOfTwo && scaler.format.is_integer() {
                best::<_, true>(simd, (&scaler, global), turns, elements, weights, [by_default, rounded], &mut batch);
            } else {
                best::<_, false>(simd, (&scaler, global), turns, elements, weights, [by_default, rounded], &mut batch);
            }
        }));
        scales.copy_from_slice(&batch[..scales.len()]);
    }
}

/// Only integers, which reach further below zero than above, need their signs.
fn widen<W: SimdValue>(level: Level, format: Spec, turned: &[u8], elements: &mut [Lanes]) {
    let kept = if format.is_integer() { u32::MAX } else { u32::MAX >> 1 };
    dispatch!(level, simd => for (values, lanes) in blocks::<W>(turned).iter().zip(elements) {
        let [low, high] = W::load(simd, values);
        f32::store(simd, [(low.to_bits() & kept).bitcast(), (high.to_bits() & kept).bitcast()], lanes);
    });
}

#[inline(always)]
fn best<S: Simd, const INTEGER: bool>(
    simd: S,
    (scaler, global): (&Scaler, f32),
    turns: &mut [Candidates],
    elements: &[Lanes],
    weights: Option<&[Lanes]>,
    [by_default, rounded]: [&mut [Lanes]; 2],
    scales: &mut [u32; BATCH],
) {
    let trial = |candidates: &Candidates, first| Trial::<S, INTEGER> {
        simd,
        scaler,
        first,
        operand: load(simd, &candidates.operands, first),
    };
    let mut largest = S::u32s::splat(simd, 0);
    for first in (0..BATCH).step_by(S::f32s::LEN) {
        let trial = trial(&turns[0], first);
        for (elements, by_default) in elements.iter().zip(&mut *by_default) {
            let element = load(simd, elements, first);
            largest = largest.max(if INTEGER { element.abs() } else { element }.to_bits());
            trial.scaled(elements).store_slice(&mut by_default[first..first + S::f32s::LEN]);
        }
    }
    // Rounding at most doubles a value, and so does the rounding of an operand that is subnormal.
    let safe_below = scaler.infinite_from.min(f32::MAX) / 4.0;
    let may_overflow = largest.simd_ge(safe_below.to_bits()).any_true();

    let mut least = [f32::INFINITY; BATCH];
    for candidates in turns {
        // Rounding and summing are passes of their own. As one, the chain from a division to its sum is too
        // long for a CPU to overlap.
        for first in (0..BATCH).step_by(S::f32s::LEN) {
            let trial = trial(candidates, first);
            for (elements, rounded) in elements.iter().zip(&mut *rounded) {
                trial.rounded(elements).store_slice(&mut rounded[first..first + S::f32s::LEN]);
            }
        }
        if may_overflow {
            candidates.bar_overflows(*scaler, global, rounded);
        }
        for first in (0..BATCH).step_by(S::f32s::LEN) {
            let (trial, lanes) = (trial(candidates, first), first..first + S::f32s::LEN);
            let ratio = load(simd, &candidates.ratios, first);
            let error = match weights {
                Some(weights) => trial.error::<true>([rounded, by_default, weights], ratio),
                None => trial.error::<false>([rounded, by_default, by_default], ratio),
            };
            // Errors order as their bits do, with NaN above Inf.
            let (error, so_far) = (error.to_bits(), load(simd, &least, first).to_bits());
            let wins = error.simd_lt(so_far);
            error.min(so_far).bitcast::<S::f32s>().store_slice(&mut least[lanes.clone()]);
            let candidate = S::u32s::from_slice(simd, &candidates.scales[lanes.clone()]);
            let chosen = &mut scales[lanes];
            wins.select(candidate, S::u32s::from_slice(simd, chosen)).store_slice(chosen);
        }
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, lanes: &Lanes, first: usize) -> S::f32s {
    S::f32s::from_slice(simd, &lanes[first..first + S::f32s::LEN])
}

/// The scale that each block of a batch tries in one turn.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Candidates {
    scales: [u32; BATCH],
    operands: Lanes,
    /// NaN where a scale does not exist or is barred, which makes its error NaN, so that it never wins.
    ratios: Lanes,
}

impl Candidates {
    /// The compiler vectorizes this, given a constant method.
    #[inline(always)]
    fn find(&mut self, scaler: &Scaler, global: f32, defaults: &[u32; BATCH], turn: u32) {
        for (lane, &default) in defaults.iter().enumerate() {
            let (scale, exists, ratio) = scaler.candidate(default, turn);
            self.scales[lane] = scale;
            self.operands[lane] = scaler.operand(scale, global);
            self.ratios[lane] = if exists { ratio } else { f32::NAN };
        }
    }

    /// Bars each scale under which a rounded element would decode to Inf.
    #[inline(always)]
    fn bar_overflows(&mut self, scaler: Scaler, global: f32, rounded: &[Lanes]) {
        let mut furthest = [0.0_f32; BATCH];
        for rounded in rounded {
            for (furthest, rounded) in furthest.iter_mut().zip(rounded) {
                *furthest = furthest.max(rounded.abs());
            }
        }
        for ((ratio, &scale), furthest) in self.ratios.iter_mut().zip(&self.scales).zip(furthest) {
            let overflows = furthest * scaler.step(scale, global) >= scaler.infinite_from;
            *ratio = if overflows { f32::NAN } else { *ratio };
        }
    }
}

/// One vector of blocks, from lane `first` on, under their candidates.
struct Trial<'a, S: Simd, const INTEGER: bool> {
    simd: S,
    scaler: &'a Scaler,
    first: usize,
    operand: S::f32s,
}

impl<S: Simd, const INTEGER: bool> Trial<'_, S, INTEGER> {
    #[inline(always)]
    fn scaled(&self, elements: &Lanes) -> S::f32s {
        let elements = load(self.simd, elements, self.first);
        if self.scaler.divides() { elements / self.operand } else { elements * self.operand }
    }

    /// The value of each element's nearest code.
    #[inline(always)]
    fn rounded(&self, elements: &Lanes) -> S::f32s {
        let (format, scaled) = (self.scaler.format, self.scaled(elements));
        if INTEGER {
            let (lowest, magic) =
                (-format.value_of(format.negative_ceiling() as u32), integer_magic(format));
            return scaled.max(lowest).min(format.max()) + magic - magic;
        }
        // Magnitudes order as their bits do, and more of a CPU's pipes compare integers.
        let magnitude = scaled.bitcast::<S::i32s>().min(format.max().to_bits() as i32);
        let held: S::f32s = magnitude.max((1.5 * format.min_normal()).to_bits() as i32).bitcast();
        // The magic number is `held` times a power of two. That is exact, fused or not, and its last bit is worth a
        // step. At a tie `held` ends in zeros, so the magic number is an even count of steps. The difference drops
        // to a finer binade only if the magnitude is within 16 ulps of a power of two, to which it rounds either way.
        let to_magic = (1 << format.dropped_bits()) as f32;
        held.mul_sub(to_magic, held.mul_sub(to_magic, magnitude.bitcast::<S::f32s>()))
    }

    /// The error of half a block's elements, from `start` on. It adds adjacent pairs first, then adjacent sums, as
    /// every back end does. Unless `WEIGHTED`, only the length of the weights matters.
    #[inline(always)]
    fn error_of_half<const WEIGHTED: bool>(
        &self,
        rows: [&[Lanes]; 3],
        start: usize,
        ratio: S::f32s,
    ) -> S::f32s {
        let [rounded, by_default, weights] = rows.map(|rows| &rows[start..start + HALF]);
        let mut sums = [ratio; HALF / 4];
        for (four, sum) in sums.iter_mut().enumerate() {
            let mut terms = [ratio; 4];
            for (place, term) in (4 * four..).zip(&mut terms) {
                let error = load(self.simd, &by_default[place], self.first)
                    - load(self.simd, &rounded[place], self.first) * ratio;
                *term = error * error;
                if WEIGHTED {
                    *term *= load(self.simd, &weights[place], self.first);
                }
            }
            *sum = sum_of_four::<S>(&terms);
        }
        sum_of_four::<S>(&sums)
    }

    /// `rows` are the rounded elements, the elements under the default scale, and their weights.
    #[inline(always)]
    fn error<const WEIGHTED: bool>(&self, rows: [&[Lanes]; 3], ratio: S::f32s) -> S::f32s {
        let low = self.error_of_half::<WEIGHTED>(rows, 0, ratio);
        if rows[0].len() == HALF {
            low
        } else {
            low + self.error_of_half::<WEIGHTED>(rows, HALF, ratio)
        }
    }
}

#[inline(always)]
fn sum_of_four<S: Simd>(terms: &[S::f32s]) -> S::f32s {
    (terms[0] + terms[1]) + (terms[2] + terms[3])
}
