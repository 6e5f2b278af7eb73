//! Dequantizing on the GPU, and reordering scales.

use mxcast_kernels::internal::Plane;

use super::queue::Queue;
use super::region::Region;
use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceVec, DeviceView, Gpu};
use crate::error::check_length;
use crate::matrix::Shape;
use crate::value::ValueKind;
use crate::{Quantized, Result, ScaleLayout, Storage, Value};

impl Gpu {
    /// Allocates the result, and queues the decoding of a matrix.
    pub fn dequantize<T: Value>(
        &self,
        input: &Quantized<impl Storage + AsDeviceView<u8>>,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<T>> {
        let mut out = self.allocate(input.layout.elements())?;
        self.dequantize_into(input, &mut out, stream)?;
        Ok(out)
    }

    /// Queues the decoding of a matrix into a buffer of exactly its number of elements.
    pub fn dequantize_into<T: Value>(
        &self,
        input: &Quantized<impl Storage + AsDeviceView<u8>>,
        out: &mut impl AsDeviceViewMut<T>,
        stream: &impl AsStream,
    ) -> Result<()> {
        dequantize(
            &self.queue(stream, T::KIND)?,
            &input.map(AsDeviceView::view),
            out.view_mut().view(),
        )
    }

    /// Allocates the result, and queues [`cpu::reorder_scales`](crate::cpu::reorder_scales).
    pub fn reorder_scales(
        &self,
        input: &Quantized<impl Storage + AsDeviceView<u8>>,
        scale_layout: ScaleLayout,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<u8>> {
        let mut out = self.allocate(input.layout.with_scale_layout(scale_layout)?.scale_bytes())?;
        self.reorder_scales_into(input, scale_layout, &mut out, stream)?;
        Ok(out)
    }

    /// [`Gpu::reorder_scales`] into a buffer of exactly the result's length.
    pub fn reorder_scales_into(
        &self,
        input: &Quantized<impl Storage + AsDeviceView<u8>>,
        scale_layout: ScaleLayout,
        out: &mut impl AsDeviceViewMut<u8>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let (input, out) = (input.map(AsDeviceView::view), out.view_mut());
        let (layout, queue) =
            (input.layout.with_scale_layout(scale_layout)?, self.queue(stream, ValueKind::F32)?);
        check_length("the output", layout.scale_bytes(), out.len())?;
        let ((from, read), written) =
            (queue.plane(&input)?, queue.region(&out.view(), "the output")?);
        layout.is_scaled_fp8().then(|| written.check_holds_f32()).transpose()?;
        Region::check_all_apart(&read, &[Some(written)])?;

        let queue = queue.over_parts(&layout, input.ends_address())?;
        let to = Plane { scales: written.address, geometry: layout.part_geometry(), ..from };
        let launch = queue.planner.reorder(layout.scheme(), from, to);
        // SAFETY: the regions are live, apart and of the layouts' sizes.
        unsafe {
            // With one scale or one for each row, there is only one order.
            if layout.scheme().block_shape().1.is_none() {
                return queue.copy(from.scales, written.address, written.bytes);
            }
            queue.fill(written, layout.scale_padding())?;
            queue.launch(&launch)
        }
    }
}

/// The output must be borrowed exclusively.
pub(super) fn dequantize<T>(
    queue: &Queue<'_>,
    input: &Quantized<DeviceView<'_, u8>>,
    out: DeviceView<'_, T>,
) -> Result<()> {
    let layout = input.layout;
    input.check_fills(out.len())?;
    let ((plane, read), values) = (queue.plane(input)?, queue.region(&out, "the values")?);
    Region::check_all_apart(&read, &[Some(values)])?;

    let queue = queue.over_parts(&layout, input.ends_address())?;
    let values = Shape { rows: plane.geometry.rows as usize, ..layout.shape() }.at(values.address);
    let launch =
        queue.planner.dequantize(layout.scheme(), layout.rotation_constants(), plane, values)?;
    // SAFETY: the regions are live, apart and of the layout's sizes.
    unsafe { queue.launch(&launch) }
}

impl Quantized<DeviceView<'_, u8>> {
    /// The address of any groups' ends.
    pub(super) fn ends_address(&self) -> u64 {
        self.group_ends.map_or(0, |ends| ends.address())
    }
}
