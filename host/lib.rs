//! Converts tensors to and from narrow formats, with the same bits on every device.
//!
//! A [`Recipe`] says how to quantize a matrix in blocks, and a [`Codec`] how to cast a slice or one
//! value. A [`Linear`] is quantized weights to multiply by, and [`number`] has a number type for each
//! format. Three back ends do the bulk work:
//!
//! - [`cpu`]: SIMD chosen at run time, and threads.
//! - `cuda` (feature `gpu`, `cuda` or `cudarc`): NVIDIA GPUs from Turing on.
//! - [`reference`](mod@reference): slow and plainly right, to check the others against.
//!
//! [`call`] has the same operations for types and devices that are chosen at run time.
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

pub mod call;
pub mod cpu;
#[cfg(feature = "gpu")]
pub mod cuda;
/// What [`cpu::quantize_with_feedback`] takes and gives.
pub mod feedback {
    pub use crate::request::feedback::{Factor, Feedback, Rounded};
}
mod float_mode;
pub mod ggml;
#[cfg(feature = "math")]
pub mod math;
pub mod reference;
mod request;
#[cfg(feature = "verify")]
pub mod verify;

#[doc(hidden)]
pub use float_mode::with_default_float_mode;
pub use half::{bf16, f16};
pub use mxcast_kernels::{
    Codec, CodecError, FloatType, Format, Overflow, Rounding, Scale, ScaleRule, Scheme, Seed,
    UnknownName, Wide, number,
};
pub use request::cast::packed_len;
pub use request::error::{Error, Result};
pub use request::hadamard::Hadamard;
pub use request::index::IndexType;
pub use request::layout::{Layout, ScaleLayout};
pub use request::linear::{Linear, LinearIn};
pub use request::matrix::{Host, Matrix, MatrixIn};
pub use request::memory::Storage;
pub use request::quantized::{Buffers, Quantized};
pub use request::recipe::{Orientation, Recipe};
#[doc(hidden)]
pub use request::rows::within;
pub use request::value::Value;

// Compiles and runs the examples in the manual.
#[cfg(all(doctest, feature = "cuda"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/conformance.md")]
#[doc = include_str!("../docs/gpu.md")]
#[doc = include_str!("../docs/layouts.md")]
#[doc = include_str!("../docs/math.md")]
#[doc = include_str!("../docs/rust.md")]
struct Manual;
