//! Matrices and weights in device memory.

use super::AsDeviceView;
use crate::call::{Indices, Layer, Tensor};
use crate::{IndexType, LinearIn, MatrixIn, Quantized, Result, Storage, Value};

/// Marks a [`MatrixIn`] or a [`LinearIn`] as being in device memory.
#[derive(Clone, Copy, Debug)]
pub enum Cuda {}

/// A row-major matrix in device memory, and whatever else about its quantization is there. All of it is
/// read when the stream gets there, and so at each replay of a CUDA graph. See [`Matrix`](crate::Matrix).
pub type DeviceMatrix<'a, T> = MatrixIn<'a, T, Cuda>;

impl<'a, T: Value> DeviceMatrix<'a, T> {
    /// Fails unless there are exactly `rows * cols` values.
    pub fn new(values: &'a impl AsDeviceView<T>, rows: usize, cols: usize) -> Result<Self> {
        Tensor::new(values.view(), T::TYPE, rows, cols).map(Self::of)
    }

    /// See [`Matrix::strided`](crate::Matrix::strided).
    pub fn strided(
        values: &'a impl AsDeviceView<T>,
        rows: usize,
        cols: usize,
        stride: usize,
    ) -> Result<Self> {
        Tensor::strided(values.view(), T::TYPE, rows, cols, stride).map(Self::of)
    }

    /// See [`Matrix::group_ends`](crate::Matrix::group_ends). An end that is before its group's start is
    /// taken as that start, and one past the last row as that row's end.
    #[must_use]
    pub fn group_ends(self, ends: &'a impl AsDeviceView<i32>) -> Self {
        Self::of(self.tensor.with_groups(ends.view().len(), ends.view().into()))
    }

    /// Gives the [global scale](crate::Recipe::global_scale) as one `f32` in device memory, which outranks the
    /// recipe's. If it is not finite and positive, all output decodes to NaN.
    pub fn global_scale(self, scale: &'a impl AsDeviceView<f32>) -> Result<Self> {
        self.tensor.global_scale(scale.view()).map(Self::of)
    }

    /// Gives the [global scale for](crate::Recipe::global_scale_for) a largest magnitude in device memory, such
    /// as [`Gpu::amax`](super::Gpu::amax) gives. If it is negative or not finite, all output decodes to NaN.
    pub fn global_scale_for(self, amax: &'a impl AsDeviceView<f32>) -> Result<Self> {
        self.tensor.global_scale_for(amax.view()).map(Self::of)
    }

    /// Rounds stochastically, by the stream that one `u64` in device memory names. It takes the place of
    /// the number in any [`Seed`](crate::Seed) of the recipe, whose offset stays.
    pub fn seed(self, seed: &'a impl AsDeviceView<u64>) -> Result<Self> {
        self.tensor.seed(seed.view()).map(Self::of)
    }

    /// Skips as many more of the seed's words as one `u64` in device memory says. There must be a seed.
    /// Multiples of 8 are fastest.
    pub fn seed_offset(self, offset: &'a impl AsDeviceView<u64>) -> Result<Self> {
        self.tensor.seed_offset(offset.view()).map(Self::of)
    }

    /// See [`Matrix::importance`](crate::Matrix::importance). Only its length is checked here. A block
    /// decodes to NaN if the importance of one of its columns is negative or not finite.
    pub fn importance(self, importance: &'a impl AsDeviceView<f32>) -> Result<Self> {
        self.tensor.importance(importance.view()).map(Self::of)
    }
}

/// A [`Linear`](crate::Linear) in device memory.
///
/// ```no_run
/// use mxcast::cuda::{DeviceLinear, DeviceMatrix, Gpu};
/// use mxcast::{Recipe, Scheme, bf16};
///
/// let gpu = Gpu::new(0)?;
/// let stream = gpu.stream()?;
/// let ones = gpu.upload(&vec![bf16::ONE; 64 * 256], &stream)?;
/// let matrix = DeviceMatrix::new(&ones, 64, 256)?;
///
/// let q = gpu.quantize(&Recipe::new(Scheme::Mxfp4), matrix, &stream)?;
/// let y = gpu.matmul(matrix, DeviceLinear::<f32>::new(&q), &stream)?;
/// assert_eq!(gpu.download(&y, &stream)?, [256.0; 64 * 64]);
/// # Ok::<(), mxcast::Error>(())
/// ```
pub type DeviceLinear<'a, Y> = LinearIn<'a, Y, Cuda>;

impl<'a, Y: Value> DeviceLinear<'a, Y> {
    /// Weights with a row for each output, and no bias.
    pub fn new(weights: &'a Quantized<impl Storage + AsDeviceView<u8>>) -> Self {
        Self::of(Layer::new(weights.lend(), Y::TYPE))
    }

    /// See [`Linear::bias`](crate::Linear::bias).
    #[must_use]
    pub fn bias(self, bias: &'a impl AsDeviceView<Y>) -> Self {
        Self::of(self.layer.bias(bias.view()))
    }

    /// See [`Linear::experts`](crate::Linear::experts). The indices are read when the stream gets there,
    /// and one that is out of range gives a row of NaN.
    #[must_use]
    pub fn experts<I: IndexType>(self, count: usize, indices: &'a impl AsDeviceView<I>) -> Self {
        Self::of(self.layer.experts(count, Indices::from(indices.view())))
    }

    /// See [`Linear::group_ends`](crate::Linear::group_ends). An end that is before its group's start is taken
    /// as that start, and one past the last row as that row's end.
    #[must_use]
    pub fn group_ends(self, ends: &'a impl AsDeviceView<i32>) -> Self {
        Self::of(self.layer.group_ends(ends.view()))
    }

    /// See [`Linear::expert_weights`](crate::Linear::expert_weights).
    #[must_use]
    pub fn expert_weights<W: Value>(
        self,
        per_token: usize,
        weights: &'a impl AsDeviceView<W>,
    ) -> Self {
        Self::of(self.layer.expert_weights(per_token, weights.view(), W::TYPE))
    }

    /// The bytes of scratch that [`Gpu::matmul_into`](super::Gpu::matmul_into) needs for this and x, however
    /// many experts a row goes to.
    pub fn scratch_len<X: Value>(&self, x: DeviceMatrix<'_, X>) -> Result<usize> {
        self.layer.check(x.tensor.form())?;
        super::matmul::scratch_len(&x.tensor, &self.layer)
    }
}
