//! The wide types that tensors are converted from and to.

use half::{bf16, f16};
// Names a `Value` at run time, so that the back ends are compiled once, in this crate.
pub use mxcast_kernels::internal::ValueKind;

/// `f32`, [`f16`](struct@f16) or [`bf16`].
pub trait Value: Copy + Default + Send + Sync + bytemuck::Pod + Into<f32> + Sealed {}

pub trait Sealed {
    const KIND: ValueKind;
}

macro_rules! value {
    ($type:ty, $kind:ident) => {
        impl Value for $type {}
        impl Sealed for $type {
            const KIND: ValueKind = ValueKind::$kind;
        }
    };
}

value!(f32, F32);
value!(f16, F16);
value!(bf16, Bf16);
