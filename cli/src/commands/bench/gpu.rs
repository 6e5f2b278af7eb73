//! Timing on a GPU, by events on its stream.

use std::time::Duration;

use anyhow::Result;
use mxcast::cuda::{DeviceMatrix, Gpu, Stream};
use mxcast::{Codec, Quantized, Recipe, Value, packed_len};

use super::{Timed, Timer};

/// Launches between two events, so that the gap before the first counts for little.
const BATCH: u32 = 10;

pub struct GpuTimer {
    pub gpu: Gpu,
    pub stream: Stream,
}

impl GpuTimer {
    fn time(&self, mut queue: impl FnMut() -> mxcast::Result<()>) -> Result<Duration> {
        Ok(self.gpu.time(&self.stream, || (0..BATCH).try_for_each(|_| queue()))? / BATCH)
    }
}

impl Timer for GpuTimer {
    const DEFAULT_ROWS: usize = 16384;

    fn name(&self) -> String {
        format!("{} ({} kernels)", self.gpu.name(), self.gpu.tier())
    }

    fn copy(&self, values: &[f32]) -> Result<impl Timed> {
        let Self { gpu, stream } = self;
        let (input, mut out) = (gpu.upload(values, stream)?, gpu.zeroed(values.len(), stream)?);
        Ok(move || self.time(|| gpu.copy_into(&input, &mut out, stream)))
    }

    fn quantize<T: Value>(
        &self,
        recipe: Recipe,
        values: &[T],
        [rows, cols]: [usize; 2],
    ) -> Result<impl Timed> {
        let Self { gpu, stream } = self;
        let (input, mut out) = (
            gpu.upload(values, stream)?,
            gpu.zeroed_quantized(recipe.layout(rows, cols)?, stream)?,
        );
        Ok(move || {
            self.time(|| {
                gpu.quantize_into(&recipe, DeviceMatrix::new(&input, rows, cols)?, &mut out, stream)
            })
        })
    }

    fn dequantize<T: Value>(&self, input: &Quantized) -> Result<impl Timed> {
        let Self { gpu, stream } = self;
        let mut out = gpu.zeroed::<T>(input.layout().elements(), stream)?;
        let input = gpu.upload_quantized(input, stream)?;
        Ok(move || self.time(|| gpu.dequantize_into(&input, &mut out, stream)))
    }

    fn encode<T: Value>(&self, codec: Codec, values: &[T]) -> Result<impl Timed> {
        let Self { gpu, stream } = self;
        let (input, mut out) = (
            gpu.upload(values, stream)?,
            gpu.zeroed(packed_len(codec.format(), values.len())?, stream)?,
        );
        Ok(move || self.time(|| gpu.encode_into(&codec, &input, &mut out, stream)))
    }

    fn decode<T: Value>(&self, codec: Codec, codes: &[u8], len: usize) -> Result<impl Timed> {
        let Self { gpu, stream } = self;
        let (codes, mut out) = (gpu.upload(codes, stream)?, gpu.zeroed::<T>(len, stream)?);
        Ok(move || self.time(|| gpu.decode_into(&codec, &codes, &mut out, stream)))
    }
}
