//! A number type for each narrow format, in the manner of the `half` crate.
//!
//! All are aliases of [`Number`], whose page lists the methods. A type has only the operations that
//! its format gives a meaning to.
//!
//! ```
//! use mxcast_kernels::number::{f4e2m1, f8e4m3fn, i4};
//!
//! const THIRD: f8e4m3fn = f8e4m3fn::from_f32(1.0 / 3.0);
//! assert_eq!(THIRD.to_string(), "0.34375");
//! assert!((f8e4m3fn::MAX + f8e4m3fn::MAX).is_nan());
//! assert_eq!("2.5".parse::<f4e2m1>()?.to_f32(), 2.0);
//! assert_eq!(i4::MIN.abs().to_i8(), 7);
//! # Ok::<(), mxcast_kernels::CodecError>(())
//! ```
//!
//! ```compile_fail
//! let _ = -mxcast_kernels::number::f8e8m0fnu::ONE; // it has no sign
//! ```

mod arithmetic;
mod formats;
mod interop;
mod text;

use core::cmp::Ordering;
use core::num::FpCategory;

pub use formats::{
    E2m1, E2m3, E3m2, E4m3fn, E4m3fnuz, E5m2, E5m2fnuz, E5m3fnu, E8m0fnu, Float, HasInfinity,
    HasNan, HasZero, Int4, Integer, Narrow, Signed, Subtract, Tf32, Uint4, f4e2m1, f6e2m3, f6e3m2,
    f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f8e5m3fnu, f8e8m0fnu, i4, tf32, u4,
};

use crate::exact::{Exact, Magnitude};
use crate::spec::Spec;
use crate::{Codec, Format, Overflow, Rounding, Scale, Wide};

/// One number in the format `F`.
///
/// It takes a byte, with the code in the low bits; tf32 takes four, as an `f32` does. Unused bits are
/// ignored. Conversions and arithmetic round once, to nearest even, and do not saturate unless the
/// format has neither Inf nor NaN. [`Codec`] has the other options.
#[repr(transparent)]
pub struct Number<F: Narrow>(F::Bits);

impl<F: Narrow> Clone for Number<F> {
    #[inline]
    fn clone(&self) -> Self {
        *self
    }
}

impl<F: Narrow> Copy for Number<F> {}

/// Lets `const` code, which cannot call trait methods, read and write `F::Bits`.
#[repr(C)]
union Storage<Bits: Copy> {
    bits: Bits,
    byte: u8,
    word: u32,
}

impl<F: Narrow> Number<F> {
    const SPEC: Spec = F::FORMAT.spec();
    const CODEC: Codec = Codec {
        format: F::FORMAT,
        scale: Scale::ONE,
        overflow: Overflow::NonFinite,
        rounding: Rounding::NearestEven,
    };
    const IS_BYTE: bool = size_of::<F::Bits>() == 1;
    const PADDING: u32 = F::FORMAT.storage_bits() - F::FORMAT.bits();

    /// The format.
    pub const FORMAT: Format = F::FORMAT;
    /// One.
    pub const ONE: Self = Self::from_f32(1.0);
    /// The largest finite value.
    pub const MAX: Self = Self::from_code(Self::SPEC.max_code);
    /// The lowest finite value.
    pub const MIN: Self = Self::from_code(Self::SPEC.finish(
        true,
        if F::FORMAT.is_signed() { u64::MAX } else { 0 },
        Self::SPEC.max_code,
    ));

    #[inline(always)]
    const fn from_code(code: u64) -> Self {
        let storage = if Self::IS_BYTE {
            Storage { byte: code as u8 }
        } else {
            Storage { word: (code as u32) << Self::PADDING }
        };
        // SAFETY: `Narrow` is sealed and its `Bits` is `u8` or `u32`, whichever was just written.
        Self(unsafe { storage.bits })
    }

    #[inline(always)]
    const fn code(self) -> u64 {
        let storage = Storage { bits: self.0 };
        // SAFETY: `Narrow` is sealed and its `Bits` is `u8` or `u32`, whichever is read.
        let stored = unsafe { if Self::IS_BYTE { storage.byte as u32 } else { storage.word } };
        (stored >> Self::PADDING) as u64 & Self::SPEC.code_mask()
    }

    #[inline(always)]
    const fn exact(self) -> Exact {
        Exact::of(Self::SPEC, self.code())
    }

    /// The number with these bits.
    #[inline]
    pub const fn from_bits(bits: F::Bits) -> Self {
        Self(bits)
    }

    /// The bits, with unused ones zero.
    #[inline]
    pub const fn to_bits(self) -> F::Bits {
        Self::from_code(self.code()).0
    }

    /// The nearest number. A format with no sign drops it, except that uint4 gives zero.
    #[inline]
    pub const fn from_f32(value: f32) -> Self {
        Self::from_code(Self::CODEC.encode_from(Format::F32, value.to_bits() as u64))
    }

    /// [`from_f32`](Self::from_f32) for an `f64`, with no detour through `f32`.
    #[inline]
    pub const fn from_f64(value: f64) -> Self {
        Self::from_code(Self::CODEC.encode(value))
    }

    /// [`from_f32`](Self::from_f32), but overflow and Inf give the largest finite magnitude.
    #[inline]
    pub const fn from_f32_saturating(value: f32) -> Self {
        Self::from_code(
            Self::CODEC
                .overflow(Overflow::Saturate)
                .encode_from(Format::F32, value.to_bits() as u64),
        )
    }

    /// [`from_f32`](Self::from_f32) for any wide type.
    #[inline]
    pub fn from_wide(value: impl Wide) -> Self {
        Self::from_f32(value.into())
    }

    /// The exact value.
    #[inline]
    pub const fn to_f32(self) -> f32 {
        f32::from_bits(Self::CODEC.decode_to(Format::F32, self.code()) as u32)
    }

    /// The exact value.
    #[inline]
    pub const fn to_f64(self) -> f64 {
        Self::CODEC.decode(self.code())
    }

    /// The nearest value of a wide type.
    #[inline]
    pub fn to_wide<T: Wide>(self) -> T {
        T::narrow(Self::SPEC.decode(self.code() as u32, Scale::ONE))
    }
}

impl<F: HasZero> Number<F> {
    /// Zero.
    pub const ZERO: Self = Self::from_code(0);
}

impl<F: HasNan> Number<F> {
    /// The NaN that every operation produces.
    pub const NAN: Self = Self::from_code(Self::SPEC.nan_code());
}

impl<F: HasInfinity> Number<F> {
    /// Positive infinity.
    pub const INFINITY: Self = Self::from_f32(f32::INFINITY);
    /// Negative infinity.
    pub const NEG_INFINITY: Self = Self::from_f32(f32::NEG_INFINITY);
}

impl<F: Float + HasZero> Number<F> {
    /// The smallest positive value.
    pub const MIN_POSITIVE_SUBNORMAL: Self = Self::from_code(1);
}

impl<F: Float> Number<F> {
    /// The smallest positive normal value.
    pub const MIN_POSITIVE: Self = Self::from_f64(F::FORMAT.min_normal());
    /// The distance from one to the next larger number.
    pub const EPSILON: Self = Self::from_f32(1.0 / (1 << Self::SPEC.mantissa_bits) as f32);

    /// The kind of value.
    #[inline]
    pub const fn classify(self) -> FpCategory {
        match self.exact().magnitude {
            Magnitude::Nan => FpCategory::Nan,
            Magnitude::Infinite => FpCategory::Infinite,
            Magnitude::Zero => FpCategory::Zero,
            Magnitude::Finite { significand, .. }
                if significand >> Self::SPEC.mantissa_bits == 0 =>
            {
                FpCategory::Subnormal
            }
            Magnitude::Finite { .. } => FpCategory::Normal,
        }
    }

    /// Whether this is NaN.
    #[inline]
    pub const fn is_nan(self) -> bool {
        matches!(self.classify(), FpCategory::Nan)
    }

    /// Whether this is Inf, of either sign.
    #[inline]
    pub const fn is_infinite(self) -> bool {
        matches!(self.classify(), FpCategory::Infinite)
    }

    /// Whether this is neither NaN nor Inf.
    #[inline]
    pub const fn is_finite(self) -> bool {
        !self.is_nan() && !self.is_infinite()
    }

    /// Whether this is subnormal.
    #[inline]
    pub const fn is_subnormal(self) -> bool {
        matches!(self.classify(), FpCategory::Subnormal)
    }

    /// Whether this is finite, and neither zero nor subnormal.
    #[inline]
    pub const fn is_normal(self) -> bool {
        matches!(self.classify(), FpCategory::Normal)
    }

    /// A total order, for sorting: -0 is below +0, and every NaN is equal and above Inf.
    #[inline]
    pub fn total_cmp(&self, other: &Self) -> Ordering {
        let key = |number: &Self| number.to_wide::<f32>();
        key(self).total_cmp(&key(other))
    }
}

impl<F: Float + Signed> Number<F> {
    /// Whether the sign bit is set, as it is in -0 and in some NaNs.
    #[inline]
    pub const fn is_sign_negative(self) -> bool {
        self.exact().negative
    }

    /// Whether the sign bit is clear.
    #[inline]
    pub const fn is_sign_positive(self) -> bool {
        !self.is_sign_negative()
    }
}

impl<F: Integer> Number<F> {
    /// The number, if it is in range.
    #[inline]
    pub const fn new(value: i8) -> Option<Self> {
        let nearest = Self::from_f32(value as f32);
        if nearest.to_i8() == value { Some(nearest) } else { None }
    }

    /// The value.
    #[inline]
    pub const fn to_i8(self) -> i8 {
        self.code() as i8 - 2 * (self.code() & Self::SPEC.sign_mask()) as i8
    }
}

impl<F: HasZero> Default for Number<F> {
    #[inline]
    fn default() -> Self {
        Self::ZERO
    }
}

impl<F: Narrow> PartialEq for Number<F> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.to_wide::<f32>() == other.to_wide::<f32>()
    }
}

impl<F: Narrow> PartialOrd for Number<F> {
    #[inline]
    #[allow(clippy::non_canonical_partial_ord_impl, reason = "only the integers are `Ord`")]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.to_wide::<f32>().partial_cmp(&other.to_wide())
    }
}

impl<F: Integer> Eq for Number<F> {}

impl<F: Integer> Ord for Number<F> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.to_i8().cmp(&other.to_i8())
    }
}

impl<F: Integer> core::hash::Hash for Number<F> {
    #[inline]
    fn hash<H: core::hash::Hasher>(&self, state: &mut H) {
        self.to_i8().hash(state);
    }
}

impl<F: Narrow> From<Number<F>> for f32 {
    #[inline]
    fn from(number: Number<F>) -> Self {
        number.to_f32()
    }
}

impl<F: Narrow> From<Number<F>> for f64 {
    #[inline]
    fn from(number: Number<F>) -> Self {
        number.to_f64()
    }
}
