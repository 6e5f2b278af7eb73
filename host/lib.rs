//! Converts tensors to and from narrow formats, with the same bits on every device.
//!
//! A [`Recipe`] says how to quantize a matrix in blocks, and a [`Codec`] how to cast a slice or one
//! value. A [`Linear`] is quantized weights to multiply by, and [`number`] has a number type for each
//! format. Three back ends do the bulk work:
//!
//! - [`cpu`]: SIMD chosen at run time, and threads.
//! - `cuda` (feature `cuda`): NVIDIA GPUs from Turing on, on `cust`'s buffers and streams.
//! - [`reference`](mod@reference): slow and plainly right, to check the others against.
//!
//! `math` has elementary functions, and `verify` a conformance harness. Each needs the feature of its name.
//!
//! ```
//! use mxcast::{Matrix, Recipe, ScaleRule, Scheme};
//!
//! let weights: Vec<f32> = (0..128).map(|i| (i % 7) as f32 - 3.0).collect();
//! let recipe = Recipe::new(Scheme::Mxfp4).scale_rule(ScaleRule::Even);
//! let q = mxcast::cpu::quantize(&recipe, Matrix::new(&weights, 2, 64)?)?;
//! assert_eq!((q.codes().len(), q.scales().len()), (64, 4));
//!
//! let back: Vec<f32> = mxcast::cpu::dequantize(&q)?;
//! assert_eq!(back, weights); // FP4 holds these integers exactly
//! # Ok::<(), mxcast::Error>(())
//! ```

mod cast;
pub mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod error;
mod float_mode;
pub mod ggml;
mod hadamard;
mod importance;
mod index;
mod layout;
mod linear;
#[cfg(feature = "math")]
pub mod math;
mod matrix;
mod parts;
mod quantized;
mod recipe;
pub mod reference;
mod rows;
mod value;
#[cfg(feature = "verify")]
pub mod verify;

pub use cast::packed_len;
pub use error::{Error, Result};
#[doc(hidden)]
pub use float_mode::with_default_float_mode;
pub use hadamard::Hadamard;
pub use half::{bf16, f16};
pub use index::IndexType;
pub use layout::{Layout, ScaleLayout};
pub use linear::Linear;
pub use matrix::Matrix;
pub use mxcast_kernels::{
    Codec, CodecError, Format, Overflow, Rounding, Scale, ScaleRule, Scheme, Seed, UnknownName,
    Wide, number,
};
pub use quantized::{Quantized, Storage};
pub use recipe::{Orientation, Recipe};
pub use value::Value;

// Compiles and runs the examples in the manual.
#[cfg(all(doctest, feature = "cuda"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/conformance.md")]
#[doc = include_str!("../docs/gpu.md")]
#[doc = include_str!("../docs/layouts.md")]
#[doc = include_str!("../docs/math.md")]
struct Manual;
