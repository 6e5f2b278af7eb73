//! A device under test, and timing one operation on it.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Result;
use mxcast::call::{Buffer, Device, Memory, MemoryMut, Op, Output};
use rayon::prelude::*;

/// The launches between two of a GPU's events, so that the gap before the first counts for little.
#[cfg(feature = "cuda")]
const GPU_REPEATS: u32 = 10;

/// Runs an operation on buffers that it holds, and returns the time taken.
pub trait Timed: FnMut() -> Result<Duration> {}

impl<F: FnMut() -> Result<Duration>> Timed for F {}

pub struct Subject<'a> {
    pub device: &'a dyn Device,
    pub name: String,
    pub default_rows: usize,
    repeats: u32,
    /// The threads that share a copy in host memory.
    threads: NonZeroUsize,
}

impl<'a> Subject<'a> {
    pub fn cpu(cpu: &'a mxcast::cpu::Cpu, threads: NonZeroUsize) -> Self {
        let name = format!(
            "CPU ({}, {})",
            cpu.simd_level(),
            crate::report::count(threads.get(), "thread")
        );
        Self { device: cpu, name, default_rows: 4096, repeats: 1, threads }
    }

    /// `block_threads` is the size of a thread block, if that is not the library's.
    #[cfg(feature = "cuda")]
    pub fn gpu(device: &'a dyn Device, block_threads: Option<u32>) -> Self {
        let shape = block_threads.map(|threads| format!(", {threads} threads a block"));
        let name = device.name() + &shape.unwrap_or_default();
        Self { device, name, default_rows: 16384, repeats: GPU_REPEATS, threads: NonZeroUsize::MIN }
    }

    fn time(&self, mut work: impl FnMut() -> mxcast::Result<()>) -> Result<Duration> {
        Ok(self.device.time(&mut || (0..self.repeats).try_for_each(|_| work()))? / self.repeats)
    }

    pub fn copy(&self, values: &[f32]) -> Result<impl Timed + use<'_>> {
        let (from, mut to) =
            (self.device.upload(values.into())?, self.device.allocate(size_of_val(values))?);
        let share = size_of_val(values).div_ceil(self.threads.get());
        Ok(move || {
            self.time(|| match (from.memory(), to.memory_mut()) {
                (Memory::Host(from), MemoryMut::Host(to)) => {
                    to.par_chunks_mut(share)
                        .zip(from.par_chunks(share))
                        .for_each(|(to, from)| to.copy_from_slice(from));
                    Ok(())
                }
                (from, to) => self.device.copy(from, to),
            })
        })
    }

    /// Allocates an operation's outputs, and runs it once.
    pub fn results(&self, op: &Op<Memory<'_>>) -> Result<Output<Buffer>> {
        let mut out = op.outputs()?.try_map(|_, extent| self.device.allocate(extent.bytes()))?;
        let mut scratch = self.device.allocate(self.device.scratch_len(op)?)?;
        self.device.run(op, out.lend_mut(), Some(scratch.memory_mut()))?;
        Ok(out)
    }

    pub fn timed<'t>(
        &'t self,
        op: Op<Memory<'t>>,
        mut out: Output<Buffer>,
    ) -> Result<impl Timed + 't> {
        let mut scratch = self.device.allocate(self.device.scratch_len(&op)?)?;
        Ok(move || self.time(|| self.device.run(&op, out.lend_mut(), Some(scratch.memory_mut()))))
    }
}
