//! The GPU back end, for NVIDIA GPUs of compute capability 7.5 or more.
//!
//! It has buffers and streams of its own, and takes `cust`'s with the `cuda` feature and `cudarc`'s with
//! the `cudarc` feature. All work happens in the device's primary context, which those, the CUDA runtime and
//! PyTorch share.
//! Every call leaves the calling thread's current context as it found it.
//!
//! ```no_run
//! use mxcast::cuda::{DeviceMatrix, Gpu};
//! use mxcast::{Recipe, Scheme, bf16};
//!
//! let gpu = Gpu::new(0)?;
//! let stream = gpu.stream()?;
//! let weights = gpu.upload(&vec![bf16::ONE; 1024 * 4096], &stream)?;
//!
//! let q = gpu.quantize(&Recipe::new(Scheme::Mxfp4), DeviceMatrix::new(&weights, 1024, 4096)?, &stream)?;
//! let back = gpu.dequantize::<bf16>(&q, &stream)?;
//! assert_eq!(gpu.download(&back, &stream)?[0], bf16::ONE);
//! # Ok::<(), mxcast::Error>(())
//! ```

mod bind;
mod cast;
mod context;
#[cfg(feature = "cudarc")]
pub mod cudarc;
mod dequantize;
mod driver;
mod fake;
mod gpu;
mod loader;
#[cfg(feature = "math")]
mod math;
mod matmul;
mod memory;
mod operands;
mod plan;
mod pool;
mod probe;
mod quantize;
mod queue;
mod region;
mod rows;
mod run;
mod staging;
mod stream;
mod tier;
#[cfg(feature = "cuda")]
mod with_cust;

/// The version of `cust` whose buffers and streams this module takes.
#[cfg(feature = "cuda")]
pub use cust;
pub use gpu::Gpu;
pub use memory::DeviceVec;
pub use operands::{Cuda, DeviceLinear, DeviceMatrix};
pub use run::OnStream;
pub use stream::{AsStream, ForeignStream, Stream};
pub use tier::Tier;

pub use crate::request::view::{AsDeviceView, AsDeviceViewMut, DeviceView, DeviceViewMut};
