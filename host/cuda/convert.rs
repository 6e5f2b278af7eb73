//! Quantizing and dequantizing on the GPU.

use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::{BlockArgs, carry};

use super::kernel::{Family, Launch, is_aligned};
use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceVec, DeviceView, Gpu};
use crate::matrix::check_shape;
use crate::{Layout, Quantized, Recipe, Result, Seed, Storage, Value};

/// A row-major matrix in device memory. See [`Matrix`](crate::Matrix).
///
/// Any shape and alignment works. The fastest kernels run when rows are whole blocks, values start
/// at a multiple of 16 bytes and codes at a multiple of 8, as fresh allocations do.
#[derive(Clone, Copy, Debug)]
pub struct DeviceMatrix<'a, T> {
    values: DeviceView<'a, T>,
    rows: usize,
    cols: usize,
}

impl<'a, T: Value> DeviceMatrix<'a, T> {
    /// Fails unless there are exactly `rows * cols` values.
    pub fn new(values: &'a impl AsDeviceView<T>, rows: usize, cols: usize) -> Result<Self> {
        let values = values.view();
        check_shape(values.len(), rows, cols)?;
        Ok(Self { values, rows, cols })
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Quantize(Recipe),
    Dequantize,
}

impl Gpu {
    /// Allocates the result, and queues the quantization of a matrix.
    pub fn quantize<T: Value>(
        &self,
        recipe: &Recipe,
        input: DeviceMatrix<'_, T>,
        stream: &impl AsStream,
    ) -> Result<Quantized<DeviceVec<u8>>> {
        let layout = recipe.layout(input.rows, input.cols)?;
        let codes = self.allocate(layout.code_bytes())?;
        let mut out = Quantized::from_parts(layout, codes, self.allocate(layout.scale_bytes())?)?;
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
        out.check_holds(recipe, input.rows, input.cols)?;
        let direction = Direction::Quantize(*recipe);
        self.convert(
            direction,
            out.layout,
            input.values,
            out.codes.view(),
            out.scales.view(),
            stream,
        )
    }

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
        let out = out.view_mut();
        input.check_fills(out.len())?;
        self.convert(
            Direction::Dequantize,
            input.layout,
            out.view(),
            input.codes.view(),
            input.scales.view(),
            stream,
        )
    }

    /// The views must have the layout's lengths, and those that are written be borrowed exclusively.
    fn convert<T: Value>(
        &self,
        direction: Direction,
        layout: Layout,
        values: DeviceView<'_, T>,
        codes: DeviceView<'_, u8>,
        scales: DeviceView<'_, u8>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let (entered, stream) = self.enter_on(stream)?;
        let values = values.region(&entered, "the values")?;
        let codes = codes.region(&entered, "the codes")?;
        let scales = scales.region(&entered, "the scales")?;
        values.check_apart(codes)?;
        values.check_apart(scales)?;
        codes.check_apart(scales)?;

        let format = layout.scheme().element();
        let (seed, carry, family, general) = match direction {
            Direction::Quantize(Recipe { seed, scale_rule, .. }) => match seed {
                None => (None, carry(scale_rule, format), Family::Quantize, "quantize"),
                Some(_) => (
                    seed,
                    carry(scale_rule, format),
                    Family::QuantizeStochastic,
                    "quantize_stochastic",
                ),
            },
            Direction::Dequantize => (None, 0, Family::Dequantize, "dequantize"),
        };
        let args = BlockArgs {
            values: values.address,
            codes: codes.address,
            scales: scales.address,
            blocks: layout.blocks() as u64,
            cols: layout.cols() as u64,
            format,
            seed: seed.unwrap_or(Seed::new(0)),
            carry,
            scale: 0,
        };
        let launch = if layout.cols().is_multiple_of(MX_BLOCK)
            && is_aligned(args.values, args.codes, seed)
        {
            Launch::dense(family, format, args.blocks)
        } else {
            Launch::general(general, args.blocks)
        };
        // SAFETY: the regions are live, apart and of the layout's lengths, and the kernel and the
        // thread count were chosen for their shape and alignment.
        unsafe { self.launch(&entered, launch, T::KIND, args, stream) }
    }
}
