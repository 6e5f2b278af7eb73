//! Input in host memory.

use crate::error::check_length;
use crate::parts::{Parts, check_ends};
use crate::{Error, Result, Value, importance};

/// A row-major matrix in host memory.
///
/// For a tensor of higher rank, `cols` is the last axis and `rows` the product of the others.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a, T> {
    pub(crate) values: &'a [T],
    pub(crate) shape: Shape,
    pub(crate) parts: Parts,
    /// Empty unless there are row groups.
    pub(crate) group_ends: &'a [u8],
    pub(crate) importance: Option<&'a [f32]>,
}

impl<'a, T: Value> Matrix<'a, T> {
    /// Fails unless there are exactly `rows * cols` values.
    pub fn new(values: &'a [T], rows: usize, cols: usize) -> Result<Self> {
        Ok(Self::alone(values, Shape::dense(values.len(), rows, cols)?))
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
        Ok(Self::alone(values, Shape::strided(values.len(), rows, cols, stride)?))
    }

    pub(crate) fn alone(values: &'a [T], shape: Shape) -> Self {
        Self { values, shape, parts: Parts::One, group_ends: &[], importance: None }
    }

    /// Has its rows quantized as `count` matrices of equal height, each as if it were alone. The result's
    /// layout is that of one of them, [`stacked`](crate::Layout::stacked).
    ///
    /// ```
    /// use mxcast::{Matrix, Recipe, Scheme, cpu};
    ///
    /// let experts = Matrix::new(&[448.0_f32, 1.0, 896.0, 2.0], 2, 2)?.stacked(2)?;
    /// let q = cpu::quantize(&Recipe::new(Scheme::Fp8Tensor), experts)?;
    /// assert_eq!(*q.scales(), [1_f32, 2.0].map(f32::to_le_bytes).concat());
    /// # Ok::<(), mxcast::Error>(())
    /// ```
    pub fn stacked(self, count: usize) -> Result<Self> {
        Ok(Self { parts: Parts::stack(self.shape.rows, count)?, group_ends: &[], ..self })
    }

    /// Has each run of rows quantized as if it were alone. Group `i` starts where the one before ends, and
    /// stops before row `ends[i]`. It may be empty. Rows after the last group are not read, and decode to
    /// zeros. The result's layout is [`grouped`](crate::Layout::grouped).
    pub fn group_ends(self, ends: &'a [i32]) -> Result<Self> {
        let group_ends = bytemuck::cast_slice(ends);
        check_ends(group_ends, self.shape.rows)?;
        Ok(Self { parts: Parts::Groups(ends.len()), group_ends, ..self })
    }

    /// Has [`ScaleRule::Search`](crate::ScaleRule::Search) weigh each column's errors, and try more scales.
    /// For a layer's weights, give the mean square of each input channel. Only ratios within a block
    /// matter, and zeros are safe. The result is ordinary MX or NVFP4.
    ///
    /// There must be one for each column, finite and not negative. A matrix that is already a stack, or
    /// has row groups, may instead have a row of them for each. Quantizing refuses any other scale rule,
    /// a rotation, and output by columns.
    ///
    /// ```
    /// use mxcast::{Matrix, Recipe, ScaleRule, Scheme, cpu};
    ///
    /// let recipe = Recipe::new(Scheme::Mxfp4).scale_rule(ScaleRule::Search);
    /// let matrix = Matrix::new(&[4.0_f32, 0.25], 1, 2)?;
    /// assert_eq!(cpu::fake_quantize(&recipe, matrix)?, [4.0, 0.0]);
    /// assert_eq!(cpu::fake_quantize(&recipe, matrix.importance(&[1.0, 50.0])?)?, [3.0, 0.25]);
    /// # Ok::<(), mxcast::Error>(())
    /// ```
    pub fn importance(self, importance: &'a [f32]) -> Result<Self> {
        importance::check_len(importance.len(), self.shape.cols, self.parts)?;
        importance::check_values(importance)?;
        Ok(Self { importance: Some(importance), ..self })
    }

    /// The shape of the rows that quantizing reads, which are not those after the last group.
    pub(crate) fn shape_read(&self) -> Shape {
        let last = self.parts.rows(self.shape.rows, self.group_ends).last();
        Shape { rows: last.map_or(0, |rows| rows.end), ..self.shape }
    }

    pub(crate) fn form(&self) -> Form {
        let importance_len = self.importance.map(<[f32]>::len);
        Form { shape: self.shape, parts: self.parts, importance_len }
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

/// All of an input that decides whether a recipe takes it, and the result's layout.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Form {
    pub shape: Shape,
    pub parts: Parts,
    pub importance_len: Option<usize>,
}

impl Form {
    /// Fails if there are row groups or importance, for a call that would have to pass over them.
    pub fn check_is_bare(self, call: &'static str) -> Result<()> {
        match (self.parts, self.importance_len) {
            (Parts::Groups(_), _) => Err(Error::Unused { call, option: "row groups" }),
            (_, Some(_)) => Err(Error::Unused { call, option: "importance" }),
            _ => Ok(()),
        }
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
