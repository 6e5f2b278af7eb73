//! From blocks' largest magnitudes, by way of their scales, to their codes.

use super::group::{Group, with_nans};
use super::reduce::{across, share_out};
use super::stochastic::{self, Halves};
use super::{GROUP, ROUNDS, ptx, scales, unrolled};
use crate::f32_bits::{EXPONENT, MANTISSA, NAN};
use crate::internal::{Method, Scaler};

/// What a block's values are scaled with: a factor, and then, if the scheme divides, a divisor.
///
/// A divisor is held between 2 and 4, and the factor is the power of two that makes up for that. No
/// step of the division can then overflow, or underflow where it could change a code.
#[derive(Clone, Copy, Default)]
pub struct Operand {
    /// NaN for a NaN block.
    factor: f32,
    divisor: f32,
    reciprocal: f32,
    /// Only a scale that the caller gave can be finite and yet meet NaN or Inf.
    pub may_be_given: bool,
}

impl Operand {
    pub fn new(scaler: &Scaler, scale: u32, global: f32) -> Self {
        let operand = scaler.operand(scale, global);
        if !scaler.divides() {
            return Self { factor: operand, ..Self::default() };
        }
        // The limits on scales leave an operand normal or Inf, whose factor is zero.
        let bits = operand.to_bits();
        let factor = if operand.is_nan() { NAN } else { EXPONENT - (bits & EXPONENT) };
        let divisor = f32::from_bits(bits & MANTISSA | 2_f32.to_bits());
        Self {
            factor: f32::from_bits(factor),
            divisor,
            reciprocal: 1.0 / divisor,
            may_be_given: scaler.method == Method::Float,
        }
    }

    /// The operands of a lane's rounds. The lanes of a block share out its rounds, and each calls
    /// `scale` with a round's number and the bits of that block's largest magnitude.
    ///
    /// # Safety
    /// The whole warp must call this.
    pub unsafe fn of_rounds<G: Group>(
        scaler: &Scaler,
        groups: &[G; ROUNDS],
        global: f32,
        scale: impl Fn(u32, u32) -> u32,
    ) -> [Self; ROUNDS] {
        let (lanes, [a, b, c, d]) = (scales::lanes(scaler), unrolled(|round| groups[round].peak()));
        // SAFETY: by the caller's promise.
        unsafe {
            let mut peaks = [share_out::<G>([a, b], 1), share_out::<G>([c, d], 1)];
            if lanes > 2 {
                peaks[0] = across(share_out::<G>(peaks, 2), 4, lanes, G::merge);
            }
            let sharers = lanes.min(ROUNDS as u32);
            let owned: [Self; 2] =
                unrolled(|turn| match turn as u32 * sharers + ptx::lane() % sharers {
                    _ if turn == 1 && lanes > 2 => Self::default(),
                    round => Self::new(scaler, scale(round, G::amax_bits(peaks[turn])), global),
                });
            unrolled(|round| {
                owned[round / sharers as usize].of_lane(scaler, round as u32 % sharers, sharers)
            })
        }
    }

    /// # Safety
    /// The whole warp must call this.
    unsafe fn of_lane(self, scaler: &Scaler, lane: u32, width: u32) -> Self {
        // SAFETY: by the caller's promise.
        let fetch =
            |part: f32| f32::from_bits(unsafe { ptx::from_lane(part.to_bits(), lane, width) });
        let factor = fetch(self.factor);
        if !scaler.divides() {
            return Self { factor, ..self };
        }
        Self { factor, divisor: fetch(self.divisor), reciprocal: fetch(self.reciprocal), ..self }
    }

    /// Scales finite values. A quotient that overflows comes out above 2^125 instead.
    pub fn apply(self, scaler: &Scaler, values: [f32; GROUP]) -> [f32; GROUP] {
        if !scaler.divides() {
            return unrolled(|index| values[index] * self.factor);
        }
        unrolled(|index| {
            // With a correctly rounded reciprocal, one correction by the remainder gives the
            // correctly rounded quotient (Markstein). Taking it as an excess keeps the sign of -0.
            let dividend = ptx::mul_toward_zero(values[index], self.factor);
            let estimate = dividend * self.reciprocal;
            let excess = ptx::fma(estimate, self.divisor, -dividend);
            ptx::fma(excess, -self.reciprocal, estimate)
        })
    }

    /// A group's packed codes, rounded stochastically if there are random `halves`.
    pub fn encode<G: Group>(self, scaler: &Scaler, group: G, halves: Option<Halves>) -> u64 {
        let (format, values) = (scaler.format, group.widen());
        let mut codes = match halves {
            Some(halves) => {
                stochastic::encode(format, self.apply(scaler, values), format.max(), halves)
            }
            None if scaler.method == Method::PowerOfTwo => group.encode(format, self.factor),
            None => self.apply(scaler, values).encode(format, 1.0),
        };
        if self.may_be_given && G::amax_bits(group.peak()) >= EXPONENT {
            core::hint::cold_path();
            codes = with_nans(codes, format, |index| !values[index].is_finite());
        }
        core::hint::select_unpredictable(self.factor.is_nan(), 0, codes)
    }
}
