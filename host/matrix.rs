//! Input in host memory.

use crate::error::check_length;
use crate::{Error, Result, Value};

/// A row-major matrix in host memory. Blocks run along its rows.
///
/// For a tensor of higher rank, `cols` is the last axis and `rows` the product of the others.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a, T> {
    pub(crate) values: &'a [T],
    pub(crate) rows: usize,
    pub(crate) cols: usize,
}

impl<'a, T: Value> Matrix<'a, T> {
    /// Fails unless there are exactly `rows * cols` values.
    pub fn new(values: &'a [T], rows: usize, cols: usize) -> Result<Self> {
        check_shape(values.len(), rows, cols)?;
        Ok(Self { values, rows, cols })
    }
}

pub(crate) fn check_shape(len: usize, rows: usize, cols: usize) -> Result<()> {
    let elements = rows.checked_mul(cols).ok_or(Error::ShapeOverflow { rows, cols })?;
    check_length("the input", elements, len)
}
