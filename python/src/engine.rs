//! The back end for a device, and running a call on it without the GIL.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};
use std::{process, ptr};

use mxcast::cpu::Cpu;
use mxcast::cuda::{ForeignStream, Gpu};
use pyo3::exceptions::PyRuntimeWarning;
use pyo3::prelude::*;

use crate::borrow::Lender;
use crate::error::Result;
use crate::tensor::Device;

pub enum Engine {
    Cpu(Cpu),
    Cuda(&'static Gpu, ForeignStream),
}

/// The most CPU threads to use, and the array library's current stream. If it has none to offer, the
/// call takes the default stream, and waits for it.
#[derive(FromPyObject)]
pub struct Place(pub Option<NonZeroUsize>, pub Option<usize>);

impl Place {
    pub fn run(
        self,
        py: Python<'_>,
        device: Device,
        work: impl FnOnce(&mut Lender, &Engine) -> Result<()> + Send,
    ) -> Result<()> {
        let (Self(threads, handle), lender) = (self, &mut Lender::on(device));
        py.detach(|| match device {
            Device::Cpu => work(lender, &Engine::Cpu(cpu(threads))),
            Device::Cuda(ordinal) => {
                let raw = ptr::with_exposed_provenance_mut(handle.unwrap_or(0));
                // SAFETY: a library keeps its current stream alive, and the default one never ends.
                let stream = unsafe { ForeignStream::new(raw) };
                let gpu = gpu(ordinal, &stream)?;
                let queued = work(lender, &Engine::Cuda(gpu, stream));
                if handle.is_none() {
                    gpu.synchronize(&stream)?;
                }
                queued
            }
        })
    }
}

/// A forked child inherits the thread pool without its threads, and would wait on it for ever.
fn cpu(threads: Option<NonZeroUsize>) -> Cpu {
    static POOL_OWNER: AtomicU32 = AtomicU32::new(0);
    let is_pool_usable = || {
        let process = process::id();
        let claim = POOL_OWNER.compare_exchange(0, process, Ordering::Relaxed, Ordering::Relaxed);
        claim.is_ok() || claim == Err(process)
    };
    match threads.unwrap_or(NonZeroUsize::MAX) {
        threads if threads > NonZeroUsize::MIN && is_pool_usable() => Cpu::new().threads(threads),
        _ => Cpu::new().threads(NonZeroUsize::MIN),
    }
}

/// Each GPU is opened on first use, and keeps its kernels until the process ends.
fn gpu(ordinal: usize, stream: &ForeignStream) -> Result<&'static Gpu> {
    static OPEN: Mutex<BTreeMap<usize, &'static Gpu>> = Mutex::new(BTreeMap::new());
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(gpu) = open.get(&ordinal) {
        return Ok(gpu);
    }
    let gpu: &Gpu = Box::leak(Box::new(Gpu::for_first_call(ordinal, stream)?));
    open.insert(ordinal, gpu);
    // A warning runs Python code, which may call mxcast.
    drop(open);
    for warning in gpu.warnings() {
        let text = format!("mxcast: {warning}");
        Python::attach(|py| {
            let category = py.get_type::<PyRuntimeWarning>();
            py.import("warnings")?.call_method1("warn", (text, category)).map(drop)
        })?;
    }
    Ok(gpu)
}
