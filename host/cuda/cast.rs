//! Slice casts on the GPU.

use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceVec, Gpu};
use crate::cast::check_codes;
use crate::{Codec, Result, Value, packed_len};

impl Gpu {
    /// Allocates the packed codes, and queues the encoding of a slice to a narrow format.
    pub fn encode<T: Value>(
        &self,
        codec: &Codec,
        input: &impl AsDeviceView<T>,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<u8>> {
        let input = input.view();
        let mut out = self.allocate(packed_len(codec.format(), input.len())?)?;
        self.encode_into(codec, &input, &mut out, stream)?;
        Ok(out)
    }

    /// Queues the encoding of a slice into a buffer of exactly [`packed_len`] bytes.
    pub fn encode_into<T: Value>(
        &self,
        codec: &Codec,
        input: &impl AsDeviceView<T>,
        out: &mut impl AsDeviceViewMut<u8>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let (input, out) = (input.view(), out.view_mut());
        check_codes(codec, input.len(), out.len())?;
        let queue = self.queue(stream, T::KIND)?;
        let (values, codes) =
            (queue.region(&input, "the values")?, queue.region(&out.view(), "the codes")?);
        values.check_apart(codes)?;

        let plan =
            queue.planner.encode(codec, input.len() as u64, values.address, codes.address)?;
        // SAFETY: the regions are live, apart and of matching lengths.
        plan.iter().try_for_each(|launch| unsafe { queue.launch(launch) })
    }

    /// Allocates `len` values, and queues the decoding of their packed codes.
    pub fn decode<T: Value>(
        &self,
        codec: &Codec,
        codes: &impl AsDeviceView<u8>,
        len: usize,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<T>> {
        let codes = codes.view();
        check_codes(codec, len, codes.len())?;
        let mut out = self.allocate(len)?;
        self.decode_into(codec, &codes, &mut out, stream)?;
        Ok(out)
    }

    /// Queues the decoding of exactly as many packed codes as `out` has values.
    pub fn decode_into<T: Value>(
        &self,
        codec: &Codec,
        codes: &impl AsDeviceView<u8>,
        out: &mut impl AsDeviceViewMut<T>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let (codes, out) = (codes.view(), out.view_mut());
        check_codes(codec, out.len(), codes.len())?;
        let queue = self.queue(stream, T::KIND)?;
        let (values, codes) =
            (queue.region(&out.view(), "the values")?, queue.region(&codes, "the codes")?);
        values.check_apart(codes)?;

        let plan = queue.planner.decode(codec, out.len() as u64, values.address, codes.address)?;
        // SAFETY: the regions are live, apart and of matching lengths.
        plan.iter().try_for_each(|launch| unsafe { queue.launch(launch) })
    }
}
