//! Narrow formats by way of `f32` arithmetic, which is the fastest way where it is exact.
//!
//! Encoding is for [elements](Spec::is_element), and scales by multiplying. That is exact unless it
//! overflows, as the element then does too, or lands below 2^-126, which no rounding can tell from
//! zero. Decoding is exact for every narrow format, since an `f32` holds each of their values.

use core::hint::select_unpredictable;

use crate::Scale;
use crate::f32_bits::{BIAS, EXPONENT, MANTISSA_BITS, NAN, SIGN, power_of_two};
use crate::spec::{Encoding, Spec};

impl Spec {
    /// How much longer an `f32`'s mantissa is.
    #[inline(always)]
    pub const fn dropped_bits(self) -> u32 {
        MANTISSA_BITS - self.mantissa_bits
    }

    /// The value of an element's lowest normal code.
    #[inline(always)]
    pub const fn min_normal(self) -> f32 {
        power_of_two(1 - self.bias)
    }

    /// The value of an element's code 1.
    #[inline(always)]
    pub const fn step(self) -> f32 {
        power_of_two(1 - self.bias - self.mantissa_bits as i32)
    }

    /// The value of a magnitude, read as if it were finite. A float's must not be subnormal.
    #[inline(always)]
    pub const fn value_of(self, magnitude: u32) -> f32 {
        if self.is_integer() {
            return magnitude as f32 * self.step();
        }
        f32::from_bits(
            (magnitude << self.dropped_bits()) + (((BIAS - self.bias) as u32) << MANTISSA_BITS),
        )
    }

    /// The largest finite value.
    #[inline(always)]
    pub const fn max(self) -> f32 {
        self.value_of(self.max_code as u32)
    }

    /// The exponent of the largest finite value.
    #[inline(always)]
    pub(crate) const fn max_exponent(self) -> u32 {
        ((self.max_code as u32 >> self.mantissa_bits) as i32 - self.bias) as u32
    }

    /// The element nearest to a value that is already scaled and is not NaN. `ceiling` is the
    /// [value of](Self::value_of) the magnitude that overflow gives.
    #[inline(always)]
    pub(crate) fn round(self, scaled: f32, ceiling: f32) -> u32 {
        if self.is_integer() {
            // The sum's last bit is worth one step, so the addition rounds; the magic number's half
            // keeps a negative sum in the same binade, where its low bits are two's complement.
            let magic = 1.5 * (1 << MANTISSA_BITS) as f32 * self.step();
            let floor = -self.value_of(self.negative_ceiling() as u32);
            return (scaled.max(floor).min(ceiling) + magic).to_bits() & self.code_mask() as u32;
        }
        let magnitude = scaled.abs().min(ceiling);
        let min_normal = self.min_normal().to_bits();
        // Subnormal codes are as far apart as those of the lowest normal binade.
        let binade = (magnitude.to_bits() & EXPONENT).max(min_normal);
        // The magic number's last bit is worth one step of that binade, so the addition rounds to
        // nearest even and leaves the count of steps, hidden bit included, in the low bits.
        let magic = binade + (self.dropped_bits() << MANTISSA_BITS);
        let steps = (magnitude + f32::from_bits(magic)).to_bits() - magic;
        // The hidden bit adds one to the exponent field, and so does rounding up to the next binade.
        self.with_sign_of(scaled, steps + ((binade - min_normal) >> self.dropped_bits()))
    }

    /// Gives a signed float's magnitude the sign of `value`.
    #[inline(always)]
    pub(crate) fn with_sign_of(self, value: f32, magnitude: u32) -> u32 {
        let signed = magnitude | (value.to_bits() & SIGN) >> (32 - self.bits);
        if magnitude != 0 || self.has_negative_zero() { signed } else { 0 }
    }

    /// The bits of a narrow code's value times `scale`; higher bits of `code` are ignored. The result
    /// is an integer so that a GPU cannot mistake its NaN for just any NaN.
    #[inline(always)]
    pub fn decode(self, code: u32, scale: Scale) -> u32 {
        let code = code & self.code_mask() as u32;
        let past_max = (code & self.magnitude_mask() as u32).saturating_sub(self.max_code as u32);
        let is_infinite = past_max == 1 && self.encoding == Encoding::Ieee;
        let is_nan_zero =
            code == self.sign_mask() as u32 && self.encoding == Encoding::NanForNegativeZero;
        let value = match self.encoding {
            Encoding::PowerOfTwo => Scale::from_bits(code as u8).finite_value(),
            _ => self.finite_value(code),
        };
        let (finite, infinite) =
            ((value * scale.finite_value()).to_bits(), value.to_bits() & SIGN | EXPONENT);
        let is_nan = scale.is_nan() | is_nan_zero | (past_max > 0) & !is_infinite;
        select_unpredictable(is_nan, NAN, select_unpredictable(is_infinite, infinite, finite))
    }

    /// The value of the finite code in the low bits of `code`, in any narrow format but e8m0fnu.
    #[inline(always)]
    pub(crate) fn finite_value(self, code: u32) -> f32 {
        let on_top = code << (32 - self.bits);
        if self.is_integer() {
            let integer = if self.sign_bits == 0 {
                (on_top >> (32 - self.bits)) as i32
            } else {
                on_top as i32 >> (32 - self.bits)
            };
            return integer as f32 * self.step();
        }
        // With its fields in an f32's, a code reads as its value times 2^(bias - 127), subnormals
        // too. The arithmetic shift keeps the sign on top while it moves the rest.
        let spread = on_top as i32 >> (32 - self.bits - self.dropped_bits());
        let fields = self.sign_bits << 31 | (self.magnitude_mask() as u32) << self.dropped_bits();
        f32::from_bits(spread as u32 & fields) * power_of_two(BIAS - self.bias)
    }
}
