//! The wide types, by name.

use std::fmt;

use mxcast::{Format, Value, bf16, f16};
use mxcast_checkpoint::FloatType;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize)]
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

    pub fn of_format(format: Format) -> Option<Self> {
        Self::ALL.into_iter().find(|wide| wide.to_string() == format.name())
    }

    pub fn float_type(self) -> FloatType {
        match self {
            Self::F32 => FloatType::F32,
            Self::F16 => FloatType::F16,
            Self::Bf16 => FloatType::Bf16,
        }
    }
}

impl fmt::Display for Wide {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.float_type().fmt(f)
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

/// A wide type's conversion from `f32`.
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
