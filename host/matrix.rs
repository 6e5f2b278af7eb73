//! Input in host memory.

use crate::error::check_length;
use crate::{Error, Result, Value};

/// A row-major matrix in host memory.
///
/// For a tensor of higher rank, `cols` is the last axis and `rows` the product of the others.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a, T> {
    pub(crate) values: &'a [T],
    pub(crate) shape: Shape,
}

impl<'a, T: Value> Matrix<'a, T> {
    /// Fails unless there are exactly `rows * cols` values.
    pub fn new(values: &'a [T], rows: usize, cols: usize) -> Result<Self> {
        Ok(Self { values, shape: Shape::dense(values.len(), rows, cols)? })
    }

    /// A matrix whose rows start `stride` values apart, such as some columns of a wider one. Fails if
    /// rows overlap, or the last does not end within `values`.
    ///
    /// ```
    /// let wide = [0.0_f32; 4 * 96];
    /// let last_third = mxcast::Matrix::strided(&wide[64..], 4, 32, 96)?;
    /// # Ok::<(), mxcast::Error>(())
    /// ```
    pub fn strided(values: &'a [T], rows: usize, cols: usize, stride: usize) -> Result<Self> {
        Ok(Self { values, shape: Shape::strided(values.len(), rows, cols, stride)? })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.shape.rows
    }

    /// The number of values in a row.
    pub fn cols(&self) -> usize {
        self.shape.cols
    }
}

/// A shape that has been checked against a buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub rows: usize,
    pub cols: usize,
    pub stride: usize,
}

impl Shape {
    pub fn dense(len: usize, rows: usize, cols: usize) -> Result<Self> {
        let elements = rows.checked_mul(cols).ok_or(Error::ShapeOverflow { rows, cols })?;
        check_length("the input", elements, len)?;
        Ok(Self { rows, cols, stride: cols })
    }

    pub fn strided(len: usize, rows: usize, cols: usize, stride: usize) -> Result<Self> {
        if stride < cols {
            return Err(Error::Stride { cols, stride });
        } else if rows == 0 || cols == 0 {
            return Ok(Self { rows, cols, stride: cols });
        }
        match (rows - 1).checked_mul(stride).and_then(|start| start.checked_add(cols)) {
            None => Err(Error::ShapeOverflow { rows, cols: stride }),
            Some(expected) if expected > len => {
                Err(Error::Length { what: "the input", expected, given: len })
            }
            Some(_) => Ok(Self { rows, cols, stride: if rows == 1 { cols } else { stride } }),
        }
    }

    /// The same values as one row, if there are no gaps between them.
    pub fn as_one_row(self) -> Option<Self> {
        let cols = self.rows * self.cols;
        (self.stride == self.cols).then_some(Self { rows: 1, cols, stride: cols })
    }
}
