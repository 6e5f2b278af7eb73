//! A matrix whose type and place the compiler knows.

use std::marker::PhantomData;

use super::memory::Memory;
use super::tensor::Tensor;
use crate::{Result, Value};

/// Marks a [`MatrixIn`] or a [`LinearIn`](crate::LinearIn) as being in host memory.
#[derive(Clone, Copy, Debug)]
pub enum Host {}

/// A row-major matrix of `T` in the place `P`: a [`Matrix`], or a `cuda::DeviceMatrix`.
///
/// For a tensor of higher rank, `cols` is the last axis and `rows` the product of the others.
#[derive(Clone, Copy, Debug)]
pub struct MatrixIn<'a, T, P> {
    pub(crate) tensor: Tensor<Memory<'a>>,
    known: PhantomData<(T, P)>,
}

/// A row-major matrix in host memory.
pub type Matrix<'a, T> = MatrixIn<'a, T, Host>;

impl<'a, T: Value, P> MatrixIn<'a, T, P> {
    /// The tensor must be of `T`, in `P`.
    pub(crate) fn of(tensor: Tensor<Memory<'a>>) -> Self {
        Self { tensor, known: PhantomData }
    }

    /// Has its rows quantized as `count` matrices of equal height, each as if it were alone. The result's
    /// layout is that of one of them, [`stacked`](crate::Layout::stacked). A GPU takes up to 65535.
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
        self.tensor.stacked(count).map(Self::of)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.tensor.rows()
    }

    /// The number of values in a row.
    pub fn cols(&self) -> usize {
        self.tensor.cols()
    }
}

impl<'a, T: Value> Matrix<'a, T> {
    /// Fails unless there are exactly `rows * cols` values.
    pub fn new(values: &'a [T], rows: usize, cols: usize) -> Result<Self> {
        Tensor::new(values, T::TYPE, rows, cols).map(Self::of)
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
        Tensor::strided(values, T::TYPE, rows, cols, stride).map(Self::of)
    }

    /// Has each run of rows quantized as if it were alone. Group `i` starts where the one before ends, and
    /// stops before row `ends[i]`. It may be empty. Rows after the last group are not read, and decode to
    /// zeros. The result's layout is [`grouped`](crate::Layout::grouped).
    pub fn group_ends(self, ends: &'a [i32]) -> Result<Self> {
        Self::checked(self.tensor.group_ends(ends)?)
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
        Self::checked(self.tensor.importance(importance)?)
    }

    pub(crate) fn on_host(&self) -> Result<Tensor<&[u8]>> {
        self.tensor.try_map(&mut |role, memory| memory.on_host(role))
    }

    fn checked(tensor: Tensor<Memory<'a>>) -> Result<Self> {
        tensor.check_values().map(|()| Self::of(tensor))
    }
}

impl<'a, T, P> From<MatrixIn<'a, T, P>> for Tensor<Memory<'a>> {
    fn from(matrix: MatrixIn<'a, T, P>) -> Self {
        matrix.tensor
    }
}
