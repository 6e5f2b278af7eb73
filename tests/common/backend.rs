//! Every back end behind one interface. Outputs go into junk, between guards that must survive.

use std::fmt;
use std::sync::LazyLock;

use bytemuck::Pod;
use mxcast::call::{Device, Memory, Op, Output, Tensor};
use mxcast::cpu::{Cpu, SimdLevel};
use mxcast::cuda::{Gpu, OnStream};
use mxcast::reference::Reference;
use mxcast::{Buffers, Codec, Layout, Quantized, Recipe, Result, Storage};

use super::job::Job;
use super::machine::{GPUS, announce, describe};
use super::placed::{self, Start, junk};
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
    let global_scale = layout.scheme().has_global_scale().then_some(global);
    Quantized::from_buffers(layout, Buffers { codes, scales, global_scale, group_ends: None })
        .unwrap()
}

/// Rows with junk between them.
pub fn with_gaps<T: Pod>(values: &[T], cols: usize, at: Offsets) -> Vec<T> {
    values.chunks(cols.max(1)).collect::<Vec<_>>().join(&junk(at.gap)[..])
}

/// An operation's one array, or its two in turn.
pub fn items<T: Pod>(out: Output<Vec<u8>>) -> Vec<T> {
    match out {
        Output::Plain(bytes) => bytemuck::pod_collect_to_vec(&bytes),
        Output::Pair(both) => bytemuck::pod_collect_to_vec(&both.concat()),
        _ => panic!("it is quantized"),
    }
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

    pub fn device(self) -> Box<dyn Device> {
        match self {
            Self::Reference => Box::new(Reference),
            Self::Cpu(cpu) => Box::new(cpu),
            Self::Gpu(gpu) => Box::new(OnStream { gpu, stream: gpu.stream().unwrap() }),
        }
    }

    #[track_caller]
    pub fn run(self, op: &Op<Memory<'_>>, at: Offsets, start: Start) -> Result<Output<Vec<u8>>> {
        placed::run(&*self.device(), op, at, start)
    }

    /// The array that an operation makes, which starts `offset` items into its allocation.
    #[track_caller]
    pub fn values<T: Pod>(self, op: &Op<Memory<'_>>, at: Offsets, offset: usize) -> Result<Vec<T>> {
        self.run(op, at, Start { offset, holding: None }).map(items)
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
        let input = Tensor::strided(&input[..], T::TYPE, rows, cols, cols + at.gap).unwrap();
        self.values(&Op::Amax { input }, at, at.scales).unwrap()[0]
    }

    pub fn dequantize<T: Sample>(self, input: &Quantized, at: Offsets) -> Vec<T> {
        self.values(&Op::Dequantize { input: input.lend(), dtype: T::TYPE }, at, at.values).unwrap()
    }

    pub fn encode<T: Sample>(self, codec: &Codec, values: &[T], at: Offsets) -> Vec<u8> {
        self.values(
            &Op::Encode { codec: *codec, values: values.into(), dtype: T::TYPE },
            at,
            at.codes,
        )
        .unwrap()
    }

    pub fn decode<T: Sample>(self, codec: &Codec, codes: &[u8], len: usize, at: Offsets) -> Vec<T> {
        self.values(
            &Op::Decode { codec: *codec, codes: codes.into(), len, dtype: T::TYPE },
            at,
            at.values,
        )
        .unwrap()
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
