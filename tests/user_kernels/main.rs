//! Builds `examples/kernel` and `tests/kernel`, which are outside the workspace, for a target of each
//! generation, and runs their kernels through `cust`. `MXCAST_USER_KERNELS` names a folder in which they
//! are already built.

#[path = "../common/mod.rs"]
pub mod common;
#[macro_use]
mod loading;

mod example;
mod fused;
mod routines;
