//! The matrix product.

use std::num::NonZeroUsize;

use mxcast::cpu::Cpu;
use mxcast::cuda::{DeviceLinear, Gpu};
use mxcast::{Format, Layout, Linear, Matrix, Quantized, Scheme, Value};
use pyo3::prelude::*;

use crate::arrays::{Parts, Values, device_matrix, host_matrix, typed};
use crate::borrow::{Input, Lender};
use crate::engine::{Engine, Place};
use crate::error::{Result, value_error};
use crate::tensor::Tensor;

/// The weights, the bias, and the number of experts with their indices.
#[derive(FromPyObject)]
pub struct Layer(pub Parts, pub Option<Py<Tensor>>, pub Option<(usize, Py<Tensor>)>);

/// Whether the library multiplies by weights of this scheme.
pub fn takes(scheme: Scheme) -> bool {
    let attempt = || {
        let weights = Quantized::zeroed(Layout::new(scheme, 0, 0)?)?;
        let cpu = Cpu::new().threads(NonZeroUsize::MIN);
        cpu.matmul_into::<f32, f32>(Matrix::new(&[], 0, 0)?, Linear::new(&weights), &mut [])
    };
    attempt().is_ok()
}

#[pyfunction]
pub fn matmul_scratch_len(rows: usize, cols: usize) -> Result<usize> {
    Ok(Gpu::matmul_scratch_len(rows, cols)?)
}

/// Only a GPU needs `scratch`.
#[pyfunction]
pub fn matmul(
    py: Python<'_>,
    place: Place,
    x: Values,
    layer: Layer,
    out: Values,
    scratch: Option<&Tensor>,
) -> Result<()> {
    place.run(py, x.0.get().device, |lender, engine| {
        let (input, y) = (lender.matrix(x.0.get(), "x")?, out.0.get());
        let typed: Result<_> = typed!(x.1, X => multiplier::<X>(out.1)?);
        typed?(lender, engine, &input, &layer, y, scratch)
    })
}

type Multiply =
    fn(&mut Lender, &Engine, &Input<'_>, &Layer, &Tensor, Option<&Tensor>) -> Result<()>;

fn multiplier<X: Value>(result_type: Format) -> Result<Multiply> {
    typed!(result_type, Y => multiply::<X, Y>)
}

fn multiply<X: Value, Y: Value>(
    lender: &mut Lender,
    engine: &Engine,
    x: &Input<'_>,
    Layer(parts, bias, experts): &Layer,
    out: &Tensor,
    scratch: Option<&Tensor>,
) -> Result<()> {
    let (count, indices) = experts.as_ref().map(|(count, indices)| (*count, indices)).unzip();
    let [bias, indices] = [(bias.as_ref(), "the bias"), (indices, "the experts' indices")]
        .map(|(tensor, what)| tensor.map(|tensor| lender.input(tensor.get(), what)).transpose());
    let (bias, indices, count) = (bias?, indices?, count.unwrap_or(1));

    // Both kinds of `Linear` have the same methods, and `$view` is the kind of memory that they take.
    macro_rules! linear {
        ($linear:ident = $kind:ident, $view:ident) => {
            let weights = parts.lend(|tensor, what| lender.input(tensor, what)?.$view::<u8>())?;
            let bias = bias.map(|bias| bias.$view::<Y>()).transpose()?;
            let of_size =
                |bytes| indices.as_ref().filter(|all| (all.tensor.item_bytes == 8) == (bytes == 8));
            let narrow = of_size(4).map(Input::$view::<i32>).transpose()?;
            let wide = of_size(8).map(Input::$view::<i64>).transpose()?;
            let $linear = bias.iter().fold($kind::new(&weights), |linear, bias| linear.bias(bias));
            let $linear = narrow.iter().fold($linear, |linear, all| linear.experts(count, all));
            let $linear = wide.iter().fold($linear, |linear, all| linear.experts(count, all));
        };
    }
    match engine {
        Engine::Cpu(cpu) => {
            linear!(linear = Linear, host);
            let out = lender.output(out, "the output")?.host()?;
            Ok(cpu.matmul_into(host_matrix::<X>(x)?, linear, out)?)
        }
        Engine::Cuda(gpu, stream) => {
            linear!(linear = DeviceLinear, device);
            let scratch = scratch.ok_or_else(|| value_error("a GPU needs a scratch"))?;
            let (values, mut out) = (x.device::<X>()?, lender.output(out, "the output")?.device()?);
            let mut scratch = lender.output(scratch, "the scratch")?.device()?;
            Ok(gpu.matmul_into(
                device_matrix(x, &values)?,
                linear,
                &mut out,
                &mut scratch,
                stream,
            )?)
        }
    }
}
