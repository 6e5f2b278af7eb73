//! The GPU kernels. Each layer uses only those above it in this list:
//!
//! - `isa`: one wrapper for each instruction.
//! - `lane`: one lane's arithmetic on what is in its registers.
//! - `partition`: which elements a lane takes.
//! - `stage`: load, transform, scale, encode and store.
//! - `entry`: each kernel, as a short composition of stages.
//!
//! A kernel's `Constants` are bound when its module loads. A branch on one costs nothing: the driver's
//! compiler keeps only the side that is taken. `README.md`, in this folder, has a glossary.
//!
//! A user's kernel, with the `nvptx` feature, gets only `for_users` and the first two layers. It does not
//! set the flags by which mxcast's own build inlines everything, so what it reaches is marked for that.

#![cfg_attr(not(mxcast_ptx), allow(dead_code, reason = "a user's kernel reaches only part"))]

#[cfg(mxcast_ptx)]
mod entry;
#[cfg(not(mxcast_ptx))]
pub mod for_users;
mod isa;
mod lane;
#[cfg(mxcast_ptx)]
mod partition;
#[cfg(mxcast_ptx)]
mod stage;
mod unroll;

#[cfg(mxcast_ptx)]
pub use isa::arithmetic::{sqrt_f32, sqrt_f64};
#[cfg(not(mxcast_ptx))]
pub use isa::shuffle::across;

#[cfg(mxcast_ptx)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: a trap ends the kernel with an error, and has no precondition.
    unsafe { core::arch::nvptx::trap() }
}
