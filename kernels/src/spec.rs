//! A format as data, and the constants that follow from it.

use crate::Overflow;

/// What a format does with its highest codes, and with zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Encoding {
    /// Every code is a finite number.
    Finite,
    /// The highest magnitude is NaN.
    FiniteOrNan,
    /// The highest exponent holds Inf and the NaNs.
    Ieee,
    /// The code of -0 is the one NaN.
    NanForNegativeZero,
    /// The highest code is NaN, and the lowest exponent is normal, so there is no zero.
    PowerOfTwo,
    /// Two's complement. Its magnitudes are those of a float's subnormals and lowest binade, so it
    /// is described as that float, and the same formulas serve.
    Integer,
}

/// The layout of a format's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Spec {
    /// The magnitude of the largest finite code.
    pub max_code: u64,
    /// The width of a code.
    pub bits: u32,
    /// 1 or 0.
    pub sign_bits: u32,
    /// The bits after the binary point.
    pub mantissa_bits: u32,
    /// What the exponent field exceeds the exponent by.
    pub bias: i32,
    /// The special codes.
    pub encoding: Encoding,
}

impl Spec {
    /// The element of MXINT8, which counts sixty-fourths.
    pub const MXINT8: Self = Self::new([1, 1, 6], 1, Encoding::Integer);

    pub(crate) const fn new(
        [sign_bits, exponent_bits, mantissa_bits]: [u32; 3],
        bias: i32,
        encoding: Encoding,
    ) -> Self {
        let non_finite_codes = match encoding {
            Encoding::Finite | Encoding::NanForNegativeZero | Encoding::Integer => 0,
            Encoding::FiniteOrNan | Encoding::PowerOfTwo => 1,
            Encoding::Ieee => 1 << mantissa_bits,
        };
        let max_code = (1 << (exponent_bits + mantissa_bits)) - 1 - non_finite_codes;
        Self {
            max_code,
            bits: sign_bits + exponent_bits + mantissa_bits,
            sign_bits,
            mantissa_bits,
            bias,
            encoding,
        }
    }

    /// Whether codes are two's complement.
    #[inline(always)]
    pub const fn is_integer(self) -> bool {
        matches!(self.encoding, Encoding::Integer)
    }

    /// Whether a negative value that rounds to zero keeps its sign.
    #[inline(always)]
    pub const fn has_negative_zero(self) -> bool {
        self.sign_bits == 1
            && !matches!(self.encoding, Encoding::NanForNegativeZero | Encoding::Integer)
    }

    /// Whether this is signed FP8, FP6 or FP4, or an integer. For these, scaling in `f32` and then
    /// rounding is rounding once: see [`crate::element`].
    #[inline(always)]
    pub const fn is_element(self) -> bool {
        self.bits <= 8 && (self.sign_bits == 1 || self.is_integer())
    }

    #[inline(always)]
    pub(crate) const fn has_nan(self) -> bool {
        !matches!(self.encoding, Encoding::Finite | Encoding::Integer)
    }

    #[inline(always)]
    pub(crate) const fn exponent_bits(self) -> u32 {
        self.bits - self.sign_bits - self.mantissa_bits
    }

    /// The exponent field of the smallest normal value.
    #[inline(always)]
    pub(crate) const fn lowest_field(self) -> i32 {
        !matches!(self.encoding, Encoding::PowerOfTwo) as i32
    }

    /// Every bit of a code.
    #[inline(always)]
    pub const fn code_mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    /// Every bit of a code but the sign.
    #[inline(always)]
    pub const fn magnitude_mask(self) -> u64 {
        self.code_mask() >> self.sign_bits
    }

    /// The sign's bit, or zero.
    #[inline(always)]
    pub const fn sign_mask(self) -> u64 {
        self.code_mask() ^ self.magnitude_mask()
    }

    /// The code that NaN is encoded as, in a format with no NaN too.
    #[inline(always)]
    pub const fn nan_code(self) -> u64 {
        let nan_for_negative_zero = matches!(self.encoding, Encoding::NanForNegativeZero);
        if self.is_integer() { 0 } else { self.magnitude_mask() + nan_for_negative_zero as u64 }
    }

    /// The magnitude that overflow gives. One past the largest is Inf or NaN wherever either exists.
    #[inline(always)]
    pub const fn ceiling(self, overflow: Overflow) -> u64 {
        self.max_code + (matches!(overflow, Overflow::NonFinite) && self.has_nan()) as u64
    }

    /// The largest magnitude of a negative integer.
    #[inline(always)]
    pub const fn negative_ceiling(self) -> u64 {
        self.sign_mask()
    }

    /// The code for a rounded magnitude, which may have overflowed.
    #[inline(always)]
    pub(crate) const fn finish(self, negative: bool, magnitude: u64, ceiling: u64) -> u64 {
        let negated = negative && self.is_integer();
        let ceiling = if negated { self.negative_ceiling() } else { ceiling };
        let magnitude = if magnitude < ceiling { magnitude } else { ceiling };
        if negated {
            magnitude.wrapping_neg() & self.code_mask()
        } else if negative && (magnitude != 0 || self.has_negative_zero()) {
            magnitude | self.sign_mask()
        } else {
            magnitude
        }
    }
}
