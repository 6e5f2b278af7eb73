//! Opens the NVIDIA driver at run time, so that one binary starts with or without it.
//!
//! mxcast makes its own driver calls through this crate. Without the library, every call returns
//! `CUDA_ERROR_STUB_LIBRARY`.
//!
//! A program that uses `cust` links `libcuda.so.1`, and dies before `main` where that is missing. With the
//! default feature, `export`, this crate defines the symbols that `cust` needs, and forwards them too. Link
//! it into a final binary with `use mxcast_driver as _;`. A library should not: the choice belongs to
//! the program.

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
        #[cfg_attr(feature = "export", unsafe(no_mangle))]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            type Function = unsafe extern "C" fn($($type),*) -> u32;
            static CACHE: std::sync::OnceLock<$crate::Found> = std::sync::OnceLock::new();
            match $crate::find(stringify!($name), &CACHE) {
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

// These come after the macro that they use.
#[doc(hidden)]
pub mod calls;
#[cfg(feature = "export")]
mod cust;
