//! Lets one binary start with or without an NVIDIA driver.
//!
//! A program that links `libcuda.so.1` dies before `main` where that is missing. This crate defines
//! the driver's symbols itself, and forwards each call to the library, which it opens on first use.
//! Without the library, every call returns `CUDA_ERROR_STUB_LIBRARY`.
//!
//! Link it into a final binary with `use mxcast_driver as _;`. A library should not: the choice
//! belongs to the program.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::{LazyLock, OnceLock};

use libloading::Library;

const STUB_LIBRARY: u32 = 34;
const NOT_FOUND: u32 = 500;

/// Finds a driver function by name.
#[doc(hidden)]
pub type Resolver = fn(&str) -> Option<*const ()>;

static REPLACEMENT: OnceLock<Resolver> = OnceLock::new();

static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| {
    // SAFETY: the driver is made to be loaded at run time, and is never unloaded.
    unsafe { Library::new(if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" }) }.ok()
});

/// Sends every later call to a stand-in for the driver. It is for tests; only the first call counts.
///
/// # Safety
/// Each function must have the driver's signature, and nothing made by the real driver be in use.
#[doc(hidden)]
pub unsafe fn replace(resolver: Resolver) {
    let _ = REPLACEMENT.set(resolver);
}

/// A function's address, or the code to return for want of it.
type Found = Result<usize, u32>;

fn find(name: &str, cache: &OnceLock<Found>) -> Found {
    if let Some(resolver) = REPLACEMENT.get() {
        return resolver(name).map(|function| function.expose_provenance()).ok_or(NOT_FOUND);
    }
    *cache.get_or_init(|| {
        // SAFETY: the symbol is only read as an address.
        let symbol = unsafe { LIBRARY.as_ref().ok_or(STUB_LIBRARY)?.get::<*const ()>(name) };
        symbol.map(|function| function.expose_provenance()).map_err(|_| NOT_FOUND)
    })
}

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*);)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            type Function = unsafe extern "C" fn($($type),*) -> u32;
            static CACHE: OnceLock<Found> = OnceLock::new();
            match find(stringify!($name), &CACHE) {
                // SAFETY: this is the driver's signature for the name, and the caller keeps its contract.
                Ok(address) => unsafe {
                    let function: *const () = std::ptr::with_exposed_provenance(address);
                    std::mem::transmute::<*const (), Function>(function)($($argument),*)
                },
                Err(code) => code,
            }
        }
    )+};
}

type Pointer = *mut c_void;

/// `cust` panics when it prints an error that it can get no text for, so this answers with no driver too.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetErrorString(code: u32, text: *mut *const c_char) -> u32 {
    type Function = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
    static CACHE: OnceLock<Found> = OnceLock::new();
    // SAFETY: this is the driver's signature for the name, and the caller's pointer is writable.
    unsafe {
        let Ok(address) = find("cuGetErrorString", &CACHE) else {
            text.write(c"no NVIDIA driver was found".as_ptr());
            return 0;
        };
        std::mem::transmute::<*const (), Function>(std::ptr::with_exposed_provenance(address))(
            code, text,
        )
    }
}

// What mxcast calls, and the most common of `cust`'s calls. Any other fails to link.
forward! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: Pointer);
    cuGetErrorName(code: u32, name: Pointer);
    cuGetProcAddress(name: *const c_char, function: Pointer, version: c_int, flags: u64);
    cuDeviceGet(device: Pointer, ordinal: c_int);
    cuDeviceGetCount(count: Pointer);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: c_int);
    cuDeviceGetAttribute(value: Pointer, attribute: c_int, device: c_int);
    cuDeviceTotalMem_v2(bytes: Pointer, device: c_int);
    cuDevicePrimaryCtxRetain(context: Pointer, device: c_int);
    cuDevicePrimaryCtxRelease_v2(device: c_int);
    cuCtxGetCurrent(context: Pointer);
    cuCtxSetCurrent(context: Pointer);
    cuCtxPushCurrent_v2(context: Pointer);
    cuCtxPopCurrent_v2(context: Pointer);
    cuCtxGetDevice(device: Pointer);
    cuCtxSynchronize();
    cuModuleLoadDataEx(module: Pointer, image: Pointer, count: c_uint, options: Pointer, values: Pointer);
    cuModuleGetFunction(function: Pointer, module: Pointer, name: *const c_char);
    cuFuncSetAttribute(function: Pointer, attribute: c_int, value: c_int);
    cuModuleUnload(module: Pointer);
    cuLaunchKernel(
        function: Pointer, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared_bytes: c_uint, stream: Pointer, arguments: Pointer, extra: Pointer
    );
    cuMemAlloc_v2(address: Pointer, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemAllocAsync(address: Pointer, bytes: usize, stream: Pointer);
    cuMemFreeAsync(address: u64, stream: Pointer);
    cuMemGetInfo_v2(free: Pointer, total: Pointer);
    cuMemAllocHost_v2(pointer: Pointer, bytes: usize);
    cuMemFreeHost(pointer: Pointer);
    cuMemsetD8_v2(address: u64, byte: u8, count: usize);
    cuMemsetD8Async(address: u64, byte: u8, count: usize, stream: Pointer);
    cuMemcpyHtoD_v2(to: u64, from: Pointer, bytes: usize);
    cuMemcpyDtoH_v2(to: Pointer, from: u64, bytes: usize);
    cuMemcpyDtoD_v2(to: u64, from: u64, bytes: usize);
    cuMemcpyHtoDAsync_v2(to: u64, from: Pointer, bytes: usize, stream: Pointer);
    cuMemcpyDtoHAsync_v2(to: Pointer, from: u64, bytes: usize, stream: Pointer);
    cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Pointer);
    cuPointerGetAttributes(count: c_uint, attributes: Pointer, values: Pointer, address: u64);
    cuStreamCreate(stream: Pointer, flags: c_uint);
    cuStreamCreateWithPriority(stream: Pointer, flags: c_uint, priority: c_int);
    cuStreamGetCtx(stream: Pointer, context: Pointer);
    cuStreamSynchronize(stream: Pointer);
    cuStreamWaitEvent(stream: Pointer, event: Pointer, flags: c_uint);
    cuStreamDestroy_v2(stream: Pointer);
    cuStreamBeginCapture_v2(stream: Pointer, mode: c_int);
    cuStreamEndCapture(stream: Pointer, graph: Pointer);
    cuGraphInstantiateWithFlags(executable: Pointer, graph: Pointer, flags: u64);
    cuGraphLaunch(executable: Pointer, stream: Pointer);
    cuGraphExecDestroy(executable: Pointer);
    cuGraphDestroy(graph: Pointer);
    cuEventCreate(event: Pointer, flags: c_uint);
    cuEventRecord(event: Pointer, stream: Pointer);
    cuEventQuery(event: Pointer);
    cuEventSynchronize(event: Pointer);
    cuEventElapsedTime(milliseconds: Pointer, start: Pointer, end: Pointer);
    cuEventDestroy_v2(event: Pointer);
}
