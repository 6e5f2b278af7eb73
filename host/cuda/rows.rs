//! Some rows of a quantized matrix in device memory: a range, or those that indices pick.

use std::ops::RangeBounds;

use mxcast_kernels::internal::{Geometry, MAX_PARTS, Plane, Values};

use super::plan::GlobalScale;
use super::region::Region;
use super::{
    AsDeviceView, AsDeviceViewMut, AsStream, DeviceMatrix, DeviceVec, DeviceView, DeviceViewMut,
    Gpu,
};
use crate::error::check_length;
use crate::{IndexType, Quantized, Recipe, Result, Storage, Value};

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
        let (indices, queue, layout) = (indices.view(), self.queue(stream, T::KIND)?, out.layout);
        out.check_takes_rows(recipe, input.form(), indices.len())?;
        let (plane, written) = queue.output(recipe, &out.map(AsDeviceView::view))?;
        Region::check_all_apart(&input.regions(&queue)?, &written)?;
        Region::check_all_apart(&[Some(queue.region(&indices, "the indices")?)], &written)?;

        let mut request = input.request(
            &input.keeping_global_scale(recipe, out)?,
            [Some((one_row(plane), layout)), None],
        )?;
        request.global_scale = GlobalScale::Stored;
        let Values { address, cols, stride, .. } = request.values;
        for first in (0..if cols == 0 { 0 } else { indices.len() }).step_by(MOST_WRITTEN) {
            let queue = queue.over_picked_rows(
                &layout,
                indices.slice(first..indices.len().min(first + MOST_WRITTEN))?,
            );
            request.values = Values::row(address + (first * size_of::<T>()) as u64 * stride, cols);
            request.values.stride = stride;
            let seed = request.seed.map(|seed| seed.skip(first as u64 * cols));
            // SAFETY: the regions are live, apart, and of the sizes that were checked.
            unsafe { queue.quantize(&super::plan::QuantizeRequest { seed, ..request }) }?;
        }
        Ok(())
    }

    /// Allocates the result, and queues [`Gpu::dequantize_rows_into`] it.
    pub fn dequantize_rows<T: Value, I: IndexType>(
        &self,
        input: &Quantized<impl Storage + AsDeviceView<u8>>,
        indices: &impl AsDeviceView<I>,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<T>> {
        let mut out = self.allocate(input.layout.elements_in_rows(indices.view().len())?)?;
        self.dequantize_rows_into(input, indices, &mut out, stream)?;
        Ok(out)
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
        let (indices, out, queue) = (indices.view(), out.view_mut(), self.queue(stream, T::KIND)?);
        let (layout, cols) = (input.layout, input.layout.cols() as u64);
        input.check_has_rows_to_pick()?;
        check_length("the output", layout.elements_in_rows(indices.len())?, out.len())?;
        let (plane, read) = queue.plane(&input.map(AsDeviceView::view))?;
        let written = queue.region(&out.view(), "the output")?;
        Region::check_all_apart(&read, &[Some(written)])?;
        queue.region(&indices, "the indices")?.check_apart(written)?;

        for first in (0..if cols == 0 { 0 } else { indices.len() }).step_by(MAX_PARTS as usize) {
            let end = indices.len().min(first + MAX_PARTS as usize);
            let queue = queue.over_picked_rows(&layout, indices.slice(first..end)?);
            let values =
                Values::row(written.address + (first * size_of::<T>()) as u64 * cols, cols);
            let launch = queue.planner.dequantize(
                layout.scheme(),
                layout.rotation_constants(),
                one_row(plane),
                values,
            )?;
            // SAFETY: the regions are live, apart, and of the sizes that were checked.
            unsafe { queue.launch(&launch) }?;
        }
        Ok(())
    }
}

/// The first row of a plane, with the pitches of all.
fn one_row(plane: Plane) -> Plane {
    Plane { geometry: Geometry { rows: 1, scale_rows: 1, ..plane.geometry }, ..plane }
}
