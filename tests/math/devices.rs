//! The slice functions on a CPU or a GPU.

use std::num::NonZeroUsize;

use bytemuck::Pod;
use mxcast::call::{Memory, Op};
use mxcast::cpu::Cpu;
use mxcast::math::Function;
use mxcast::{Format, f16};

use crate::common::backend::{self, Backend};
use crate::common::machine::GPUS;

/// How many elements into their allocations the inputs start, and the outputs.
pub type Offsets = [usize; 2];

impl Backend {
    /// One thread, and all.
    pub(crate) fn cpus() -> [Self; 2] {
        [Cpu::new().threads(NonZeroUsize::MIN), Cpu::new()].map(Self::Cpu)
    }

    /// The CPU and the newest tier. Every tier runs the same kernels.
    pub(crate) fn both() -> [Self; 2] {
        [Self::Cpu(Cpu::new()), Self::Gpu(GPUS.last().unwrap())]
    }

    pub(crate) fn apply(self, function: Function, input: &[f32], offsets: Offsets) -> Vec<f32> {
        self.results(&Op::Apply { function, values: input.into() }, offsets)
    }

    pub(crate) fn sincos(self, input: &[f32], offsets: Offsets) -> [Vec<f32>; 2] {
        let mut sines = self.results(&Op::Sincos { values: input.into() }, offsets);
        let cosines = sines.split_off(input.len());
        [sines, cosines]
    }

    pub(crate) fn hypot(self, x: &[f16], y: &[f16], offsets: Offsets) -> Vec<f16> {
        self.results(&Op::HypotF16 { x: x.into(), y: y.into() }, offsets)
    }

    pub(crate) fn apply_codes(
        self,
        (function, format): (Function, Format),
        codes: &[u8],
        len: usize,
        offsets: Offsets,
    ) -> Vec<u8> {
        self.results(&Op::ApplyCodes { function, format, codes: codes.into(), len }, offsets)
    }

    fn results<T: Pod>(self, op: &Op<Memory<'_>>, [skipped, start]: Offsets) -> Vec<T> {
        let at = backend::Offsets { values: skipped, codes: skipped, ..backend::Offsets::NONE };
        self.values(op, at, start).unwrap()
    }
}
