//! Quantizing on the GPU.

use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::{
    self, AmaxArgs, DenseArgs, Geometry, Method, Plane, QuantizeArgs, Scaler, ScalesArgs, Values,
};

use super::kernel::{Family, Launch, Queue, is_aligned};
use super::view::Region;
use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceVec, DeviceView, Gpu};
use crate::error::check_length;
use crate::matrix::Shape;
use crate::{Layout, Quantized, Recipe, Result, ScaleLayout, Seed, Storage, Value};

/// A row-major matrix in device memory. See [`Matrix`](crate::Matrix).
#[derive(Clone, Copy, Debug)]
pub struct DeviceMatrix<'a, T> {
    values: DeviceView<'a, T>,
    shape: Shape,
    global_scale: Option<DeviceView<'a, f32>>,
}

impl<'a, T: Value> DeviceMatrix<'a, T> {
    /// Fails unless there are exactly `rows * cols` values.
    pub fn new(values: &'a impl AsDeviceView<T>, rows: usize, cols: usize) -> Result<Self> {
        let values = values.view();
        Ok(Self { values, shape: Shape::dense(values.len(), rows, cols)?, global_scale: None })
    }

    /// See [`Matrix::strided`](crate::Matrix::strided).
    pub fn strided(
        values: &'a impl AsDeviceView<T>,
        rows: usize,
        cols: usize,
        stride: usize,
    ) -> Result<Self> {
        let values = values.view();
        Ok(Self {
            values,
            shape: Shape::strided(values.len(), rows, cols, stride)?,
            global_scale: None,
        })
    }

    /// [`Recipe::global_scale`] from one `f32` in device memory, which is read when the stream gets
    /// there, and outranks the recipe's. If it is not finite and positive, all output decodes to NaN.
    pub fn global_scale(self, scale: &'a impl AsDeviceView<f32>) -> Result<Self> {
        let scale = scale.view();
        check_length("the global scale", 1, scale.len())?;
        Ok(Self { global_scale: Some(scale), ..self })
    }
}

type Buffers<'a> = Quantized<DeviceView<'a, u8>>;

impl Gpu {
    /// Allocates the result, and queues the quantization of a matrix.
    pub fn quantize<T: Value>(
        &self,
        recipe: &Recipe,
        input: DeviceMatrix<'_, T>,
        stream: &impl AsStream,
    ) -> Result<Quantized<DeviceVec<u8>>> {
        let mut out = Quantized::make(recipe.layout(input.shape.rows, input.shape.cols)?, |len| {
            self.allocate(len)
        })?;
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
        out.check_holds(recipe, input.shape)?;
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
        let [by_rows, by_columns] =
            recipe.both().map(|recipe| recipe.layout(input.shape.rows, input.shape.cols));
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
        by_columns.check_holds(&recipe.both()[1], input.shape)?;
        by_rows.check_holds(&recipe.both()[0], input.shape)?;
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
    pub fn amax_into<T: Value>(
        &self,
        input: DeviceMatrix<'_, T>,
        out: &mut impl AsDeviceViewMut<f32>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let (out, queue) = (out.view_mut(), self.queue(stream, T::KIND)?);
        check_length("the output", 1, out.len())?;
        let (values, out) =
            (queue.region(&input.values, "the values")?, queue.region(&out.view(), "the output")?);
        values.check_apart(out)?;
        // SAFETY: both regions are live, apart, and of the sizes that the shape needs.
        unsafe {
            amax(
                &queue,
                values.address,
                input.shape,
                whole_matrix(out.address),
                f32::INFINITY.to_bits(),
            )
        }
    }
}

/// The outputs must have the recipe's layouts, and be borrowed exclusively.
fn quantize<T: Value>(
    queue: &Queue<'_>,
    recipe: &Recipe,
    input: DeviceMatrix<'_, T>,
    outputs: [Option<Buffers<'_>>; 2],
) -> Result<()> {
    let values = queue.region(&input.values, "the values")?;
    let given = input
        .global_scale
        .map(|scale| recipe.check_takes_global_scale().and(queue.region(&scale, "the given scale")))
        .transpose()?;
    let (mut planes, mut written) = ([Plane::default(); 2], [None; 6]);
    for ((plane, regions), out) in planes.iter_mut().zip(written.as_chunks_mut().0).zip(&outputs) {
        if let Some(out) = out {
            (*plane, *regions) = queue.plane(out)?;
        }
    }
    Region::check_all_apart(&[Some(values), given], &written)?;

    let (scaler, shape) = (recipe.scaler(T::KIND), input.shape);
    let first = outputs.iter().position(Option::is_some).unwrap_or(0);
    let scales = |from, out, count, from_amax| {
        let args = ScalesArgs {
            from,
            out,
            count,
            scaler,
            given: recipe.global_scale.map_or(0, f32::to_bits),
            from_amax,
        };
        // SAFETY: each caller below passes checked regions of `count` aligned `f32`s.
        unsafe { queue.launch(Launch::general("scales", count), args) }
    };
    let plane = planes[first];
    let (target, ignore_from) = match scaler.method {
        Method::Float => (plane, u32::MAX),
        // NVFP4 marks a NaN in its block's scale.
        _ => (whole_matrix(plane.global_scale), f32::INFINITY.to_bits()),
    };
    if given.is_some() || recipe.global_scale.is_some() {
        scales(given.map_or(0, |given| given.address), target.scales, 1, 0)?;
    } else if recipe.has_one_scale() || !plane.geometry.has_short_blocks() {
        // SAFETY: the regions are live, apart, and of the layout's sizes.
        unsafe { amax(queue, values.address, shape, target, ignore_from) }?;
        scales(
            target.scales,
            target.scales,
            target.geometry.scale_rows * target.geometry.scale_cols,
            1,
        )?;
    }
    if planes.iter().all(|plane| plane.global_scale != 0) {
        scales(planes[0].global_scale, planes[1].global_scale, 1, 0)?;
    }
    match &outputs {
        _ if shape.rows == 0 || shape.cols == 0 => Ok(()),
        // SAFETY: as above, and the scales that must be there beforehand are queued.
        [Some(out), None] => unsafe {
            by_rows(queue, recipe, scaler, (values.address, shape), out.layout, planes[0])
        },
        _ => {
            let per_row = (shape.cols as u64).div_ceil(internal::TILE);
            let args = arguments(recipe, scaler, describe(values.address, shape, per_row), planes);
            // SAFETY: as above.
            unsafe {
                queue.launch(
                    Launch::columns(
                        scaler.method,
                        (shape.rows as u64).div_ceil(internal::TILE) * per_row,
                    ),
                    args,
                )
            }
        }
    }
}

pub(super) fn describe(address: u64, shape: Shape, per_row: u64) -> Values {
    Values {
        address,
        rows: shape.rows as u64,
        cols: shape.cols as u64,
        stride: shape.stride as u64,
        per_row,
    }
}

fn arguments(
    recipe: &Recipe,
    scaler: Scaler,
    values: Values,
    [by_rows, by_columns]: [Plane; 2],
) -> QuantizeArgs {
    let (seed, is_stochastic) = (recipe.seed.unwrap_or(Seed::new(0)), recipe.seed.is_some().into());
    QuantizeArgs { values, by_rows, by_columns, scaler, seed, is_stochastic }
}

/// # Safety
/// The values and the plane must be live, apart, and of the layout's sizes, and not be empty.
unsafe fn by_rows(
    queue: &Queue<'_>,
    recipe: &Recipe,
    scaler: Scaler,
    (address, shape): (u64, Shape),
    layout: Layout,
    plane: Plane,
) -> Result<()> {
    let joined = shape.as_one_row().zip(layout.as_one_row());
    let is_plain_mx = scaler.method == Method::PowerOfTwo && scaler.candidates == 0;
    if joined.is_some() && is_plain_mx && is_aligned(address, plane.codes, recipe.seed) {
        let family =
            if recipe.seed.is_some() { Family::QuantizeStochastic } else { Family::Quantize };
        let (blocks, seed) =
            ((layout.elements() / MX_BLOCK) as u64, recipe.seed.unwrap_or(Seed::new(0)));
        let Plane { codes, scales, .. } = plane;
        let args = DenseArgs {
            values: address,
            codes,
            scales,
            blocks,
            format: scaler.format,
            seed,
            carry: scaler.carry,
            scale: 0,
        };
        // SAFETY: by the caller's promise, and the conditions of a dense kernel were just checked.
        return unsafe { queue.launch(Launch::dense(family, scaler.format, blocks), args) };
    }
    let (shape, layout) = joined.unwrap_or((shape, layout));
    let geometry = layout.geometry();
    let covered = if geometry.has_short_blocks() {
        geometry.scale_cols << geometry.col_shift
    } else {
        geometry.cols
    };
    let rows = if layout.scale_layout() == ScaleLayout::Swizzled {
        geometry.scale_rows
    } else {
        geometry.rows
    };
    let values = describe(address, shape, covered.div_ceil(internal::GROUP));
    let args = arguments(recipe, scaler, values, [Plane { geometry, ..plane }, Plane::default()]);
    let is_plain = scaler.candidates == 0 && recipe.seed.is_none();
    let dense =
        Launch::nvfp4("quantize_nvfp4", scaler.method, &values, &args.by_rows).filter(|_| is_plain);
    // SAFETY: by the caller's promise; either kernel's threads cover whole blocks and the scales' padding.
    unsafe {
        queue.launch(dense.unwrap_or(Launch::rows(scaler.method, rows * values.per_row)), args)
    }
}

/// A plane with one scale, at this address.
fn whole_matrix(scales: u64) -> Plane {
    let geometry = Geometry {
        scale_rows: 1,
        scale_cols: 1,
        row_shift: Geometry::ALL,
        col_shift: Geometry::ALL,
        ..Geometry::default()
    };
    Plane { scales, geometry, ..Plane::default() }
}

/// Queues what leaves each of the plane's scales the bits of its elements' largest magnitude.
///
/// # Safety
/// The values and the plane's scales must be live, apart, and of the sizes that the shape needs.
unsafe fn amax(
    queue: &Queue<'_>,
    address: u64,
    shape: Shape,
    plane: Plane,
    ignore_from: u32,
) -> Result<()> {
    /// Enough to fill the largest GPU twice. Few threads mean few atomics on a single scale.
    const THREADS_FOR_ONE_SCALE: u64 = 1 << 19;
    let has_one_scale = plane.geometry.row_shift == Geometry::ALL;
    let shape = shape.as_one_row().filter(|_| has_one_scale).unwrap_or(shape);
    let values =
        describe(address, shape, (shape.cols as u64).next_multiple_of(128) / internal::GROUP);
    let threads = (values.rows * values.per_row).min(if has_one_scale {
        THREADS_FOR_ONE_SCALE
    } else {
        u64::MAX
    });
    // SAFETY: by the caller's promise.
    unsafe {
        queue.zero(
            plane.scales,
            4 * (plane.geometry.scale_rows * plane.geometry.scale_cols) as usize,
        )?;
        queue.launch(Launch::general("amax", threads), AmaxArgs { values, plane, ignore_from })
    }
}
