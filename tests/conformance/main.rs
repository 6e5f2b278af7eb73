//! The reference, every SIMD level and every PTX tier must give the same, right bytes.

mod blocks;
mod cases;
mod casts;
mod codec;
#[path = "../common/mod.rs"]
pub mod common;
mod cpu_paths;
mod device;
mod exhaustive;
mod kernels;
mod layouts;
mod matmul;
mod numbers;
mod requests;
mod scaled;
mod search;
mod shapes;
mod stochastic;
mod vectors;
