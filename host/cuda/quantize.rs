//! Quantizing on the GPU.

use mxcast_kernels::internal::Values;

use super::plan::{GlobalScale, QuantizePlan, QuantizeRequest};
use super::queue::Queue;
use super::region::Region;
use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceVec, DeviceView, Gpu};
use crate::error::check_length;
use crate::matrix::Shape;
use crate::{Quantized, Recipe, Result, Storage, Value};

/// A row-major matrix in device memory. See [`Matrix`](crate::Matrix).
#[derive(Clone, Copy, Debug)]
pub struct DeviceMatrix<'a, T> {
    pub(super) values: DeviceView<'a, T>,
    pub(super) shape: Shape,
    global_scale: Option<(Given, DeviceView<'a, f32>)>,
}

/// What an `f32` in device memory says about the global scale.
#[derive(Clone, Copy, Debug)]
enum Given {
    Scale,
    Amax,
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
        Ok(Self { global_scale: Some((Given::Scale, scale)), ..self })
    }

    /// The same for [`Recipe::global_scale_for`]: the `f32` is a largest magnitude, such as [`Gpu::amax`]
    /// gives. If it is negative or not finite, all output decodes to NaN.
    pub fn global_scale_for(self, amax: &'a impl AsDeviceView<f32>) -> Result<Self> {
        let amax = amax.view();
        check_length("the largest magnitude", 1, amax.len())?;
        Ok(Self { global_scale: Some((Given::Amax, amax)), ..self })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.shape.rows
    }

    /// The number of values in a row.
    pub fn cols(&self) -> usize {
        self.shape.cols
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
        unsafe { queue.amax_pass(&queue.planner.amax(input.shape.at(values.address), out.address)) }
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
    let (global_scale, given) = match input.global_scale {
        None => (recipe.global_scale.map_or(GlobalScale::Computed, GlobalScale::Given), None),
        Some((meaning, given)) => {
            recipe.check_takes_global_scale()?;
            let given = queue.region(&given, "the given scale")?;
            match meaning {
                Given::Scale => (GlobalScale::At(given.address), Some(given)),
                Given::Amax => (GlobalScale::ForAmaxAt(given.address), Some(given)),
            }
        }
    };
    let (mut planes, mut written) = ([None; 2], [None; 6]);
    for ((plane, regions), out) in planes.iter_mut().zip(written.as_chunks_mut().0).zip(&outputs) {
        if let Some(out) = out {
            let (described, checked) = queue.plane(out)?;
            (*plane, *regions) = (Some(described), checked);
        }
    }
    Region::check_all_apart(&[Some(values), given], &written)?;

    if recipe.has_one_scale() && !recipe.scheme.has_global_scale() {
        planes.iter_mut().flatten().for_each(|plane| plane.global_scale = plane.scales);
    }
    let QuantizePlan { amax, scales, lone_global_scales, quantize } =
        &queue.planner.quantize(&QuantizeRequest {
            values: input.shape.at(values.address),
            by_rows: planes[0],
            by_columns: planes[1],
            scaler: recipe.scaler(T::KIND),
            seed: recipe.seed,
            global_scale,
        })?;
    // SAFETY: the regions are live, apart, and of the sizes that the shape and the layouts need.
    unsafe {
        amax.iter().try_for_each(|pass| queue.amax_pass(pass))?;
        scales
            .iter()
            .chain(lone_global_scales.iter().flatten())
            .try_for_each(|launch| queue.launch(launch))?;
        quantize.iter().try_for_each(|launch| queue.launch(launch))
    }
}

impl Shape {
    /// A matrix of this shape, before its kernel is chosen.
    pub(super) fn at(self, address: u64) -> Values {
        let Self { rows, cols, stride } = self;
        Values { rows: rows as u64, stride: stride as u64, ..Values::row(address, cols as u64) }
    }
}
