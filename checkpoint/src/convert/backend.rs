//! What converts one piece, from host memory to host memory.

use std::num::NonZeroUsize;

use mxcast::cpu::Cpu;
#[cfg(feature = "cuda")]
use mxcast::cuda::{DeviceMatrix, Gpu, Stream};
use mxcast::{Matrix, Quantized, Recipe, Value};

use crate::error::Result;

pub enum Backend {
    Cpu(Cpu),
    #[cfg(feature = "cuda")]
    Gpu(Gpu, Stream),
}

impl Default for Backend {
    /// One thread to a piece: the workers convert pieces side by side.
    fn default() -> Self {
        Self::Cpu(Cpu::new().threads(NonZeroUsize::MIN))
    }
}

impl Backend {
    pub fn name(&self) -> String {
        match self {
            Self::Cpu(cpu) => format!("the CPU ({})", cpu.simd_level()),
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu, _) => format!("{} ({} kernels)", gpu.name(), gpu.tier()),
        }
    }

    pub fn quantize<T: Value>(
        &self,
        recipe: &Recipe,
        values: &[T],
        (rows, cols): (usize, usize),
        importance: Option<&[f32]>,
    ) -> Result<Quantized> {
        let matrix = Matrix::new(values, rows, cols)?;
        // This checks the weights, which a GPU's matrix cannot.
        let matrix = importance.map_or(Ok(matrix), |weights| matrix.importance(weights))?;
        Ok(match self {
            Self::Cpu(cpu) => cpu.quantize(recipe, matrix)?,
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu, stream) => {
                let values = gpu.upload(values, stream)?;
                let importance =
                    importance.map(|weights| gpu.upload(weights, stream)).transpose()?;
                let mut matrix = DeviceMatrix::new(&values, rows, cols)?;
                if let Some(weights) = &importance {
                    matrix = matrix.importance(weights)?;
                }
                gpu.download_quantized(&gpu.quantize(recipe, matrix, stream)?, stream)?
            }
        })
    }

    pub fn dequantize<T: Value>(&self, input: &Quantized) -> Result<Vec<T>> {
        Ok(match self {
            Self::Cpu(cpu) => cpu.dequantize(input)?,
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu, stream) => {
                let input = gpu.upload_quantized(input, stream)?;
                gpu.download(&gpu.dequantize(&input, stream)?, stream)?
            }
        })
    }
}
