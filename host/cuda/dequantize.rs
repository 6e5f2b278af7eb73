//! Dequantizing on the GPU.

use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::{self, DenseArgs, DequantizeArgs, Method, Plane};

use super::kernel::{Family, Launch, is_aligned};
use super::quantize::describe;
use super::view::Region;
use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceVec, Gpu};
use crate::matrix::Shape;
use crate::{Quantized, Recipe, Result, Seed, Storage, Value};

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
        let (out, queue) = (out.view_mut(), self.queue(stream, T::KIND)?);
        input.check_fills(out.len())?;
        let values = queue.region(&out.view(), "the values")?;
        let (plane, read) = queue.plane(&input.map(AsDeviceView::view))?;
        Region::check_all_apart(&read, &[Some(values)])?;

        let (joined, scaler) =
            (input.layout.as_one_row(), Recipe::new(input.layout.scheme()).scaler(T::KIND));
        if joined.is_some()
            && scaler.method == Method::PowerOfTwo
            && is_aligned(values.address, plane.codes, None)
        {
            let (Plane { codes, scales, .. }, format, blocks) =
                (plane, scaler.format, (out.len() / MX_BLOCK) as u64);
            let args = DenseArgs {
                values: values.address,
                codes,
                scales,
                blocks,
                format,
                seed: Seed::new(0),
                carry: 0,
                scale: 0,
            };
            // SAFETY: the regions are live, apart and of the layout's sizes, and the conditions of a
            // dense kernel were just checked.
            return unsafe {
                queue.launch(Launch::dense(Family::Dequantize, format, blocks), args)
            };
        }
        let layout = joined.unwrap_or(input.layout);
        let shape = Shape { rows: layout.rows(), cols: layout.cols(), stride: layout.cols() };
        let values = describe(values.address, shape, (shape.cols as u64).div_ceil(internal::GROUP));
        let args = DequantizeArgs {
            values,
            plane: Plane { geometry: layout.geometry(), ..plane },
            scaler,
            scale: 0,
        };
        let dense = Launch::nvfp4("dequantize_nvfp4", scaler.method, &values, &args.plane);
        // SAFETY: the regions are live, apart and of the layout's sizes.
        unsafe {
            queue.launch(
                dense.unwrap_or(Launch::general("dequantize", values.rows * values.per_row)),
                args,
            )
        }
    }
}
