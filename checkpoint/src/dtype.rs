//! The types of stored elements.

use std::fmt;

use safetensors::Dtype as Safetensors;

/// The type of a plain tensor's elements. It displays as safetensors names it, such as `BF16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dtype(pub(crate) Safetensors);

impl Dtype {
    /// IEEE single precision.
    pub const F32: Self = Self(Safetensors::F32);
    /// IEEE half precision.
    pub const F16: Self = Self(Safetensors::F16);
    /// bfloat16.
    pub const BF16: Self = Self(Safetensors::BF16);
    pub(crate) const E4M3: Self = Self(Safetensors::F8_E4M3);
    pub(crate) const E5M2: Self = Self(Safetensors::F8_E5M2);
    pub(crate) const E8M0: Self = Self(Safetensors::F8_E8M0);
    pub(crate) const U8: Self = Self(Safetensors::U8);
    pub(crate) const I8: Self = Self(Safetensors::I8);
    pub(crate) const U32: Self = Self(Safetensors::U32);

    /// The width of an element.
    pub fn bits(self) -> usize {
        self.0.bitsize()
    }

    pub(crate) fn is_integer(self) -> bool {
        use Safetensors::{I8, I16, I32, I64, U8, U16, U32, U64};
        matches!(self.0, U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64)
    }

    /// FP8, FP6 or FP4.
    pub(crate) fn is_narrow_float(self) -> bool {
        self.bits() <= 8 && !self.is_integer() && self.0 != Safetensors::BOOL
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.to_string())
    }
}
