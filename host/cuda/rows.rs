//! Some rows of a quantized matrix in device memory: a range, or those that indices pick.

use std::ops::RangeBounds;

use mxcast_kernels::internal::{Geometry, MAX_PARTS, Plane, Values};

use super::plan::{GlobalScale, QuantizeRequest};
use super::queue::Queue;
use super::region::Region;
use super::{
    AsDeviceView, AsDeviceViewMut, AsStream, DeviceMatrix, DeviceVec, DeviceView, DeviceViewMut,
    Gpu, quantize,
};
use crate::call::{Indices, Op, Output, Tensor};
use crate::request::rows::Split;
use crate::{IndexType, Layout, Quantized, Recipe, Result, Storage, Value};

/// The most rows that one launch writes. Each looks for its index among the later ones of its launch.
const MOST_WRITTEN: usize = 4096;

impl<B: Storage + AsDeviceView<u8>> Quantized<B> {
    /// [`Quantized::rows`] in device memory.
    pub fn device_rows(
        &self,
        range: impl RangeBounds<usize>,
    ) -> Result<Quantized<DeviceView<'_, u8>>> {
        self.map(AsDeviceView::view).into_rows(range)
    }
}

impl<B: Storage + AsDeviceViewMut<u8>> Quantized<B> {
    /// [`Quantized::rows_mut`] in device memory. If the shared scale is not finite and positive, what is
    /// quantized under it decodes to NaN.
    pub fn device_rows_mut(
        &mut self,
        range: impl RangeBounds<usize>,
    ) -> Result<Quantized<DeviceViewMut<'_, u8>>> {
        self.map_mut(AsDeviceViewMut::view_mut).into_rows(range)
    }
}

impl Gpu {
    /// Queues [`cpu::quantize_rows_into`](crate::cpu::quantize_rows_into). The indices are read when the
    /// stream gets there, and a row whose index is out of range is not written.
    pub fn quantize_rows_into<T: Value, I: IndexType>(
        &self,
        recipe: &Recipe,
        input: DeviceMatrix<'_, T>,
        indices: &impl AsDeviceView<I>,
        out: &mut Quantized<impl Storage + AsDeviceViewMut<u8>>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let (input, indices, layout) = (input.tensor, indices.view().into(), out.layout);
        let op = Op::QuantizeRows { recipe: *recipe, input, indices, layout };
        self.run(&op, Output::Quantized(out.device_lend_mut()), None, stream)
    }

    /// Allocates the result, and queues [`Gpu::dequantize_rows_into`] it.
    pub fn dequantize_rows<T: Value, I: IndexType>(
        &self,
        input: &Quantized<impl Storage + AsDeviceView<u8>>,
        indices: &impl AsDeviceView<I>,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<T>> {
        let op = Op::DequantizeRows {
            input: input.lend(),
            indices: indices.view().into(),
            dtype: T::TYPE,
        };
        self.allocate_and_run(&op, stream)
    }

    /// Queues [`cpu::dequantize_rows_into`](crate::cpu::dequantize_rows_into). The indices are read when
    /// the stream gets there. -1 gives a row of zeros, and any other that is out of range a row of NaN.
    pub fn dequantize_rows_into<T: Value, I: IndexType>(
        &self,
        input: &Quantized<impl Storage + AsDeviceView<u8>>,
        indices: &impl AsDeviceView<I>,
        out: &mut impl AsDeviceViewMut<T>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let op = Op::DequantizeRows {
            input: input.lend(),
            indices: indices.view().into(),
            dtype: T::TYPE,
        };
        self.run(&op, Output::plain(out.view_mut()), None, stream)
    }
}

/// # Safety
/// The buffers must be as [`Gpu::run`] checks them.
pub unsafe fn quantize(
    queue: &Queue<'_>,
    recipe: &Recipe,
    input: &Tensor<Region>,
    indices: Indices<Region>,
    out: &Quantized<Region>,
) -> Result<()> {
    let recipe = recipe.keeping_global_scale(out, input.given_scale.is_some())?;
    let all =
        quantize::request(&recipe, input, [Some((one_row(out.output_plane()), out.layout)), None]);
    let Values { address, cols, stride, .. } = all.values;
    for (first, queue) in launches(queue, &out.layout, indices, MOST_WRITTEN) {
        let start = address + first * stride * input.dtype.size() as u64;
        let request = QuantizeRequest {
            values: Values { stride, ..Values::row(start, cols) },
            seed: all.seed.map(|seed| seed.skip(first * cols)),
            global_scale: GlobalScale::Stored,
            ..all
        };
        // SAFETY: by the caller's promise.
        unsafe { queue.launch_quantize(&request) }?;
    }
    Ok(())
}

/// # Safety
/// The buffers must be as [`Gpu::run`] checks them.
pub unsafe fn dequantize(
    queue: &Queue<'_>,
    input: &Quantized<Region>,
    indices: Indices<Region>,
    out: Region,
) -> Result<()> {
    let (layout, cols, plane) = (input.layout, input.layout.cols() as u64, one_row(input.plane()));
    for (first, queue) in launches(queue, &layout, indices, MAX_PARTS as usize) {
        let values =
            Values::row(out.address + first * cols * queue.planner.values.size() as u64, cols);
        let launch = queue.planner.dequantize(
            layout.scheme(),
            layout.rotation_constants(),
            plane,
            values,
        )?;
        // SAFETY: by the caller's promise.
        unsafe { queue.launch(&launch) }?;
    }
    Ok(())
}

/// The position of each launch's first index, and a queue over at most so many. Empty rows have none.
fn launches<'a>(
    queue: &'a Queue<'_>,
    layout: &'a Layout,
    mut indices: Indices<Region>,
    most: usize,
) -> impl Iterator<Item = (u64, Queue<'a>)> {
    let (len, size) =
        (if layout.cols() == 0 { 0 } else { indices.len() }, indices.role().item_bytes);
    (0..len).step_by(most).map(move |first| {
        let own = indices.entries.take_front(most.min(len - first) * size);
        (first as u64, queue.over_picked_rows(layout, own, size))
    })
}

/// The first row of a plane, with the pitches of all.
fn one_row(plane: Plane) -> Plane {
    Plane { geometry: Geometry { rows: 1, scale_rows: 1, ..plane.geometry }, ..plane }
}
