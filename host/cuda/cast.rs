//! Slice casts on the GPU.

use super::queue::Queue;
use super::region::Region;
use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceVec, Gpu};
use crate::call::{Op, Output};
use crate::{Codec, Result, Value};

impl Gpu {
    /// Allocates the packed codes, and queues the encoding of a slice to a narrow format.
    pub fn encode<T: Value>(
        &self,
        codec: &Codec,
        input: &impl AsDeviceView<T>,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<u8>> {
        self.allocate_and_run(
            &Op::Encode { codec: *codec, values: input.view().into(), dtype: T::TYPE },
            stream,
        )
    }

    /// Queues the encoding of a slice into a buffer of exactly [`packed_len`](crate::packed_len) bytes.
    pub fn encode_into<T: Value>(
        &self,
        codec: &Codec,
        input: &impl AsDeviceView<T>,
        out: &mut impl AsDeviceViewMut<u8>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let op = Op::Encode { codec: *codec, values: input.view().into(), dtype: T::TYPE };
        self.run(&op, Output::plain(out.view_mut()), None, stream)
    }

    /// Allocates `len` values, and queues the decoding of their packed codes.
    pub fn decode<T: Value>(
        &self,
        codec: &Codec,
        codes: &impl AsDeviceView<u8>,
        len: usize,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<T>> {
        self.allocate_and_run(
            &Op::Decode { codec: *codec, codes: codes.view().into(), len, dtype: T::TYPE },
            stream,
        )
    }

    /// Queues the decoding of exactly as many packed codes as `out` has values.
    pub fn decode_into<T: Value>(
        &self,
        codec: &Codec,
        codes: &impl AsDeviceView<u8>,
        out: &mut impl AsDeviceViewMut<T>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let (codes, out) = (codes.view().into(), out.view_mut());
        let op = Op::Decode { codec: *codec, codes, len: out.len(), dtype: T::TYPE };
        self.run(&op, Output::plain(out), None, stream)
    }
}

/// # Safety
/// The buffers must be as [`Gpu::run`] checks them.
pub unsafe fn encode(
    queue: &Queue<'_>,
    codec: &Codec,
    values: Region,
    codes: Region,
) -> Result<()> {
    let len = values.bytes / queue.planner.values.size();
    let plan = queue.planner.encode(codec, len as u64, values.address, codes.address)?;
    // SAFETY: by the caller's promise.
    plan.iter().try_for_each(|launch| unsafe { queue.launch(launch) })
}

/// # Safety
/// The buffers must be as [`Gpu::run`] checks them.
pub unsafe fn decode(
    queue: &Queue<'_>,
    codec: &Codec,
    codes: Region,
    values: Region,
) -> Result<()> {
    let len = values.bytes / queue.planner.values.size();
    let plan = queue.planner.decode(codec, len as u64, values.address, codes.address)?;
    // SAFETY: by the caller's promise.
    plan.iter().try_for_each(|launch| unsafe { queue.launch(launch) })
}
