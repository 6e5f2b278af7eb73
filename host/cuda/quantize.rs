//! Quantizing on the GPU.

use mxcast_kernels::internal::{Plane, Values};

use super::plan::{GlobalScale, Importance, QuantizeRequest};
use super::queue::Queue;
use super::region::{Region, address_of};
use super::{AsDeviceViewMut, AsStream, DeviceMatrix, DeviceVec, Gpu};
use crate::call::{MemoryMut, Op, Output, Tensor};
use crate::request::layout::TILE_ROWS;
use crate::request::parts::Parts;
use crate::request::tensor::Shape;
use crate::{Layout, Quantized, Recipe, Result, Seed, Storage, Value};

impl<B: Storage + AsDeviceViewMut<u8>> Quantized<B> {
    /// Borrows its buffers in device memory, for an [`Output`].
    pub fn device_lend_mut(&mut self) -> Quantized<MemoryMut<'_>> {
        self.map_mut(|bytes| MemoryMut::Device(bytes.view_mut()))
    }
}

impl Gpu {
    /// Allocates the result, and queues the quantization of a matrix.
    pub fn quantize<T: Value>(
        &self,
        recipe: &Recipe,
        input: DeviceMatrix<'_, T>,
        stream: &impl AsStream,
    ) -> Result<Quantized<DeviceVec<u8>>> {
        let mut out =
            Quantized::make(recipe.layout_of(input.tensor.form())?, |len| self.allocate(len))?;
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
        let op = Op::Quantize { recipe: *recipe, input: input.tensor };
        self.run(&op, Output::Quantized(out.device_lend_mut()), None, stream)?;
        out.note_scale(input.tensor.is_given_scale(recipe));
        Ok(())
    }

    /// [`Gpu::quantize`] by rows and by columns, in that order, from one read of the input. It takes
    /// no notice of the recipe's orientation.
    pub fn quantize_both<T: Value>(
        &self,
        recipe: &Recipe,
        input: DeviceMatrix<'_, T>,
        stream: &impl AsStream,
    ) -> Result<[Quantized<DeviceVec<u8>>; 2]> {
        let [by_rows, by_columns] =
            recipe.both().map(|recipe| recipe.layout_of(input.tensor.form()));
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
        let op = Op::QuantizeBoth { recipe: *recipe, input: input.tensor };
        self.run(
            &op,
            Output::Both([by_rows.device_lend_mut(), by_columns.device_lend_mut()]),
            None,
            stream,
        )?;
        by_rows.note_scale(input.tensor.is_given_scale(recipe));
        by_columns.note_scale(input.tensor.is_given_scale(recipe));
        Ok(())
    }

    /// Allocates one `f32`, and queues [`Gpu::amax_into`] it.
    pub fn amax<T: Value>(
        &self,
        input: DeviceMatrix<'_, T>,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<f32>> {
        self.allocate_and_run(&Op::Amax { input: input.tensor }, stream)
    }

    /// Queues the search for the largest magnitude among a matrix's finite values; zero if there is none.
    /// A matrix with row groups, importance, a global scale or a seed is refused.
    pub fn amax_into<T: Value>(
        &self,
        input: DeviceMatrix<'_, T>,
        out: &mut impl AsDeviceViewMut<f32>,
        stream: &impl AsStream,
    ) -> Result<()> {
        self.run(&Op::Amax { input: input.tensor }, Output::plain(out.view_mut()), None, stream)
    }
}

/// # Safety
/// The buffers must be as [`Gpu::run`] checks them.
pub unsafe fn amax(queue: &Queue<'_>, input: &Tensor<Region>, out: Region) -> Result<()> {
    input.form().check_is_bare("amax")?;
    let pass = queue.planner.amax(input.shape.at(address_of(input.values)), out.address);
    // SAFETY: by the caller's promise.
    unsafe { queue.amax_pass(&pass) }
}

/// Fills an output by rows, one by columns, or both.
///
/// # Safety
/// The buffers must be as [`Gpu::run`] checks them.
pub unsafe fn quantize(
    queue: &Queue<'_>,
    recipe: &Recipe,
    input: &Tensor<Region>,
    outputs: [Option<Quantized<Region>>; 2],
) -> Result<()> {
    let planes =
        outputs.each_ref().map(|out| out.as_ref().map(|out| (out.output_plane(), out.layout)));
    let mut request = request(recipe, input, planes);
    if let Some(out) = outputs.iter().flatten().find(|out| out.shares_global_scale) {
        out.check_is_only_output(outputs.iter().all(Option::is_some))?;
        request.scaler =
            recipe.keeping_global_scale(out, input.given_scale.is_some())?.scaler(input.dtype);
        request.global_scale = GlobalScale::Stored;
    }
    let Some(first) = outputs.iter().flatten().next() else { return Ok(()) };
    let queue = queue.over_parts(&first.layout, input.group_ends)?;
    // SAFETY: by the caller's promise.
    unsafe {
        for out in outputs.iter().flatten() {
            if has_scales_that_no_thread_writes(&out.layout) {
                queue.fill(out.scales, out.layout.scale_padding())?;
            }
            if let Some(ends) = out.group_ends {
                queue.copy(address_of(input.group_ends), ends.address, ends.bytes)?;
            }
        }
        queue.launch_quantize(&request)
    }
}

/// The planner's request for an output by rows, one by columns, or both.
pub fn request(
    recipe: &Recipe,
    input: &Tensor<Region>,
    outputs: [Option<(Plane, Layout)>; 2],
) -> QuantizeRequest {
    let global_scale = match input.given_scale {
        None => recipe.global_scale.map_or(GlobalScale::Computed, GlobalScale::Given),
        Some(given) => GlobalScale::At { address: given.address, is_amax: input.is_amax },
    };
    let seed = recipe.seed.or(input.seed.map(|_| Seed::new(0)));
    let recipe = seed.map_or(*recipe, |seed| recipe.stochastic(seed));
    let rows = match input.parts {
        Parts::One => input.rows(),
        Parts::Stack(count) => input.rows() / count,
        Parts::Groups(_) => input.rows().min(TILE_ROWS),
    };
    let [by_rows, by_columns] = outputs.map(|out| out.map(|(plane, _)| plane));
    QuantizeRequest {
        values: Shape { rows, ..input.shape }.at(address_of(input.values)),
        by_rows,
        by_columns,
        scaler: recipe.scaler(input.dtype),
        importance: (input.importance).map(|floats| Importance {
            address: floats.address,
            is_shared: floats.bytes == 4 * input.cols(),
        }),
        seed,
        seed_in_memory: [input.seed, input.seed_offset].map(address_of),
        global_scale,
        is_square: recipe.is_square,
        rotations: outputs.map(|out| {
            out.map_or_else(Default::default, |(_, layout)| layout.rotation_constants())
        }),
    }
}

impl Shape {
    /// A matrix of this shape, before its kernel is chosen.
    pub(super) fn at(self, address: u64) -> Values {
        let Self { rows, cols, stride } = self;
        Values { rows: rows as u64, stride: stride as u64, ..Values::row(address, cols as u64) }
    }
}

/// Such scales are the room that row groups leave, FP8's padding, and the scales of empty FP8 rows.
fn has_scales_that_no_thread_writes(layout: &Layout) -> bool {
    let (rows, cols) = layout.scale_shape();
    let of_fp8 = || {
        layout.scale_bytes() / 4 > rows * cols || layout.cols() == 0 && layout.has_scales_by_row()
    };
    layout.groups().is_some() || layout.is_scaled_fp8() && of_fp8()
}
