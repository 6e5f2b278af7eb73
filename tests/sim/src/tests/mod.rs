//! The simulator's own tests.

mod arithmetic;
mod kernels;
mod spanning;
