//! The arrays that Python passes, as the library's types.

use mxcast::cuda::{DeviceMatrix, DeviceView};
use mxcast::{Matrix, Quantized, Storage, Value};
use pyo3::prelude::*;

use crate::borrow::Input;
use crate::error::Result;
use crate::options::parse;
use crate::recipe::Layout;
use crate::tensor::Tensor;

/// Evaluates an expression with `T` as the type of a format.
macro_rules! typed {
    ($dtype:expr, $type:ident => $body:expr) => {
        match $dtype {
            mxcast::Format::F32 => typed!(@ $type = f32, $body),
            mxcast::Format::F16 => typed!(@ $type = mxcast::f16, $body),
            mxcast::Format::Bf16 => typed!(@ $type = mxcast::bf16, $body),
            other => Err(pyo3::exceptions::PyTypeError::new_err(format!("values cannot be {other}")).into()),
        }
    };
    (@ $type:ident = $actual:ty, $body:expr) => {{
        type $type = $actual;
        Ok($body)
    }};
}
pub(crate) use typed;

/// Values, and their type, which DLPack may show only as bits.
#[derive(FromPyObject)]
pub struct Values(pub Py<Tensor>, #[pyo3(from_py_with = named)] pub mxcast::Format);

fn named(name: &Bound<'_, PyAny>) -> PyResult<mxcast::Format> {
    Ok(parse(name.extract()?)?)
}

/// A layout; its codes, scales, global scale and groups' ends; and whether other rows share that scale.
#[derive(FromPyObject)]
pub struct Parts(
    pub Py<Layout>,
    pub Py<Tensor>,
    pub Py<Tensor>,
    pub Option<Py<Tensor>>,
    pub Option<Py<Tensor>>,
    pub bool,
);

impl Parts {
    /// The codes, the scales and any global scale.
    pub fn arrays(&self) -> impl Iterator<Item = &Tensor> {
        [&self.1, &self.2].into_iter().chain(&self.3).map(Py::get)
    }

    pub fn lend<'a, B: Storage>(
        &'a self,
        mut lend: impl FnMut(&'a Tensor, &'static str) -> Result<B>,
    ) -> Result<Quantized<B>> {
        let (codes, scales) = (lend(self.1.get(), "the codes")?, lend(self.2.get(), "the scales")?);
        let global =
            self.3.as_ref().map(|global| lend(global.get(), "the global scale")).transpose()?;
        let ends =
            self.4.as_ref().map(|ends| lend(ends.get(), "the output's group ends")).transpose()?;
        let q = assemble(self.0.get().all, codes, scales, global, ends)?;
        Ok(if self.5 { q.sharing_global_scale() } else { q })
    }
}

pub fn assemble<B: Storage>(
    layout: mxcast::Layout,
    codes: B,
    scales: B,
    global: Option<B>,
    ends: Option<B>,
) -> Result<Quantized<B>> {
    Ok(match (global, ends) {
        (global, Some(ends)) => Quantized::from_grouped_parts(layout, codes, scales, global, ends),
        (Some(global), None) => Quantized::from_nvfp4_parts(layout, codes, scales, global),
        (None, None) => Quantized::from_parts(layout, codes, scales),
    }?)
}

/// Evaluates an expression with `I` as the type of an array of indices.
macro_rules! indexed {
    ($indices:expr, $type:ident => $body:expr) => {
        if $indices.tensor.item_bytes == 8 {
            type $type = i64;
            $body
        } else {
            type $type = i32;
            $body
        }
    };
}
pub(crate) use indexed;

pub fn host_matrix<'a, T: Value>(input: &Input<'a>) -> Result<Matrix<'a, T>> {
    Ok(Matrix::strided(input.host()?, input.tensor.rows, input.tensor.cols, input.stride)?)
}

pub fn device_matrix<'a, T: Value>(
    input: &Input<'_>,
    values: &'a DeviceView<'a, T>,
) -> Result<DeviceMatrix<'a, T>> {
    Ok(DeviceMatrix::strided(values, input.tensor.rows, input.tensor.cols, input.stride)?)
}
