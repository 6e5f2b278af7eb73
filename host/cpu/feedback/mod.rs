//! Rounding with error feedback, which is LDLQ with a choice of each block's scale.
//!
//! The rows of a wave do not depend on each other, so each has a lane, and a thread takes some tiles of
//! sixteen. Every sum is made within one lane and in the defined order, so neither changes a bit.
//!
//! ```text
//!              places, in the inputs' order ──►
//!            ┌──────────────────────────────────┐
//!   wave 0   │ rounded                          │ ─┐ `between_rows` adds these errors
//!            ├─────────────┬───────┬────────────┤  │ to the next wave's values
//!   wave 1   │ tile   ─────┼► next │            │ ◄┘
//!            │ tile   ─────┼► block│            │    `along_rows` adds each row's own
//!            └─────────────┴───────┴────────────┘
//! ```

mod block;
mod sums;
mod tile;

use std::sync::{Mutex, PoisonError};

use fearless_simd::dispatch;

use self::block::Grid;
use self::tile::{Job, Tile};
use super::input::Input;
use super::{Cpu, amax, threads};
use crate::request::error::zeroed_vec;
use crate::request::feedback::{Feedback, Rounded};
use crate::{Matrix, Recipe, Result, Value, with_default_float_mode};

const LANES: usize = 16;
/// A value for each of a tile's rows.
type Lanes = [f32; LANES];
/// A thread reads the factor once for so many tiles.
const TILES_AT_ONCE: usize = 8;
/// Fewer products than this are not worth a thread.
const PRODUCTS_A_THREAD: usize = 1 << 22;

/// Quantizes a layer's weights so that its output changes least: each rounding error is passed on to the
/// weights that are still to be rounded. The result is ordinary NVFP4, MX or FP8.
///
/// Under NVFP4 and MX, the rule must be [`ScaleRule::Search`](crate::ScaleRule::Search). NVFP4's global
/// scale, unless the recipe gives one, leaves [headroom](Feedback::HEADROOM). Scaled FP8 keeps the scales
/// that the recipe gives the original values.
///
/// # Errors
/// If a value is NaN or Inf, or over 2^32 or an eighth of its type's range; if a factor is of another size;
/// and for any other option of the recipe's or the matrix's.
pub fn quantize_with_feedback<T: Value>(
    recipe: &Recipe,
    input: Matrix<'_, T>,
    feedback: &Feedback<'_>,
) -> Result<Rounded> {
    Cpu::new().quantize_with_feedback(recipe, input, feedback)
}

impl Cpu {
    /// See [`quantize_with_feedback`].
    pub fn quantize_with_feedback<T: Value>(
        &self,
        recipe: &Recipe,
        input: Matrix<'_, T>,
        feedback: &Feedback<'_>,
    ) -> Result<Rounded> {
        with_default_float_mode(|| {
            let tensor = input.on_host()?;
            let all = Input { importance: None, ..Input::new(&tensor) };
            let amax = f32::from_bits(amax::of_matrix(self, all, None, u32::MAX));
            let plain = feedback.plain_recipe(recipe, (tensor.form(), T::TYPE), amax)?;
            let quantized = self.quantize(&plain, input)?;
            let grid = Grid::new(&quantized, Feedback::HEADROOM * amax);
            let mut rounded = Rounded { quantized, losses: zeroed_vec(input.rows())? };
            if input.rows() > 0 && input.cols() > 0 {
                self.round_waves(&Job { input: &tensor, feedback, grid: &grid }, &mut rounded);
            }
            Ok(rounded)
        })
    }

    fn round_waves(&self, job: &Job<'_>, out: &mut Rounded) {
        let (rows, cols) = (job.input.rows(), job.input.cols());
        let wave = job.feedback.outputs.map_or(rows, |(_, wave)| wave.get());
        let (out, mut earlier) = (Mutex::new(out), Vec::new());
        for start in (0..rows).step_by(wave) {
            let end = start + wave.min(rows - start);
            let starts = Vec::from_iter((start..end).step_by(LANES));
            let useful = ((end - start) * cols).saturating_mul(cols + start) / PRODUCTS_A_THREAD;
            let count = threads::count(self, useful.min(starts.len())).unwrap_or(1);
            let turns = starts.len().div_ceil(count * TILES_AT_ONCE);
            let shares = Mutex::new(starts.chunks(starts.len().div_ceil(count * turns)));
            let finished = Mutex::new(Vec::new());
            let work = || {
                let next = || lock(&shares).next();
                while let Some(starts) = next() {
                    let tile = |&first: &usize| Tile::new(job, first..end.min(first + LANES));
                    let mut tiles = Vec::from_iter(starts.iter().map(tile));
                    dispatch!(self.simd.proof, simd => {
                        tile::between_rows(simd, job, &earlier, &mut tiles);
                        tile::along_rows(simd, job, &mut tiles);
                    });
                    lock(&finished)
                        .extend(tiles.into_iter().filter_map(|tile| tile.finish(job, &out)));
                }
            };
            if count > 1 {
                threads::run(count, work)
            } else {
                work()
            }
            earlier.append(&mut lock(&finished));
            earlier.sort_unstable_by_key(|tile| tile.places.start);
        }
    }
}

/// A panic on one thread reaches the caller when the threads are joined.
fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
