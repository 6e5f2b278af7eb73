//! A C interface to mxcast and its Rust peers, which `bridge.py` loads.
//!
//! A call is prepared once and then run by its handle, so that a timing holds no parsing. A function
//! that can fail returns null, or else text that lasts until the thread's next failure.

mod cpu;
mod crates;
mod gpu;
mod request;

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_void};

use anyhow::{Result, bail};
use mxcast::{Value, bf16, f16};
use mxcast_driver as _;

use request::{Job, Request};

/// A conversion between fixed buffers.
type Call = Box<dyn Fn() -> mxcast::Result<()>>;

/// Something that converts.
trait Backend {
    fn description(&self) -> String;

    /// # Safety
    /// Whenever the call runs, and until its work is done, the job's buffers must be live, aligned,
    /// apart, in this back end's memory, and used by nothing else.
    unsafe fn prepare<T: Value>(&self, job: Job) -> Result<Call>;
}

/// A back end with its type erased.
pub struct Engine {
    description: CString,
    prepare: Box<Prepare>,
}

type Prepare = dyn Fn(&str, Job) -> Result<Call>;

impl Engine {
    fn new(backend: impl Backend + 'static) -> Result<Self> {
        let description = CString::new(backend.description())?;
        // SAFETY: only `peers_prepare` calls this, and its caller vouches for the buffers.
        let prepare = move |dtype: &str, job| unsafe {
            match dtype {
                "f32" => backend.prepare::<f32>(job),
                "f16" => backend.prepare::<f16>(job),
                "bf16" => backend.prepare::<bf16>(job),
                _ => bail!("unknown type {dtype}; expected f32, f16 or bf16"),
            }
        };
        Ok(Self { description, prepare: Box::new(prepare) })
    }
}

fn report(result: Result<()>) -> *const c_char {
    thread_local!(static LAST: RefCell<CString> = RefCell::default());
    let Err(error) = result else { return std::ptr::null() };
    LAST.set(CString::new(format!("{error:#}").replace('\0', " ")).unwrap_or_default());
    LAST.with_borrow(|text| text.as_ptr())
}

fn hand_over<T>(out: &mut Option<Box<T>>, make: impl FnOnce() -> Result<T>) -> *const c_char {
    report(make().map(|value| *out = Some(Box::new(value))))
}

/// Opens `cuda:N`, `cpu` or `cpu:LEVEL` for one thread, `float8` or `microfloat`.
///
/// # Safety
/// `name` must be a C string. For a GPU, `stream` must outlive the engine's calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peers_open(
    name: *const c_char,
    stream: *mut c_void,
    out: &mut Option<Box<Engine>>,
) -> *const c_char {
    hand_over(out, || {
        // SAFETY: by the caller's promise.
        let name = unsafe { CStr::from_ptr(name) }.to_str()?;
        match name.split_once(':').unwrap_or((name, "")) {
            // SAFETY: by the caller's promise.
            ("cuda", ordinal) => Engine::new(unsafe { gpu::OnStream::new(ordinal, stream) }?),
            ("cpu", level) => Engine::new(cpu::open(level)?),
            ("float8", "") => Engine::new(crates::Float8),
            ("microfloat", "") => Engine::new(crates::Microfloat),
            _ => bail!("unknown engine {name}"),
        }
    })
}

/// What the engine runs on, as text that lives as long as it does.
#[unsafe(no_mangle)]
pub extern "C" fn peers_describe(engine: &Engine) -> *const c_char {
    engine.description.as_ptr()
}

/// Frees an engine. Its calls stay usable.
#[unsafe(no_mangle)]
pub extern "C" fn peers_close(_engine: Option<Box<Engine>>) {}

/// Parses a request. The lengths of its buffers are checked when it runs.
///
/// # Safety
/// The request's names must be C strings, and its buffers as [`Backend::prepare`] needs them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peers_prepare(
    engine: &Engine,
    request: &Request,
    out: &mut Option<Box<Call>>,
) -> *const c_char {
    hand_over(out, || {
        // SAFETY: by the caller's promise.
        let (dtype, job) = unsafe { request.parse() }?;
        (engine.prepare)(dtype, job)
    })
}

/// Runs a call, or on a GPU queues it.
#[unsafe(no_mangle)]
pub extern "C" fn peers_run(call: &Call) -> *const c_char {
    report(call().map_err(Into::into))
}

/// Frees a call.
#[unsafe(no_mangle)]
pub extern "C" fn peers_free(_call: Option<Box<Call>>) {}
