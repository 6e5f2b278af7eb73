//! Writing and reading the rows that indices pick, on any back end.

use mxcast::{IndexType, Quantized, Result, reference};

use super::Sample;
use super::backend::{Backend, Offsets};
use super::buffers::Buffers;
use super::job::Job;
use super::placed::Placed;

/// The cache once a job's rows have been quantized into those that the indices pick.
pub fn written<T: Sample, I: IndexType>(
    backend: Backend,
    job: &Job<T>,
    indices: &[I],
    cache: &Quantized,
) -> Result<Quantized> {
    let (recipe, mut out) = (&job.recipe, Buffers::holding(cache, job.at));
    match backend {
        Backend::Reference => job.on_host(|rows| {
            reference::quantize_rows_into(recipe, rows, indices, &mut out.slices())
        })?,
        Backend::Cpu(cpu) => {
            job.on_host(|rows| cpu.quantize_rows_into(recipe, rows, indices, &mut out.slices()))?
        }
        Backend::Gpu(gpu) => {
            out = job.on_device(gpu, |rows, stream| {
                let mut out = out.upload(gpu, stream);
                gpu.quantize_rows_into(
                    recipe,
                    rows,
                    &gpu.upload(indices, stream)?,
                    &mut out.views_mut(),
                    stream,
                )?;
                Ok(out.download(gpu, stream))
            })?;
        }
    }
    Ok(out.result())
}

/// The values of the cache's rows that the indices pick.
pub fn read<T: Sample, I: IndexType>(
    backend: Backend,
    cache: &Quantized,
    indices: &[I],
    at: Offsets,
) -> Result<Vec<T>> {
    let (mut parts, mut out) = (
        Buffers::input(cache, at),
        Placed::output(at.values, indices.len() * cache.layout().cols()),
    );
    match backend {
        Backend::Reference => return reference::dequantize_rows(cache, indices),
        Backend::Cpu(cpu) => cpu.dequantize_rows_into(&parts.slices(), indices, out.slice())?,
        Backend::Gpu(gpu) => {
            let stream = gpu.stream()?;
            let (parts, mut uploaded) = (parts.upload(gpu, &stream), out.upload(gpu, &stream));
            gpu.dequantize_rows_into(
                &parts.views(),
                &gpu.upload(indices, &stream)?,
                &mut uploaded.view_mut(),
                &stream,
            )?;
            out = uploaded.download(gpu, &stream);
        }
    }
    Ok(out.result())
}
