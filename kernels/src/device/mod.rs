//! The GPU kernels. Each layer uses only those above it in this list:
//!
//! - `isa`: one wrapper for each instruction.
//! - `lane`: one lane's arithmetic on what is in its registers.
//! - `partition`: which elements a lane takes.
//! - `stage`: load, transform, scale, encode and store.
//! - `entry`: each kernel, as a short composition of stages.
//!
//! A kernel's `Constants` are bound when its module loads. A branch on one costs nothing: the driver's
//! compiler keeps only the side that is taken. `docs/architecture.md` has a glossary.

mod entry;
mod isa;
mod lane;
mod partition;
mod stage;
mod unroll;

pub use isa::arithmetic::{sqrt_f32, sqrt_f64};

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: a trap ends the kernel with an error, and has no precondition.
    unsafe { core::arch::nvptx::trap() }
}
