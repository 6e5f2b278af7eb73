//! Timing on the CPU, by the wall clock.

use std::hint::black_box;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use mxcast::cpu::Cpu;
use mxcast::{Codec, Matrix, Quantized, Recipe, Value, packed_len};
use rayon::prelude::*;

use super::{Timed, Timer, zeroed};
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

    fn name(&self) -> String {
        format!("CPU ({}, {})", self.cpu.simd_level(), count(self.threads.get(), "thread"))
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

    fn quantize<T: Value>(
        &self,
        recipe: Recipe,
        values: &[T],
        [rows, cols]: [usize; 2],
    ) -> Result<impl Timed> {
        let (matrix, mut out) =
            (Matrix::new(values, rows, cols)?, Quantized::zeroed(recipe.layout(rows, cols)?)?);
        Ok(move || time(|| self.cpu.quantize_into(&recipe, matrix, black_box(&mut out))))
    }

    fn dequantize<T: Value>(&self, input: &Quantized) -> Result<impl Timed> {
        let mut out = zeroed::<T>(input.layout().elements())?;
        Ok(move || time(|| self.cpu.dequantize_into(input, black_box(&mut out))))
    }

    fn encode<T: Value>(&self, codec: Codec, values: &[T]) -> Result<impl Timed> {
        let mut out = zeroed(packed_len(codec.format(), values.len())?)?;
        Ok(move || time(|| self.cpu.encode_into(&codec, values, black_box(&mut out))))
    }

    fn decode<T: Value>(&self, codec: Codec, codes: &[u8], len: usize) -> Result<impl Timed> {
        let mut out = zeroed::<T>(len)?;
        Ok(move || time(|| self.cpu.decode_into(&codec, codes, black_box(&mut out))))
    }
}
