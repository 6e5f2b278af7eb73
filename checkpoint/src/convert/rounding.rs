//! The step of the pipeline that turns a piece's values into codes and scales.

use mxcast::call::{Device, Op};
use mxcast::{Quantized, Recipe};

use crate::Result;
use crate::values::Values;

/// Some rows of a matrix, with all that says how to round them.
#[derive(Clone, Copy)]
pub struct Unrounded<'a> {
    pub values: Values<'a>,
    pub cols: usize,
    /// It has any scale that these rows share with others.
    pub recipe: Recipe,
    /// That of each column.
    pub importance: Option<&'a [f32]>,
}

pub trait Rounder: Sync {
    fn round(&self, matrix: Unrounded<'_>) -> Result<Quantized>;
}

/// Rounds each value to the nearest code under its block's scale.
pub struct Nearest<'a>(pub &'a (dyn Device + Sync));

impl Rounder for Nearest<'_> {
    fn round(
        &self,
        Unrounded { values, cols, recipe, importance }: Unrounded<'_>,
    ) -> Result<Quantized> {
        let input = importance
            .into_iter()
            .try_fold(values.matrix(cols)?, |input, each| input.importance(each))?;
        Ok(Op::Quantize { recipe, input }.quantized_on(self.0)?)
    }
}
