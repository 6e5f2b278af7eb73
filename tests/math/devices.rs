//! The slice functions on a CPU or a GPU. Outputs go into junk, between guards that must survive.

use std::fmt;
use std::num::NonZeroUsize;

use bytemuck::Pod;
use mxcast::cpu::Cpu;
use mxcast::cuda::{AsDeviceView, AsDeviceViewMut, DeviceView, DeviceViewMut, Gpu, Stream};
use mxcast::math::Function;
use mxcast::{Format, Result, f16};

use crate::common::assert_same;
use crate::common::machine::{GPUS, describe};

const GUARD: usize = 40;

#[derive(Clone, Copy)]
pub enum Device {
    Cpu(Cpu),
    Gpu(&'static Gpu),
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu(cpu) => cpu.fmt(f),
            Self::Gpu(gpu) => f.write_str(&describe(gpu)),
        }
    }
}

/// How many elements into their allocations the inputs start, and the outputs.
pub type Offsets = [usize; 2];

impl Device {
    /// One thread, and all.
    pub fn cpus() -> [Self; 2] {
        [Cpu::new().threads(NonZeroUsize::MIN), Cpu::new()].map(Self::Cpu)
    }

    /// The CPU and the newest tier. Every tier runs the same kernels.
    pub fn both() -> [Self; 2] {
        [Self::Cpu(Cpu::new()), Self::Gpu(GPUS.last().unwrap())]
    }

    pub fn apply(self, function: Function, input: &[f32], offsets: Offsets) -> Vec<f32> {
        let [out] = self.run(
            [input],
            offsets,
            |cpu, [input], [out]| cpu.apply_into(function, input, out),
            |gpu, [input], [mut out], stream| gpu.apply_into(function, &input, &mut out, stream),
        );
        out
    }

    pub fn sincos(self, input: &[f32], offsets: Offsets) -> [Vec<f32>; 2] {
        self.run(
            [input],
            offsets,
            |cpu, [input], [sin, cos]| cpu.sincos_into(input, sin, cos),
            |gpu, [input], [mut sin, mut cos], stream| {
                gpu.sincos_into(&input, &mut sin, &mut cos, stream)
            },
        )
    }

    pub fn hypot(self, x: &[f16], y: &[f16], offsets: Offsets) -> Vec<f16> {
        let [out] = self.run(
            [x, y],
            offsets,
            |cpu, [x, y], [out]| cpu.hypot_f16_into(x, y, out),
            |gpu, [x, y], [mut out], stream| gpu.hypot_f16_into(&x, &y, &mut out, stream),
        );
        out
    }

    pub fn apply_codes(
        self,
        (function, format): (Function, Format),
        codes: &[u8],
        len: usize,
        offsets: Offsets,
    ) -> Vec<u8> {
        let [out] = self.run(
            [codes],
            offsets,
            |cpu, [codes], [out]| cpu.apply_codes_into(function, format, codes, len, out),
            |gpu, [codes], [mut out], stream| {
                gpu.apply_codes_into(function, format, &codes, len, &mut out, stream)
            },
        );
        out
    }

    /// Inputs end with their allocations, so that the simulator catches a read past them.
    fn run<T: Pod, const IN: usize, const OUT: usize>(
        self,
        inputs: [&[T]; IN],
        [skipped, start]: Offsets,
        on_cpu: impl FnOnce(Cpu, [&[T]; IN], [&mut [T]; OUT]) -> Result<()>,
        on_gpu: impl FnOnce(&Gpu, [DeviceView<T>; IN], [DeviceViewMut<T>; OUT], &Stream) -> Result<()>,
    ) -> [Vec<T>; OUT] {
        let junk = |len: usize| bytemuck::pod_collect_to_vec(&vec![0x5a_u8; len * size_of::<T>()]);
        let end = start + inputs[0].len();
        let inputs = inputs.map(|input| [&junk(skipped), input].concat());
        let mut outs: [Vec<T>; OUT] = std::array::from_fn(|_| junk(end + GUARD));
        match self {
            Self::Cpu(cpu) => {
                let inputs = inputs.each_ref().map(|input| &input[skipped..]);
                on_cpu(cpu, inputs, outs.each_mut().map(|out| &mut out[start..end])).unwrap();
            }
            Self::Gpu(gpu) => {
                let stream = gpu.stream().unwrap();
                let upload = |values: Vec<T>| gpu.upload(&values, &stream).unwrap();
                let (inputs, mut buffers) = (inputs.map(upload), outs.map(upload));
                let views = inputs.each_ref().map(|input| input.view().slice(skipped..).unwrap());
                let parts = buffers.each_mut().map(|out| out.view_mut().slice(start..end).unwrap());
                on_gpu(gpu, views, parts, &stream).unwrap();
                outs = buffers.map(|buffer| gpu.download(&buffer, &stream).unwrap());
            }
        }
        outs.map(|mut out| {
            let results = out.drain(start..end).collect();
            assert_same(&out, &junk(start + GUARD), &(self, "the bytes around an output"));
            results
        })
    }
}
