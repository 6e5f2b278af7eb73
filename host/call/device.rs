//! What runs an operation.

use std::time::{Duration, Instant};

use bytemuck::Pod;

use super::{Memory, MemoryMut, Op, Output};
use crate::request::error::zeroed_vec;
use crate::request::join::concatenate;
use crate::request::memory::{Lend, copy_on_host, lend};
use crate::{Error, Matrix, Quantized, Result, Value};

/// The [CPU](crate::cpu::Cpu), the [reference](crate::reference::Reference), or a GPU `cuda::OnStream`.
///
/// The provided methods are those of a device whose memory is the host's.
pub trait Device {
    /// What a report calls it.
    fn name(&self) -> String;

    /// Runs an operation whose buffers are all in this device's memory. A GPU only queues it.
    ///
    /// The scratch must have at least [`scratch_len`](Self::scratch_len) bytes, which may hold anything.
    fn run(
        &self,
        op: &Op<Memory<'_>>,
        out: Output<MemoryMut<'_>>,
        scratch: Option<MemoryMut<'_>>,
    ) -> Result<()>;

    /// Runs an operation whose buffers are all in host memory, by way of copies if it must, and waits for it.
    fn run_staged(&self, op: &Op<Memory<'_>>, out: Output<MemoryMut<'_>>) -> Result<()> {
        self.run(op, out, None)
    }

    /// The bytes of scratch that [`run`](Self::run) needs.
    fn scratch_len(&self, op: &Op<Memory<'_>>) -> Result<usize> {
        op.outputs().map(|_| 0)
    }

    /// Allocates this device's memory, which is aligned for any item and may hold anything.
    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Ok(Buffer::new(HostAllocation { words: zeroed_vec(bytes.div_ceil(8))?, bytes }))
    }

    /// Copies between buffers of one length, each in this device's memory or the host's. A GPU waits for
    /// the copy if either is the host's.
    fn copy(&self, from: Memory<'_>, to: MemoryMut<'_>) -> Result<()> {
        copy_on_host(from, to)
    }

    /// Waits for what `work` has this device do, and returns the time that the device took over it.
    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        let start = Instant::now();
        work().map(|()| start.elapsed())
    }

    /// Allocates, and copies.
    fn upload(&self, from: Memory<'_>) -> Result<Buffer> {
        let mut buffer = self.allocate(from.len())?;
        self.copy(from, buffer.memory_mut()).map(|()| buffer)
    }

    /// Does [`Quantized::stack`] if the output is a stack, and else [`Quantized::join`].
    fn concatenate(
        &self,
        matrices: &[Quantized<Memory<'_>>],
        out: Quantized<MemoryMut<'_>>,
    ) -> Result<()> {
        concatenate(matrices, out, &|from, to| self.copy(from, to))
    }
}

/// Memory that a [`Device`] has allocated.
pub struct Buffer(Box<dyn Allocation>);

pub(crate) trait Allocation: Lend + Send + Sync {
    fn lend_mut(&mut self) -> MemoryMut<'_>;
}

impl Buffer {
    pub(crate) fn new(allocation: impl Allocation + 'static) -> Self {
        Self(Box::new(allocation))
    }

    /// Borrows all of it.
    pub fn memory(&self) -> Memory<'_> {
        self.0.lend()
    }

    /// Borrows all of it, to write.
    pub fn memory_mut(&mut self) -> MemoryMut<'_> {
        self.0.lend_mut()
    }
}

lend!(Buffer => |buffer| buffer.memory());

struct HostAllocation {
    words: Vec<u64>,
    bytes: usize,
}

lend!(HostAllocation => |own| Memory::Host(&bytemuck::cast_slice(&own.words)[..own.bytes]));

impl Allocation for HostAllocation {
    fn lend_mut(&mut self) -> MemoryMut<'_> {
        MemoryMut::Host(&mut bytemuck::cast_slice_mut(&mut self.words)[..self.bytes])
    }
}

impl Op<Memory<'_>> {
    /// Runs an operation on data in host memory, and returns its one array as items of `T`.
    pub fn values_on<T: Pod>(&self, device: &dyn Device) -> Result<Vec<T>> {
        let mut out = zeroed_vec::<T>(self.outputs()?.plain_bytes() / size_of::<T>().max(1))?;
        device.run_staged(self, Output::plain(&mut out[..])).map(|()| out)
    }

    /// Runs an operation on data in host memory, and returns its quantized matrix.
    pub fn quantized_on(&self, device: &dyn Device) -> Result<Quantized> {
        let mut out = match self.outputs()? {
            Output::Quantized(out) => out.try_map(|_, extent| zeroed_vec(extent.bytes()))?,
            other => {
                return Err(Error::WrongOutput {
                    expected: other.kind(),
                    given: "a quantized matrix",
                });
            }
        };
        device.run_staged(self, Output::Quantized(out.lend_mut())).map(|()| out)
    }
}

impl<T: Value> Matrix<'_, T> {
    pub(crate) fn amax_on(self, device: &dyn Device) -> f32 {
        let mut amax = [0.0];
        let done = device.run(&Op::Amax { input: self.tensor }, Output::plain(&mut amax[..]), None);
        done.map(|()| amax[0]).expect("a Matrix is on the host, and has no scale or seed")
    }
}
