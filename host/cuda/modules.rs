//! The embedded PTX, and its loading on first use.

use std::ffi::{CString, c_void};
use std::fmt;
use std::sync::{Mutex, PoisonError};

use super::context::{Context, Entered};
use super::driver::{self, Handle, call};
use crate::{Error, Result};

/// A family of kernels. All tiers give the same bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tier {
    /// Plain `f32` and integer arithmetic, for compute capability 7.5 (Turing) and later.
    Portable,
    /// FP8 conversion in hardware and packed bf16 arithmetic, for 9.0 (Hopper) and later.
    Sm90,
}

impl Tier {
    /// Every tier, oldest first.
    pub const ALL: &'static [Self] = &[Self::Portable, Self::Sm90];

    pub(super) fn capability(self) -> (u32, u32) {
        match self {
            Self::Portable => (7, 5),
            Self::Sm90 => (9, 0),
        }
    }

    fn target(self) -> &'static str {
        match self {
            Self::Portable => "sm_75",
            Self::Sm90 => "sm_90",
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.target())
    }
}

struct Image {
    name: &'static str,
    target: &'static str,
    /// Ends in a zero.
    text: &'static str,
}

static IMAGES: &[Image] = include!(concat!(env!("OUT_DIR"), "/images.rs"));

/// An entry point in one of the modules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel {
    pub module: &'static str,
    pub entry: &'static str,
}

/// The modules that a GPU has loaded, and the functions found in them.
#[derive(Debug, Default)]
pub struct Modules(Mutex<Loaded>);

#[derive(Debug, Default)]
struct Loaded {
    modules: Vec<(&'static str, Handle)>,
    functions: Vec<(Kernel, Handle)>,
}

impl Modules {
    /// The kernel's function, which stays valid until [`Self::unload`].
    pub fn function(&self, entered: &Entered<'_>, tier: Tier, kernel: Kernel) -> Result<Handle> {
        let mut loaded = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Loaded { modules, functions } = &mut *loaded;
        cached(functions, kernel, || {
            let module = cached(modules, kernel.module, || load(entered, tier, kernel.module))?;
            let name = CString::new(kernel.entry).expect("entry names are identifiers");
            let mut function = Handle::NULL;
            // SAFETY: the module is loaded, and both pointers are to locals.
            unsafe { call!(cuModuleGetFunction(&mut function, module, name.as_ptr())) }?;
            Ok(function)
        })
    }

    pub fn unload(&mut self, context: &Context) {
        let loaded = std::mem::take(self.0.get_mut().unwrap_or_else(PoisonError::into_inner));
        if loaded.modules.is_empty() {
            return;
        }
        context.clean_up(|| {
            // SAFETY: once the context is idle, no kernel of these modules is running; and their
            // functions were taken with them, so none can be launched again.
            unsafe {
                call!(cuCtxSynchronize())?;
                loaded.modules.iter().try_for_each(|&(_, module)| call!(cuModuleUnload(module)))
            }
        });
    }
}

fn cached<K: PartialEq>(
    cache: &mut Vec<(K, Handle)>,
    key: K,
    make: impl FnOnce() -> Result<Handle>,
) -> Result<Handle> {
    if let Some((_, handle)) = cache.iter().find(|(known, _)| *known == key) {
        return Ok(*handle);
    }
    let handle = make()?;
    cache.push((key, handle));
    Ok(handle)
}

fn load(_: &Entered<'_>, tier: Tier, name: &str) -> Result<Handle> {
    let find = |tier: Tier| {
        IMAGES.iter().find(|image| (image.name, image.target) == (name, tier.target()))
    };
    let image =
        find(tier).or_else(|| find(Tier::Portable)).expect("every module has a portable build");

    let (mut module, mut log) = (Handle::NULL, vec![0_u8; 16 << 10]);
    let mut options = [driver::JIT_ERROR_LOG_BUFFER, driver::JIT_ERROR_LOG_BUFFER_SIZE];
    let mut values =
        [log.as_mut_ptr().cast::<c_void>(), std::ptr::without_provenance_mut(log.len())];
    // SAFETY: the text ends in a zero, each option has its value, and the log outlives the call.
    let code = unsafe {
        driver::cuModuleLoadDataEx(
            &mut module,
            image.text.as_ptr().cast(),
            2,
            options.as_mut_ptr(),
            values.as_mut_ptr(),
        )
    };
    match code {
        0 => Ok(module),
        _ => Err(Error::Jit {
            module: format!("{}.{}.ptx", image.name, image.target),
            code,
            name: driver::error_name(code),
            log: driver::text(&log),
        }),
    }
}
