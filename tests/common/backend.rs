//! Every back end behind one interface. Outputs go into junk, between guards that must survive.

use std::fmt;
use std::sync::LazyLock;

use bytemuck::Pod;
use mxcast::cpu::{Cpu, SimdLevel};
use mxcast::cuda::{DeviceMatrix, DeviceView, DeviceViewMut, Gpu, Stream};
use mxcast::{Codec, Layout, Matrix, Quantized, Recipe, Storage, packed_len, reference};

use super::buffers::Buffers;
use super::job::Job;
use super::machine::{GPUS, announce, describe};
use super::placed::{Placed, junk};
use super::{Sample, assert_same, assert_same_quantized, turns};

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

/// How many elements into its allocation each buffer starts, and the gap after each input row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Offsets {
    pub values: usize,
    pub codes: usize,
    pub scales: usize,
    pub gap: usize,
}

impl Offsets {
    pub const NONE: Self = Self { values: 0, codes: 0, scales: 0, gap: 0 };
    pub const UNALIGNED: Self = Self { values: 1, codes: 1, scales: 1, gap: 0 };
}

/// Joins codes, scales and a global scale, which is dropped if the scheme has none.
pub fn assemble<B: Storage>(layout: Layout, [codes, scales, global]: [B; 3]) -> Quantized<B> {
    match layout.scheme().has_global_scale() {
        true => Quantized::from_nvfp4_parts(layout, codes, scales, global),
        false => Quantized::from_parts(layout, codes, scales),
    }
    .unwrap()
}

pub fn with_gaps<T: Pod>(values: &[T], cols: usize, at: Offsets) -> Placed<T> {
    Placed::input(
        at.values,
        &values.chunks(cols.max(1)).collect::<Vec<_>>().join(&junk(at.gap)[..]),
    )
}

impl Backend {
    /// Every SIMD level of this CPU, and every PTX tier unless they are [taking turns](turns).
    pub fn fast() -> impl Iterator<Item = Self> {
        let cpus = SimdLevel::available().map(|level| Self::Cpu(Cpu::new().simd(level).unwrap()));
        // The simulator is too slow under an emulator.
        static COMPARED: LazyLock<&[Gpu]> = LazyLock::new(|| {
            match std::env::var_os("MXCAST_TEST_CPU_ONLY") {
                None => &GPUS,
                Some(_) => {
                    announce(
                        "MXCAST_TEST_CPU_ONLY is set, so no GPU tier is compared with the reference",
                    );
                    &[]
                }
            }
        });
        cpus.chain(turns::next_of(*COMPARED).iter().map(Self::Gpu))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Reference].into_iter().chain(Self::fast())
    }

    pub fn quantize<T: Sample>(
        self,
        recipe: &Recipe,
        values: &[T],
        shape: [usize; 2],
        at: Offsets,
    ) -> Quantized {
        Job { at, ..Job::new(*recipe, values.to_vec(), shape) }.quantize(self).unwrap().remove(0)
    }

    pub fn quantize_both<T: Sample>(
        self,
        recipe: &Recipe,
        values: &[T],
        shape: [usize; 2],
        at: Offsets,
    ) -> Vec<Quantized> {
        Job { at, has_both: true, ..Job::new(*recipe, values.to_vec(), shape) }
            .quantize(self)
            .unwrap()
    }

    pub fn amax<T: Sample>(self, values: &[T], [rows, cols]: [usize; 2], at: Offsets) -> f32 {
        let input = with_gaps(values, cols, at);
        let matrix = Matrix::strided(&input.all[at.values..], rows, cols, cols + at.gap).unwrap();
        match self {
            Self::Reference => reference::amax(matrix),
            Self::Cpu(cpu) => cpu.amax(matrix),
            Self::Gpu(gpu) => {
                on_device(gpu, &input, Placed::output(at.scales, 1), |input, out, stream| {
                    gpu.amax_into(
                        DeviceMatrix::strided(input, rows, cols, cols + at.gap)?,
                        out,
                        stream,
                    )
                })[0]
            }
        }
    }

    pub fn dequantize<T: Sample>(self, input: &Quantized, at: Offsets) -> Vec<T> {
        let (mut parts, mut out) =
            (Buffers::input(input, at), Placed::output(at.values, input.layout().elements()));
        match self {
            Self::Reference => return reference::dequantize(input).unwrap(),
            Self::Cpu(cpu) => cpu.dequantize_into(&parts.slices(), out.slice()).unwrap(),
            Self::Gpu(gpu) => {
                let stream = gpu.stream().unwrap();
                let (parts, mut uploaded) = (parts.upload(gpu, &stream), out.upload(gpu, &stream));
                gpu.dequantize_into(&parts.views(), &mut uploaded.view_mut(), &stream).unwrap();
                out = uploaded.download(gpu, &stream);
            }
        }
        out.result()
    }

    pub fn encode<T: Sample>(self, codec: &Codec, values: &[T], at: Offsets) -> Vec<u8> {
        let mut input = Placed::input(at.values, values);
        let mut out = Placed::output(at.codes, packed_len(codec.format(), values.len()).unwrap());
        match self {
            Self::Reference => reference::encode(codec, values).unwrap(),
            Self::Cpu(cpu) => {
                cpu.encode_into(codec, input.slice(), out.slice()).map(|()| out.result()).unwrap()
            }
            Self::Gpu(gpu) => on_device(gpu, &input, out, |input, out, stream| {
                gpu.encode_into(codec, input, out, stream)
            }),
        }
    }

    pub fn decode<T: Sample>(self, codec: &Codec, codes: &[u8], len: usize, at: Offsets) -> Vec<T> {
        let (mut input, mut out) = (Placed::input(at.codes, codes), Placed::output(at.values, len));
        match self {
            Self::Reference => reference::decode(codec, codes, len).unwrap(),
            Self::Cpu(cpu) => {
                cpu.decode_into(codec, input.slice(), out.slice()).map(|()| out.result()).unwrap()
            }
            Self::Gpu(gpu) => on_device(gpu, &input, out, |input, out, stream| {
                gpu.decode_into(codec, input, out, stream)
            }),
        }
    }
}

fn on_device<I: Pod, O: Pod>(
    gpu: &Gpu,
    input: &Placed<I>,
    out: Placed<O>,
    call: impl FnOnce(&DeviceView<'_, I>, &mut DeviceViewMut<'_, O>, &Stream) -> mxcast::Result<()>,
) -> Vec<O> {
    let stream = gpu.stream().unwrap();
    let (input, mut out) = (input.upload(gpu, &stream), out.upload(gpu, &stream));
    call(&input.view(), &mut out.view_mut(), &stream).unwrap();
    out.download(gpu, &stream).result()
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
