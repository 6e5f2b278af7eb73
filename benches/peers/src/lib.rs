//! A C interface to mxcast and its Rust peers, which `bridge.py` loads.
//!
//! A call is prepared once and then run by its handle, so that a timing holds no parsing. A function
//! that can fail returns null, or else text that lasts until the thread's next failure.

mod crates;
mod ours;
mod request;

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_void};

use anyhow::{Result, bail};
use ours::Ours;
use request::{Job, Request};

/// A conversion between fixed buffers.
type Call = Box<dyn Fn() -> mxcast::Result<()>>;

/// Something that converts.
trait Contender {
    fn description(&self) -> String;

    /// # Safety
    /// Whenever the call runs, and until its work is done, the job's buffers must be live, aligned,
    /// apart, in this contender's memory, and used by nothing else.
    unsafe fn prepare(&self, job: Job) -> Result<Call>;
}

/// A contender, as Python holds it.
pub struct Opened {
    description: CString,
    contender: Box<dyn Contender>,
}

impl Opened {
    fn new(contender: impl Contender + 'static) -> Result<Self> {
        Ok(Self {
            description: CString::new(contender.description())?,
            contender: Box::new(contender),
        })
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
/// `name` must be a C string. For a GPU, `stream` must outlive the contender's calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peers_open(
    name: *const c_char,
    stream: *mut c_void,
    out: &mut Option<Box<Opened>>,
) -> *const c_char {
    hand_over(out, || {
        // SAFETY: by the caller's promise.
        let name = unsafe { CStr::from_ptr(name) }.to_str()?;
        match name.split_once(':').unwrap_or((name, "")) {
            // SAFETY: by the caller's promise.
            ("cuda", ordinal) => Opened::new(unsafe { Ours::gpu(ordinal, stream) }?),
            ("cpu", level) => Opened::new(Ours::cpu(level)?),
            ("float8", "") => Opened::new(crates::Float8),
            ("microfloat", "") => Opened::new(crates::Microfloat),
            _ => bail!("unknown contender {name}"),
        }
    })
}

/// What the contender runs on, as text that lives as long as it does.
#[unsafe(no_mangle)]
pub extern "C" fn peers_describe(opened: &Opened) -> *const c_char {
    opened.description.as_ptr()
}

/// Frees a contender. Its calls stay usable.
#[unsafe(no_mangle)]
pub extern "C" fn peers_close(_opened: Option<Box<Opened>>) {}

/// Parses a request. The lengths of its buffers are checked when it runs.
///
/// # Safety
/// The request's names must be C strings, and its buffers as [`Contender::prepare`] needs them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peers_prepare(
    opened: &Opened,
    request: &Request,
    out: &mut Option<Box<Call>>,
) -> *const c_char {
    hand_over(out, || {
        // SAFETY: by the caller's promise.
        unsafe { opened.contender.prepare(request.parse()?) }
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
