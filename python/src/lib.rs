//! `mxcast._native`: the library's `_into` calls on DLPack tensors. The Python half allocates the
//! outputs, and knows each array library's streams.

mod arrays;
mod borrow;
mod convert;
mod direct;
mod engine;
mod error;
#[cfg(unix)]
mod files;
mod matmul;
mod options;
mod recipe;
mod source;
mod tensor;

use mxcast_driver as _;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::convert::{
        amax, decode, dequantize, encode, fake_quantize, fake_scratch_len, quantize, reorder_scales,
    };
    #[pymodule_export]
    use crate::direct::{
        dequantize_directly, encode_directly, fake_quantize_directly, matmul_directly,
        quantize_directly,
    };
    #[cfg(unix)]
    #[pymodule_export]
    use crate::files::{Checkpoint, fused_groups, run_command, save};
    #[pymodule_export]
    use crate::matmul::{matmul, matmul_scratch_len};
    #[pymodule_export]
    use crate::options::{Codec, Format};
    #[pymodule_export]
    use crate::recipe::{Layout, Recipe, check_rotation};
    #[pymodule_export]
    use crate::tensor::Tensor;

    /// Calls `work`, for Python code that converts a float: NumPy and PyTorch do that in the thread's mode.
    #[pyfunction]
    fn with_default_float_mode<'py>(work: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        mxcast::with_default_float_mode(|| work.call0())
    }

    #[pymodule_init]
    fn add_constants(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let multiplied = mxcast::Scheme::ALL.iter().filter(|&&each| crate::matmul::takes(each));
        module.add("MULTIPLIED", Vec::from_iter(multiplied.map(|each| each.name())))?;
        module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
        module
            .add("FORMATS", Vec::from_iter(mxcast::Format::ALL.iter().map(|each| each.name())))?;
        module.add("SCHEMES", Vec::from_iter(mxcast::Scheme::ALL.iter().map(|each| each.name())))
    }
}
