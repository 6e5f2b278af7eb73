//! The Python objects that the native code calls.

use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

pub type Object<'py> = Bound<'py, PyAny>;

pub static CHECK_UNMASKED: Helper = Helper::new("mxcast._arguments", "check_unmasked");
pub static NAME_OF: Helper = Helper::new("mxcast._arguments", "name_of");
pub static NUMBER: Helper = Helper::new("mxcast._arguments", "number");
pub static HADAMARD: Helper = Helper::new("mxcast._hadamard", "Hadamard");
pub static FIND_LIBRARY: Helper = Helper::new("mxcast._libraries", "find_library");
pub static QUANTIZED: Helper = Helper::new("mxcast._quantized", "Quantized");
pub static NEW_OBJECT: Helper = Helper::new("mxcast._quantized", "new_object");
pub static INTEGRAL: Helper = Helper::new("numbers", "Integral");
pub static TENSOR: Helper = Helper::new("torch", "Tensor");
pub static PARAMETER: Helper = Helper::new("torch.nn", "Parameter");
pub static IS_GRAD_ENABLED: Helper = Helper::new("torch", "is_grad_enabled");
pub static WARN: Helper = Helper::new("warnings", "warn");

/// A program has few dtypes and classes of array. One that keeps making more only loses the memory.
const MOST_REMEMBERED: usize = 32;

/// A Python object that is imported on first use.
pub struct Helper {
    module: &'static str,
    name: &'static str,
    object: PyOnceLock<Py<PyAny>>,
    results: Mutex<Vec<(Py<PyAny>, Py<PyAny>)>>,
}

impl Helper {
    const fn new(module: &'static str, name: &'static str) -> Self {
        Self { module, name, object: PyOnceLock::new(), results: Mutex::new(Vec::new()) }
    }

    pub fn get<'py>(&self, py: Python<'py>) -> PyResult<&Object<'py>> {
        self.object.import(py, self.module, self.name)
    }

    /// Calls it, unless it has been called with this very key, on which alone the result must depend.
    pub fn remembered<'py>(
        &self,
        key: &Object<'py>,
        argument: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        let results = || self.results.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, result)) = results().iter().find(|(known, _)| known.is(key)) {
            return Ok(result.bind(key.py()).clone());
        }
        let result = self.get(key.py())?.call1((argument,))?;
        let mut results = results();
        if results.len() < MOST_REMEMBERED {
            results.push((key.clone().unbind(), result.clone().unbind()));
        }
        Ok(result)
    }
}
