//! The E8M0 scale, and the rules that choose one for a block.

use crate::f32_bits::{EXPONENT, MANTISSA, MANTISSA_BITS, NAN, SIGN};
use crate::names::named;
use crate::number::{Float, Signed};
use crate::spec::Spec;

/// An E8M0 scale: byte `b` stands for 2^(`b` - 127), and 255 for NaN. There is no zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Scale(u8);

impl Scale {
    /// The scale that changes nothing.
    pub const ONE: Self = Self(127);
    /// The scale under which every element is NaN.
    pub const NAN: Self = Self(255);
    const MAX: Self = Self(254);

    /// The scale that a stored byte stands for.
    #[inline(always)]
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits)
    }

    /// The scale 2^`exponent`; -128 gives [`Scale::NAN`].
    #[inline(always)]
    pub const fn from_exponent(exponent: i8) -> Self {
        Self((exponent as u8).wrapping_add(Self::ONE.0))
    }

    /// The inverse of [`Scale::from_exponent`].
    #[inline(always)]
    pub const fn exponent(self) -> i8 {
        self.0.wrapping_sub(Self::ONE.0) as i8
    }

    /// The byte to store.
    #[inline(always)]
    pub const fn to_bits(self) -> u8 {
        self.0
    }

    /// Whether this is [`Scale::NAN`].
    #[inline(always)]
    pub const fn is_nan(self) -> bool {
        self.0 == Self::NAN.0
    }

    /// The exact value.
    #[inline(always)]
    pub fn to_f32(self) -> f32 {
        if self.is_nan() { f32::from_bits(NAN) } else { self.finite_value() }
    }

    /// One over this scale, which is exact; NaN stays NaN.
    #[inline(always)]
    pub const fn recip(self) -> Self {
        Self(Self::MAX.0.wrapping_sub(self.0))
    }

    /// The value of a scale that is not NaN.
    #[inline(always)]
    pub(crate) fn finite_value(self) -> f32 {
        // The byte is an f32's exponent field, except that 2^-127 is the subnormal 0x0040_0000.
        f32::from_bits((u32::from(self.0) << MANTISSA_BITS).max(1 << (MANTISSA_BITS - 1)))
    }
}

/// How a block's scale is chosen.
///
/// The first four are for MX. With the block's largest magnitude as `f * 2^p` and `1 <= f < 2`, each
/// gives 2^(`p` - `emax`) or twice that, where 2^`emax` is the element's largest power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScaleRule {
    /// Never doubles, so the largest elements may saturate. This is the OCP specification's rule.
    Floor,
    /// Doubles if `f > 1`.
    Ceil,
    /// Doubles if `f`, rounded to the element's precision, is 2.
    Even,
    /// Doubles if the largest element would otherwise exceed the format's largest value. This is
    /// cuBLAS's rule.
    Rceil,
    /// For NVFP4 and scaled FP8: maps the largest magnitude to the element's largest value.
    Amax,
    /// For MX and NVFP4: tries the scales around the default one, and keeps that with the least
    /// squared error, which a matrix's importance can weigh.
    /// Any decoder reads the result.
    Search,
}

named! { ScaleRule, "scale rule",
    Floor => "floor",
    Ceil => "ceil",
    Even => "even",
    Rceil => "rceil",
    Amax => "amax",
    Search => "search",
}

impl ScaleRule {
    /// The scale for a block of `F` whose largest magnitude is `amax`; NaN if that is NaN or Inf.
    /// `None` unless this is one of the four MX rules that need no more than that.
    #[inline(always)]
    pub fn scale<F: Signed + Float>(self, amax: f32) -> Option<Scale> {
        let format = F::FORMAT.spec();
        let applies = !matches!(self, Self::Amax | Self::Search);
        applies.then_some(scale_from_carry(format, self.carry(format), amax.to_bits() & !SIGN))
    }

    /// The amount that, added to an `f32`'s bits, carries into the exponent exactly when the rule
    /// doubles: one more than `MANTISSA`, less the lowest mantissa that doubles.
    #[inline(always)]
    pub(crate) const fn carry(self, format: Spec) -> u32 {
        match self {
            Self::Floor | Self::Amax | Self::Search => 0,
            Self::Ceil => MANTISSA,
            Self::Even => 1 << (format.dropped_bits() - 1),
            Self::Rceil => MANTISSA - (format.max().to_bits() & MANTISSA),
        }
    }
}

/// [`ScaleRule::scale`] from the rule's carry and the bits of a magnitude. A NaN may have any sign.
#[inline(always)]
pub fn scale_from_carry(format: Spec, carry: u32, amax_bits: u32) -> Scale {
    let mut bits = amax_bits;
    if format.max_exponent() == 0 {
        // Only here can a subnormal amax, of 2^-127 or more, double its way to byte 1. Taking off
        // its distance to 2^-126 leaves the mantissa it would have if it were normalized.
        bits = bits.saturating_sub((MANTISSA + 1).saturating_sub(bits));
    }
    let byte = (bits.wrapping_add(carry) >> MANTISSA_BITS).saturating_sub(format.max_exponent());
    let finite = Scale(byte.min(Scale::MAX.0.into()) as u8);
    if amax_bits >= EXPONENT { Scale::NAN } else { finite }
}
