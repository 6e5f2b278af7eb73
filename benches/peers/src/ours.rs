//! mxcast on one thread of the CPU, or on a GPU with another library's memory and stream.

use std::cell::RefCell;
use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::rc::Rc;

use anyhow::{Context, Result};
use mxcast::call::{Device, Layer, Memory, MemoryMut, Op, Output, Tensor};
use mxcast::cpu::{Cpu, SimdLevel};
use mxcast::cuda::{DeviceView, DeviceViewMut, ForeignStream, Gpu, OnStream};

use crate::request::{Buffer, Job, Operation};
use crate::{Call, Contender};

#[derive(Clone)]
pub struct Ours {
    device: Rc<dyn Device>,
    is_gpu: bool,
    description: String,
}

impl Ours {
    /// An empty name gives the best level.
    pub fn cpu(level: &str) -> Result<Self> {
        let plain = |level: SimdLevel| level.to_string().to_lowercase().replace(['-', '.'], "");
        let found = SimdLevel::available().find(|&known| level.is_empty() || plain(known) == level);
        let found = found.with_context(|| {
            let levels: Vec<_> = SimdLevel::available().map(plain).collect();
            format!("this CPU has {}, not {level}", levels.join(", "))
        })?;
        let device = Rc::new(Cpu::new().threads(NonZeroUsize::MIN).simd(found)?);
        Ok(Self { device, is_gpu: false, description: found.to_string() })
    }

    /// # Safety
    /// The stream must outlive every call that this prepares.
    pub unsafe fn gpu(ordinal: &str, stream: *mut c_void) -> Result<Self> {
        let gpu = Gpu::new(ordinal.parse().context("expected cuda:N")?)?;
        let description =
            [vec![format!("{} kernels", gpu.tier())], gpu.warnings()].concat().join("; ");
        // SAFETY: by the caller's promise.
        let device = Rc::new(OnStream { gpu, stream: unsafe { ForeignStream::new(stream) } });
        Ok(Self { device, is_gpu: true, description })
    }

    /// # Safety
    /// As for [`Contender::prepare`], during `'a`.
    unsafe fn call<'a>(
        &self,
        job: &Job,
    ) -> mxcast::Result<(Op<Memory<'a>>, Output<MemoryMut<'a>>)> {
        let Job { ref operation, buffers, dtype } = *job;
        // SAFETY: by the caller's promise.
        let read = |buffer: Buffer| unsafe {
            match self.is_gpu {
                true => Memory::Device(DeviceView::from_raw_parts(buffer.address, buffer.bytes)),
                false => Memory::Host(buffer.on_host()),
            }
        };
        // SAFETY: by the caller's promise.
        let write = |buffer: Buffer| unsafe {
            match self.is_gpu {
                true => {
                    MemoryMut::Device(DeviceViewMut::from_raw_parts(buffer.address, buffer.bytes))
                }
                false => MemoryMut::Host(buffer.on_host_mut()),
            }
        };
        let (values, codes, len) =
            (buffers.values, buffers.codes, buffers.values.bytes / dtype.size());
        let matrix = |cols: usize| Tensor::new(read(values), dtype, len / cols.max(1), cols);
        Ok(match *operation {
            Operation::Quantize(recipe, layout) => (
                Op::Quantize { recipe, input: matrix(layout.cols())? },
                Output::Quantized(buffers.quantized(layout, write)?),
            ),
            Operation::Dequantize(layout) => (
                Op::Dequantize { input: buffers.quantized(layout, read)?, dtype },
                Output::Plain(write(values)),
            ),
            Operation::Matmul(layout) => {
                let layer = Layer::new(buffers.quantized(layout, read)?, dtype);
                (
                    Op::Matmul { x: matrix(layout.cols())?, layer },
                    Output::Plain(write(buffers.product)),
                )
            }
            Operation::Encode(codec) => {
                (Op::Encode { codec, values: read(values), dtype }, Output::Plain(write(codes)))
            }
            Operation::Decode(codec) => {
                (Op::Decode { codec, codes: read(codes), len, dtype }, Output::Plain(write(values)))
            }
        })
    }
}

impl Contender for Ours {
    fn description(&self) -> String {
        self.description.clone()
    }

    unsafe fn prepare(&self, job: Job) -> Result<Call> {
        // SAFETY: by the caller's promise.
        let scratch_len = self.device.scratch_len(&unsafe { self.call(&job) }?.0)?;
        let (ours, scratch) = (self.clone(), RefCell::new(self.device.allocate(scratch_len)?));
        Ok(Box::new(move || {
            // SAFETY: by the caller's promise, and no borrow outlasts one run.
            let (op, out) = unsafe { ours.call(&job) }?;
            ours.device.run(&op, out, Some(scratch.borrow_mut().memory_mut()))
        }))
    }
}
