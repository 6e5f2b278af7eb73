//! The reference, every SIMD level and every PTX tier must give the same, right bytes.

mod blocks;
mod calls;
mod cases;
mod casts;
mod codec;
#[path = "../common/mod.rs"]
pub mod common;
mod cpu_paths;
mod device;
mod exhaustive;
mod feedback;
mod joining;
mod kernels;
mod layouts;
mod matmul;
mod mixes;
mod mixtures;
mod numbers;
mod parts;
mod requests;
mod rows;
mod scaled;
mod search;
mod shapes;
mod stochastic;
mod training;
mod unused_options;
mod vectors;
mod weighted;
