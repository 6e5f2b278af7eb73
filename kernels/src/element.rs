//! One element to its code and back.
//!
//! Scaling multiplies in `f32`. That is exact unless it overflows, which saturates either way, or
//! lands below 2^-126, which is far below half of any format's smallest value.

use crate::f32_bits::{BIAS, EXPONENT, MANTISSA_BITS, NAN, SIGN, power_of_two};
use crate::format::Encoding;
use crate::{Format, Scale};

impl Format {
    /// The code nearest to `value / scale`, ties to even. Overflow and Inf saturate.
    ///
    /// A NaN value or scale gives the format's NaN. FP6 and FP4 have none and give their largest
    /// value; [`Format::MXINT8`] gives zero.
    #[inline(always)]
    pub fn encode(self, value: f32, scale: Scale) -> u8 {
        if value.is_nan() || scale.is_nan() {
            return if self.is_integer() { 0 } else { self.magnitude_mask() as u8 };
        }
        self.round(value * scale.recip().finite_value()) as u8
    }

    /// The value of `code` times `scale`. Only the low [`bits`](Self::bits) of `code` are read.
    ///
    /// Overflow gives Inf, and every NaN has the bits `0x7fff_ffff`.
    #[inline(always)]
    pub fn decode(self, code: u8, scale: Scale) -> f32 {
        f32::from_bits(self.decode_to_bits(code.into(), scale))
    }

    /// [`Self::decode`] as an integer, which a GPU cannot mistake for just any NaN.
    #[inline(always)]
    pub(crate) fn decode_to_bits(self, code: u32, scale: Scale) -> u32 {
        let past_max = (code & self.magnitude_mask()).saturating_sub(self.max_code().into());
        if past_max == 0 && !scale.is_nan() {
            (self.finite_value(code) * scale.finite_value()).to_bits()
        } else if past_max == 1 && self.encoding == Encoding::Ieee && !scale.is_nan() {
            (code << (32 - self.bits())) & SIGN | EXPONENT
        } else {
            NAN
        }
    }

    /// The code nearest to a value that is already scaled and is not NaN.
    #[inline(always)]
    pub(crate) fn round(self, scaled: f32) -> u32 {
        if self.is_integer() {
            // The sum's last bit is worth one step, so the addition rounds; the magic number's
            // half keeps a negative sum in the same binade, where its low byte is two's complement.
            let magic = 1.5 * power_of_two(self.dropped_bits() as i32);
            return (scaled.max(-2.0).min(self.max()) + magic).to_bits() & 0xff;
        }
        let magnitude = scaled.abs().min(self.max());
        let min_normal = self.min_normal().to_bits();
        // Subnormal codes are as far apart as those of the lowest normal binade.
        let binade = (magnitude.to_bits() & EXPONENT).max(min_normal);
        // The magic number's last bit is worth one step of that binade, so the addition rounds to
        // nearest even and leaves the count of steps, hidden bit included, in the low bits.
        let magic = binade + (self.dropped_bits() << MANTISSA_BITS);
        let steps = (magnitude + f32::from_bits(magic)).to_bits() - magic;
        // The hidden bit adds one to the exponent field, and so does rounding up to the next binade.
        let code = steps + ((binade - min_normal) >> self.dropped_bits());
        code | (scaled.to_bits() & SIGN) >> (32 - self.bits())
    }

    /// The value of the finite code in the low bits of `code`; higher bits are ignored.
    #[inline(always)]
    pub(crate) fn finite_value(self, code: u32) -> f32 {
        if self.is_integer() {
            return f32::from(code as i8) * power_of_two(-(self.mantissa_bits as i32));
        }
        // With its fields in an f32's, a code reads as its value times 2^(bias - 127), subnormals
        // too. The arithmetic shift keeps the sign on top while it moves the rest.
        let spread = (code << (32 - self.bits())) as i32 >> (8 - self.exponent_bits);
        let placed = spread as u32 & (SIGN | self.magnitude_mask() << self.dropped_bits());
        f32::from_bits(placed) * power_of_two((BIAS - self.bias) as i32)
    }
}
