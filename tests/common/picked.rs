//! Writing and reading the rows that indices pick, on any back end.

use mxcast::call::{Op, Output};
use mxcast::{IndexType, Quantized, Result};

use super::Sample;
use super::backend::{Backend, Offsets};
use super::job::Job;
use super::placed::Start;

/// The cache once a job's rows have been quantized into those that the indices pick.
pub fn written<T: Sample, I: IndexType>(
    backend: Backend,
    job: &Job<T>,
    indices: &[I],
    cache: &Quantized,
) -> Result<Quantized> {
    let start = Start { offset: 0, holding: Some(Output::Quantized(cache.clone())) };
    let out = job.with_tensor(false, |input| {
        let op = Op::QuantizeRows {
            recipe: job.recipe,
            input,
            indices: indices.into(),
            layout: cache.layout(),
        };
        backend.run(&op, job.at, start)
    });
    let Output::Quantized(cache) = out? else { unreachable!() };
    Ok(cache)
}

/// The values of the cache's rows that the indices pick.
pub fn read<T: Sample, I: IndexType>(
    backend: Backend,
    cache: &Quantized,
    indices: &[I],
    at: Offsets,
) -> Result<Vec<T>> {
    backend.values(
        &Op::DequantizeRows { input: cache.lend(), indices: indices.into(), dtype: T::TYPE },
        at,
        at.values,
    )
}
