//! Quantizing and dequantizing in one pass on the GPU.

use mxcast_kernels::internal::{Plane, VECTOR_BYTES};

use super::plan::LONGEST_FAKE_ROW;
use super::queue::Queue;
use super::region::Region;
use super::{AsDeviceViewMut, AsStream, DeviceMatrix, DeviceVec, Gpu, dequantize, quantize};
use crate::call::{Op, Output, Tensor};
use crate::request::error::check_length;
use crate::request::rows::Split;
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

    /// Allocates the result and a scratch, and queues [`cpu::fake_quantize`](crate::cpu::fake_quantize).
    pub fn fake_quantize<T: Value>(
        &self,
        recipe: &Recipe,
        input: DeviceMatrix<'_, T>,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<T>> {
        self.allocate_and_run(&Op::Fake { recipe: *recipe, input: input.tensor }, stream)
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
        let op = Op::Fake { recipe: *recipe, input: input.tensor };
        self.run(&op, Output::plain(out.view_mut()), Some(scratch.view_mut().into()), stream)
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
        let op = Op::Fake { recipe: *recipe, input: Tensor::in_output(T::TYPE, rows, cols)? };
        check_length("the input", rows * cols, values.view().len())?;
        self.run(&op, Output::plain(values.view_mut()), Some(scratch.view_mut().into()), stream)
    }
}

/// # Safety
/// The buffers must be as [`Gpu::run`] checks them.
pub unsafe fn fake(
    queue: &Queue<'_>,
    recipe: &Recipe,
    input: &Tensor<Region>,
    out: Region,
    mut scratch: Region,
) -> Result<()> {
    let layout = recipe.layout_of(input.form())?;
    let mut take = |len: usize| {
        scratch.take_front(scratch.address.wrapping_neg() as usize % ALIGN);
        Ok(scratch.take_front(len))
    };
    if !takes_one_pass(recipe, &layout) {
        let q = Quantized::make(layout, take)?;
        // SAFETY: by the caller's promise; the quantized matrix has its own, aligned parts of the scratch.
        return unsafe {
            quantize::quantize(queue, recipe, input, recipe.oriented(q.clone()))
                .and_then(|()| dequantize::dequantize(queue, &q, out))
        };
    }
    let mut plane = Plane { geometry: layout.part_geometry(), ..Plane::default() };
    if recipe.has_one_scale() {
        plane.codes = take(ALIGN)?.address;
        plane.global_scale = take(4 * layout.parts.count())?.address;
    }
    if out.bytes == 0 {
        return Ok(());
    }
    let request = quantize::request(recipe, input, [Some((plane, layout)), None]);
    let queue = queue.over_parts(&layout, input.group_ends)?;
    let (global, launch) = queue.planner.fake(&request, out.address)?;
    // SAFETY: by the caller's promise. This kernel's output may be its input.
    unsafe { queue.global_scales(&global).and_then(|()| queue.launch(&launch)) }
}
