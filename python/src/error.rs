//! Which exception each of the library's errors becomes.

use mxcast::{CodecError, Error};
use pyo3::PyErr;
pub use pyo3::exceptions::{
    PyMemoryError as MemoryError, PyOverflowError as OverflowError, PyRuntimeError as RuntimeError,
    PyTypeError as TypeError, PyValueError as ValueError,
};

// Only Python can define a class with two bases.
pyo3::import_exception!(mxcast._errors, NegativeValueError);

pub type Result<T> = std::result::Result<T, Exception>;

/// A `PyErr` that `?` can make of the library's errors.
pub struct Exception(PyErr);

/// An `Err` of one of Python's own classes, with a formatted message.
macro_rules! refuse {
    ($class:ident, $($message:tt)+) => {
        Err($crate::error::Exception::from($crate::error::$class::new_err(format!($($message)+))))
    };
}
pub(crate) use refuse;

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        let raise: fn(String) -> PyErr = match error {
            Error::ShapeOverflow { .. }
            | Error::TooLargeToLaunch { .. }
            | Error::TooManyParts { .. } => OverflowError::new_err,
            Error::OutOfHostMemory { .. } | Error::OutOfDeviceMemory { .. } => MemoryError::new_err,
            // The machine is at fault, and not the arguments.
            Error::NoDriver
            | Error::NoDevice { .. }
            | Error::GpuTooOld { .. }
            | Error::ColdCapture
            | Error::Jit { .. }
            | Error::Driver { .. } => RuntimeError::new_err,
            _ => ValueError::new_err,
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

#[cfg(unix)]
impl From<mxcast_checkpoint::Error> for Exception {
    fn from(error: mxcast_checkpoint::Error) -> Self {
        Self(match error.kind() {
            mxcast_checkpoint::ErrorKind::Io(kind) => {
                std::io::Error::new(kind, error.to_string()).into()
            }
            _ => ValueError::new_err(error.to_string()),
        })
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
