//! Timing on the CPU, by the wall clock.

use std::hint::black_box;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use mxcast::cpu::Cpu;
use mxcast::{Codec, Linear, Matrix, Quantized, Recipe, Value, packed_len};
use rayon::prelude::*;

use super::{Job, Timed, Timer, zeroed};
use crate::report::count;

pub struct CpuTimer {
    pub cpu: Cpu,
    pub threads: NonZeroUsize,
}

fn time(work: impl FnOnce() -> mxcast::Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed())
}

impl Timer for CpuTimer {
    const DEFAULT_ROWS: usize = 4096;
    type Input<T: Value> = Vec<T>;

    fn name(&self) -> String {
        format!("CPU ({}, {})", self.cpu.simd_level(), count(self.threads.get(), "thread"))
    }

    fn load<T: Value>(&self, values: Vec<T>) -> Result<Vec<T>> {
        Ok(values)
    }

    fn copy(&self, values: &[f32]) -> Result<impl Timed> {
        let (mut out, share) = (zeroed(values.len())?, values.len().div_ceil(self.threads.get()));
        Ok(move || {
            time(|| {
                let shares =
                    black_box(&mut out).par_chunks_mut(share).zip(values.par_chunks(share));
                shares.for_each(|(to, from)| to.copy_from_slice(from));
                Ok(())
            })
        })
    }

    fn quantize<T: Value>(&self, job: Job, values: &Vec<T>) -> Result<impl Timed> {
        let (matrix, ends) =
            (Matrix::strided(values, job.rows, job.cols, job.stride)?, job.group_ends());
        let matrix = job.matrices.map_or(Ok(matrix), |count| matrix.stacked(count))?;
        let mut outputs = job
            .layouts()
            .map(|layout| Quantized::zeroed(layout?))
            .collect::<Result<Vec<_>, _>>()?;
        let importance = job.importance();
        Ok(move || {
            let matrix = if job.has_groups { matrix.group_ends(&ends)? } else { matrix };
            let matrix = importance.as_deref().into_iter().try_fold(matrix, Matrix::importance)?;
            time(|| match black_box(&mut outputs[..]) {
                [by_rows, by_columns] => {
                    self.cpu.quantize_both_into(&job.recipe, matrix, by_rows, by_columns)
                }
                one => self.cpu.quantize_into(&job.recipe, matrix, &mut one[0]),
            })
        })
    }

    fn dequantize<T: Value>(&self, job: Job, values: &Vec<T>) -> Result<impl Timed> {
        let input = self
            .cpu
            .quantize(&job.recipe, Matrix::strided(values, job.rows, job.cols, job.stride)?)?;
        let mut out = zeroed::<T>(input.layout().elements())?;
        Ok(move || time(|| self.cpu.dequantize_into(&input, black_box(&mut out))))
    }

    fn matmul<T: Value>(&self, job: Job, values: &Vec<T>, x: Vec<T>) -> Result<impl Timed> {
        let weights = self.cpu.quantize(&job.recipe, Matrix::new(values, job.rows, job.cols)?)?;
        let rows = x.len() / job.cols;
        let mut y = zeroed::<T>(rows * job.rows)?;
        Ok(move || {
            time(|| {
                self.cpu.matmul_into(
                    Matrix::new(&x, rows, job.cols)?,
                    Linear::new(&weights),
                    black_box(&mut y),
                )
            })
        })
    }

    fn fake<T: Value>(&self, job: Job, values: &Vec<T>) -> Result<impl Timed> {
        let (matrix, mut out) =
            (Matrix::new(values, job.rows, job.cols)?, zeroed::<T>(values.len())?);
        Ok(move || time(|| self.cpu.fake_quantize_into(&job.recipe, matrix, black_box(&mut out))))
    }

    fn rows<T: Value>(&self, job: Job, values: &Vec<T>, writes: bool) -> Result<impl Timed> {
        let (matrix, indices) = (Matrix::new(values, job.rows, job.cols)?, job.indices());
        let (mut q, mut out) =
            (self.cpu.quantize(&job.recipe, matrix)?, zeroed::<T>(values.len())?);
        let recipe = Recipe::new(job.recipe.scheme());
        Ok(move || {
            time(|| match writes {
                true => self.cpu.quantize_rows_into(&recipe, matrix, &indices, black_box(&mut q)),
                false => self.cpu.dequantize_rows_into(&q, &indices, black_box(&mut out)),
            })
        })
    }

    fn reorder<T: Value>(&self, job: Job, values: &Vec<T>) -> Result<impl Timed> {
        let (q, layout) = (
            self.cpu.quantize(&job.recipe, Matrix::new(values, job.rows, job.cols)?)?,
            job.reordered()?,
        );
        let mut out = zeroed(layout.scale_bytes())?;
        Ok(move || {
            time(|| {
                mxcast::cpu::reorder_scales_into(&q, layout.scale_layout(), black_box(&mut out))
            })
        })
    }

    fn encode<T: Value>(&self, codec: Codec, values: &Vec<T>) -> Result<impl Timed> {
        let mut out = zeroed(packed_len(codec.format(), values.len())?)?;
        Ok(move || time(|| self.cpu.encode_into(&codec, values, black_box(&mut out))))
    }

    fn decode<T: Value>(&self, codec: Codec, values: &Vec<T>) -> Result<impl Timed> {
        let (codes, mut out) = (self.cpu.encode(&codec, values)?, zeroed::<T>(values.len())?);
        Ok(move || time(|| self.cpu.decode_into(&codec, &codes, black_box(&mut out))))
    }
}
