//! The Hadamard rotation, which is defined by its `f32` operations.

use super::rounded;
use crate::{FloatType, Hadamard};

/// Rotates each run, and rounds it to the input's type.
pub fn rotate(rotation: Hadamard, dtype: FloatType, values: &mut [f32]) {
    for run in values.chunks_mut(rotation.size()) {
        negate(rotation, run);
        butterflies(run);
        run.iter_mut().for_each(|sum| *sum = rounded(normalized(rotation, *sum), dtype));
    }
}

pub fn rotate_back(rotation: Hadamard, values: &mut [f32]) {
    for run in values.chunks_mut(rotation.size()) {
        butterflies(run);
        negate(rotation, run);
        run.iter_mut().for_each(|sum| *sum = normalized(rotation, *sum));
    }
}

fn negate(rotation: Hadamard, run: &mut [f32]) {
    for (index, value) in run.iter_mut().enumerate() {
        *value = if rotation.signs() >> index & 1 == 1 { -*value } else { *value };
    }
}

fn butterflies(run: &mut [f32]) {
    if run.len() > 1 {
        let (first, last) = run.split_at_mut(run.len() / 2);
        butterflies(first);
        butterflies(last);
        first.iter_mut().zip(last).for_each(|(u, v)| (*u, *v) = (*u + *v, *u - *v));
    }
}

fn normalized(rotation: Hadamard, sum: f32) -> f32 {
    (sum + 0.0) * (1.0 / (rotation.size() as f64).sqrt()) as f32
}
