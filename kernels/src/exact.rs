//! Any format to any other with one rounding, in integers. The scalar codec and the number types
//! are built on this; bulk conversion has faster ways to the same codes.

use crate::spec::{Encoding, Spec};
use crate::{Overflow, Scale};

/// A value with its sign, and no limit on its exponent.
#[derive(Clone, Copy)]
pub struct Exact {
    pub negative: bool,
    pub magnitude: Magnitude,
}

#[derive(Clone, Copy)]
pub enum Magnitude {
    Nan,
    Infinite,
    Zero,
    /// `significand * 2^exponent`, with a significand that is not zero.
    Finite {
        significand: u64,
        exponent: i32,
    },
}

/// How a magnitude between two codes chooses.
#[derive(Clone, Copy)]
pub enum Choice {
    NearestEven,
    Lower,
    Higher,
    /// Higher if the fraction's first 32 bits and this word carry.
    Random(u32),
}

impl Exact {
    /// The value of a code. Bits above its width are ignored.
    #[inline(always)]
    pub const fn of(spec: Spec, code: u64) -> Self {
        let negative = code & spec.sign_mask() != 0;
        let magnitude = if negative && spec.is_integer() {
            code.wrapping_neg() & spec.code_mask()
        } else {
            code & spec.magnitude_mask()
        };
        let (field, hidden_bit) =
            ((magnitude >> spec.mantissa_bits) as i32, 1 << spec.mantissa_bits);
        let (field, significand) = if field < spec.lowest_field() {
            (spec.lowest_field(), magnitude)
        } else {
            (field, magnitude & (hidden_bit - 1) | hidden_bit)
        };
        let magnitude = match spec.encoding {
            Encoding::Ieee if magnitude == spec.max_code + 1 => Magnitude::Infinite,
            Encoding::NanForNegativeZero if negative && magnitude == 0 => Magnitude::Nan,
            _ if magnitude > spec.max_code && !spec.is_integer() => Magnitude::Nan,
            _ if significand == 0 => Magnitude::Zero,
            _ => Magnitude::Finite {
                significand,
                exponent: field - spec.bias - spec.mantissa_bits as i32,
            },
        };
        Self { negative, magnitude }
    }

    #[inline(always)]
    pub const fn times(self, scale: Scale) -> Self {
        let magnitude = match self.magnitude {
            _ if scale.is_nan() => Magnitude::Nan,
            Magnitude::Finite { significand, exponent } => {
                Magnitude::Finite { significand, exponent: exponent + scale.exponent() as i32 }
            }
            other => other,
        };
        Self { magnitude, ..self }
    }

    /// The square root, with its last bit set if it is inexact, so that rounding it is rounding once.
    /// The significand must be under 2^24.
    #[inline]
    pub const fn sqrt(self) -> Self {
        let magnitude = match self.magnitude {
            Magnitude::Infinite | Magnitude::Finite { .. } if self.negative => Magnitude::Nan,
            Magnitude::Finite { significand, exponent } => {
                let shift = 38 + (exponent & 1);
                let (square, root) = (significand << shift, (significand << shift).isqrt());
                Magnitude::Finite {
                    significand: root | (root * root != square) as u64,
                    exponent: (exponent - shift) / 2,
                }
            }
            other => other,
        };
        Self { magnitude, ..self }
    }

    /// Rounds as if the exponent had no upper limit, and then deals with overflow.
    #[inline(always)]
    pub const fn encode(self, spec: Spec, choice: Choice, overflow: Overflow) -> u64 {
        let (magnitude, overflow) = match self.magnitude {
            Magnitude::Nan => return spec.nan_code(),
            Magnitude::Infinite => (u64::MAX, overflow),
            Magnitude::Zero => (0, overflow),
            Magnitude::Finite { significand, exponent } => {
                let truncates = matches!(choice, Choice::Lower);
                (
                    round(spec, significand, exponent, choice),
                    if truncates { Overflow::Saturate } else { overflow },
                )
            }
        };
        spec.finish(self.negative, magnitude, spec.ceiling(overflow))
    }
}

#[inline(always)]
const fn round(spec: Spec, significand: u64, exponent: i32, choice: Choice) -> u64 {
    // Subnormal codes are as far apart as those of the lowest normal binade.
    // `ilog2` would bring a panic into a kernel.
    let field = exponent + 63 - significand.leading_zeros() as i32 + spec.bias;
    let field = if field < spec.lowest_field() { spec.lowest_field() } else { field };
    if field as u64 > (spec.max_code >> spec.mantissa_bits) + 1 {
        return u64::MAX;
    }

    // Whole steps of that binade, hidden bit included, and the rest as a 64-bit fraction.
    let (steps, fraction) = match field - spec.bias - spec.mantissa_bits as i32 - exponent {
        dropped @ ..=0 => (significand << -dropped, 0),
        dropped @ ..64 => (significand >> dropped, significand << (64 - dropped)),
        // The last bit stands for all that is shifted out. No significand has 64 bits.
        dropped @ ..128 => (0, significand >> (dropped - 64) | 1),
        _ => (0, 1),
    };
    let higher = match choice {
        Choice::NearestEven => fraction > (1 << 63) - (steps & 1),
        Choice::Lower => false,
        Choice::Higher => fraction != 0,
        Choice::Random(word) => (fraction >> 32) + word as u64 >= 1 << 32,
    };
    // The hidden bit adds one to the exponent field, and so does rounding up to the next binade.
    (((field as u64) << spec.mantissa_bits) + steps + higher as u64)
        .saturating_sub(1 << spec.mantissa_bits)
}
