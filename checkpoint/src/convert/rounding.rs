//! The step of the pipeline that turns a piece's values into codes and scales.

use mxcast::call::{Device, Op};
use mxcast::cpu::Cpu;
use mxcast::feedback::{Feedback, Rounded};
use mxcast::{FloatType, Matrix, Quantized, Recipe, Value, bf16, f16};

use crate::Result;
use crate::values::Values;

/// Some rows of a matrix, with all that says how to round them.
#[derive(Clone, Copy)]
pub struct Unrounded<'a> {
    pub values: Values<'a>,
    pub cols: usize,
    /// The recipe, with any scale that these rows share with others.
    pub recipe: Recipe,
    /// The importance of each column.
    pub importance: Option<&'a [f32]>,
}

/// Codes and scales, and each row's loss if feedback has found that.
pub type Rounding = (Quantized, Option<Vec<f32>>);

pub trait Rounder {
    fn round(&self, matrix: Unrounded<'_>) -> Result<Rounding>;
}

/// Rounds each value to the nearest code under its block's scale.
#[derive(Clone, Copy)]
pub struct Nearest<'a>(pub &'a (dyn Device + Sync));

impl Rounder for Nearest<'_> {
    fn round(
        &self,
        Unrounded { values, cols, recipe, importance }: Unrounded<'_>,
    ) -> Result<Rounding> {
        let input = importance
            .into_iter()
            .try_fold(values.matrix(cols)?, |input, each| input.importance(each))?;
        Ok((Op::Quantize { recipe, input }.quantized_on(self.0)?, None))
    }
}

/// Rounds a whole matrix with error feedback.
pub struct WithFeedback<'a> {
    pub cpu: Cpu,
    pub feedback: Feedback<'a>,
    /// For a matrix with NaN or Inf, or with values near the end of their type's range.
    pub otherwise: Nearest<'a>,
}

impl Rounder for WithFeedback<'_> {
    fn round(&self, matrix: Unrounded<'_>) -> Result<Rounding> {
        let rounded = match matrix.values.dtype {
            FloatType::F32 => self.round_as::<f32>(matrix),
            FloatType::F16 => self.round_as::<f16>(matrix),
            FloatType::Bf16 => self.round_as::<bf16>(matrix),
        };
        match rounded {
            Err(mxcast::Error::FeedbackRange { .. }) => self.otherwise.round(matrix),
            other => Ok(other.map(|rounded| (rounded.quantized, Some(rounded.losses)))?),
        }
    }
}

impl WithFeedback<'_> {
    fn round_as<T: Value>(
        &self,
        Unrounded { values, cols, recipe, .. }: Unrounded<'_>,
    ) -> mxcast::Result<Rounded> {
        let matrix =
            Matrix::<T>::new(bytemuck::cast_slice(values.bytes()), values.len() / cols, cols)?;
        self.cpu.quantize_with_feedback(&recipe, matrix, &self.feedback)
    }
}
