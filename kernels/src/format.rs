//! The table of formats.

use crate::Codec;
use crate::names::named;
use crate::spec::{Encoding, Spec};

/// A number format.
///
/// In a name, `fn` means that there is no Inf, `uz` no negative zero, and `u` no sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// OCP FP8 up to 448, with NaN.
    E4m3fn,
    /// OCP FP8 up to 57344, with NaN and Inf.
    E5m2,
    /// FP8 up to 240, whose code for -0 is NaN.
    E4m3fnuz,
    /// FP8 up to 57344, whose code for -0 is NaN.
    E5m2fnuz,
    /// OCP FP6 up to 7.5.
    E2m3,
    /// OCP FP6 up to 28.
    E3m2,
    /// OCP FP4 up to 6.
    E2m1,
    /// The scale type of MX: powers of two from 2^-127 to 2^127, and NaN.
    E8m0fnu,
    /// An unsigned scale type up to 114688, with NaN.
    E5m3fnu,
    /// Integers from -8 to 7.
    Int4,
    /// Integers from 0 to 15.
    Uint4,
    /// An `f32` with ten bits of mantissa. A [`Codec`] uses its 19-bit code; in a slice it is an
    /// `f32` whose low 13 bits are zero.
    Tf32,
    /// IEEE 754 binary16.
    F16,
    /// bfloat16.
    Bf16,
    /// IEEE 754 binary32.
    F32,
    /// IEEE 754 binary64.
    F64,
}

named! { Format, "format",
    E4m3fn => "e4m3fn" | "e4m3" | "fp8" | "fp8_e4m3" | "f8_e4m3" | "float8_e4m3fn",
    E5m2 => "e5m2" | "bf8" | "fp8_e5m2" | "f8_e5m2" | "float8_e5m2",
    E4m3fnuz => "e4m3fnuz" | "float8_e4m3fnuz",
    E5m2fnuz => "e5m2fnuz" | "float8_e5m2fnuz",
    E2m3 => "e2m3" | "e2m3fn" | "fp6" | "fp6_e2m3" | "f6_e2m3" | "float6_e2m3fn",
    E3m2 => "e3m2" | "e3m2fn" | "bf6" | "fp6_e3m2" | "f6_e3m2" | "float6_e3m2fn",
    E2m1 => "e2m1" | "e2m1fn" | "fp4" | "fp4_e2m1" | "f4" | "float4_e2m1fn",
    E8m0fnu => "e8m0fnu" | "e8m0" | "ue8m0" | "f8_e8m0" | "float8_e8m0fnu",
    E5m3fnu => "e5m3fnu" | "e5m3" | "ue5m3" | "float8_e5m3fnu",
    Int4 => "int4" | "i4",
    Uint4 => "uint4" | "u4",
    Tf32 => "tf32" | "tfloat32",
    F16 => "f16" | "fp16" | "float16" | "half",
    Bf16 => "bf16" | "bfloat16",
    F32 => "f32" | "fp32" | "float32",
    F64 => "f64" | "fp64" | "float64",
}

impl Format {
    #[doc(hidden)]
    #[inline(always)]
    pub const fn spec(self) -> Spec {
        use Encoding::*;
        // Sign, exponent and mantissa bits; bias; special codes.
        match self {
            Self::E4m3fn => Spec::new([1, 4, 3], 7, FiniteOrNan),
            Self::E5m2 => Spec::new([1, 5, 2], 15, Ieee),
            Self::E4m3fnuz => Spec::new([1, 4, 3], 8, NanForNegativeZero),
            Self::E5m2fnuz => Spec::new([1, 5, 2], 16, NanForNegativeZero),
            Self::E2m3 => Spec::new([1, 2, 3], 1, Finite),
            Self::E3m2 => Spec::new([1, 3, 2], 3, Finite),
            Self::E2m1 => Spec::new([1, 2, 1], 1, Finite),
            Self::E8m0fnu => Spec::new([0, 8, 0], 127, PowerOfTwo),
            Self::E5m3fnu => Spec::new([0, 5, 3], 15, FiniteOrNan),
            Self::Int4 => Spec::new([1, 0, 3], -2, Integer),
            Self::Uint4 => Spec::new([0, 1, 3], -2, Integer),
            Self::Tf32 => Spec::new([1, 8, 10], 127, Ieee),
            Self::F16 => Spec::new([1, 5, 10], 15, Ieee),
            Self::Bf16 => Spec::new([1, 8, 7], 127, Ieee),
            Self::F32 => Spec::new([1, 8, 23], 127, Ieee),
            Self::F64 => Spec::new([1, 11, 52], 1023, Ieee),
        }
    }

    /// The width of a code.
    #[inline]
    pub const fn bits(self) -> u32 {
        self.spec().bits
    }

    /// The bits that an element takes in a slice: those of its code, except that tf32 takes 32.
    #[inline]
    pub const fn storage_bits(self) -> u32 {
        if matches!(self, Self::Tf32) { 32 } else { self.bits() }
    }

    /// Whether this is not an integer format.
    #[inline]
    pub const fn is_float(self) -> bool {
        !self.spec().is_integer()
    }

    /// The width of a float's exponent field.
    #[inline]
    pub const fn exponent_bits(self) -> Option<u32> {
        if self.is_float() { Some(self.spec().exponent_bits()) } else { None }
    }

    /// The width of a float's mantissa field.
    #[inline]
    pub const fn mantissa_bits(self) -> Option<u32> {
        if self.is_float() { Some(self.spec().mantissa_bits) } else { None }
    }

    /// The bias of a float's exponent field.
    #[inline]
    pub const fn bias(self) -> Option<i32> {
        if self.is_float() { Some(self.spec().bias) } else { None }
    }

    /// Whether this is not one of f16, bf16, f32 and f64.
    #[inline]
    pub const fn is_narrow(self) -> bool {
        !matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Whether there are negative values.
    #[inline]
    pub const fn is_signed(self) -> bool {
        self.spec().sign_bits == 1
    }

    /// Whether there is a NaN.
    #[inline]
    pub const fn has_nan(self) -> bool {
        self.spec().has_nan()
    }

    /// Whether there is an Inf.
    #[inline]
    pub const fn has_infinity(self) -> bool {
        matches!(self.spec().encoding, Encoding::Ieee)
    }

    /// The largest finite value.
    #[inline]
    pub const fn max(self) -> f64 {
        Codec::new(self).decode(self.spec().max_code)
    }

    /// The smallest positive normal value; 1 for an integer.
    #[inline]
    pub const fn min_normal(self) -> f64 {
        let spec = self.spec();
        if spec.is_integer() {
            1.0
        } else {
            Codec::new(self).decode((spec.lowest_field() as u64) << spec.mantissa_bits)
        }
    }

    /// The smallest positive value, which is normal in a format that has no subnormals.
    #[inline]
    pub const fn min_subnormal(self) -> f64 {
        Codec::new(self).decode(self.spec().lowest_field() as u64)
    }
}
