//! The embedded PTX, and its loading on first use.

use std::ffi::{CString, c_void};
use std::fmt;
use std::sync::{Mutex, PoisonError};

use super::context::{Context, Entered};
use super::driver::{self, Handle, call};
use super::launch::Kernel;
use crate::value::ValueKind;
use crate::{Error, Result};

/// A family of kernels. All tiers give the same bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tier {
    /// Plain `f32` and integer arithmetic, for compute capability 7.5 (Turing) and later.
    Portable,
    /// FP8 conversion in hardware and packed bf16 arithmetic, for 9.0 (Hopper) and later.
    Sm90,
    /// FP4 and FP6 conversion in hardware too, for 10.x (data-centre Blackwell) alone.
    Sm100,
    /// The same for 12.x (consumer Blackwell) alone.
    Sm120,
}

impl Tier {
    /// Every tier, oldest first.
    pub const ALL: &'static [Self] = &[Self::Portable, Self::Sm90, Self::Sm100, Self::Sm120];

    pub(super) fn capability(self) -> (u32, u32) {
        match self {
            Self::Portable => (7, 5),
            Self::Sm90 => (9, 0),
            Self::Sm100 => (10, 0),
            Self::Sm120 => (12, 0),
        }
    }

    pub(super) fn runs_on(self, capability: (u32, u32)) -> bool {
        match self {
            Self::Portable | Self::Sm90 => capability >= self.capability(),
            Self::Sm100 | Self::Sm120 => capability.0 == self.capability().0,
        }
    }

    /// The tier whose modules this one takes.
    fn modules(self) -> Self {
        if self == Self::Sm120 { Self::Sm100 } else { self }
    }

    /// A module's text for the driver, with a zero at its end.
    fn relabel(self, text: &str) -> String {
        let line = |tier: Self| format!(".target {tier}\n");
        text.replacen(&line(self.modules()), &line(self), 1) + "\0"
    }

    fn target(self) -> &'static str {
        match self {
            Self::Portable => "sm_75",
            Self::Sm90 => "sm_90",
            Self::Sm100 => "sm_100f",
            Self::Sm120 => "sm_120f",
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.target())
    }
}

/// Each module's name, as `TARGET/VALUE/ENTRY.ptx`, and its text, in order.
static IMAGES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/images.rs"));

/// The kernels that a GPU has loaded.
#[derive(Debug, Default)]
pub struct Modules(Mutex<Vec<Loaded>>);

#[derive(Debug)]
struct Loaded {
    kernel: (Kernel, ValueKind),
    module: Handle,
    function: Handle,
}

impl Modules {
    /// The kernel's function, which stays valid until [`Self::unload`].
    pub fn function(
        &self,
        entered: &Entered<'_>,
        tier: Tier,
        kernel: Kernel,
        value: ValueKind,
    ) -> Result<Handle> {
        // The lock is not held while compiling, so that other threads' warm calls go on. Two threads
        // may then load the same kernel, which is harmless.
        let all = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(loaded) = all().iter().find(|loaded| loaded.kernel == (kernel, value)) {
            return Ok(loaded.function);
        }
        let (entry, (file, text)) =
            find(tier, kernel, value).expect("every kernel has a portable build");
        let module = load(entered, file, &tier.relabel(text))?;
        let (name, mut function) =
            (CString::new(entry).expect("entry names are identifiers"), Handle::NULL);
        // SAFETY: the module is loaded and unused, and both pointers are to locals.
        unsafe {
            call!(cuModuleGetFunction(&mut function, module, name.as_ptr()))
                .and_then(|()| match kernel.shared_limit {
                    0 => Ok(()),
                    // Anything over 48 KB must be asked for.
                    bytes => call!(cuFuncSetAttribute(
                        function,
                        driver::MAX_DYNAMIC_SHARED_BYTES,
                        bytes as i32
                    )),
                })
                .inspect_err(|_| _ = call!(cuModuleUnload(module)))?;
        }
        all().push(Loaded { kernel: (kernel, value), module, function });
        Ok(function)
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

/// The best entry point of the best tier, with its image.
fn find(
    tier: Tier,
    kernel: Kernel,
    value: ValueKind,
) -> Option<(String, (&'static str, &'static str))> {
    let folder = if kernel.family == "math" { kernel.family } else { value.name() };
    Tier::ALL.iter().rev().filter(|older| older.runs_on(tier.capability())).find_map(|tier| {
        kernel.kinds.into_iter().find_map(|kind| {
            let entry = format!("{}_{kind}", kernel.family);
            let file = format!("{}/{folder}/{entry}.ptx", tier.modules());
            Some((entry, IMAGES[IMAGES.binary_search_by_key(&&*file, |image| image.0).ok()?]))
        })
    })
}

/// `text` must end in a zero.
fn load(_: &Entered<'_>, description: &str, text: &str) -> Result<Handle> {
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
        _ => Err(Error::Jit {
            module: description.to_owned(),
            code,
            name: driver::error_name(code),
            log: driver::text(&log),
        }),
    }
}
