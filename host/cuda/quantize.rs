//! Quantizing on the GPU.

use super::plan::GlobalScale;
use super::queue::Queue;
use super::region::Region;
use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceMatrix, DeviceVec, DeviceView, Gpu};
use crate::error::check_length;
use crate::{Layout, Quantized, Recipe, Result, Storage, Value};

type Buffers<'a> = Quantized<DeviceView<'a, u8>>;

impl Gpu {
    /// Allocates the result, and queues the quantization of a matrix.
    pub fn quantize<T: Value>(
        &self,
        recipe: &Recipe,
        input: DeviceMatrix<'_, T>,
        stream: &impl AsStream,
    ) -> Result<Quantized<DeviceVec<u8>>> {
        let mut out = Quantized::make(recipe.layout_of(input.form())?, |len| self.allocate(len))?;
        self.quantize_into(recipe, input, &mut out, stream)?;
        Ok(out)
    }

    /// Queues the quantization of a matrix into existing buffers. It writes every byte of them.
    pub fn quantize_into<T: Value>(
        &self,
        recipe: &Recipe,
        input: DeviceMatrix<'_, T>,
        out: &mut Quantized<impl Storage + AsDeviceViewMut<u8>>,
        stream: &impl AsStream,
    ) -> Result<()> {
        out.check_holds(recipe, input.form())?;
        out.note_scale(input.is_given_scale(recipe));
        quantize(
            &self.queue(stream, T::KIND)?,
            recipe,
            input,
            recipe.oriented(out.map(AsDeviceView::view)),
        )
    }

    /// [`Gpu::quantize`] by rows and by columns, in that order, from one read of the input. It takes
    /// no notice of the recipe's orientation.
    pub fn quantize_both<T: Value>(
        &self,
        recipe: &Recipe,
        input: DeviceMatrix<'_, T>,
        stream: &impl AsStream,
    ) -> Result<[Quantized<DeviceVec<u8>>; 2]> {
        let [by_rows, by_columns] = recipe.both().map(|recipe| recipe.layout_of(input.form()));
        let (by_rows, by_columns, allocate) = (by_rows?, by_columns?, |len| self.allocate(len));
        let (mut by_rows, mut by_columns) =
            (Quantized::make(by_rows, allocate)?, Quantized::make(by_columns, allocate)?);
        self.quantize_both_into(recipe, input, &mut by_rows, &mut by_columns, stream)?;
        Ok([by_rows, by_columns])
    }

    /// [`Gpu::quantize_both`] into existing buffers.
    pub fn quantize_both_into<T: Value>(
        &self,
        recipe: &Recipe,
        input: DeviceMatrix<'_, T>,
        by_rows: &mut Quantized<impl Storage + AsDeviceViewMut<u8>>,
        by_columns: &mut Quantized<impl Storage + AsDeviceViewMut<u8>>,
        stream: &impl AsStream,
    ) -> Result<()> {
        by_columns.check_holds(&recipe.both()[1], input.form())?;
        by_rows.check_holds(&recipe.both()[0], input.form())?;
        by_rows.note_scale(input.is_given_scale(recipe));
        by_columns.note_scale(input.is_given_scale(recipe));
        let outputs =
            [Some(by_rows.map(AsDeviceView::view)), Some(by_columns.map(AsDeviceView::view))];
        quantize(&self.queue(stream, T::KIND)?, recipe, input, outputs)
    }

    /// Allocates one `f32`, and queues [`Gpu::amax_into`] it.
    pub fn amax<T: Value>(
        &self,
        input: DeviceMatrix<'_, T>,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<f32>> {
        let mut out = self.allocate(1)?;
        self.amax_into(input, &mut out, stream)?;
        Ok(out)
    }

    /// Queues the search for the largest magnitude among a matrix's finite values; zero if there is none.
    /// A matrix with row groups, importance, a global scale or a seed is refused.
    pub fn amax_into<T: Value>(
        &self,
        input: DeviceMatrix<'_, T>,
        out: &mut impl AsDeviceViewMut<f32>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let (out, queue) = (out.view_mut(), self.queue(stream, T::KIND)?);
        input.check_is_bare("amax")?;
        check_length("the output", 1, out.len())?;
        let (values, out) =
            (queue.region(&input.values, "the values")?, queue.region(&out.view(), "the output")?);
        values.check_apart(out)?;
        // SAFETY: both regions are live, apart, and of the sizes that the shape needs.
        unsafe { queue.amax_pass(&queue.planner.amax(input.shape.at(values.address), out.address)) }
    }
}

/// The outputs must have the recipe's layouts, and be borrowed exclusively.
pub(super) fn quantize<T: Value>(
    queue: &Queue<'_>,
    recipe: &Recipe,
    input: DeviceMatrix<'_, T>,
    outputs: [Option<Buffers<'_>>; 2],
) -> Result<()> {
    let (mut planes, mut written) = ([None; 2], [None; 8]);
    for ((plane, regions), out) in planes.iter_mut().zip(written.as_chunks_mut().0).zip(&outputs) {
        if let Some(out) = out {
            let (described, checked) = queue.output(recipe, out)?;
            (*plane, *regions) = (Some((described, out.layout)), checked);
        }
    }
    Region::check_all_apart(&input.regions(queue)?, &written)?;

    let mut request = input.request(recipe, planes)?;
    if let Some(out) = outputs.iter().flatten().find(|out| out.shares_global_scale) {
        out.check_is_only_output(outputs.iter().all(Option::is_some))?;
        request.scaler = input.keeping_global_scale(recipe, out)?.scaler(T::KIND);
        request.global_scale = GlobalScale::Stored;
    }
    let Some(first) = outputs.iter().flatten().next() else { return Ok(()) };
    let queue = queue.over_parts(&first.layout, input.ends_address())?;
    // SAFETY: the regions are live, apart, and of the sizes that the shape and the layouts need.
    unsafe {
        for (out, [_, scales, _, ends]) in outputs.iter().zip(written.as_chunks().0) {
            if let (Some(out), Some(scales)) = (out, scales)
                && has_scales_that_no_thread_writes(&out.layout)
            {
                queue.fill(*scales, out.layout.scale_padding())?;
            }
            ends.iter()
                .try_for_each(|ends| queue.copy(input.ends_address(), ends.address, ends.bytes))?;
        }
        queue.quantize(&request)
    }
}

/// Those are the room that row groups leave, FP8's padding, and the scales of empty FP8 rows.
fn has_scales_that_no_thread_writes(layout: &Layout) -> bool {
    let (rows, cols) = layout.scale_shape();
    let of_fp8 = || {
        layout.scale_bytes() / 4 > rows * cols || layout.cols() == 0 && layout.has_scales_by_row()
    };
    layout.groups().is_some() || layout.is_scaled_fp8() && of_fp8()
}
