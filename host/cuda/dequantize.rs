//! Dequantizing on the GPU, and reordering scales.

use mxcast_kernels::internal::Plane;

use super::queue::Queue;
use super::region::Region;
use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceVec, Gpu};
use crate::call::{Op, Output, Role};
use crate::request::memory::Lend;
use crate::request::tensor::Shape;
use crate::{Quantized, Result, ScaleLayout, Storage, Value};

impl Gpu {
    /// Allocates the result, and queues the decoding of a matrix.
    pub fn dequantize<T: Value>(
        &self,
        input: &Quantized<impl Storage + AsDeviceView<u8>>,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<T>> {
        self.allocate_and_run(&Op::Dequantize { input: input.lend(), dtype: T::TYPE }, stream)
    }

    /// Queues the decoding of a matrix into a buffer of exactly its number of elements.
    pub fn dequantize_into<T: Value>(
        &self,
        input: &Quantized<impl Storage + AsDeviceView<u8>>,
        out: &mut impl AsDeviceViewMut<T>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let op = Op::Dequantize { input: input.lend(), dtype: T::TYPE };
        self.run(&op, Output::plain(out.view_mut()), None, stream)
    }

    /// Allocates the result, and queues [`cpu::reorder_scales`](crate::cpu::reorder_scales).
    pub fn reorder_scales(
        &self,
        input: &Quantized<impl Storage + AsDeviceView<u8>>,
        scale_layout: ScaleLayout,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<u8>> {
        self.allocate_and_run(&Op::ReorderScales { input: input.lend(), scale_layout }, stream)
    }

    /// [`Gpu::reorder_scales`] into a buffer of exactly the result's length.
    pub fn reorder_scales_into(
        &self,
        input: &Quantized<impl Storage + AsDeviceView<u8>>,
        scale_layout: ScaleLayout,
        out: &mut impl AsDeviceViewMut<u8>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let op = Op::ReorderScales { input: input.lend(), scale_layout };
        self.run(&op, Output::plain(out.view_mut()), None, stream)
    }
}

/// # Safety
/// The buffers must be as [`Gpu::run`] checks them.
pub unsafe fn dequantize(queue: &Queue<'_>, input: &Quantized<Region>, out: Region) -> Result<()> {
    let (layout, plane) = (input.layout, input.plane());
    let queue = queue.over_parts(&layout, input.group_ends)?;
    let values = Shape { rows: plane.geometry.rows as usize, ..layout.shape() }.at(out.address);
    let launch =
        queue.planner.dequantize(layout.scheme(), layout.rotation_constants(), plane, values)?;
    // SAFETY: by the caller's promise.
    unsafe { queue.launch(&launch) }
}

/// # Safety
/// The buffers must be as [`Gpu::run`] checks them.
pub unsafe fn reorder_scales(
    queue: &Queue<'_>,
    input: &Quantized<Region>,
    scale_layout: ScaleLayout,
    out: Region,
) -> Result<()> {
    let (layout, from) = (input.layout.with_scale_layout(scale_layout)?, input.plane());
    Role::items(out.what, layout.bytes_per_scale()).check_aligned(out.lend())?;
    let queue = queue.over_parts(&layout, input.group_ends)?;
    let to = Plane { scales: out.address, geometry: layout.part_geometry(), ..from };
    let launch = queue.planner.reorder(layout.scheme(), from, to);
    // SAFETY: by the caller's promise.
    unsafe {
        // With one scale or one for each row, there is only one order.
        if layout.scheme().block_shape().1.is_none() {
            return queue.copy(from.scales, out.address, out.bytes);
        }
        queue.fill(out, layout.scale_padding())?;
        queue.launch(&launch)
    }
}
