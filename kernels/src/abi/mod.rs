//! What the host and the device agree on: which kernels exist, and each one's argument, constants and
//! launch bounds. `device/README.md` has a glossary.

mod arguments;
mod constants;
mod key;
mod matmul;
mod parts;
mod sizes;
mod specialize;
mod table;

pub use arguments::*;
pub use constants::{BlockShape, Constants, Generation, PatchShape, Transform};
pub use key::{Bounds, Kernel, KernelId, Key, Template, kernels};
pub use matmul::*;
pub use parts::*;
pub use sizes::*;

pub use crate::FloatType;

/// What the device needs to define the entry points.
#[cfg(mxcast_ptx)]
pub(crate) mod for_device {
    pub(crate) use super::constants::{Word, with_placeholders};
    pub(crate) use super::specialize::*;
    pub(crate) use super::table::with_kernels;
}
