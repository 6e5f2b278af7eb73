//! The matrix product on the GPU.

use super::plan::{MatmulRequest, scratch_bytes};
use super::queue::Queue;
use super::region::{Region, address_of};
use super::{AsDeviceViewMut, AsStream, DeviceLinear, DeviceMatrix, DeviceVec, Gpu};
use crate::call::{Layer, Op, Output, Tensor};
use crate::{Error, Result, Value};

impl Gpu {
    /// The bytes of scratch that [`Gpu::matmul_into`] needs for x of this shape, or of any smaller one.
    pub fn matmul_scratch_len(rows: usize, cols: usize) -> Result<usize> {
        usize::try_from(scratch_bytes(rows as u64, cols as u64))
            .map_err(|_| Error::ShapeOverflow { rows, cols })
    }

    /// Allocates the result and a scratch, and queues `x Wᵀ + bias`, in row-major order.
    pub fn matmul<X: Value, Y: Value>(
        &self,
        x: DeviceMatrix<'_, X>,
        linear: DeviceLinear<'_, Y>,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<Y>> {
        self.allocate_and_run(&Op::Matmul { x: x.tensor, layer: linear.layer }, stream)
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
        let op = Op::Matmul { x: x.tensor, layer: linear.layer };
        self.run(&op, Output::plain(out.view_mut()), Some(scratch.view_mut().into()), stream)
    }
}

/// # Safety
/// The buffers must be as [`Gpu::run`] checks them.
pub unsafe fn matmul(
    queue: &Queue<'_>,
    x: &Tensor<Region>,
    layer: &Layer<Region>,
    [out, scratch]: [Region; 2],
    has_tensor_cores: bool,
) -> Result<()> {
    if u32::try_from(x.cols()).is_err() {
        return Err(Error::TooLargeToLaunch { threads: x.cols() as u64 });
    } else if out.bytes == 0 {
        return Ok(());
    }
    let (layout, mut weights) = (layer.weights.layout, layer.weights.plane());
    weights.geometry = layout.alone(layout.rows()).geometry();
    let indices = layer.experts.map(|(_, all)| (all.entries.address, all.role().item_bytes as u32));
    let (rounding, multiplying) = queue.planner.matmul(&MatmulRequest {
        scheme: layout.scheme(),
        x: x.shape.at(address_of(x.values)),
        x_kind: x.dtype,
        weights,
        has_global_scale_each: layout.matrices().is_some(),
        bias: address_of(layer.bias),
        indices: indices.unwrap_or((0, 4)),
        experts: layer.matrices() as u64,
        out: out.address,
        scratch: scratch.address,
        has_tensor_cores,
    });
    // SAFETY: by the caller's promise.
    unsafe { queue.launch(&rounding).and_then(|()| queue.launch(&multiplying)) }
}
