//! The steps of NVFP4's formulas for scales, in the fewest instructions.

use super::operand::quotient;
use crate::abi::{Constants, FloatType, Generation};
use crate::device::isa::convert::{f16_to_f32, from_e4m3x2, to_e4m3x2};
use crate::f32_bits::{EXPONENT, MANTISSA};
use crate::scaler::{ScaleArithmetic, Software};

impl ScaleArithmetic for &Constants {
    /// A subnormal sixth comes out wrong only if it is a tie, for which `amax` must be an odd multiple
    /// of 2^-149. No 16-bit value is.
    #[inline(always)]
    fn sixth(self, amax: f32) -> f32 {
        if self.values == FloatType::F32 { Software.sixth(amax) } else { self.normal_sixth(amax) }
    }

    /// The remainder is a small multiple of the quotient's last bit, so it is exact even if subnormal.
    #[inline(always)]
    fn normal_sixth(self, amax: f32) -> f32 {
        quotient(amax, 6.0, 1.0 / 6.0)
    }

    /// This divides by the global scale's significand, whose reciprocal a lane then needs only once, and
    /// then by its power of two. The limits keep that from underflowing.
    #[inline(always)]
    fn over_held_global(self, value: f32, global: f32) -> f32 {
        let (bits, one) = (global.to_bits(), 1_f32.to_bits());
        let significand = f32::from_bits(bits & MANTISSA | one);
        quotient(value, significand, 1.0 / significand)
            * f32::from_bits((2 * one).wrapping_sub(bits & EXPONENT))
    }

    #[inline(always)]
    fn e4m3_code(self, value: f32) -> u32 {
        match self.generation >= Generation::Ada {
            true => to_e4m3x2(0.0, value).into(),
            false => Software.e4m3_code(value),
        }
    }

    #[inline(always)]
    fn e4m3_value(self, code: u32) -> f32 {
        match self.generation >= Generation::Ada {
            true => f16_to_f32(from_e4m3x2(code as u16) as u16),
            false => Software.e4m3_value(code),
        }
    }
}
