//! The wide types that tensors are converted from and to.

use half::{bf16, f16};

/// `f32`, [`f16`](struct@f16) or [`bf16`].
pub trait Value: Copy + Default + Send + Sync + bytemuck::Pod + Into<f32> + Sealed {}

/// Names a [`Value`] at run time, so that the back ends are compiled once, in this crate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    F32,
    F16,
    Bf16,
}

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

impl ValueKind {
    #[cfg(feature = "cuda")]
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
        }
    }

    /// The lowest `f32` that rounds to Inf in this type.
    pub const fn infinite_from(self) -> f32 {
        match self {
            Self::F32 => f32::INFINITY,
            Self::F16 => 65520.0,
            Self::Bf16 => f32::from_bits(0x7f7f_8000),
        }
    }

    pub const fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}
