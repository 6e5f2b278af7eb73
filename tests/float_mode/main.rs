//! No result depends on a thread's floating-point mode, and every thread's mode is left as it was.

#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]

#[path = "../common/mod.rs"]
pub mod common;
mod guard;
mod mode;
mod pools;
mod scalars;
mod slices;
