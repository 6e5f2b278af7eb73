//! Calls whose types and places are known only at run time. Every typed function is a wrapper of one.
//!
//! An [`Op`] names its inputs, which are [`Memory`] on the host or on a GPU. It can tell its
//! [outputs](Op::outputs) with no device, and any [`Device`] runs it: the [CPU](crate::cpu::Cpu), the
//! [reference](crate::reference::Reference), or a GPU `cuda::OnStream`.
//!
//! ```
//! use mxcast::call::{Device, Op, Tensor};
//! use mxcast::{Recipe, Scheme, cpu::Cpu, reference::Reference};
//!
//! let (dtype, values) = ("f32".parse()?, [0.1_f32, -7.0, 3.3]);
//! let input = Tensor::new(&values[..], dtype, 1, 3)?;
//! let op = Op::Quantize { recipe: Recipe::new(Scheme::Mxfp4), input };
//!
//! let devices: [&dyn Device; 2] = [&Cpu::new(), &Reference];
//! assert_eq!(op.quantized_on(devices[0])?, op.quantized_on(devices[1])?);
//! # Ok::<(), mxcast::Error>(())
//! ```

mod device;
mod op;
mod output;

#[cfg(feature = "gpu")]
pub(crate) use device::Allocation;
pub use device::{Buffer, Device};
pub use op::Op;
pub use output::{Extent, Output};

pub use crate::request::index::{IndexKind, Indices};
pub use crate::request::linear::Layer;
pub use crate::request::memory::{Memory, MemoryMut, Role};
pub use crate::request::tensor::Tensor;
