//! The wide types, by name.

use std::fmt;

use mxcast::{Format, Value, bf16, f16};
use safetensors::Dtype;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Wide {
    #[value(aliases = ["float32", "fp32"])]
    F32,
    #[value(aliases = ["float16", "fp16"])]
    F16,
    #[value(alias = "bfloat16")]
    Bf16,
}

impl Wide {
    pub const ALL: [Self; 3] = [Self::F32, Self::F16, Self::Bf16];

    pub fn of(dtype: Dtype) -> Option<Self> {
        Self::ALL.into_iter().find(|wide| wide.dtype() == dtype)
    }

    pub fn of_format(format: Format) -> Option<Self> {
        Self::ALL.into_iter().find(|wide| wide.to_string() == format.name())
    }

    /// The lowest magnitude that rounds to Inf in this type.
    pub fn infinite_from(self) -> f32 {
        match self {
            Self::F32 => f32::INFINITY,
            Self::F16 => 65520.0,
            Self::Bf16 => f32::from_bits(0x7f7f_8000),
        }
    }

    /// Works on the bits, since widening each f16 would take longer than decoding it did.
    pub fn count_infinities(self, bytes: &[u8]) -> usize {
        let halves = |infinity: u16| {
            bytes
                .as_chunks()
                .0
                .iter()
                .filter(|&&half| u16::from_le_bytes(half) & 0x7fff == infinity)
                .count()
        };
        match self {
            Self::F32 => bytes
                .as_chunks()
                .0
                .iter()
                .filter(|&&word| f32::from_le_bytes(word).is_infinite())
                .count(),
            Self::F16 => halves(f16::INFINITY.to_bits()),
            Self::Bf16 => halves(bf16::INFINITY.to_bits()),
        }
    }

    pub fn dtype(self) -> Dtype {
        match self {
            Self::F32 => Dtype::F32,
            Self::F16 => Dtype::F16,
            Self::Bf16 => Dtype::BF16,
        }
    }
}

impl fmt::Display for Wide {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.dtype().to_string().to_lowercase())
    }
}

/// Calls a generic function with the type that a [`Wide`] names.
macro_rules! with_type {
    ($wide:expr, $function:ident $arguments:tt) => {
        match $wide {
            $crate::dtype::Wide::F32 => $function::<f32> $arguments,
            $crate::dtype::Wide::F16 => $function::<mxcast::f16> $arguments,
            $crate::dtype::Wide::Bf16 => $function::<mxcast::bf16> $arguments,
        }
    };
}
pub(crate) use with_type;

/// A wide type that can be made from an `f32`.
pub trait Float: Value {
    fn nearest(value: f32) -> Self;
}

impl Float for f32 {
    fn nearest(value: f32) -> Self {
        value
    }
}

impl Float for f16 {
    fn nearest(value: f32) -> Self {
        Self::from_f32(value)
    }
}

impl Float for bf16 {
    fn nearest(value: f32) -> Self {
        Self::from_f32(value)
    }
}
