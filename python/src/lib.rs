//! `mxcast._native`: turns a Python call's arguments into an operation, and runs it. The Python half knows
//! how each array library exports, allocates and orders its work.

mod arguments;
mod blocks;
mod call;
mod cast;
#[cfg(unix)]
mod command;
mod device;
mod dlpack;
mod error;
#[cfg(unix)]
mod files;
mod form;
mod helpers;
mod matmul;
#[cfg(unix)]
mod packing;
mod quantized;
mod recipe;
mod rounding;
#[cfg(unix)]
mod saving;
mod shape;
#[cfg(unix)]
mod watch;

#[pyo3::pymodule]
mod _native {
    use mxcast::{Format, Scheme};
    use mxcast_kernels::internal::Method;
    use pyo3::prelude::*;
    use pyo3::types::PyDict;

    use crate::arguments::Arguments;
    #[pymodule_export]
    use crate::arguments::value_dtype;
    use crate::call::Call;
    #[pymodule_export]
    use crate::cast::{decode_float, encode_float};
    #[cfg(unix)]
    #[pymodule_export]
    use crate::command::{convert, run_command};
    #[pymodule_export]
    use crate::device::note_fork;
    use crate::error::{Result, refuse};
    #[cfg(unix)]
    #[pymodule_export]
    use crate::files::Checkpoint;
    use crate::form::dtypes_for;
    use crate::helpers::Object;
    #[cfg(unix)]
    #[pymodule_export]
    use crate::packing::{Packing, packing_recipe};
    #[pymodule_export]
    use crate::quantized::{check_rotation, scheme_named, shapes_of, starts_of_rows};
    #[cfg(unix)]
    #[pymodule_export]
    use crate::saving::{check_engines, join_calibration, model_card, save, store_model};
    use crate::{blocks, cast, matmul};

    /// Does a public function's work, on arrays of `like`'s library and device. Unless it `runs`, it only
    /// checks its arguments and makes its outputs, so the arrays need have no memory.
    #[pyfunction]
    #[pyo3(signature = (function, like, arguments, runs = true))]
    fn call<'py>(
        function: &'py str,
        like: &Object<'py>,
        arguments: &Bound<'py, PyDict>,
        runs: bool,
    ) -> Result<Object<'py>> {
        let call = &Call::new(Arguments::new(function, arguments)?, like, runs)?;
        match function {
            "quantize" => blocks::quantize(call),
            "quantize_both" => blocks::quantize_both(call),
            "fake_quantize" => blocks::fake_quantize(call),
            "dequantize" => blocks::dequantize(call),
            "reorder_scales" => blocks::reorder_scales(call),
            "amax" => blocks::amax(call),
            "stack" | "join" => blocks::concatenate(call, function == "stack"),
            "check" => blocks::check(call),
            "cast" => cast::cast(call),
            "matmul" => matmul::matmul(call),
            _ => refuse!(ValueError, "there is no function {function}"),
        }
    }

    /// Calls `work`, for Python code that converts a float: NumPy and PyTorch do that in the thread's mode.
    #[pyfunction]
    fn with_default_float_mode<'py>(work: &Object<'py>) -> PyResult<Object<'py>> {
        mxcast::with_default_float_mode(|| work.call0())
    }

    fn facts_of(py: Python<'_>, scheme: Scheme) -> PyResult<Bound<'_, PyDict>> {
        let (facts, (rows, cols)) = (PyDict::new(py), scheme.block_shape());
        let own_dtype = |format| dtypes_for(format).pop();
        facts.set_item("name", scheme.name())?;
        facts.set_item("element_format", scheme.element_format().map(Format::name))?;
        facts.set_item("codes_dtype", own_dtype(scheme.element_format()))?;
        facts.set_item("scales_dtype", own_dtype(Some(scheme.scale_format())))?;
        facts.set_item("block_rows", rows)?;
        facts.set_item("block_cols", cols)?;
        facts.set_item("has_global_scale", scheme.has_global_scale())?;
        facts.set_item(
            "scale_divides",
            matches!(scheme.method(), Method::Divisor | Method::Reciprocal),
        )?;
        facts.set_item("has_matmul", scheme.has_matmul())?;
        Ok(facts)
    }

    #[pymodule_init]
    fn add_constants(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let schemes = Scheme::ALL.iter().map(|&scheme| facts_of(module.py(), scheme));
        module.add("SCHEMES", schemes.collect::<PyResult<Vec<_>>>()?)?;
        module.add("FORMATS", Vec::from_iter(Format::ALL.iter().map(|each| each.name())))?;
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
