//! Which exception each of the library's errors becomes.

use mxcast::{CodecError, Error};
use pyo3::PyErr;
use pyo3::exceptions::{PyMemoryError, PyOverflowError, PyRuntimeError, PyValueError};

// Only Python can define a class with two bases.
pyo3::import_exception!(mxcast._errors, NegativeValueError);

pub type Result<T> = std::result::Result<T, Exception>;

/// A `PyErr` that `?` can make of the library's errors.
pub struct Exception(PyErr);

pub fn value_error(message: impl Into<String>) -> Exception {
    Exception(PyValueError::new_err(message.into()))
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        let raise: fn(String) -> PyErr = match error {
            Error::ShapeOverflow { .. }
            | Error::TooLargeToLaunch { .. }
            | Error::TooManyParts { .. } => PyOverflowError::new_err,
            Error::OutOfHostMemory { .. } | Error::OutOfDeviceMemory { .. } => {
                PyMemoryError::new_err
            }
            // The machine is at fault, and not the arguments.
            Error::NoDriver
            | Error::NoDevice { .. }
            | Error::GpuTooOld { .. }
            | Error::ColdCapture
            | Error::Jit { .. }
            | Error::Driver { .. } => PyRuntimeError::new_err,
            _ => PyValueError::new_err,
        };
        Self(raise(error.to_string()))
    }
}

impl From<CodecError> for Exception {
    fn from(error: CodecError) -> Self {
        match error {
            CodecError::Negative(_) => Self(NegativeValueError::new_err(error.to_string())),
            _ => Error::from(error).into(),
        }
    }
}

impl From<PyErr> for Exception {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Exception> for PyErr {
    fn from(exception: Exception) -> Self {
        exception.0
    }
}
