//! How far one tensor's values are from another's.

use std::ops::AddAssign;

use fearless_simd::{Level, dispatch};

use crate::FloatType;
use crate::values::Values;

/// Sums that are kept apart, so that the compiler can give each a lane. Their number, and not the
/// SIMD level, fixes the order of additions.
const LANES: usize = 16;
const CHUNK: usize = 1024;

/// The difference between two versions of some values. That of several tensors is their sum.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Noise {
    elements: u64,
    signal: f64,
    noise: f64,
    max_error: f64,
    non_finite_mismatches: u64,
}

impl Noise {
    pub(crate) fn between(signal: Values<'_>, noisy: &[f32]) -> Self {
        let (mut sum, mut wide) = (Self::default(), [0.0; CHUNK]);
        dispatch!(Level::new(), _simd => {
            for (signal, noisy) in signal.chunks(CHUNK).zip(noisy.chunks(CHUNK)) {
                let signal = signal.widen(&mut wide);
                let chunk = Self::all_finite(signal, noisy);
                sum.include(chunk.unwrap_or_else(|| Self::one_by_one(signal, noisy)));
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

    #[inline(always)]
    fn include(&mut self, other: Self) {
        self.elements += other.elements;
        self.signal += other.signal;
        self.noise += other.noise;
        self.max_error = self.max_error.max(other.max_error);
        self.non_finite_mismatches += other.non_finite_mismatches;
    }

    /// How many values were compared.
    pub fn elements(&self) -> u64 {
        self.elements
    }

    /// The ratio of signal to noise in decibels, over the values that are finite in both versions.
    /// Inf if all values are equal, and NaN if only those that are not finite differ.
    pub fn sqnr_db(&self) -> f64 {
        mxcast::with_default_float_mode(|| match (self.noise, self.non_finite_mismatches) {
            (0.0, 0) => f64::INFINITY,
            (0.0, _) => f64::NAN,
            _ => 10.0 * (self.signal / self.noise).log10(),
        })
    }

    /// The largest finite difference.
    pub fn max_error(&self) -> f64 {
        self.max_error
    }

    /// How many values differ and are NaN or Inf in either version.
    pub fn non_finite_mismatches(&self) -> u64 {
        self.non_finite_mismatches
    }
}

/// Turns decoded values that their tensor's own type cannot hold into Inf: they must not count as near.
pub fn overflow_as(original: FloatType, values: &mut [f32]) {
    let largest = dispatch!(Level::new(), _simd => {
        values.iter().fold(0, |largest, value| largest.max(value.abs().to_bits()))
    });
    let limit = original.infinite_from();
    if largest >= limit.to_bits() {
        values
            .iter_mut()
            .filter(|value| value.abs() >= limit)
            .for_each(|value| *value *= f32::INFINITY);
    }
}

impl AddAssign for Noise {
    fn add_assign(&mut self, other: Self) {
        mxcast::with_default_float_mode(|| self.include(other));
    }
}

impl std::iter::Sum for Noise {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}
