//! The reference, every SIMD level and every PTX tier must give the same, right bytes.

mod blocks;
mod cases;
#[path = "../common/mod.rs"]
mod common;
mod device;
mod exhaustive;
mod requests;
mod shapes;
mod vectors;
