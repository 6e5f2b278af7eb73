//! The wide types that tensors are converted from and to.

use half::{bf16, f16};

use crate::FloatType;

/// `f32`, [`f16`](struct@f16) or [`bf16`].
pub trait Value: Copy + Default + Send + Sync + bytemuck::Pod + Into<f32> + Sealed {
    /// Which of the three this is.
    const TYPE: FloatType;
}

pub trait Sealed {}

macro_rules! values {
    ($($type:ty => $name:ident),+) => {$(
        impl Sealed for $type {}

        impl Value for $type {
            const TYPE: FloatType = FloatType::$name;
        }
    )+};
}

values!(f32 => F32, f16 => F16, bf16 => Bf16);
