//! The conversions.

use mxcast::cuda::{AsDeviceView, DeviceMatrix, DeviceView, Gpu};
use mxcast::{Matrix, cpu};
use pyo3::prelude::*;

use crate::arrays::{Parts, Values, device_matrix, host_matrix, indexed, typed};
use crate::engine::{Engine, Place};
use crate::error::{Result, value_error};
use crate::options::Codec;
use crate::recipe::{Layout, Recipe};
use crate::source::Source;
use crate::tensor::Tensor;

/// The first output, and either the output by columns or the indices of the first's rows to fill.
#[derive(FromPyObject)]
pub struct Outputs(pub Parts, pub Option<Parts>, pub Option<Py<Tensor>>);

#[pyfunction]
pub fn quantize(
    py: Python<'_>,
    place: Place,
    recipe: &Recipe,
    x: Values,
    source: Source,
    outs: Outputs,
) -> Result<()> {
    let (recipe, x, dtype, Outputs(out, by_columns, rows)) = (&recipe.0, x.0.get(), x.1, &outs);
    place.run(py, x.device, |lender, engine| {
        let input = lender.matrix(x, "the values")?;
        let rows = rows.as_ref().map(|rows| lender.input(rows.get(), "rows")).transpose()?;
        match engine {
            Engine::Cpu(cpu) => {
                let mut lend = |tensor, what| lender.output(tensor, what)?.host::<u8>();
                let mut out = out.lend(&mut lend)?;
                let by_columns = by_columns.as_ref().map(|parts| parts.lend(lend)).transpose()?;
                typed!(dtype, T => {
                    let matrix = source.on_host(lender, host_matrix::<T>(&input)?)?;
                    match (by_columns, rows) {
                        (Some(mut other), _) => cpu.quantize_both_into(recipe, matrix, &mut out, &mut other),
                        (_, Some(rows)) => indexed!(rows, I => cpu.quantize_rows_into(recipe, matrix, rows.host::<I>()?, &mut out)),
                        _ => cpu.quantize_into(recipe, matrix, &mut out),
                    }?
                })
            }
            Engine::Cuda(gpu, stream) => {
                let mut lend = |tensor, what| lender.output(tensor, what)?.device::<u8>();
                let mut out = out.lend(&mut lend)?;
                let by_columns = by_columns.as_ref().map(|parts| parts.lend(lend)).transpose()?;
                let source = source.on_device(lender)?;
                typed!(dtype, T => {
                    let values = input.device::<T>()?;
                    let matrix = source.describe(device_matrix(&input, &values)?)?;
                    match (by_columns, rows) {
                        (Some(mut other), _) => gpu.quantize_both_into(recipe, matrix, &mut out, &mut other, stream),
                        (_, Some(rows)) => indexed!(rows, I => {
                            gpu.quantize_rows_into(recipe, matrix, &rows.device::<I>()?, &mut out, stream)
                        }),
                        _ => gpu.quantize_into(recipe, matrix, &mut out, stream),
                    }?
                })
            }
        }
    })
}

#[pyfunction]
pub fn fake_scratch_len(recipe: &Recipe, layout: &Layout) -> usize {
    Gpu::fake_quantize_scratch_len(&recipe.0, layout.all)
}

/// The output may be the very memory of `x`. Only a GPU needs the scratch that comes with it.
#[pyfunction]
pub fn fake_quantize(
    py: Python<'_>,
    place: Place,
    recipe: &Recipe,
    x: Values,
    source: Source,
    out: (Py<Tensor>, Option<Py<Tensor>>),
) -> Result<()> {
    let (recipe, x, dtype, (out, scratch)) = (&recipe.0, x.0.get(), x.1, (out.0.get(), &out.1));
    let addresses = |tensor: &Tensor| tensor.memory.as_ref().map(|memory| memory.addresses.clone());
    let is_in_place = x.is_dense() && x.device == out.device && addresses(x) == addresses(out);
    place.run(py, x.device, |lender, engine| {
        let input = (!is_in_place).then(|| lender.matrix(x, "the values")).transpose()?;
        let out = lender.output(out, "the output")?;
        typed!(dtype, T => match (engine, input) {
            (Engine::Cpu(cpu), Some(input)) => {
                cpu.fake_quantize_into(recipe, source.on_host(lender, host_matrix::<T>(&input)?)?, out.host()?)?
            }
            (Engine::Cpu(cpu), None) if source.needs_matrix() => {
                let out = out.host::<T>()?;
                let results = cpu.fake_quantize(recipe, source.on_host(lender, Matrix::new(out, x.rows, x.cols)?)?)?;
                out.copy_from_slice(&results);
            }
            (Engine::Cpu(cpu), None) => cpu.fake_quantize_in_place::<T>(recipe, out.host()?, x.rows, x.cols)?,
            (Engine::Cuda(gpu, stream), input) => {
                let scratch = scratch.as_ref().ok_or_else(|| value_error("a GPU needs a scratch"))?;
                let (mut out, mut scratch) = (out.device::<T>()?, lender.output(scratch.get(), "the scratch")?.device()?);
                let values = match &input {
                    Some(input) => input.device::<T>()?,
                    // SAFETY: this is the output's memory, which this one call may also take as its input.
                    None => unsafe { DeviceView::from_raw_parts(out.view().address(), out.len()) },
                };
                let matrix = DeviceMatrix::strided(&values, x.rows, x.cols, input.map_or(x.cols, |input| input.stride))?;
                let source = source.on_device(lender)?;
                gpu.fake_quantize_into(recipe, source.describe(matrix)?, &mut out, &mut scratch, stream)?
            }
        })
    })
}

/// Decodes all rows, or those that `rows` picks.
#[pyfunction]
pub fn dequantize(
    py: Python<'_>,
    place: Place,
    parts: Parts,
    rows: Option<&Tensor>,
    out: Values,
) -> Result<()> {
    let (out, dtype) = (out.0.get(), out.1);
    place.run(py, parts.1.get().device, |lender, engine| {
        let out = lender.output(out, "the output")?;
        let rows = rows.map(|rows| lender.input(rows, "rows")).transpose()?;
        match engine {
            Engine::Cpu(cpu) => {
                let input = parts.lend(|tensor, what| lender.input(tensor, what)?.host::<u8>())?;
                typed!(dtype, T => match rows {
                    Some(rows) => indexed!(rows, I => cpu.dequantize_rows_into::<T>(&input, rows.host::<I>()?, out.host()?)),
                    None => cpu.dequantize_into::<T>(&input, out.host()?),
                }?)
            }
            Engine::Cuda(gpu, stream) => {
                let input = parts.lend(|tensor, what| lender.input(tensor, what)?.device::<u8>())?;
                typed!(dtype, T => match (rows, &mut out.device::<T>()?) {
                    (Some(rows), out) => indexed!(rows, I => gpu.dequantize_rows_into(&input, &rows.device::<I>()?, out, stream)),
                    (None, out) => gpu.dequantize_into(&input, out, stream),
                }?)
            }
        }
    })
}

/// Puts the scales in the order of `layout`.
#[pyfunction]
pub fn reorder_scales(
    py: Python<'_>,
    place: Place,
    parts: Parts,
    layout: &Layout,
    out: &Tensor,
) -> Result<()> {
    place.run(py, parts.1.get().device, |lender, engine| {
        let (out, order) = (lender.output(out, "the output")?, layout.all.scale_layout());
        Ok(match engine {
            Engine::Cpu(_) => {
                let input = parts.lend(|tensor, what| lender.input(tensor, what)?.host::<u8>())?;
                cpu::reorder_scales_into(&input, order, out.host()?)
            }
            Engine::Cuda(gpu, stream) => {
                let input =
                    parts.lend(|tensor, what| lender.input(tensor, what)?.device::<u8>())?;
                gpu.reorder_scales_into(&input, order, &mut out.device()?, stream)
            }
        }?)
    })
}

#[pyfunction]
pub fn amax(py: Python<'_>, place: Place, x: Values, out: &Tensor) -> Result<()> {
    let (x, dtype) = (x.0.get(), x.1);
    place.run(py, x.device, |lender, engine| {
        let (input, out) = (lender.matrix(x, "the values")?, lender.output(out, "the output")?);
        typed!(dtype, T => match engine {
            Engine::Cpu(cpu) => out.host()?.fill(cpu.amax(host_matrix::<T>(&input)?)),
            Engine::Cuda(gpu, stream) => {
                let values = input.device::<T>()?;
                gpu.amax_into(device_matrix(&input, &values)?, &mut out.device()?, stream)?;
            }
        })
    })
}

#[pyfunction]
pub fn encode(py: Python<'_>, place: Place, codec: &Codec, x: Values, out: &Tensor) -> Result<()> {
    let (x, dtype) = (x.0.get(), x.1);
    place.run(py, x.device, |lender, engine| {
        let (input, out) = (lender.input(x, "the values")?, lender.output(out, "the codes")?);
        typed!(dtype, T => match engine {
            Engine::Cpu(cpu) => cpu.encode_into::<T>(&codec.0, input.host()?, out.host()?),
            Engine::Cuda(gpu, stream) => {
                gpu.encode_into(&codec.0, &input.device::<T>()?, &mut out.device()?, stream)
            }
        }?)
    })
}

#[pyfunction]
pub fn decode(
    py: Python<'_>,
    place: Place,
    codec: &Codec,
    codes: &Tensor,
    out: Values,
) -> Result<()> {
    let (out, dtype) = (out.0.get(), out.1);
    place.run(py, codes.device, |lender, engine| {
        let (codes, out) = (lender.input(codes, "the codes")?, lender.output(out, "the output")?);
        typed!(dtype, T => match engine {
            Engine::Cpu(cpu) => cpu.decode_into::<T>(&codec.0, codes.host()?, out.host()?),
            Engine::Cuda(gpu, stream) => {
                gpu.decode_into(&codec.0, &codes.device()?, &mut out.device::<T>()?, stream)
            }
        }?)
    })
}
