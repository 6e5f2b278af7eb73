//! The matrix product on the GPU.

use super::plan::{MatmulRequest, scratch_bytes};
use super::region::Region;
use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceMatrix, DeviceVec, DeviceView, Gpu};
use crate::error::check_length;
use crate::linear::{Lengths, Product};
use crate::{Error, IndexType, Quantized, Result, Storage, Value};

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
#[derive(Clone, Debug)]
pub struct DeviceLinear<'a, Y> {
    weights: Quantized<DeviceView<'a, u8>>,
    bias: Option<DeviceView<'a, Y>>,
    experts: Option<Experts<'a>>,
}

#[derive(Clone, Copy, Debug)]
struct Experts<'a> {
    count: usize,
    indices: DeviceView<'a, u8>,
    index_bytes: usize,
}

impl<'a, Y: Value> DeviceLinear<'a, Y> {
    /// Weights with a row for each output, and no bias.
    pub fn new(weights: &'a Quantized<impl Storage + AsDeviceView<u8>>) -> Self {
        Self { weights: weights.map(AsDeviceView::view), bias: None, experts: None }
    }

    /// See [`Linear::bias`](crate::Linear::bias).
    #[must_use]
    pub fn bias(self, bias: &'a impl AsDeviceView<Y>) -> Self {
        Self { bias: Some(bias.view()), ..self }
    }

    /// See [`Linear::experts`](crate::Linear::experts). The indices are read when the stream gets there,
    /// and one that is out of range gives a row of NaN.
    #[must_use]
    pub fn experts<I: IndexType>(self, count: usize, indices: &'a impl AsDeviceView<I>) -> Self {
        let experts =
            Experts { count, indices: indices.view().bytes(), index_bytes: size_of::<I>() };
        Self { experts: Some(experts), ..self }
    }

    fn check<X: Value>(&self, x: &DeviceMatrix<'_, X>) -> Result<Product> {
        x.check_is_bare("matmul")?;
        let lengths = Lengths {
            bias: self.bias.map(|bias| bias.len()),
            experts: self.experts.map(|all| (all.count, all.indices.len() / all.index_bytes)),
        };
        Product::new(self.weights.layout, x.shape, lengths)
    }
}

impl Gpu {
    /// The bytes of scratch that [`Gpu::matmul_into`] needs for x of this shape, or of any smaller one.
    pub fn matmul_scratch_len(rows: usize, cols: usize) -> Result<usize> {
        usize::try_from(scratch_bytes(rows as u64, cols as u64))
            .map_err(|_| Error::ShapeOverflow { rows, cols })
    }

    /// Allocates the result and a scratch, computes `x Wᵀ + bias` in row-major order, and waits for that.
    pub fn matmul<X: Value, Y: Value>(
        &self,
        x: DeviceMatrix<'_, X>,
        linear: DeviceLinear<'_, Y>,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<Y>> {
        let mut out = self.allocate(linear.check(&x)?.len())?;
        let mut scratch = self.allocate(Self::matmul_scratch_len(x.shape.rows, x.shape.cols)?)?;
        self.matmul_into(x, linear, &mut out, &mut scratch, stream)?;
        Ok(out)
    }

    /// Queues `x Wᵀ + bias` into a buffer of exactly its length. The scratch must have at least
    /// [`Gpu::matmul_scratch_len`] bytes, which may hold anything. Calls on one stream can share it.
    pub fn matmul_into<X: Value, Y: Value>(
        &self,
        x: DeviceMatrix<'_, X>,
        linear: DeviceLinear<'_, Y>,
        out: &mut impl AsDeviceViewMut<Y>,
        scratch: &mut impl AsDeviceViewMut<u8>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let (out, scratch, queue) =
            (out.view_mut(), scratch.view_mut(), self.queue(stream, Y::KIND)?);
        check_length("the output", linear.check(&x)?.len(), out.len())?;
        let needed = Self::matmul_scratch_len(x.shape.rows, x.shape.cols)?;
        check_length("the scratch", needed, scratch.len().min(needed))?;
        if u32::try_from(x.shape.cols).is_err() {
            return Err(Error::TooLargeToLaunch { threads: x.shape.cols as u64 });
        }

        let values = queue.region(&x.values, "x")?;
        let (mut weights, [codes, scales, global, _]) = queue.plane(&linear.weights)?;
        let bias = linear.bias.map(|bias| queue.region(&bias, "the bias")).transpose()?;
        let indices = linear
            .experts
            .map(|all| queue.region(&all.indices, "the experts' indices"))
            .transpose()?;
        let (y, scratch) = (
            queue.region(&out.view(), "the output")?,
            queue.region(&scratch.view(), "the scratch")?,
        );
        let read = [Some(values), codes, scales, global, bias, indices];
        Region::check_all_apart(&read, &[Some(y), Some(scratch)])?;
        if out.is_empty() {
            return Ok(());
        }

        let address = |region: Option<Region>| region.map_or(0, |region| region.address);
        let layout = linear.weights.layout;
        weights.geometry = layout.alone(layout.rows()).geometry();
        let (rounding, multiplying) = queue.planner.matmul(&MatmulRequest {
            scheme: layout.scheme(),
            x: x.shape.at(values.address),
            x_kind: X::KIND,
            weights,
            has_global_scale_each: layout.matrices().is_some(),
            bias: address(bias),
            indices: (address(indices), linear.experts.map_or(4, |all| all.index_bytes as u32)),
            experts: linear.experts.map_or(1, |all| all.count as u64),
            out: y.address,
            scratch: scratch.address,
            has_tensor_cores: self.uses_tensor_cores(),
        });
        // SAFETY: the regions are live, apart, and of the sizes that were checked.
        unsafe {
            queue.launch(&rounding)?;
            queue.launch(&multiplying)
        }
    }
}
