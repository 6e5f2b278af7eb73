//! Timing on a GPU, by events on its stream.

use std::time::Duration;

use anyhow::Result;
use mxcast::cuda::{DeviceLinear, DeviceMatrix, DeviceVec, Gpu, Stream};
use mxcast::{Codec, Recipe, Value, packed_len};

use super::{Args, Job, Table, Timed, Timer, measure};

/// Launches between two events, so that the gap before the first counts for little.
const BATCH: u32 = 10;

struct GpuTimer {
    gpu: Gpu,
    stream: Stream,
    /// The size of a thread block, if it is not the library's.
    threads: Option<u32>,
}

/// One table, or one for each launch shape.
pub fn measure_all(args: &Args, gpu: Gpu) -> Result<Vec<Table>> {
    let mut timer = GpuTimer { stream: gpu.stream()?, gpu, threads: None };
    if !args.launch_shapes {
        return Ok(vec![measure(args, &timer)?]);
    }
    let with_shape = |threads| {
        timer.gpu.set_block_threads(threads);
        timer.threads = Some(threads);
        measure(args, &timer)
    };
    Gpu::BLOCK_SIZES.into_iter().map(with_shape).collect()
}

impl GpuTimer {
    fn time(&self, mut queue: impl FnMut() -> mxcast::Result<()>) -> Result<Duration> {
        Ok(self.gpu.time(&self.stream, || (0..BATCH).try_for_each(|_| queue()))? / BATCH)
    }
}

impl Timer for GpuTimer {
    const DEFAULT_ROWS: usize = 16384;
    type Input<T: Value> = DeviceVec<T>;

    fn name(&self) -> String {
        let shape = self.threads.map(|threads| format!(", {threads} threads a block"));
        format!("{} ({} kernels){}", self.gpu.name(), self.gpu.tier(), shape.unwrap_or_default())
    }

    fn load<T: Value>(&self, values: Vec<T>) -> Result<DeviceVec<T>> {
        Ok(self.gpu.upload(&values, &self.stream)?)
    }

    fn copy(&self, values: &[f32]) -> Result<impl Timed> {
        let Self { gpu, stream, .. } = self;
        let (input, mut out) = (gpu.upload(values, stream)?, gpu.zeroed(values.len(), stream)?);
        Ok(move || self.time(|| gpu.copy_into(&input, &mut out, stream)))
    }

    fn quantize<T: Value>(&self, job: Job, values: &DeviceVec<T>) -> Result<impl Timed> {
        let Self { gpu, stream, .. } = self;
        let matrix = DeviceMatrix::strided(values, job.rows, job.cols, job.stride)?;
        let matrix = job.matrices.map_or(Ok(matrix), |count| matrix.stacked(count))?;
        let ends = gpu.upload(&job.group_ends(), stream)?;
        let importance = job.importance().map(|each| gpu.upload(&each, stream)).transpose()?;
        let outputs = job.layouts().map(|layout| gpu.zeroed_quantized(layout?, stream));
        let mut outputs = outputs.collect::<Result<Vec<_>, _>>()?;
        Ok(move || {
            let matrix = if job.has_groups { matrix.group_ends(&ends) } else { matrix };
            let matrix = importance.iter().try_fold(matrix, DeviceMatrix::importance)?;
            self.time(|| match &mut outputs[..] {
                [by_rows, by_columns] => {
                    gpu.quantize_both_into(&job.recipe, matrix, by_rows, by_columns, stream)
                }
                one => gpu.quantize_into(&job.recipe, matrix, &mut one[0], stream),
            })
        })
    }

    fn dequantize<T: Value>(&self, job: Job, values: &DeviceVec<T>) -> Result<impl Timed> {
        let Self { gpu, stream, .. } = self;
        let matrix = DeviceMatrix::strided(values, job.rows, job.cols, job.stride)?;
        let input = gpu.quantize(&job.recipe, matrix, stream)?;
        let mut out = gpu.zeroed::<T>(input.layout().elements(), stream)?;
        Ok(move || self.time(|| gpu.dequantize_into(&input, &mut out, stream)))
    }

    fn matmul<T: Value>(&self, job: Job, values: &DeviceVec<T>, x: Vec<T>) -> Result<impl Timed> {
        let Self { gpu, stream, .. } = self;
        let weights =
            gpu.quantize(&job.recipe, DeviceMatrix::new(values, job.rows, job.cols)?, stream)?;
        let (rows, x) = (x.len() / job.cols, gpu.upload(&x, stream)?);
        let mut y = gpu.zeroed::<T>(rows * job.rows, stream)?;
        let mut scratch = gpu.zeroed(Gpu::matmul_scratch_len(rows, job.cols)?, stream)?;
        Ok(move || {
            let x = DeviceMatrix::new(&x, rows, job.cols)?;
            self.time(|| {
                gpu.matmul_into(x, DeviceLinear::new(&weights), &mut y, &mut scratch, stream)
            })
        })
    }

    fn fake<T: Value>(&self, job: Job, values: &DeviceVec<T>) -> Result<impl Timed> {
        let Self { gpu, stream, .. } = self;
        let (matrix, mut out) = (
            DeviceMatrix::new(values, job.rows, job.cols)?,
            gpu.zeroed::<T>(values.len(), stream)?,
        );
        let layout = job.recipe.layout(job.rows, job.cols)?;
        let mut scratch =
            gpu.zeroed(Gpu::fake_quantize_scratch_len(&job.recipe, layout), stream)?;
        Ok(move || {
            self.time(|| {
                gpu.fake_quantize_into(&job.recipe, matrix, &mut out, &mut scratch, stream)
            })
        })
    }

    fn rows<T: Value>(&self, job: Job, values: &DeviceVec<T>, writes: bool) -> Result<impl Timed> {
        let Self { gpu, stream, .. } = self;
        let (matrix, indices) =
            (DeviceMatrix::new(values, job.rows, job.cols)?, gpu.upload(&job.indices(), stream)?);
        let (mut q, mut out) =
            (gpu.quantize(&job.recipe, matrix, stream)?, gpu.zeroed::<T>(values.len(), stream)?);
        let recipe = Recipe::new(job.recipe.scheme());
        Ok(move || {
            self.time(|| match writes {
                true => gpu.quantize_rows_into(&recipe, matrix, &indices, &mut q, stream),
                false => gpu.dequantize_rows_into(&q, &indices, &mut out, stream),
            })
        })
    }

    fn reorder<T: Value>(&self, job: Job, values: &DeviceVec<T>) -> Result<impl Timed> {
        let (Self { gpu, stream, .. }, layout) = (self, job.reordered()?);
        let q =
            gpu.quantize(&job.recipe, DeviceMatrix::new(values, job.rows, job.cols)?, stream)?;
        let mut out = gpu.zeroed(layout.scale_bytes(), stream)?;
        Ok(move || {
            self.time(|| gpu.reorder_scales_into(&q, layout.scale_layout(), &mut out, stream))
        })
    }

    fn encode<T: Value>(&self, codec: Codec, values: &DeviceVec<T>) -> Result<impl Timed> {
        let Self { gpu, stream, .. } = self;
        let mut out = gpu.zeroed(packed_len(codec.format(), values.len())?, stream)?;
        Ok(move || self.time(|| gpu.encode_into(&codec, values, &mut out, stream)))
    }

    fn decode<T: Value>(&self, codec: Codec, values: &DeviceVec<T>) -> Result<impl Timed> {
        let Self { gpu, stream, .. } = self;
        let (codes, mut out) =
            (gpu.encode(&codec, values, stream)?, gpu.zeroed::<T>(values.len(), stream)?);
        Ok(move || self.time(|| gpu.decode_into(&codec, &codes, &mut out, stream)))
    }
}
