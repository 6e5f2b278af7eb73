//! Dequantizing on the GPU.

use mxcast_kernels::internal::DequantizeArgs;

use super::region::Region;
use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceVec, Gpu, plan};
use crate::{Quantized, Recipe, Result, Storage, Value};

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

        let scaler = Recipe::new(input.layout.scheme()).scaler(T::KIND);
        let values = input.layout.shape().at(values.address);
        // SAFETY: the regions are live, apart and of the layout's sizes.
        unsafe { plan::dequantize(&queue, DequantizeArgs { values, plane, scaler, scale: 0 }) }
    }
}
