//! The command, in this process.

use std::ffi::OsString;
use std::process::ExitCode;

use mxcast_cli::{Failure, Session};
use pyo3::prelude::*;

use crate::error::{Result, refuse};
use crate::watch::Watch;

/// Runs `quantize` or `dequantize`, and returns what it would print.
#[pyfunction]
pub fn convert(
    py: Python<'_>,
    arguments: Vec<OsString>,
    progress: Option<Py<PyAny>>,
) -> Result<Vec<u8>> {
    let watch = Watch::new(progress);
    let (observed, canceller) = (watch.clone(), watch.canceller.clone());
    let session = Session { observe: Box::new(move |action| observed.observer(action)), canceller };
    match watch.run(py, move || mxcast_cli::convert(arguments, &session))? {
        Ok(report) => Ok(report),
        Err(Failure::Usage(cause)) => refuse!(ValueError, "{cause}"),
        Err(Failure::Other(cause)) => refuse!(RuntimeError, "{cause}"),
    }
}

/// Runs any command, which owns the process: it handles signals, and exits on a mistake in its arguments.
#[pyfunction]
pub fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> bool {
    py.detach(|| mxcast_cli::run(arguments) == ExitCode::SUCCESS)
}
