//! Dequantizing on the GPU.

use super::region::Region;
use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceVec, Gpu};
use crate::{Quantized, Result, Storage, Value};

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

        let values = input.layout.shape().at(values.address);
        let launch = queue.planner.dequantize(input.layout.scheme(), plane, values)?;
        // SAFETY: the regions are live, apart and of the layout's sizes.
        unsafe { queue.launch(&launch) }
    }
}
