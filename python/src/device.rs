//! The device for a call's arrays.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use mxcast::cpu::Cpu;
use mxcast::cuda::{ForeignStream, Gpu};
use pyo3::exceptions::PyRuntimeWarning;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;

use crate::error::Result;
use crate::helpers;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Cpu,
    Cuda(usize),
    /// The place of arrays which only stand for their shapes.
    Nowhere,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => write!(f, "the CPU"),
            Self::Cuda(ordinal) => write!(f, "CUDA device {ordinal}"),
            Self::Nowhere => write!(f, "no device"),
        }
    }
}

static HAS_USED_POOL: AtomicBool = AtomicBool::new(false);
static HAS_LOST_POOL: AtomicBool = AtomicBool::new(false);

/// A forked child inherits the thread pool without its threads, and would wait on it for ever.
#[pyfunction]
pub fn note_fork() {
    HAS_LOST_POOL.store(HAS_USED_POOL.load(Ordering::Relaxed), Ordering::Relaxed);
}

pub fn cpu(threads: NonZeroUsize) -> Cpu {
    let uses_pool = threads > NonZeroUsize::MIN && !HAS_LOST_POOL.load(Ordering::Relaxed);
    if uses_pool {
        HAS_USED_POOL.store(true, Ordering::Relaxed);
    }
    Cpu::new().threads(if uses_pool { threads } else { NonZeroUsize::MIN })
}

/// Each GPU is opened on first use, and keeps its kernels until the process ends.
pub fn gpu(py: Python<'_>, ordinal: usize, stream: &ForeignStream) -> Result<&'static Gpu> {
    static OPEN: Mutex<BTreeMap<usize, &'static Gpu>> = Mutex::new(BTreeMap::new());
    let mut open = OPEN.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner);
    if let Some(gpu) = open.get(&ordinal) {
        return Ok(gpu);
    }
    let gpu: &Gpu = Box::leak(Box::new(py.detach(|| Gpu::for_first_call(ordinal, stream))?));
    open.insert(ordinal, gpu);
    // A warning runs Python code, which may call mxcast.
    drop(open);
    for warning in gpu.warnings() {
        let category = py.get_type::<PyRuntimeWarning>();
        helpers::WARN.get(py)?.call1((format!("mxcast: {warning}"), category))?;
    }
    Ok(gpu)
}
