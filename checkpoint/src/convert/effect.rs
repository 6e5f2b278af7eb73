//! How much a weight's error moves the model's output. To second order, and with the channels taken to
//! be independent, that is the sum of `sensitivity[i] * importance[j] * error[i][j]^2`. Error feedback
//! finds the same for channels that are not.

use std::ops::Range;

use fearless_simd::{Level, dispatch};

use crate::Result;
use crate::read::calibration::{Calibration, Channels, Floats, Statistics, StoredFactors};
use crate::rect::Rect;
use crate::values::Values;

/// As in `noise.rs`, this number fixes the order of additions.
const LANES: usize = 16;

/// The rows of a piece that lie in one matrix of a stack, with their statistics.
pub struct Band {
    /// Their place among the piece's values.
    pub elements: Range<usize>,
    /// `None` if the matrix saw no token.
    pub importance: Option<Vec<f32>>,
    input_noise: Option<Vec<f32>>,
    pub factors: Option<StoredFactors>,
    /// What each row's error counts for.
    row_weights: Vec<f64>,
    to_sum: f64,
}

impl Band {
    pub fn all_of(piece: Rect, statistics: &Statistics, file: &Calibration) -> Result<Vec<Self>> {
        let mut end = 0;
        let band = |(matrix, rect): (usize, Rect)| {
            let channels = statistics.matrices[matrix];
            let read = |of_inputs: Option<Floats>| {
                of_inputs.map(|all| file.read(all.slice(rect.left, rect.cols))).transpose()
            };
            end += rect.elements();
            Ok(Self {
                elements: end - rect.elements()..end,
                importance: read(channels.map(|all| all.importance))?,
                input_noise: read(channels.and_then(|all| all.input_noise))?,
                factors: channels.and_then(|all| all.factors),
                row_weights: sensitivity_of(rect, channels, file)?,
                to_sum: channels.map_or(0.0, |all| all.to_sum),
            })
        };
        piece.bands(statistics.rows).map(band).collect()
    }

    /// The effect of its errors, given the whole piece.
    pub fn effect(&self, values: Values<'_>, decoded: &[f32]) -> f64 {
        let Some(importance) = &self.importance else { return 0.0 };
        self.weighted_sum(
            values,
            importance,
            decoded[self.elements.clone()].chunks(importance.len()),
        )
    }

    /// The effect of the errors that NVFP4 gives its inputs, each of which its column of weights multiplies.
    pub fn activation_effect(&self, values: Values<'_>) -> f64 {
        let Some(noise) = &self.input_noise else { return 0.0 };
        self.weighted_sum(values, noise, std::iter::repeat(&vec![0.0; noise.len()][..]))
    }

    /// The effect of the losses that feedback left in its rows. A factor of the outputs has weighed them already.
    pub fn effect_of_losses(&self, losses: &[f32], are_weighed: bool) -> f64 {
        let rows = losses.iter().zip(&self.row_weights);
        let effect = |(&loss, weight): (&f32, &f64)| {
            f64::from(loss) * if are_weighed { 1.0 } else { *weight }
        };
        rows.map(effect).filter(|effect| effect.is_finite()).sum::<f64>() * self.to_sum
    }

    /// Sums the squared differences from some other rows. A row that holds NaN or Inf is left out.
    fn weighted_sum<'a>(
        &self,
        values: Values<'_>,
        of_columns: &[f32],
        others: impl Iterator<Item = &'a [f32]>,
    ) -> f64 {
        let (mut wide, mut effect) = (vec![0.0; of_columns.len()], 0.0);
        let rows = values.slice(self.elements.clone()).chunks(of_columns.len()).zip(others);
        dispatch!(Level::new(), _simd => {
            for ((values, others), of_row) in rows.zip(&self.row_weights) {
                let sum = sum_of([values.widen(&mut wide), others, of_columns], |[value, other, of_column]| {
                    of_column * (value - other) * (value - other)
                });
                if sum.is_finite() {
                    effect += sum * of_row;
                }
            }
        });
        effect * self.to_sum
    }
}

fn sensitivity_of(rect: Rect, channels: Option<Channels>, file: &Calibration) -> Result<Vec<f64>> {
    let read = |floats| Ok::<_, crate::Error>(file.read(floats)?.into_iter().map(f64::from));
    Ok(match channels {
        Some(Channels { sensitivity: Some(all), has_own_rows: true, .. }) => {
            read(all.slice(rect.top, rect.rows))?.collect()
        }
        Some(Channels { sensitivity: Some(all), .. }) => {
            let all = read(all)?;
            let count = all.len().max(1);
            vec![all.sum::<f64>() / count as f64; rect.rows]
        }
        _ => vec![1.0; rect.rows],
    })
}

/// The sum of some values' magnitudes.
pub fn magnitude(values: Values<'_>) -> f64 {
    let (mut sum, mut wide) = (0.0, [0.0; 1024]);
    dispatch!(Level::new(), _simd => {
        for values in values.chunks(wide.len()) {
            sum += sum_of([values.widen(&mut wide)], |[value]| value.abs());
        }
    });
    sum
}

/// Adds up a function of the elements of slices of one length.
#[inline(always)]
fn sum_of<const N: usize>(slices: [&[f32]; N], term: impl Fn([f64; N]) -> f64) -> f64 {
    let (split, mut sums) = (slices.map(<[f32]>::as_chunks::<LANES>), [0.0; LANES]);
    for index in 0..split[0].0.len() {
        let chunks: [_; N] = std::array::from_fn(|slice| &split[slice].0[index]);
        for (lane, sum) in sums.iter_mut().enumerate() {
            *sum += term(std::array::from_fn(|slice| chunks[slice][lane].into()));
        }
    }
    for (lane, sum) in sums.iter_mut().enumerate().take(split[0].1.len()) {
        *sum += term(std::array::from_fn(|slice| split[slice].1[lane].into()));
    }
    sums.iter().sum()
}
