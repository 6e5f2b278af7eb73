//! Quantizing in blocks, and back.

use mxcast::call::{MemoryMut, Op, Output, Tensor};
use mxcast::{FloatType, Layout, Quantized};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arguments::{dtype_name, wrong_type};
use crate::call::{Access, Call};
use crate::error::{Result, refuse};
use crate::form::{Form, SCALE_LAYOUTS, dtypes_for};
use crate::helpers::Object;
use crate::quantized::{Held, Origin, new_quantized};
use crate::recipe::{self, Function, Request};
use crate::shape::Shape;

pub fn quantize<'py>(call: &Call<'py>) -> Result<Object<'py>> {
    let (x, dtype) = recipe::input(call)?;
    let out = call.take("out").map(|out| Held::of(out, "out")).transpose()?;
    let request =
        Request::take(call, Function::Quantize, &x, call.matrix(&x, dtype)?, out.as_ref())?;
    let Request { recipe, input, origin, .. } = request;
    let Some((shape, indices)) = call.indices("rows")? else {
        let (result, memory) = output(call, &request, 0, out.as_ref())?;
        run(call, input.map(|input| Op::Quantize { recipe, input }), Output::Quantized(memory))?;
        return out.map_or(Ok(()), |out| out.note_scale(origin)).map(|()| result);
    };
    let Some(out) = out else { return refuse!(ValueError, "rows needs out, whose rows it picks") };
    shape.check_is(x.shape.before(1), "rows")?;
    let memory = out.write(call, origin == Origin::Given)?;
    let op =
        input.map(|input| Op::QuantizeRows { recipe, input, indices, layout: memory.layout() });
    run(call, op, Output::Quantized(memory)).map(|()| out.object)
}

pub fn quantize_both<'py>(call: &Call<'py>) -> Result<Object<'py>> {
    let (x, dtype) = recipe::input(call)?;
    let outs = match call.take("out").map(|outs| (outs.extract::<[Object<'_>; 2]>(), outs)) {
        Some((Ok([first, second]), _)) => vec![Held::of(first, "out")?, Held::of(second, "out")?],
        Some((_, other)) => return wrong_type(&other, "out", "a pair"),
        None => Vec::new(),
    };
    let input = call.matrix(&x, dtype)?;
    let request = Request::take(call, Function::QuantizeBoth, &x, input, outs.first())?;
    let (by_rows, first) = output(call, &request, 0, outs.first())?;
    let (by_columns, second) = output(call, &request, 1, outs.last())?;
    let op = request.input.map(|input| Op::QuantizeBoth { recipe: request.recipe, input });
    run(call, op, Output::Both(if x.is_transposed() { [second, first] } else { [first, second] }))?;
    outs.iter().try_for_each(|out| out.note_scale(request.origin))?;
    Ok(PyTuple::new(call.py(), [by_rows, by_columns])?.into_any())
}

/// The caller's `Quantized` for one of a request's results, or else a new one.
fn output<'call, 'py>(
    call: &'call Call<'py>,
    request: &Request<'call, 'py>,
    index: usize,
    out: Option<&Held<'py>>,
) -> Result<(Object<'py>, Quantized<MemoryMut<'call>>)> {
    let (form, rotation) = &request.results[index];
    let Some(out) = out else {
        return new_quantized(call, form, rotation.as_ref(), request.dtype, request.origin);
    };
    out.form.shape.check_is(&form.shape, "out")?;
    Ok((out.object.clone(), out.write(call, request.origin == Origin::Given)?))
}

fn run(
    call: &Call<'_>,
    op: Option<Op<mxcast::call::Memory<'_>>>,
    out: Output<MemoryMut<'_>>,
) -> Result<()> {
    op.map_or_else(|| call.on_device(|_| Ok(())), |op| call.run(&op, out))
}

pub fn fake_quantize<'py>(call: &Call<'py>) -> Result<Object<'py>> {
    let (x, dtype) = recipe::input(call)?;
    let given = call.given_output(&[dtype_name(dtype)])?;
    let (rows, cols) = x.shape.as_matrix();
    let input = match &given {
        Some((_, out)) if out.is_same_memory(&x) => {
            call.settle_on(out)?;
            Tensor::in_output(dtype, rows, cols)?
        }
        _ => call.matrix(&x, dtype)?,
    };
    let Request { recipe, input, results, .. } =
        Request::take(call, Function::FakeQuantize, &x, input, None)?;
    let (result, memory) = call.output(given, &results[0].0.shape, dtype_name(dtype))?;
    run(call, input.map(|input| Op::Fake { recipe, input }), Output::Plain(memory)).map(|()| result)
}

pub fn dequantize<'py>(call: &Call<'py>) -> Result<Object<'py>> {
    let q = Held::of(call.needed("q")?, "q")?;
    let (input, rows) = (q.read(call)?, call.indices("rows")?);
    let last = &q.form.shape[q.form.shape.before(1).len()..];
    let picked = rows.as_ref().map(|(shape, _)| Shape::joined(shape, last));
    let (result, memory, dtype) =
        call.values_output(picked.as_ref().unwrap_or(&q.form.shape), || q.dtype())?;
    let op = match rows {
        Some((_, indices)) => Op::DequantizeRows { input, indices, dtype },
        None => Op::Dequantize { input, dtype },
    };
    call.run(&op, Output::Plain(memory)).map(|()| result)
}

/// Gives the scales alone.
pub fn reorder_scales<'py>(call: &Call<'py>) -> Result<Object<'py>> {
    let q = Held::of(call.needed("q")?, "q")?;
    let Some(scale_layout) = call.choice("scale_layout", &SCALE_LAYOUTS)? else {
        return refuse!(TypeError, "scale_layout must not be None");
    };
    let (input, (_, [_, scales, _])) = (q.read(call)?, Form { scale_layout, ..q.form }.members()?);
    let (result, memory) = call.new_array(&scales.shape, dtypes_for(scales.format)[0])?;
    call.run(&Op::ReorderScales { input, scale_layout }, Output::Plain(memory)).map(|()| result)
}

pub fn amax<'py>(call: &Call<'py>) -> Result<Object<'py>> {
    let (x, dtype) = call.values(&call.needed("x")?, "x", Access::RowsOrColumns)?;
    let input = call.matrix(&x, dtype)?;
    let (result, memory) = call.new_array(&Shape::default(), dtype_name(FloatType::F32))?;
    call.run(&Op::Amax { input }, Output::Plain(memory)).map(|()| result)
}

/// Stacks matrices, or joins their rows.
pub fn concatenate<'py>(call: &Call<'py>, is_stacked: bool) -> Result<Object<'py>> {
    let each = |q: PyResult<Object<'py>>| Held::of(q?, "each matrix");
    let held = call.needed("matrices")?.try_iter()?.map(each).collect::<Result<Vec<_>>>()?;
    let matrices = held.iter().map(|q| q.read(call)).collect::<Result<Vec<_>>>()?;
    if let Some(Held { form: Form { shape, .. }, .. }) =
        held.iter().find(|q| q.form.shape.len() != 2)
    {
        return refuse!(ValueError, "each matrix must have two axes, but one is {shape}");
    }
    let layouts = matrices.iter().map(Quantized::layout);
    let layout = if is_stacked { Layout::stack_of(layouts) } else { Layout::join_of(layouts) }?;
    let (first, dtype) = (&held[0], held[0].dtype()?);
    for q in &held {
        if q.dtype()? != dtype {
            let [one, other] = [dtype, q.dtype()?].map(dtype_name);
            return refuse!(ValueError, "one matrix decodes to {one}, and another to {other}");
        }
    }
    let shape = match is_stacked {
        true => Shape::joined(&[held.len()], &first.form.shape),
        false => Shape::from_iter([layout.rows(), layout.cols()]),
    };
    let is_computed = held.iter().any(|q| q.origin == Origin::Computed);
    let origin = if is_computed { Origin::Computed } else { Origin::Given };
    let (form, rotation) =
        (Form { shape, is_stacked, ..first.form }, first.object.getattr("rotation")?);
    let (result, memory) = new_quantized(call, &form, Some(&rotation), dtype, origin)?;
    call.on_device(|device| device.concatenate(&matrices, memory)).map(|()| result)
}

/// Only checks that a `Quantized`'s arrays fit its other fields.
pub fn check<'py>(call: &Call<'py>) -> Result<Object<'py>> {
    let q = Held::of(call.needed("q")?, "q")?;
    q.read(call).map(|_| q.object)
}
