//! The driver's constants, and its result codes as errors.

use std::ffi::{CStr, c_int};
use std::ptr;

pub use mxcast_driver::calls::*;

use crate::{Error, Result};

pub const OUT_OF_MEMORY: u32 = 2;
pub const STUB_LIBRARY: u32 = 34;
pub const NO_DEVICE: u32 = 100;
pub const NOT_FOUND: u32 = 500;
pub const CAPTURE_UNSUPPORTED: u32 = 900;

pub const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
pub const COMPUTE_CAPABILITY_MINOR: c_int = 76;
pub const MEMORY_POOLS_SUPPORTED: c_int = 115;

pub const STREAM_NON_BLOCKING: u32 = 1;
pub const EVENT_DISABLE_TIMING: u32 = 2;

pub const MAX_DYNAMIC_SHARED_BYTES: c_int = 8;

pub const JIT_ERROR_LOG_BUFFER: c_int = 5;
pub const JIT_ERROR_LOG_BUFFER_SIZE: c_int = 6;

pub const POINTER_CONTEXT: c_int = 1;
pub const POINTER_DEVICE_ORDINAL: c_int = 9;
pub const POINTER_RANGE_START: c_int = 11;
pub const POINTER_RANGE_SIZE: c_int = 12;

/// Makes a driver call, and turns its code into a `Result`. The driver's host code, like the simulator
/// that stands in for it, computes in the thread's floating-point mode.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {{
        let code = $crate::with_default_float_mode(|| $crate::cuda::driver::$name($($argument),*));
        $crate::cuda::driver::check(stringify!($name), code)
    }};
}
pub(super) use call;

#[inline]
pub fn check(call: &'static str, code: u32) -> Result<()> {
    match code {
        0 => Ok(()),
        STUB_LIBRARY => Err(Error::NoDriver),
        _ => Err(Error::Driver { call, code, name: error_name(code) }),
    }
}

#[cold]
pub fn error_name(code: u32) -> String {
    let mut name = ptr::null();
    // SAFETY: the call stores a pointer to a static string, or null.
    if unsafe { cuGetErrorName(code, &mut name) } != 0 || name.is_null() {
        return "an error that the driver cannot name".to_owned();
    }
    // SAFETY: the string is static and ends in a zero.
    unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned()
}

/// The text that the driver wrote to a zeroed buffer.
pub fn text(buffer: &[u8]) -> String {
    let written = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(written).trim().to_owned()
}

/// The CUDA version that the driver supports, as 1000 times the major number plus 10 times the minor.
pub fn version() -> Result<u32> {
    let mut version = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuDriverGetVersion(&mut version)) }.map(|()| version as u32)
}
