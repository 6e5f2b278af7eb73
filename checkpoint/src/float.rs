//! The types that tensors are quantized from, and decoded to.

use std::cmp::Ordering;
use std::fmt;

use fearless_simd::{Level, dispatch};
use half::slice::HalfFloatSliceExt;
use mxcast::{Value, bf16, f16};
use serde::{Deserialize, Serialize};

use crate::Dtype;

/// A type that tensors are quantized from, and decoded to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FloatType {
    /// IEEE single precision.
    #[serde(alias = "float32", alias = "fp32")]
    F32,
    /// IEEE half precision.
    #[serde(alias = "float16", alias = "fp16")]
    F16,
    /// The upper half of an `f32`.
    #[serde(alias = "bfloat16")]
    Bf16,
}

impl FloatType {
    pub(crate) fn of(dtype: Dtype) -> Option<Self> {
        [Self::F32, Self::F16, Self::Bf16].into_iter().find(|float| float.dtype() == dtype)
    }

    /// The same type, as a header names it.
    pub fn dtype(self) -> Dtype {
        match self {
            Self::F32 => Dtype::F32,
            Self::F16 => Dtype::F16,
            Self::Bf16 => Dtype::BF16,
        }
    }

    /// Whether a value is finite once it is rounded to this type.
    pub(crate) fn holds(self, value: f32) -> bool {
        match self {
            Self::F32 => value.is_finite(),
            Self::F16 => f16::from_f32(value).is_finite(),
            Self::Bf16 => bf16::from_f32(value).is_finite(),
        }
    }

    pub(crate) fn count_infinities(self, bytes: &[u8]) -> usize {
        self.count_non_finite_where(bytes, Ordering::is_eq)
    }

    pub(crate) fn count_non_finite(self, bytes: &[u8]) -> usize {
        self.count_non_finite_where(bytes, Ordering::is_ge)
    }

    /// Counts by how a magnitude's bits compare with Inf's; a NaN's are greater. The usual answer is
    /// zero, which the largest magnitude shows at the speed of the cache.
    fn count_non_finite_where(self, bytes: &[u8], counts: fn(Ordering) -> bool) -> usize {
        #[inline(always)]
        fn count<Bits: Copy + Ord + Default>(
            magnitudes: impl Iterator<Item = Bits> + Clone,
            infinity: Bits,
            counts: fn(Ordering) -> bool,
        ) -> usize {
            if magnitudes.clone().fold(Bits::default(), Bits::max) < infinity {
                return 0;
            }
            magnitudes.filter(|magnitude| counts(magnitude.cmp(&infinity))).count()
        }
        let halves = bytes.as_chunks().0.iter().map(|&half| u16::from_le_bytes(half) & 0x7fff);
        let words = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word) & 0x7fff_ffff);
        dispatch!(Level::new(), _simd => match self {
            Self::F32 => count(words, f32::INFINITY.to_bits(), counts),
            Self::F16 => count(halves, f16::INFINITY.to_bits(), counts),
            Self::Bf16 => count(halves, bf16::INFINITY.to_bits(), counts),
        })
    }
}

impl fmt::Display for FloatType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.dtype().to_string().to_lowercase())
    }
}

/// Calls a generic function or method with the type that a [`FloatType`] names.
macro_rules! with_float {
    ($float:expr, $($function:ident).+ ($($argument:expr),*)) => {
        match $float {
            $crate::float::FloatType::F32 => $($function).+::<f32>($($argument),*),
            $crate::float::FloatType::F16 => $($function).+::<mxcast::f16>($($argument),*),
            $crate::float::FloatType::Bf16 => $($function).+::<mxcast::bf16>($($argument),*),
        }
    };
}
pub(crate) use with_float;

/// A type that widens exactly to `f32`.
pub trait Float: Value {
    /// Fills the start of `wide`, and returns that.
    fn widen<'a>(values: &[Self], wide: &'a mut [f32]) -> &'a [f32];
}

impl Float for f32 {
    fn widen<'a>(values: &[Self], wide: &'a mut [f32]) -> &'a [f32] {
        wide[..values.len()].copy_from_slice(values);
        &wide[..values.len()]
    }
}

impl Float for f16 {
    fn widen<'a>(values: &[Self], wide: &'a mut [f32]) -> &'a [f32] {
        values.convert_to_f32_slice(&mut wide[..values.len()]);
        &wide[..values.len()]
    }
}

impl Float for bf16 {
    #[inline(always)]
    fn widen<'a>(values: &[Self], wide: &'a mut [f32]) -> &'a [f32] {
        for (wide, value) in wide.iter_mut().zip(values) {
            *wide = f32::from_bits(u32::from(value.to_bits()) << 16);
        }
        &wide[..values.len()]
    }
}
