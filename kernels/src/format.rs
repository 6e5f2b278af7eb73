//! The table of element formats, and the constants that follow from each row.

use crate::f32_bits::{self, power_of_two};

/// What a format does with its sign bit and its highest codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub(crate) enum Encoding {
    /// Sign and magnitude. Every code is a finite number.
    Finite,
    /// Sign and magnitude. The highest magnitude is NaN.
    FiniteOrNan,
    /// Sign and magnitude. The highest exponent holds Inf and the NaNs.
    Ieee,
    /// A two's complement integer.
    TwosComplement,
}

/// A signed element format of at most eight bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Format {
    pub(crate) exponent_bits: u32,
    pub(crate) mantissa_bits: u32,
    pub(crate) bias: u32,
    max_code: u32,
    pub(crate) encoding: Encoding,
}

impl Format {
    /// FP8 with a largest value of 448, NaN and no Inf (`e4m3fn`).
    pub const E4M3: Self = Self::new(4, 3, 7, Encoding::FiniteOrNan);
    /// FP8 with a largest value of 57344, NaN and Inf.
    pub const E5M2: Self = Self::new(5, 2, 15, Encoding::Ieee);
    /// FP6 with a largest value of 7.5.
    pub const E2M3: Self = Self::new(2, 3, 1, Encoding::Finite);
    /// FP6 with a largest value of 28.
    pub const E3M2: Self = Self::new(3, 2, 3, Encoding::Finite);
    /// FP4 with a largest value of 6.
    pub const E2M1: Self = Self::new(2, 1, 1, Encoding::Finite);
    /// The element of MXINT8: a two's complement `i` that stands for `i / 64`.
    // Its positive codes are those of a float with one exponent bit, so the same formulas serve.
    pub const MXINT8: Self = Self::new(1, 6, 1, Encoding::TwosComplement);

    const fn new(exponent_bits: u32, mantissa_bits: u32, bias: u32, encoding: Encoding) -> Self {
        let non_finite_codes = match encoding {
            Encoding::Finite | Encoding::TwosComplement => 0,
            Encoding::FiniteOrNan => 1,
            Encoding::Ieee => 1 << mantissa_bits,
        };
        let max_code = (1 << (exponent_bits + mantissa_bits)) - 1 - non_finite_codes;
        Self { exponent_bits, mantissa_bits, bias, max_code, encoding }
    }

    /// The width of a code, sign included.
    #[inline(always)]
    pub const fn bits(self) -> u32 {
        1 + self.exponent_bits + self.mantissa_bits
    }

    /// The number of bits after the binary point.
    #[inline(always)]
    pub const fn mantissa_bits(self) -> u32 {
        self.mantissa_bits
    }

    /// Whether negative values are two's complement rather than sign and magnitude.
    #[inline(always)]
    pub const fn is_integer(self) -> bool {
        matches!(self.encoding, Encoding::TwosComplement)
    }

    /// The code of the largest finite value.
    #[inline(always)]
    pub const fn max_code(self) -> u8 {
        self.max_code as u8
    }

    /// The largest finite value.
    #[inline(always)]
    pub const fn max(self) -> f32 {
        let rebias = (f32_bits::BIAS - self.bias) << f32_bits::MANTISSA_BITS;
        f32::from_bits(((self.max_code() as u32) << self.dropped_bits()) + rebias)
    }

    /// The smallest positive normal value.
    #[inline(always)]
    pub const fn min_normal(self) -> f32 {
        power_of_two(1 - self.bias as i32)
    }

    /// The exponent of the largest finite value.
    #[inline(always)]
    pub(crate) const fn max_exponent(self) -> u32 {
        (self.max_code() as u32 >> self.mantissa_bits) - self.bias
    }

    /// Every bit of a code but the sign.
    #[inline(always)]
    pub(crate) const fn magnitude_mask(self) -> u32 {
        (1 << (self.bits() - 1)) - 1
    }

    /// How much longer an `f32`'s mantissa is.
    #[inline(always)]
    pub(crate) const fn dropped_bits(self) -> u32 {
        f32_bits::MANTISSA_BITS - self.mantissa_bits
    }
}
