//! Each conversion on the reference, at a SIMD level or on a PTX tier, from and to host memory.

use mxcast::cpu::Cpu;
#[cfg(feature = "cuda")]
use mxcast::cuda::{DeviceMatrix, DeviceVec, Gpu, Stream};
use mxcast::{Codec, Layout, Matrix, Quantized, Recipe, Result, Value, reference};

/// What packed outputs start as, so that a byte that is never written shows.
pub const JUNK: u8 = 0xa5;

pub enum Backend {
    Cpu(Cpu),
    #[cfg(feature = "cuda")]
    Gpu(Gpu),
}

/// The conversions, which the reference has too.
pub trait Convert: Sync {
    fn encode<T: Value>(&self, codec: &Codec, values: &[T], codes: &mut [u8]) -> Result<()>;
    fn decode<T: Value>(&self, codec: &Codec, codes: &[u8], values: &mut [T]) -> Result<()>;
    fn quantize<T: Value>(
        &self,
        recipe: &Recipe,
        values: &[T],
        cols: usize,
        importance: Option<&[f32]>,
    ) -> Result<Quantized>;
    fn dequantize<T: Value>(&self, input: &Quantized, values: &mut [T]) -> Result<()>;
}

pub struct Reference;

impl Convert for Reference {
    fn encode<T: Value>(&self, codec: &Codec, values: &[T], codes: &mut [u8]) -> Result<()> {
        reference::encode(codec, values).map(|results| codes.copy_from_slice(&results))
    }

    fn decode<T: Value>(&self, codec: &Codec, codes: &[u8], values: &mut [T]) -> Result<()> {
        reference::decode(codec, codes, values.len())
            .map(|results| values.copy_from_slice(&results))
    }

    fn quantize<T: Value>(
        &self,
        recipe: &Recipe,
        values: &[T],
        cols: usize,
        importance: Option<&[f32]>,
    ) -> Result<Quantized> {
        reference::quantize(recipe, matrix(values, cols, importance)?)
    }

    fn dequantize<T: Value>(&self, input: &Quantized, values: &mut [T]) -> Result<()> {
        reference::dequantize(input).map(|results| values.copy_from_slice(&results))
    }
}

impl Convert for Backend {
    fn encode<T: Value>(&self, codec: &Codec, values: &[T], codes: &mut [u8]) -> Result<()> {
        match self {
            Self::Cpu(cpu) => cpu.encode_into(codec, values, codes),
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu) => on_gpu(gpu, codes, |codes, stream| {
                gpu.encode_into(codec, &gpu.upload(values, stream)?, codes, stream)
            }),
        }
    }

    fn decode<T: Value>(&self, codec: &Codec, codes: &[u8], values: &mut [T]) -> Result<()> {
        match self {
            Self::Cpu(cpu) => cpu.decode_into(codec, codes, values),
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu) => on_gpu(gpu, values, |values, stream| {
                gpu.decode_into(codec, &gpu.upload(codes, stream)?, values, stream)
            }),
        }
    }

    fn quantize<T: Value>(
        &self,
        recipe: &Recipe,
        values: &[T],
        cols: usize,
        importance: Option<&[f32]>,
    ) -> Result<Quantized> {
        let rows = values.len() / cols;
        let mut out = junk(recipe.layout(rows, cols)?)?;
        match self {
            Self::Cpu(cpu) => {
                cpu.quantize_into(recipe, matrix(values, cols, importance)?, &mut out).map(|()| out)
            }
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu) => {
                let stream = gpu.stream()?;
                let values = gpu.upload(values, &stream)?;
                let mut out = gpu.upload_quantized(&out, &stream)?;
                let importance = importance.map(|each| gpu.upload(each, &stream)).transpose()?;
                let matrix = DeviceMatrix::new(&values, rows, cols)?;
                let matrix = importance.iter().try_fold(matrix, DeviceMatrix::importance)?;
                gpu.quantize_into(recipe, matrix, &mut out, &stream)?;
                gpu.download_quantized(&out, &stream)
            }
        }
    }

    fn dequantize<T: Value>(&self, input: &Quantized, values: &mut [T]) -> Result<()> {
        match self {
            Self::Cpu(cpu) => cpu.dequantize_into(input, values),
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu) => on_gpu(gpu, values, |values, stream| {
                gpu.dequantize_into(&gpu.upload_quantized(input, stream)?, values, stream)
            }),
        }
    }
}

impl Backend {
    pub fn name(&self) -> String {
        match self {
            Self::Cpu(cpu) => cpu.simd_level().to_string(),
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu) => gpu.tier().to_string(),
        }
    }
}

/// Has `work` write to a device copy of `out`. New device memory could hold an earlier, right result.
#[cfg(feature = "cuda")]
pub fn on_gpu<T: bytemuck::Pod>(
    gpu: &Gpu,
    out: &mut [T],
    work: impl FnOnce(&mut DeviceVec<T>, &Stream) -> Result<()>,
) -> Result<()> {
    let stream = gpu.stream()?;
    let mut copy = gpu.upload(out, &stream)?;
    work(&mut copy, &stream)?;
    gpu.download(&copy, &stream).map(|results| out.copy_from_slice(&results))
}

fn matrix<'a, T: Value>(
    values: &'a [T],
    cols: usize,
    importance: Option<&'a [f32]>,
) -> Result<Matrix<'a, T>> {
    importance
        .into_iter()
        .try_fold(Matrix::new(values, values.len() / cols, cols)?, Matrix::importance)
}

fn junk(layout: Layout) -> Result<Quantized> {
    let [codes, scales] = [layout.code_bytes(), layout.scale_bytes()].map(|len| vec![JUNK; len]);
    assemble(layout, codes, scales, [JUNK; 4])
}

/// The global scale is dropped if the scheme has none.
pub fn assemble(
    layout: Layout,
    codes: Vec<u8>,
    scales: Vec<u8>,
    global_scale: [u8; 4],
) -> Result<Quantized> {
    match layout.scheme().has_global_scale() {
        true => Quantized::from_nvfp4_parts(layout, codes, scales, global_scale.to_vec()),
        false => Quantized::from_parts(layout, codes, scales),
    }
}
