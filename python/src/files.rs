//! Checkpoints, and the command.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};

use mxcast_checkpoint::internal::{self, Content, Held};
use mxcast_checkpoint::{Error, ErrorKind, Observer, Warning};
use pyo3::prelude::*;

use crate::arrays::Parts;
use crate::borrow::{Lender, Output};
use crate::error::{Exception, Result, value_error};
use crate::tensor::{Device, Tensor};

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Io(kind) => PyErr::from(io::Error::new(kind, error.to_string())).into(),
            _ => value_error(error.to_string()),
        }
    }
}

/// Keeps warnings, for Python to give once it has the GIL.
#[derive(Default)]
struct Warnings(Mutex<Vec<String>>);

impl Observer for Warnings {
    fn warn(&self, warning: Warning) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(warning.to_string());
    }
}

impl Warnings {
    fn into_texts(self) -> Vec<String> {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A name, a shape, a type, any scheme, and for a stack its projections and whether it is transposed.
type Listed<'a> = (&'a str, &'a [usize], String, Option<&'static str>, Option<(Vec<String>, bool)>);

#[pyclass(frozen, module = "mxcast._native")]
pub struct Checkpoint {
    opened: mxcast_checkpoint::Checkpoint,
    #[pyo3(get)]
    warnings: Vec<String>,
}

#[pymethods]
impl Checkpoint {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> Result<Self> {
        let warnings = Warnings::default();
        let opened = py.detach(|| mxcast_checkpoint::Checkpoint::open_observed(path, &warnings))?;
        opened.check_decodable()?;
        Ok(Self { opened, warnings: warnings.into_texts() })
    }

    fn tensors(&self) -> Vec<Listed<'_>> {
        let listed = self.opened.tensors().map(|tensor| {
            let (dtype, scheme) = (tensor.dtype().to_string(), tensor.scheme());
            let scheme = scheme.map(mxcast::Scheme::name);
            (tensor.name(), tensor.shape(), dtype, scheme, internal::projections(tensor))
        });
        listed.collect()
    }

    fn leftovers(&self) -> Result<Vec<&str>> {
        Ok(internal::leftovers(&self.opened)?)
    }

    fn read_plain(&self, py: Python<'_>, name: &str, out: &Tensor) -> Result<()> {
        py.detach(|| {
            let out = Lender::on(Device::Cpu).output(out, "the output")?;
            fill(out, &self.opened.tensor(name)?.to_bytes()?)
        })
    }

    /// Reads a tensor, or one matrix of a stack.
    fn read_quantized(
        &self,
        py: Python<'_>,
        name: &str,
        matrix: Option<usize>,
        out: Parts,
    ) -> Result<()> {
        py.detach(|| {
            let read = match matrix {
                Some(index) => self.opened.tensor(name)?.stacked_matrix(index),
                None => self.opened.quantized(name),
            }?;
            if read.layout() != out.0.get().all {
                return Err(value_error(format!("{name} is not {}", out.0.get().all)));
            }
            let (lender, (codes, scales, global)) =
                (&mut Lender::on(Device::Cpu), read.into_buffers());
            let mut parts = [Some(codes), Some(scales), global].into_iter().flatten();
            out.arrays().try_for_each(|array| {
                fill(lender.output(array, "the output")?, &parts.next().unwrap_or_default())
            })
        })
    }
}

fn fill(out: Output<'_>, bytes: &[u8]) -> Result<()> {
    let out = out.host::<u8>()?;
    if out.len() != bytes.len() {
        return Err(value_error(format!("{} bytes do not fill {}", bytes.len(), out.len())));
    }
    out.copy_from_slice(bytes);
    Ok(())
}

/// A name, a shape, a type, and what the tensor is made of.
#[derive(FromPyObject)]
pub struct ToSave(String, Vec<usize>, String, Made);

#[derive(FromPyObject)]
enum Made {
    Plain(Py<Tensor>),
    /// With whether they are transposed.
    Bands(Vec<Parts>, bool),
}

/// Returns the new text of any config, and warnings.
#[pyfunction]
pub fn save(
    py: Python<'_>,
    path: PathBuf,
    tensors: Vec<ToSave>,
    metadata: BTreeMap<String, String>,
    config: Option<&str>,
) -> Result<(Option<String>, Vec<String>)> {
    /// Nothing is written to memory, so no loan needs to know of another.
    fn lend<'a>(array: &'a Tensor, what: &'static str) -> Result<&'a [u8]> {
        Lender::on(Device::Cpu).input(array, what)?.host()
    }
    py.detach(|| {
        let held = tensors.iter().map(|ToSave(name, shape, dtype, made)| {
            let content = match made {
                Made::Plain(array) => Content::Plain(lend(array.get(), "a tensor")?),
                Made::Bands(bands, transposed) => Content::Bands {
                    bands: bands.iter().map(|band| band.lend(lend)).collect::<Result<_>>()?,
                    transposed: *transposed,
                },
            };
            Ok(Held { name: name.clone(), shape: shape.clone(), dtype: dtype.clone(), content })
        });
        let (held, warnings) = (held.collect::<Result<_>>()?, Warnings::default());
        let config = internal::save(&path, held, metadata, config, None, &warnings)?;
        Ok((config, warnings.into_texts()))
    })
}

#[pyfunction]
pub fn fused_groups(modules: Vec<String>) -> Vec<Vec<usize>> {
    internal::fused_groups(&modules)
}

/// Runs the command, which owns the process: it handles signals, and exits on a mistake in its arguments.
#[pyfunction]
pub fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> bool {
    py.detach(|| mxcast_cli::run(arguments) == ExitCode::SUCCESS)
}
