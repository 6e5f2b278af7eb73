//! Every back end behind one interface. Outputs go into junk, between guards that must survive.

use std::fmt;
use std::ops::Range;

use bytemuck::Pod;
use mxcast::cpu::{Cpu, SimdLevel};
use mxcast::cuda::{
    AsDeviceView, AsDeviceViewMut, DeviceMatrix, DeviceView, DeviceViewMut, Gpu, Stream,
};
use mxcast::{Codec, Matrix, Quantized, Recipe, packed_len, reference};

use super::machine::{GPUS, describe};
use super::{Sample, assert_same, assert_same_quantized};

#[derive(Clone, Copy)]
pub enum Backend {
    Reference,
    Cpu(Cpu),
    Gpu(&'static Gpu),
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reference => f.write_str("the reference"),
            Self::Cpu(cpu) => write!(f, "{}", cpu.simd_level()),
            Self::Gpu(gpu) => f.write_str(&describe(gpu)),
        }
    }
}

/// How many elements into its allocation each buffer starts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Offsets {
    pub values: usize,
    pub codes: usize,
    pub scales: usize,
}

impl Offsets {
    pub const NONE: Self = Self { values: 0, codes: 0, scales: 0 };
}

const JUNK: u8 = 0xa5;
const GUARD: usize = 40;

fn junk<T: Pod>(len: usize) -> Vec<T> {
    let mut buffer = vec![T::zeroed(); len];
    bytemuck::cast_slice_mut(&mut buffer).fill(JUNK);
    buffer
}

/// An input ends with its allocation, so that the simulator catches a read past it.
pub fn input_at<T: Pod>(offset: usize, data: &[T]) -> Vec<T> {
    [&junk(offset), data].concat()
}

pub fn output_at<T: Pod>(offset: usize, len: usize) -> Vec<T> {
    junk(offset + len + GUARD)
}

#[track_caller]
pub fn between_guards<T: Pod>(buffer: &[T], offset: usize) -> Vec<T> {
    let (inside, after) = buffer[offset..].split_at(buffer.len() - offset - GUARD);
    assert_same(
        &[&buffer[..offset], after].concat(),
        &junk(offset + GUARD),
        &"the bytes around an output",
    );
    inside.to_vec()
}

impl Backend {
    /// Every SIMD level of this CPU, and every PTX tier.
    pub fn fast() -> impl Iterator<Item = Self> {
        let cpus = SimdLevel::available().map(|level| Self::Cpu(Cpu::new().simd(level).unwrap()));
        cpus.chain(GPUS.iter().map(Self::Gpu))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Reference].into_iter().chain(Self::fast())
    }

    pub fn quantize<T: Sample>(
        self,
        recipe: &Recipe,
        values: &[T],
        [rows, cols]: [usize; 2],
        at: Offsets,
    ) -> Quantized {
        let layout = recipe.layout(rows, cols).unwrap();
        let input = input_at(at.values, values);
        let matrix = Matrix::new(&input[at.values..], rows, cols).unwrap();
        let (mut codes, mut scales) =
            (output_at(at.codes, layout.code_bytes()), output_at(at.scales, layout.scale_bytes()));
        let (code_range, scale_range) =
            (at.codes..at.codes + layout.code_bytes(), at.scales..at.scales + layout.scale_bytes());
        match self {
            Self::Reference => return reference::quantize(recipe, matrix).unwrap(),
            Self::Cpu(cpu) => {
                let mut out =
                    Quantized::from_parts(layout, &mut codes[code_range], &mut scales[scale_range])
                        .unwrap();
                cpu.quantize_into(recipe, matrix, &mut out).unwrap();
            }
            Self::Gpu(gpu) => {
                let stream = gpu.stream().unwrap();
                let input = gpu.upload(&input, &stream).unwrap();
                let input = input.view().slice(at.values..).unwrap();
                let [mut device_codes, mut device_scales] =
                    [&codes, &scales].map(|bytes| gpu.upload(bytes, &stream).unwrap());
                let parts = (
                    device_codes.view_mut().slice(code_range),
                    device_scales.view_mut().slice(scale_range),
                );
                let mut out =
                    Quantized::from_parts(layout, parts.0.unwrap(), parts.1.unwrap()).unwrap();
                gpu.quantize_into(
                    recipe,
                    DeviceMatrix::new(&input, rows, cols).unwrap(),
                    &mut out,
                    &stream,
                )
                .unwrap();
                [codes, scales] = [device_codes, device_scales]
                    .map(|bytes| gpu.download(&bytes, &stream).unwrap());
            }
        }
        Quantized::from_parts(
            layout,
            between_guards(&codes, at.codes),
            between_guards(&scales, at.scales),
        )
        .unwrap()
    }

    pub fn dequantize<T: Sample>(self, input: &Quantized, at: Offsets) -> Vec<T> {
        let layout = input.layout();
        let (codes, scales) =
            (input_at(at.codes, input.codes()), input_at(at.scales, input.scales()));
        let (mut out, range) =
            (output_at(at.values, layout.elements()), at.values..at.values + layout.elements());
        match self {
            Self::Reference => return reference::dequantize(input).unwrap(),
            Self::Cpu(cpu) => {
                let input = Quantized::from_parts(layout, &codes[at.codes..], &scales[at.scales..])
                    .unwrap();
                cpu.dequantize_into(&input, &mut out[range]).unwrap();
            }
            Self::Gpu(gpu) => {
                let stream = gpu.stream().unwrap();
                let [codes, scales] =
                    [codes, scales].map(|bytes| gpu.upload(&bytes, &stream).unwrap());
                let parts = (codes.view().slice(at.codes..), scales.view().slice(at.scales..));
                let input =
                    Quantized::from_parts(layout, parts.0.unwrap(), parts.1.unwrap()).unwrap();
                let mut device_out = gpu.upload(&out, &stream).unwrap();
                gpu.dequantize_into(
                    &input,
                    &mut device_out.view_mut().slice(range).unwrap(),
                    &stream,
                )
                .unwrap();
                out = gpu.download(&device_out, &stream).unwrap();
            }
        }
        between_guards(&out, at.values)
    }

    pub fn encode<T: Sample>(self, codec: &Codec, values: &[T], at: Offsets) -> Vec<u8> {
        let (input, len) =
            (input_at(at.values, values), packed_len(codec.format(), values.len()).unwrap());
        let (mut out, range) = (output_at(at.codes, len), at.codes..at.codes + len);
        match self {
            Self::Reference => return reference::encode(codec, values).unwrap(),
            Self::Cpu(cpu) => cpu.encode_into(codec, &input[at.values..], &mut out[range]).unwrap(),
            Self::Gpu(gpu) => {
                out = on_device(gpu, (&input, at.values), (&out, range), |input, out, stream| {
                    gpu.encode_into(codec, input, out, stream)
                });
            }
        }
        between_guards(&out, at.codes)
    }

    pub fn decode<T: Sample>(self, codec: &Codec, codes: &[u8], len: usize, at: Offsets) -> Vec<T> {
        let input = input_at(at.codes, codes);
        let (mut out, range) = (output_at(at.values, len), at.values..at.values + len);
        match self {
            Self::Reference => return reference::decode(codec, codes, len).unwrap(),
            Self::Cpu(cpu) => cpu.decode_into(codec, &input[at.codes..], &mut out[range]).unwrap(),
            Self::Gpu(gpu) => {
                out = on_device(gpu, (&input, at.codes), (&out, range), |input, out, stream| {
                    gpu.decode_into(codec, input, out, stream)
                });
            }
        }
        between_guards(&out, at.values)
    }
}

/// Checks that every back end quantizes as the reference does, and returns that.
#[track_caller]
pub fn quantize_everywhere<T: Sample>(
    recipe: &Recipe,
    values: &[T],
    shape: [usize; 2],
    at: Offsets,
) -> Quantized {
    let expected = Backend::Reference.quantize(recipe, values, shape, at);
    for backend in Backend::fast() {
        let got = backend.quantize(recipe, values, shape, at);
        assert_same_quantized(&got, &expected, &(backend, recipe, T::NAME, shape, at));
    }
    expected
}

/// Checks that every back end decodes as the reference does, and returns that.
#[track_caller]
pub fn dequantize_everywhere<T: Sample>(input: &Quantized, at: Offsets) -> Vec<T> {
    let expected = Backend::Reference.dequantize(input, at);
    for backend in Backend::fast() {
        assert_same(
            &backend.dequantize::<T>(input, at),
            &expected,
            &(backend, input.layout(), T::NAME, at),
        );
    }
    expected
}

/// Checks that every back end encodes as the reference does, and returns that.
#[track_caller]
pub fn encode_everywhere<T: Sample>(codec: &Codec, values: &[T], at: Offsets) -> Vec<u8> {
    let expected = Backend::Reference.encode(codec, values, at);
    for backend in Backend::fast() {
        assert_same(
            &backend.encode(codec, values, at),
            &expected,
            &(backend, codec, T::NAME, values.len(), at),
        );
    }
    expected
}

/// Checks that every back end decodes as the reference does, and returns that.
#[track_caller]
pub fn decode_everywhere<T: Sample>(
    codec: &Codec,
    codes: &[u8],
    len: usize,
    at: Offsets,
) -> Vec<T> {
    let expected = Backend::Reference.decode(codec, codes, len, at);
    for backend in Backend::fast() {
        assert_same(
            &backend.decode::<T>(codec, codes, len, at),
            &expected,
            &(backend, codec, T::NAME, len, at),
        );
    }
    expected
}

/// Runs a call from part of one uploaded buffer into part of another, and returns all of that.
fn on_device<I: Pod, O: Pod>(
    gpu: &Gpu,
    (input, start): (&[I], usize),
    (out, range): (&[O], Range<usize>),
    call: impl FnOnce(&DeviceView<'_, I>, &mut DeviceViewMut<'_, O>, &Stream) -> mxcast::Result<()>,
) -> Vec<O> {
    let stream = gpu.stream().unwrap();
    let (input, mut out) = (gpu.upload(input, &stream).unwrap(), gpu.upload(out, &stream).unwrap());
    call(&input.view().slice(start..).unwrap(), &mut out.view_mut().slice(range).unwrap(), &stream)
        .unwrap();
    gpu.download(&out, &stream).unwrap()
}
