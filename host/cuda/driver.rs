//! The driver calls that mxcast makes, in the library that `cust` links.
//!
//! `cust` declares their result as a Rust enum, for which a code newer than CUDA 11.4 is undefined
//! behaviour, and folds several known codes into one. Here the result is the driver's integer.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

use crate::{Error, Result};

/// A context, module, function, stream or event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub *mut c_void);

// SAFETY: a handle is never dereferenced here, and the driver's API is thread-safe.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Self = Self(ptr::null_mut());
}

pub const OUT_OF_MEMORY: u32 = 2;
pub const STUB_LIBRARY: u32 = 34;
pub const NO_DEVICE: u32 = 100;
pub const CAPTURE_UNSUPPORTED: u32 = 900;

pub const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
pub const COMPUTE_CAPABILITY_MINOR: c_int = 76;

pub const MAX_DYNAMIC_SHARED_BYTES: c_int = 8;

pub const JIT_ERROR_LOG_BUFFER: c_int = 5;
pub const JIT_ERROR_LOG_BUFFER_SIZE: c_int = 6;

pub const POINTER_CONTEXT: c_int = 1;
pub const POINTER_DEVICE_ORDINAL: c_int = 9;
pub const POINTER_RANGE_START: c_int = 11;
pub const POINTER_RANGE_SIZE: c_int = 12;

unsafe extern "C" {
    pub fn cuInit(flags: c_uint) -> u32;
    fn cuGetErrorName(code: u32, name: *mut *const c_char) -> u32;
    pub fn cuGetProcAddress(
        name: *const c_char,
        function: *mut *mut c_void,
        version: c_int,
        flags: u64,
    ) -> u32;
    pub fn cuDeviceGetCount(count: *mut c_int) -> u32;
    pub fn cuDeviceGet(device: *mut c_int, ordinal: c_int) -> u32;
    pub fn cuDeviceGetName(name: *mut c_char, len: c_int, device: c_int) -> u32;
    pub fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int) -> u32;
    pub fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int) -> u32;
    pub fn cuDevicePrimaryCtxRelease_v2(device: c_int) -> u32;
    pub fn cuCtxPushCurrent_v2(context: Handle) -> u32;
    pub fn cuCtxPopCurrent_v2(context: *mut Handle) -> u32;
    pub fn cuCtxGetDevice(device: *mut c_int) -> u32;
    pub fn cuCtxSynchronize() -> u32;
    pub fn cuModuleLoadDataEx(
        module: *mut Handle,
        image: *const c_void,
        option_count: c_uint,
        options: *mut c_int,
        values: *mut *mut c_void,
    ) -> u32;
    pub fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) -> u32;
    pub fn cuFuncSetAttribute(function: Handle, attribute: c_int, value: c_int) -> u32;
    pub fn cuModuleUnload(module: Handle) -> u32;
    pub fn cuLaunchKernel(
        function: Handle,
        grid_x: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        shared_bytes: c_uint,
        stream: Handle,
        arguments: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) -> u32;
    pub fn cuMemAlloc_v2(address: *mut u64, bytes: usize) -> u32;
    pub fn cuMemFree_v2(address: u64) -> u32;
    pub fn cuMemsetD8Async(address: u64, byte: u8, count: usize, stream: Handle) -> u32;
    pub fn cuMemsetD32Async(address: u64, word: u32, count: usize, stream: Handle) -> u32;
    pub fn cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: Handle) -> u32;
    pub fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: Handle) -> u32;
    pub fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Handle) -> u32;
    pub fn cuPointerGetAttributes(
        count: c_uint,
        attributes: *mut c_int,
        values: *mut *mut c_void,
        address: u64,
    ) -> u32;
    pub fn cuStreamCreateWithPriority(stream: *mut Handle, flags: c_uint, priority: c_int) -> u32;
    pub fn cuStreamGetCtx(stream: Handle, context: *mut Handle) -> u32;
    pub fn cuStreamIsCapturing(stream: Handle, status: *mut c_int) -> u32;
    pub fn cuStreamSynchronize(stream: Handle) -> u32;
    pub fn cuStreamDestroy_v2(stream: Handle) -> u32;
    pub fn cuEventCreate(event: *mut Handle, flags: c_uint) -> u32;
    pub fn cuEventRecord(event: Handle, stream: Handle) -> u32;
    pub fn cuEventSynchronize(event: Handle) -> u32;
    pub fn cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle) -> u32;
    pub fn cuEventDestroy_v2(event: Handle) -> u32;
}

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
