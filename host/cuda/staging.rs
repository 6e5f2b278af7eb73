//! Running an operation on data in host memory, by way of device memory that is kept for the next.

use std::sync::PoisonError;

use super::region::Region;
use super::run::scratch_len;
use super::{AsDeviceView, DeviceVec, DeviceViewMut, Gpu, Stream};
use crate::call::{Memory, MemoryMut, Op, Output};
use crate::request::memory::Lend;
use crate::request::rows::Split;
use crate::{FloatType, Result};

/// Each buffer is aligned as an allocation of its own would be.
const ALIGN: usize = 256;
/// What outputs start as, so that a byte that is never written cannot show an earlier call's result.
const JUNK: u32 = 0xa5a5_a5a5;

/// What one thread needs to stage a call.
#[derive(Debug)]
pub struct Stage {
    stream: Stream,
    memory: DeviceVec<u8>,
}

impl Gpu {
    pub(super) fn run_staged(&self, op: &Op<Memory<'_>>, out: Output<MemoryMut<'_>>) -> Result<()> {
        op.on_host(&out)?;
        let mut needed = scratch_len(op)?;
        let mut count = |memory: Memory<'_>| {
            needed += memory.len().next_multiple_of(ALIGN);
            Ok(Memory::Absent(memory.len()))
        };
        op.try_map(|_, &memory| count(memory))?;
        out.try_map(|_, memory| count(memory.lend()))?;

        let idle = || self.stages.lock().unwrap_or_else(PoisonError::into_inner);
        let found = idle().pop();
        let stage = match found.filter(|stage| stage.memory.len() >= needed) {
            Some(stage) => stage,
            None => Stage { stream: self.stream()?, memory: self.allocate(needed)? },
        };
        // After a failure the stream may still be at work, so the stage is not kept.
        self.run_in(&stage, op, out).map(|()| idle().push(stage))
    }

    fn run_in(
        &self,
        stage: &Stage,
        op: &Op<Memory<'_>>,
        mut out: Output<MemoryMut<'_>>,
    ) -> Result<()> {
        let (stream, mut free) = (&stage.stream, stage.memory.view());
        let mut take = |len: usize| free.take_front(len.next_multiple_of(ALIGN)).take_front(len);
        let writable = |view| MemoryMut::Device(DeviceViewMut::new(view));
        let staged_op = op.try_map(|_, &memory| {
            let view = take(memory.len());
            self.copy(memory, writable(view), stream).map(|()| Memory::Device(view))
        })?;

        let reads_output = match (op, &out) {
            (Op::Fake { input, .. }, _) => input.values.is_none(),
            (Op::QuantizeRows { .. }, _) => true,
            (_, Output::Quantized(out)) => out.shares_global_scale,
            _ => false,
        };
        let mut views = Vec::new();
        let staged_out = out.try_map(|role, memory| {
            let view = take(memory.byte_len());
            views.push(view);
            if reads_output {
                self.copy(memory.lend(), writable(view), stream)?;
            } else {
                let words = Region {
                    what: role.name,
                    address: view.address(),
                    bytes: view.len().next_multiple_of(4),
                };
                // SAFETY: the words lie within this buffer's own share of the stage.
                unsafe { self.queue(stream, FloatType::F32)?.fill(words, JUNK) }?;
            }
            Ok(writable(view))
        })?;
        self.run(&staged_op, staged_out, Some(writable(free)), stream)?;

        let mut views = views.into_iter();
        out.try_map_mut(|_, memory| {
            let staged = views.next().map_or(Memory::Absent(0), Memory::Device);
            self.copy(staged, memory.reborrow(), stream).map(|()| staged)
        })?;
        self.synchronize(stream)
    }
}
