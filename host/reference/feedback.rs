//! Rounding with error feedback, one row and one value at a time.

use std::ops::Range;

use super::scales::Scales;
use super::{put_code, quantize, value_at};
use crate::request::feedback::{Factor, Feedback, Rounded};
use crate::{
    Format, Matrix, Overflow, Quantized, Recipe, Result, Rounding, Value, with_default_float_mode,
};

/// See [`cpu::quantize_with_feedback`](crate::cpu::quantize_with_feedback).
pub fn quantize_with_feedback<T: Value>(
    recipe: &Recipe,
    input: Matrix<'_, T>,
    feedback: &Feedback<'_>,
) -> Result<Rounded> {
    with_default_float_mode(|| {
        let (tensor, rows, cols) = (input.on_host()?, input.rows(), input.cols());
        let row = |row| (0..cols).map(|col| value_at(&tensor, row, col)).collect();
        let weights: Vec<Vec<f32>> = (0..rows).map(row).collect();
        let magnitudes = weights.iter().flatten().map(|weight| weight.abs());
        let amax = magnitudes.max_by(f32::total_cmp).unwrap_or(0.0);
        let plain = feedback.plain_recipe(recipe, (tensor.form(), T::TYPE), amax)?;
        let out = quantize(&plain, input)?;
        let mut scales = Scales::of(recipe.scheme);
        scales.global = out.global_scale().unwrap_or(1.0);
        let mut rounder = Rounder { scales, inputs: feedback.inputs, limit: 2.0 * amax, out };
        let losses = rounder.round_rows(&weights, feedback);
        Ok(Rounded { quantized: rounder.out, losses })
    })
}

struct Rounder<'a> {
    scales: Scales,
    inputs: Factor<'a>,
    limit: f32,
    out: Quantized,
}

/// A row as far as it has been rounded, in the inputs' order.
#[derive(Clone, Default)]
struct Progress {
    errors: Vec<f32>,
    codes: Vec<u32>,
    decoded: Vec<f32>,
}

/// A value, plus each earlier error in turn times its coefficient.
fn with_errors(
    value: f32,
    factor: &Factor<'_>,
    place: usize,
    errors: impl Iterator<Item = f32>,
) -> f32 {
    let terms = factor.coefficients_at(place).iter().zip(errors);
    terms.fold(value, |sum, (coefficient, error)| sum + coefficient.to_f32() * error)
}

impl Rounder<'_> {
    fn clamped(&self, value: f32) -> f32 {
        value.clamp(-self.limit, self.limit)
    }

    fn round_rows(&mut self, weights: &[Vec<f32>], feedback: &Feedback<'_>) -> Vec<f32> {
        let (mut losses, mut errors) = (vec![0.0; weights.len()], Vec::<Vec<f32>>::new());
        for place in 0..weights.len() {
            let row = feedback.outputs.map_or(place, |(outputs, _)| outputs.order[place] as usize);
            let original =
                Vec::from_iter(self.inputs.order.iter().map(|&col| weights[row][col as usize]));
            let mut targets = original.clone();
            if let Some((outputs, wave)) = &feedback.outputs {
                let earlier = &errors[..place / *wave * wave.get()];
                for (at, target) in targets.iter_mut().enumerate() {
                    *target = self.clamped(with_errors(
                        *target,
                        outputs,
                        place,
                        earlier.iter().map(|row| row[at]),
                    ));
                }
            }
            let (decoded, loss) = self.round_row(row, &targets);
            losses[row] =
                feedback.outputs.map_or(loss, |(outputs, _)| outputs.pivots[place] * loss);
            errors
                .push(original.iter().zip(decoded).map(|(weight, value)| weight - value).collect());
        }
        losses
    }

    /// Writes a row's codes and scales, and returns their values and its loss.
    fn round_row(&mut self, row: usize, targets: &[f32]) -> (Vec<f32>, f32) {
        let layout = self.out.layout;
        let (scheme, (_, scale_cols)) = (layout.scheme(), layout.scale_shape());
        let (height, width) = scheme.block_shape();
        let (mut done, mut loss) = (Progress::default(), 0.0);
        for block in self.inputs.blocks(if scheme.has_global_scale() { 16 } else { 32 }) {
            let col = self.inputs.order[block.start] as usize;
            let at = height.map_or(0, |height| row / height) * scale_cols
                + width.map_or(0, |width| col / width);
            let candidates = match scheme.scale_format() {
                Format::F32 => vec![u32::from_le_bytes(self.out.scales.as_chunks().0[at])],
                _ => self.candidates(targets, block.clone(), &done.errors),
            };
            let tried = candidates
                .into_iter()
                .map(|scale| (scale, self.under(scale, targets, block.clone(), &done)));
            let best = tried.reduce(|best, next| if next.1.1 < best.1.1 { next } else { best });
            let (scale, (further, cost)) = best.expect("there is a candidate");
            if scheme.scale_format() != Format::F32 {
                self.out.scales[at] = scale as u8;
            }
            (done, loss) = (further, loss + cost);
        }
        let codes =
            &mut self.out.codes[row * layout.code_bytes_per_row()..][..layout.code_bytes_per_row()];
        codes.fill(0);
        for (&col, &code) in self.inputs.order.iter().zip(&done.codes) {
            put_code(codes, col as usize, self.scales.element.width, code);
        }
        (done.decoded, loss)
    }

    fn step(&self, scale: u32) -> f32 {
        self.scales.decode(self.code_of(1.0), scale)
    }

    fn code_of(&self, value: f64) -> u32 {
        self.scales.element.encode(value, Rounding::NearestEven, Overflow::Saturate, 0)
    }

    /// The scales to try for a block, in turn.
    fn candidates(&self, targets: &[f32], block: Range<usize>, errors: &[f32]) -> Vec<u32> {
        let magnitude = |at: usize| {
            self.clamped(with_errors(targets[at], &self.inputs, at, errors.iter().copied())).abs()
        };
        let amax = block.map(magnitude).fold(0.0, f32::max);
        let ((least, most), offsets) = match self.out.layout.scheme().has_global_scale() {
            true => ((1, 0x7e), -7..=7),
            false => ((0, 254), -2..=1),
        };
        let covers =
            |&scale: &i32| self.step(scale as u32) * self.scales.element.max() as f32 >= amax;
        let first = (least..=most).find(covers).unwrap_or(most);
        [0].into_iter()
            .chain(offsets)
            .map(|offset| (first + offset).clamp(least, most) as u32)
            .collect()
    }

    /// Rounds a block under one scale, and gives what that costs.
    fn under(
        &self,
        scale: u32,
        targets: &[f32],
        block: Range<usize>,
        done: &Progress,
    ) -> (Progress, f32) {
        let (step, mut done, mut cost) = (self.step(scale), done.clone(), 0.0);
        for at in block {
            let wanted = with_errors(targets[at], &self.inputs, at, done.errors.iter().copied());
            let element =
                self.scales.element.decode(self.code_of((self.clamped(wanted) / step).into()))
                    + 0.0;
            let value = element as f32 * step;
            cost += self.inputs.pivots[at] * ((wanted - value) * (wanted - value));
            done.errors.push(targets[at] - value);
            done.codes.push(self.code_of(element));
            done.decoded.push(value);
        }
        (done, cost)
    }
}
