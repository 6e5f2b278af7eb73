//! The wide types, by name.

use std::cmp::Ordering;
use std::fmt;

use fearless_simd::{Level, dispatch};
use half::slice::HalfFloatSliceExt;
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

    /// Whether a value is finite once it is rounded to this type.
    pub fn holds(self, value: f32) -> bool {
        fn rounded<T: Float>(value: f32) -> f32 {
            T::nearest(value).into()
        }
        with_type!(self, rounded(value)).is_finite()
    }

    pub fn count_infinities(self, bytes: &[u8]) -> usize {
        self.count_non_finite_where(bytes, Ordering::is_eq)
    }

    pub fn count_non_finite(self, bytes: &[u8]) -> usize {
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

/// A wide type's conversions from and to `f32`.
pub trait Float: Value {
    fn nearest(value: f32) -> Self;

    /// Fills the start of `wide`, and returns that.
    fn widen<'a>(values: &[Self], wide: &'a mut [f32]) -> &'a [f32];
}

impl Float for f32 {
    fn nearest(value: f32) -> Self {
        value
    }

    fn widen<'a>(values: &[Self], wide: &'a mut [f32]) -> &'a [f32] {
        wide[..values.len()].copy_from_slice(values);
        &wide[..values.len()]
    }
}

impl Float for f16 {
    fn nearest(value: f32) -> Self {
        Self::from_f32(value)
    }

    fn widen<'a>(values: &[Self], wide: &'a mut [f32]) -> &'a [f32] {
        values.convert_to_f32_slice(&mut wide[..values.len()]);
        &wide[..values.len()]
    }
}

impl Float for bf16 {
    fn nearest(value: f32) -> Self {
        Self::from_f32(value)
    }

    #[inline(always)]
    fn widen<'a>(values: &[Self], wide: &'a mut [f32]) -> &'a [f32] {
        for (wide, value) in wide.iter_mut().zip(values) {
            *wide = f32::from_bits(u32::from(value.to_bits()) << 16);
        }
        &wide[..values.len()]
    }
}
