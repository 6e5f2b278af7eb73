//! Scaling a block's values by its scale.

use crate::abi::Constants;
use crate::device::isa::arithmetic::{fma, mul_toward_zero, negate};
use crate::device::unroll::OCTET;
use crate::f32_bits::{EXPONENT, MANTISSA, NAN};
use crate::scaler::Method;

/// What a block's values are scaled with: a factor, and then, if the scheme divides, a divisor.
///
/// A divisor is clamped between 2 and 4, and the factor is the power of two that makes up for that. No
/// step of the division can then overflow, or underflow where it could change a code.
#[derive(Clone, Copy, Default)]
pub struct Operand {
    /// NaN for a NaN block.
    pub factor: f32,
    pub divisor: f32,
    pub reciprocal: f32,
}

impl Operand {
    #[inline(always)]
    pub fn new(constants: &Constants, scale: u32, global: f32) -> Self {
        let scaler = constants.scaler(0);
        let operand = scaler.operand_on(constants, scale, global);
        if !scaler.divides() {
            return Self { factor: operand, ..Self::default() };
        }
        // The limits on scales leave an operand normal or Inf, whose factor is zero.
        let bits = operand.to_bits();
        let factor = if operand.is_nan() { NAN } else { EXPONENT - (bits & EXPONENT) };
        let divisor = f32::from_bits(bits & MANTISSA | 2_f32.to_bits());
        Self { factor: f32::from_bits(factor), divisor, reciprocal: 1.0 / divisor }
    }

    /// Scales finite values. A quotient that overflows comes out above 2^125 instead.
    #[inline(always)]
    pub fn apply(self, constants: &Constants, values: [f32; OCTET]) -> [f32; OCTET] {
        if constants.method == Method::Reciprocal {
            // See `Scaler::zero`.
            return values.map(|value| fma(value, self.factor, 0.0));
        } else if !constants.scaler(0).divides() {
            return values.map(|value| value * self.factor);
        }
        values.map(|value| {
            quotient(mul_toward_zero(value, self.factor), self.divisor, self.reciprocal)
        })
    }
}

/// With a correctly rounded reciprocal, one correction by the remainder gives the correctly rounded
/// quotient (Markstein), if no step overflows or underflows. Taking it as an excess keeps the sign of -0.
#[inline(always)]
pub fn quotient(dividend: f32, divisor: f32, reciprocal: f32) -> f32 {
    let estimate = dividend * reciprocal;
    fma(fma(estimate, divisor, negate(dividend)), negate(reciprocal), estimate)
}
