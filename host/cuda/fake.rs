//! Quantizing and dequantizing in one pass on the GPU.

use mxcast_kernels::internal::{Plane, VECTOR_BYTES};

use super::plan::LONGEST_FAKE_ROW;
use super::queue::Queue;
use super::region::Region;
use super::{
    AsDeviceView, AsDeviceViewMut, AsStream, DeviceMatrix, DeviceVec, DeviceView, Gpu, dequantize,
    quantize,
};
use crate::error::check_length;
use crate::rows::Split;
use crate::{Layout, Quantized, Recipe, Result, ScaleRule, Value};

/// What the buffers within a scratch are aligned to.
const ALIGN: usize = VECTOR_BYTES as usize;

/// Whether the codes can stay in registers.
fn takes_one_pass(recipe: &Recipe, layout: &Layout) -> bool {
    let has_long_rows =
        layout.scheme().block_shape() == (Some(1), None) && layout.cols() as u64 > LONGEST_FAKE_ROW;
    !(has_long_rows || recipe.is_by_columns() || recipe.scale_rule == ScaleRule::Search)
}

impl Gpu {
    /// The bytes of scratch that [`Gpu::fake_quantize_into`] needs, given the layout that quantizing would
    /// have. That is a few for each global scale, or else for `search`, columns and FP8 rows of more than
    /// 32768 values, which take two passes, the quantized matrix's.
    pub fn fake_quantize_scratch_len(recipe: &Recipe, layout: Layout) -> usize {
        let small = 2 * ALIGN + 4 * layout.parts.count();
        match takes_one_pass(recipe, &layout) {
            true if recipe.has_one_scale() => small,
            true => 0,
            false => 2 * small + ALIGN + layout.code_bytes() + layout.scale_bytes(),
        }
    }

    /// Allocates the result and a scratch, computes [`cpu::fake_quantize`](crate::cpu::fake_quantize), and
    /// waits if the scratch was needed.
    pub fn fake_quantize<T: Value>(
        &self,
        recipe: &Recipe,
        input: DeviceMatrix<'_, T>,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<T>> {
        let layout = recipe.layout_of(input.form())?;
        let mut out = self.allocate(layout.elements())?;
        let mut scratch = self.allocate(Self::fake_quantize_scratch_len(recipe, layout))?;
        self.fake_quantize_into(recipe, input, &mut out, &mut scratch, stream)?;
        Ok(out)
    }

    /// Queues [`Gpu::fake_quantize`] into a buffer of exactly the matrix's number of elements. The scratch
    /// may hold anything, and calls on one stream can share it.
    ///
    /// The output may be exactly the memory of an input that has no gaps, where their views allow that.
    pub fn fake_quantize_into<T: Value>(
        &self,
        recipe: &Recipe,
        input: DeviceMatrix<'_, T>,
        out: &mut impl AsDeviceViewMut<T>,
        scratch: &mut impl AsDeviceViewMut<u8>,
        stream: &impl AsStream,
    ) -> Result<()> {
        fake(
            &self.queue(stream, T::KIND)?,
            recipe,
            input,
            out.view_mut().view(),
            scratch.view_mut().view(),
        )
    }

    /// [`Gpu::fake_quantize_into`] for a matrix with no gaps, whose values the result replaces.
    pub fn fake_quantize_in_place<T: Value>(
        &self,
        recipe: &Recipe,
        values: &mut impl AsDeviceViewMut<T>,
        [rows, cols]: [usize; 2],
        scratch: &mut impl AsDeviceViewMut<u8>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let values = values.view_mut();
        let input = DeviceMatrix::new(&values, rows, cols)?;
        fake(&self.queue(stream, T::KIND)?, recipe, input, values.view(), scratch.view_mut().view())
    }
}

/// The output and the scratch must be borrowed exclusively, unless the output is the input.
fn fake<T: Value>(
    queue: &Queue<'_>,
    recipe: &Recipe,
    input: DeviceMatrix<'_, T>,
    out: DeviceView<'_, T>,
    mut scratch: DeviceView<'_, u8>,
) -> Result<()> {
    let layout = recipe.layout_of(input.form())?;
    let needed = Gpu::fake_quantize_scratch_len(recipe, layout);
    check_length("the output", layout.elements(), out.len())?;
    check_length("the scratch", needed, scratch.len().min(needed))?;
    let (written, mut read) = (queue.region(&out, "the output")?, input.regions(queue)?);
    read[0].take_if(|values| {
        values.address == written.address && input.shape.stride == input.shape.cols
    });
    Region::check_all_apart(&read, &[Some(written), Some(queue.region(&scratch, "the scratch")?)])?;

    let mut take = |len: usize| {
        scratch.take_front(scratch.address().wrapping_neg() as usize % ALIGN);
        Ok(scratch.take_front(len))
    };
    if !takes_one_pass(recipe, &layout) {
        let q = Quantized::make(layout, take)?;
        quantize::quantize(queue, recipe, input, recipe.oriented(q.clone()))?;
        return dequantize::dequantize(queue, &q, out);
    }
    let mut plane = Plane { geometry: layout.part_geometry(), ..Plane::default() };
    if recipe.has_one_scale() {
        plane.codes = take(ALIGN)?.address();
        plane.global_scale = take(4 * layout.parts.count())?.address();
    }
    let request = input.request(recipe, [Some((plane, layout)), None])?;
    if out.is_empty() {
        return Ok(());
    }
    let queue = queue.over_parts(&layout, input.ends_address())?;
    let (global, launch) = queue.planner.fake(&request, written.address)?;
    // SAFETY: the regions are live and of the sizes that the shape needs. They are apart, but that the
    // output may be the input.
    unsafe { queue.global_scales(&global).and_then(|()| queue.launch(&launch)) }
}
