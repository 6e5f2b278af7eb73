//! The matrix product on the GPU.

use super::plan::{Choices, MatmulRequest, ScratchShape};
use super::queue::Queue;
use super::region::{Region, address_of};
use super::{AsDeviceViewMut, AsStream, DeviceLinear, DeviceMatrix, DeviceVec, Gpu};
use crate::call::{Layer, Op, Output, Tensor};
use crate::request::linear::Routing;
use crate::{Error, Result, Storage, Value};

impl Gpu {
    /// The bytes of scratch that [`Gpu::matmul_into`] needs for x of this shape, or of any smaller one, if a
    /// row goes to at most one expert and is not weighted. [`DeviceLinear::scratch_len`] serves any product.
    pub fn matmul_scratch_len(rows: usize, cols: usize) -> Result<usize> {
        len_of(ScratchShape { rows, cols, routes: rows, summed_outputs: 0 })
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
    /// [`DeviceLinear::scratch_len`] bytes, which may hold anything. Calls on one stream can share it.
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

fn scratch_shape<B: Storage>(x: &Tensor<B>, layer: &Layer<B>) -> ScratchShape {
    let summed_outputs = if layer.mixing.is_some() { layer.outputs() } else { 0 };
    ScratchShape { rows: x.rows(), cols: x.cols(), routes: layer.routes(x.rows()), summed_outputs }
}

/// The product must have been checked.
pub(super) fn scratch_len<B: Storage>(x: &Tensor<B>, layer: &Layer<B>) -> Result<usize> {
    len_of(scratch_shape(x, layer))
}

fn len_of(shape: ScratchShape) -> Result<usize> {
    usize::try_from(shape.bytes())
        .map_err(|_| Error::ShapeOverflow { rows: shape.routes, cols: shape.cols })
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
    let (shape, experts) = (scratch_shape(x, layer), layer.matrices());
    if u32::try_from(shape.cols).is_err() || i32::try_from(shape.routes.max(experts)).is_err() {
        return Err(Error::TooLargeToLaunch {
            threads: shape.cols.max(shape.routes).max(experts) as u64,
        });
    } else if out.bytes == 0 {
        return Ok(());
    }
    let choices = match layer.routing {
        Routing::Dense => None,
        Routing::Indices(_, all) => Some(Choices {
            address: all.entries.address,
            index_bytes: all.role().item_bytes as u32,
        }),
        Routing::Ends(ends) => Some(Choices { address: ends.address, index_bytes: 0 }),
    };
    let (preparing, multiplying, summing) = queue.planner.matmul(&MatmulRequest {
        scheme: layer.weights.layout.scheme(),
        x: x.shape.at(address_of(x.values)),
        x_kind: x.dtype,
        weights: layer.weights.plane(),
        is_stack: layer.weights.layout.matrices().is_some(),
        outputs: layer.outputs() as u64,
        bias: address_of(layer.bias),
        experts: experts as u32,
        choices,
        mixing: layer
            .mixing
            .map(|mixing| (mixing.routes_in_sum as u32, mixing.weights.address, mixing.dtype)),
        out: out.address,
        scratch: (scratch.address, shape),
        has_tensor_cores,
    });
    // SAFETY: by the caller's promise.
    unsafe {
        queue.launch(&preparing)?;
        queue.launch(&multiplying)?;
        summing.map_or(Ok(()), |summing| queue.launch(&summing))
    }
}
