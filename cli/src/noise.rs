//! How far one tensor's values are from another's.

use std::ops::AddAssign;

use fearless_simd::{Level, dispatch};
use serde::Serialize;

use crate::dtype::{Float, Wide};
use crate::report::json_number;

/// Sums that are kept apart, so that the compiler can give each a lane. Their number, and not the
/// SIMD level, fixes the order of additions.
const LANES: usize = 16;
const CHUNK: usize = 1024;

#[derive(Clone, Copy, Default)]
pub struct Noise {
    elements: u64,
    signal: f64,
    noise: f64,
    max_error: f64,
    non_finite_mismatches: u64,
}

impl Noise {
    pub fn between<T: Float>(signal: &[T], noisy: &[f32]) -> Self {
        let (mut sum, mut wide) = (Self::default(), [0.0; CHUNK]);
        dispatch!(Level::new(), _simd => {
            for (signal, noisy) in signal.chunks(CHUNK).zip(noisy.chunks(CHUNK)) {
                let signal = T::widen(signal, &mut wide);
                sum += Self::all_finite(signal, noisy).unwrap_or_else(|| Self::one_by_one(signal, noisy));
            }
        });
        sum
    }

    /// `None` if a value is NaN or Inf, or the chunk is not whole.
    #[inline(always)]
    fn all_finite(a: &[f32], b: &[f32]) -> Option<Self> {
        let [a, b] = [a, b].map(|values| <&[f32; CHUNK]>::try_from(values).ok());
        let [mut signal, mut noise, mut largest] = [[0.0_f64; LANES]; 3];
        for (a, b) in a?.as_chunks::<LANES>().0.iter().zip(b?.as_chunks::<LANES>().0) {
            for lane in 0..LANES {
                let a = f64::from(a[lane]);
                let error = (a - f64::from(b[lane])).abs();
                signal[lane] += a * a;
                noise[lane] += error * error;
                largest[lane] = if error > largest[lane] { error } else { largest[lane] };
            }
        }
        let sum = Self {
            elements: CHUNK as u64,
            signal: signal.iter().sum(),
            noise: noise.iter().sum(),
            max_error: largest.into_iter().fold(0.0, f64::max),
            non_finite_mismatches: 0,
        };
        sum.noise.is_finite().then_some(sum)
    }

    fn one_by_one(a: &[f32], b: &[f32]) -> Self {
        let mut sum = Self { elements: a.len() as u64, ..Self::default() };
        for (&a, &b) in a.iter().zip(b) {
            let error = (f64::from(a) - f64::from(b)).abs();
            if error.is_finite() {
                sum.signal += f64::from(a) * f64::from(a);
                sum.noise += error * error;
                sum.max_error = sum.max_error.max(error);
            } else if a != b && !(a.is_nan() && b.is_nan()) {
                sum.non_finite_mismatches += 1;
            }
        }
        sum
    }

    pub fn summary(&self) -> Summary {
        Summary {
            elements: self.elements,
            sqnr_db: match (self.noise, self.non_finite_mismatches) {
                (0.0, 0) => f64::INFINITY,
                (0.0, _) => f64::NAN,
                _ => 10.0 * (self.signal / self.noise).log10(),
            },
            max_error: self.max_error,
            non_finite_mismatches: self.non_finite_mismatches,
        }
    }
}

/// Turns decoded values that their tensor's own type cannot hold into Inf: they must not count as near.
pub fn overflow_as(original: Wide, values: &mut [f32]) {
    let largest = dispatch!(Level::new(), _simd => {
        values.iter().fold(0, |largest, value| largest.max(value.abs().to_bits()))
    });
    if !original.holds(f32::from_bits(largest)) {
        values
            .iter_mut()
            .filter(|value| !original.holds(**value))
            .for_each(|value| *value *= f32::INFINITY);
    }
}

impl AddAssign for Noise {
    fn add_assign(&mut self, other: Self) {
        self.elements += other.elements;
        self.signal += other.signal;
        self.noise += other.noise;
        self.max_error = self.max_error.max(other.max_error);
        self.non_finite_mismatches += other.non_finite_mismatches;
    }
}

impl std::iter::Sum for Noise {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub elements: u64,
    #[serde(serialize_with = "json_number")]
    pub sqnr_db: f64,
    pub max_error: f64,
    pub non_finite_mismatches: u64,
}

/// One tensor's line in a report.
#[derive(Serialize)]
pub struct Row {
    pub name: String,
    #[serde(flatten)]
    pub error: Summary,
}
