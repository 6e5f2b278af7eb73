//! Loading each kernel on its first use.

use std::ffi::{CStr, CString, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use mxcast_kernels::internal::Key;

use super::bind;
use super::context::{Context, Entered};
use super::driver::{self, Handle, call};
use super::plan::NoKernel;
use super::tier::Target;
use crate::{Error, Result};

/// The shared memory that a kernel may have without asking.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

/// The kernels that a GPU has loaded.
#[derive(Debug, Default)]
pub struct Loader(Mutex<Vec<Loaded>>);

#[derive(Debug)]
struct Loaded {
    key: Key,
    module: Handle,
    function: Handle,
}

impl From<NoKernel> for Error {
    #[cold]
    fn from(NoKernel(key): NoKernel) -> Self {
        Self::NoKernel { kernel: key.to_string() }
    }
}

impl Loader {
    fn all(&self) -> MutexGuard<'_, Vec<Loaded>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The kernel's function, if it is loaded. It stays valid until [`Self::unload`].
    pub fn find(&self, key: &Key) -> Option<Handle> {
        self.all().iter().find(|loaded| loaded.key == *key).map(|loaded| loaded.function)
    }

    /// The lock is not held while compiling, so that other threads' warm calls go on. Two threads may
    /// then load the same kernel, which is harmless.
    #[cold]
    pub fn load(&self, entered: &Entered<'_>, target: Target, key: Key) -> Result<Handle> {
        let bind::Module { entry, text } = bind::module(target, &key).ok_or(NoKernel(key))?;
        let [entry, text] =
            [entry.to_owned(), text].map(|text| CString::new(text).map_err(|_| NoKernel(key)));
        let description = format!("{}/{key}", target.name);
        let (entry, module) = (entry?, compile(entered, &description, &text?)?);
        let (mut function, shared_bytes) = (Handle::NULL, key.kernel.bounds().shared_bytes);
        // SAFETY: the module is loaded and unused, and both pointers are to locals.
        unsafe {
            call!(cuModuleGetFunction(&mut function, module, entry.as_ptr()))
                .and_then(|()| match shared_bytes {
                    ..=DEFAULT_SHARED_BYTES => Ok(()),
                    bytes => call!(cuFuncSetAttribute(
                        function,
                        driver::MAX_DYNAMIC_SHARED_BYTES,
                        bytes as i32
                    )),
                })
                .inspect_err(|_| _ = call!(cuModuleUnload(module)))?;
        }
        self.all().push(Loaded { key, module, function });
        Ok(function)
    }

    /// The keys of the kernels that are loaded.
    pub fn keys(&self) -> Vec<Key> {
        self.all().iter().map(|loaded| loaded.key).collect()
    }

    pub fn unload(&mut self, context: &Context) {
        let all = std::mem::take(self.0.get_mut().unwrap_or_else(PoisonError::into_inner));
        if all.is_empty() {
            return;
        }
        context.clean_up(|| {
            // SAFETY: once the context is idle, no kernel of these modules is running; and their
            // functions were taken with them, so none can be launched again.
            unsafe {
                call!(cuCtxSynchronize())?;
                all.iter().try_for_each(|loaded| call!(cuModuleUnload(loaded.module)))
            }
        });
    }
}

fn compile(_: &Entered<'_>, description: &str, text: &CStr) -> Result<Handle> {
    let (mut module, mut log) = (Handle::NULL, vec![0_u8; 16 << 10]);
    let mut options = [driver::JIT_ERROR_LOG_BUFFER, driver::JIT_ERROR_LOG_BUFFER_SIZE];
    let mut values =
        [log.as_mut_ptr().cast::<c_void>(), std::ptr::without_provenance_mut(log.len())];
    // The driver compiles on this thread, and may fold constants with the host's arithmetic.
    // SAFETY: the text ends in a zero, each option has its value, and the log outlives the call.
    let code = crate::with_default_float_mode(|| unsafe {
        driver::cuModuleLoadDataEx(
            &mut module,
            text.as_ptr().cast(),
            2,
            options.as_mut_ptr(),
            values.as_mut_ptr(),
        )
    });
    match code {
        0 => Ok(module),
        driver::CAPTURE_UNSUPPORTED => Err(Error::ColdCapture),
        _ => Err(Error::Jit {
            module: description.to_owned(),
            code,
            name: driver::error_name(code),
            log: driver::text(&log),
        }),
    }
}
