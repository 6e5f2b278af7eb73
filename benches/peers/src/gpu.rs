//! mxcast on a GPU, with another library's memory and stream.

use std::cell::RefCell;
use std::ffi::c_void;
use std::rc::Rc;

use anyhow::{Context, Result};
use mxcast::Value;
use mxcast::cuda::{DeviceLinear, DeviceMatrix, DeviceView, DeviceViewMut, ForeignStream, Gpu};

use crate::request::{Buffer, Job, Operation};
use crate::{Backend, Call};

pub struct OnStream {
    gpu: Rc<Gpu>,
    stream: ForeignStream,
}

impl OnStream {
    /// # Safety
    /// The stream must outlive every call that this prepares.
    pub unsafe fn new(ordinal: &str, stream: *mut c_void) -> Result<Self> {
        let gpu = Gpu::new(ordinal.parse().context("expected cuda:N")?)?;
        // SAFETY: by the caller's promise.
        Ok(Self { gpu: Rc::new(gpu), stream: unsafe { ForeignStream::new(stream) } })
    }
}

/// # Safety
/// As for [`DeviceView::from_raw_parts`].
unsafe fn read<'a, T>(buffer: Buffer) -> DeviceView<'a, T> {
    // SAFETY: by the caller's promise.
    unsafe { DeviceView::from_raw_parts(buffer.address, buffer.bytes / size_of::<T>()) }
}

/// # Safety
/// As for [`DeviceViewMut::from_raw_parts`].
unsafe fn write<'a, T>(buffer: Buffer) -> DeviceViewMut<'a, T> {
    // SAFETY: by the caller's promise.
    unsafe { DeviceViewMut::from_raw_parts(buffer.address, buffer.bytes / size_of::<T>()) }
}

impl Backend for OnStream {
    fn description(&self) -> String {
        let tier = format!("{} kernels", self.gpu.tier());
        [vec![tier], self.gpu.warnings()].concat().join("; ")
    }

    unsafe fn prepare<T: Value>(&self, Job { operation, buffers }: Job) -> Result<Call> {
        let (gpu, stream) = (Rc::clone(&self.gpu), self.stream);
        let (values, codes) = (buffers.values, buffers.codes);
        let scratch_len = match &operation {
            Operation::Matmul(layout) => {
                Gpu::matmul_scratch_len(values.rows::<T>(layout), layout.cols())?
            }
            _ => 0,
        };
        let scratch = RefCell::new(gpu.zeroed::<u8>(scratch_len, &stream)?);
        // SAFETY: by the caller's promise.
        Ok(Box::new(move || unsafe {
            match &operation {
                Operation::Quantize(recipe, layout) => gpu.quantize_into(
                    recipe,
                    DeviceMatrix::new(&read::<T>(values), layout.rows(), layout.cols())?,
                    &mut buffers.quantized(*layout, |buffer| write::<u8>(buffer))?,
                    &stream,
                ),
                Operation::Dequantize(layout) => gpu.dequantize_into(
                    &buffers.quantized(*layout, |buffer| read::<u8>(buffer))?,
                    &mut write::<T>(values),
                    &stream,
                ),
                Operation::Matmul(layout) => gpu.matmul_into(
                    DeviceMatrix::new(&read::<T>(values), values.rows::<T>(layout), layout.cols())?,
                    DeviceLinear::new(&buffers.quantized(*layout, |buffer| read::<u8>(buffer))?),
                    &mut write::<T>(buffers.product),
                    &mut *scratch.borrow_mut(),
                    &stream,
                ),
                Operation::Encode(codec) => {
                    gpu.encode_into(codec, &read::<T>(values), &mut write(codes), &stream)
                }
                Operation::Decode(codec) => {
                    gpu.decode_into(codec, &read(codes), &mut write::<T>(values), &stream)
                }
            }
        }))
    }
}
