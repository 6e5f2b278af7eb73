//! The conversions.

use pyo3::prelude::*;

use crate::arrays::{Parts, Values, device_matrix, host_matrix, typed};
use crate::engine::{Engine, Place};
use crate::error::{Result, value_error};
use crate::options::{Codec, Recipe};
use crate::tensor::Tensor;

/// One `f32` on a GPU, and whether it is a largest magnitude, and not the global scale itself.
#[derive(FromPyObject)]
pub struct Given(Py<Tensor>, bool);

/// Fills `out`; or with `by_columns`, both orientations. Only a GPU takes `given`.
#[pyfunction]
pub fn quantize(
    py: Python<'_>,
    place: Place,
    recipe: &Recipe,
    x: Values,
    given: Option<Given>,
    out: Parts,
    by_columns: Option<Parts>,
) -> Result<()> {
    let (recipe, x, dtype) = (&recipe.0, x.0.get(), &x.1);
    place.run(py, x.device, |lender, engine| {
        let input = lender.matrix(x, "the values")?;
        let is_amax = matches!(given, Some(Given(_, true)));
        let given = given.as_ref().map(|given| lender.input(given.0.get(), "the given scale"));
        let given = given.transpose()?;
        match engine {
            Engine::Cpu(_) if given.is_some() => Err(value_error("the CPU takes a scale by value")),
            Engine::Cpu(cpu) => {
                let mut lend = |tensor, what| lender.output(tensor, what)?.host::<u8>();
                let mut out = out.lend(&mut lend)?;
                let by_columns = by_columns.as_ref().map(|parts| parts.lend(lend)).transpose()?;
                typed!(dtype, T => {
                    let matrix = host_matrix::<T>(&input)?;
                    match by_columns {
                        None => cpu.quantize_into(recipe, matrix, &mut out),
                        Some(mut other) => cpu.quantize_both_into(recipe, matrix, &mut out, &mut other),
                    }?
                })
            }
            Engine::Cuda(gpu, stream) => {
                let mut lend = |tensor, what| lender.output(tensor, what)?.device::<u8>();
                let mut out = out.lend(&mut lend)?;
                let by_columns = by_columns.as_ref().map(|parts| parts.lend(lend)).transpose()?;
                let given = given.map(|scale| scale.device::<f32>()).transpose()?;
                typed!(dtype, T => {
                    let values = input.device::<T>()?;
                    let matrix = device_matrix(&input, &values)?;
                    let matrix = match &given {
                        None => matrix,
                        Some(amax) if is_amax => matrix.global_scale_for(amax)?,
                        Some(scale) => matrix.global_scale(scale)?,
                    };
                    match by_columns {
                        None => gpu.quantize_into(recipe, matrix, &mut out, stream),
                        Some(mut other) => gpu.quantize_both_into(recipe, matrix, &mut out, &mut other, stream),
                    }?
                })
            }
        }
    })
}

#[pyfunction]
pub fn dequantize(py: Python<'_>, place: Place, parts: Parts, out: Values) -> Result<()> {
    let (out, dtype) = (out.0.get(), &out.1);
    place.run(py, parts.1.get().device, |lender, engine| {
        let out = lender.output(out, "the output")?;
        match engine {
            Engine::Cpu(cpu) => {
                let input = parts.lend(|tensor, what| lender.input(tensor, what)?.host::<u8>())?;
                typed!(dtype, T => cpu.dequantize_into::<T>(&input, out.host()?)?)
            }
            Engine::Cuda(gpu, stream) => {
                let input =
                    parts.lend(|tensor, what| lender.input(tensor, what)?.device::<u8>())?;
                typed!(dtype, T => gpu.dequantize_into(&input, &mut out.device::<T>()?, stream)?)
            }
        }
    })
}

#[pyfunction]
pub fn amax(py: Python<'_>, place: Place, x: Values, out: &Tensor) -> Result<()> {
    let (x, dtype) = (x.0.get(), &x.1);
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
    let (x, dtype) = (x.0.get(), &x.1);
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
    let (out, dtype) = (out.0.get(), &out.1);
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
