//! The arrays that Python passes, as the library's types.

use mxcast::cuda::{DeviceMatrix, DeviceView};
use mxcast::{Matrix, Quantized, Storage, Value};
use pyo3::prelude::*;

use crate::borrow::Input;
use crate::error::Result;
use crate::options::Layout;
use crate::tensor::Tensor;

/// Evaluates an expression with `T` as the type that `dtype` names.
macro_rules! typed {
    ($dtype:expr, $type:ident => $body:expr) => {
        match $crate::options::Format::new($dtype)?.0 {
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

/// Values, and the name of their type, which DLPack may show only as bits.
#[derive(FromPyObject)]
pub struct Values(pub Py<Tensor>, pub String);

/// A layout, and its codes, scales and global scale.
#[derive(FromPyObject)]
pub struct Parts(Py<Layout>, pub Py<Tensor>, Py<Tensor>, Option<Py<Tensor>>);

impl Parts {
    pub fn lend<'a, B: Storage>(
        &'a self,
        mut lend: impl FnMut(&'a Tensor, &'static str) -> Result<B>,
    ) -> Result<Quantized<B>> {
        let (layout, codes) = (self.0.get().0, lend(self.1.get(), "the codes")?);
        let scales = lend(self.2.get(), "the scales")?;
        Ok(match &self.3 {
            None => Quantized::from_parts(layout, codes, scales),
            Some(global) => {
                let global = lend(global.get(), "the global scale")?;
                Quantized::from_nvfp4_parts(layout, codes, scales, global)
            }
        }?)
    }
}

pub fn host_matrix<'a, T: Value>(input: &Input<'a>) -> Result<Matrix<'a, T>> {
    Ok(Matrix::strided(input.host()?, input.tensor.rows, input.tensor.cols, input.stride)?)
}

pub fn device_matrix<'a, T: Value>(
    input: &Input<'_>,
    values: &'a DeviceView<'a, T>,
) -> Result<DeviceMatrix<'a, T>> {
    Ok(DeviceMatrix::strided(values, input.tensor.rows, input.tensor.cols, input.stride)?)
}
