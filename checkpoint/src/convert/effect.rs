//! How much a weight's error moves the model's output. To second order, and with the channels taken to
//! be independent, that is the sum of `sensitivity[i] * importance[j] * error[i][j]^2`.

use std::ops::Range;

use fearless_simd::{Level, dispatch};

use crate::Result;
use crate::read::calibration::{Calibration, Statistics};
use crate::rect::Rect;
use crate::values::Values;

/// As in `noise.rs`, this number fixes the order of additions.
const LANES: usize = 16;

/// The rows of a piece that lie in one matrix of a stack, with their statistics.
pub struct Band {
    /// Their place among the piece's values.
    pub elements: Range<usize>,
    /// `None` if the matrix saw no token.
    importance: Option<Vec<f32>>,
    sensitivity: Option<Vec<f32>>,
    to_sum: f64,
}

impl Band {
    pub fn all_of(piece: Rect, statistics: &Statistics, file: &Calibration) -> Result<Vec<Self>> {
        let mut end = 0;
        let band = |(matrix, rect): (usize, Rect)| {
            let channels = statistics.matrices[matrix];
            let importance = channels.map(|all| all.importance.slice(rect.left, rect.cols));
            let sensitivity =
                channels.and_then(|all| Some(all.sensitivity?.slice(rect.top, rect.rows)));
            end += rect.elements();
            Ok(Self {
                elements: end - rect.elements()..end,
                importance: importance.map(|floats| file.read(floats)).transpose()?,
                sensitivity: sensitivity.map(|floats| file.read(floats)).transpose()?,
                to_sum: channels.map_or(0.0, |all| all.to_sum),
            })
        };
        piece.bands(statistics.rows).map(band).collect()
    }

    pub fn importance(&self) -> Option<&[f32]> {
        self.importance.as_deref()
    }

    /// The effect of its errors, given the whole piece. A row that holds NaN or Inf is left out.
    pub fn effect(&self, values: Values<'_>, decoded: &[f32]) -> f64 {
        let Some(importance) = self.importance() else { return 0.0 };
        let (cols, mut effect) = (importance.len(), 0.0);
        let (values, decoded) =
            (values.slice(self.elements.clone()), &decoded[self.elements.clone()]);
        let mut wide = vec![0.0; cols];
        dispatch!(Level::new(), _simd => {
            for (row, (values, decoded)) in values.chunks(cols).zip(decoded.chunks(cols)).enumerate() {
                let values = values.widen(&mut wide);
                let sum = sum_of([values, decoded, importance], |[value, decoded, importance]| {
                    importance * (value - decoded) * (value - decoded)
                });
                if sum.is_finite() {
                    effect += sum * self.sensitivity.as_ref().map_or(1.0, |of| f64::from(of[row]));
                }
            }
        });
        effect * self.to_sum
    }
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
