//! An `f32` to any narrow format, with any option, in 32-bit integers and with no branch.

use core::hint::select_unpredictable;

use crate::f32_bits::{BIAS, EXPONENT, MANTISSA, MANTISSA_BITS, SIGN};
use crate::spec::Spec;
use crate::{Codec, Overflow, Rounding, Scale, Seed};

/// A [`Codec`] of a narrow format, as the constants that a loop or a kernel needs.
///
/// Every rounding is an addition to the 32-bit fraction of a step: the higher code wins on a carry.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Encoder {
    /// The format.
    pub spec: Spec,
    /// The stream, if `is_stochastic`.
    pub seed: Seed,
    /// 1 or 0.
    pub is_stochastic: u32,
    /// The scale's byte.
    pub scale: u32,
    /// The `f32` exponent field at which the format's normal values start, under the scale.
    pub lowest_field: i32,
    /// The longest shift of a significand. Rounding up must keep a last bit of any.
    pub longest_shift: i32,
    /// What is added when there is no random word.
    pub addend: u32,
    /// 1 if an odd count of steps adds one more, which makes a tie go to even.
    pub tie_mask: u32,
    /// The magnitude that a finite value is clamped to.
    pub finite_ceiling: u32,
    /// The magnitude that Inf gives.
    pub ceiling: u32,
}

impl Encoder {
    /// The format must be narrow.
    #[inline(always)]
    pub const fn new(codec: Codec) -> Self {
        let spec = codec.format.spec();
        let (addend, tie_mask, finite_overflow) = match codec.rounding {
            Rounding::NearestEven => (u32::MAX / 2, 1, codec.overflow),
            Rounding::TowardZero => (0, 0, Overflow::Saturate),
            Rounding::Up => (u32::MAX, 0, codec.overflow),
            Rounding::Stochastic(_) => (0, 0, codec.overflow),
        };
        Self {
            spec,
            seed: if let Rounding::Stochastic(seed) = codec.rounding { seed } else { Seed::new(0) },
            is_stochastic: matches!(codec.rounding, Rounding::Stochastic(_)) as u32,
            scale: codec.scale.to_bits() as u32,
            lowest_field: spec.lowest_field() - spec.bias + codec.scale.exponent() as i32 + BIAS,
            longest_shift: if matches!(codec.rounding, Rounding::Up) {
                32 + MANTISSA_BITS as i32
            } else {
                63
            },
            addend,
            tie_mask,
            finite_ceiling: spec.ceiling(finite_overflow) as u32,
            ceiling: spec.ceiling(codec.overflow) as u32,
        }
    }

    /// The scale.
    #[inline(always)]
    pub const fn scale(&self) -> Scale {
        Scale::from_bits(self.scale as u8)
    }

    /// The stream, if rounding is stochastic.
    #[inline(always)]
    pub const fn stream(&self) -> Option<Seed> {
        if self.is_stochastic == 0 { None } else { Some(self.seed) }
    }

    /// 1 if the lowest code is normal rather than zero, so that it takes one step to reach it.
    #[inline(always)]
    pub const fn missing_zero(&self) -> u32 {
        1 - self.spec.lowest_field() as u32
    }

    /// [`Self::encode`] in a few steps, and whether they apply: to zero, and to a finite value that is
    /// normal before and after scaling. Its bits less a constant are then its code and the fraction.
    #[cfg(mxcast_ptx)]
    #[inline(always)]
    pub(crate) fn encode_normal(&self, bits: u32, addend: u32) -> (u32, bool) {
        let (magnitude, dropped) = (bits & !SIGN, self.spec.dropped_bits());
        let lowest = (self.lowest_field.max(1) as u32) << MANTISSA_BITS;
        let applies = (magnitude == 0) | (lowest..EXPONENT).contains(&magnitude);
        let tie = (magnitude | 1 << MANTISSA_BITS) >> dropped & self.tie_mask;
        let rebased = magnitude.wrapping_add_signed((1 - self.lowest_field) << MANTISSA_BITS);
        let rounded = rebased.wrapping_add((addend >> (32 - dropped)) + tie) >> dropped;
        let code = if magnitude == 0 { 0 } else { rounded.wrapping_sub(self.missing_zero()) };
        let code = self.spec.finish(bits & SIGN != 0, code.into(), self.finite_ceiling.into());
        (code as u32, applies & !self.scale().is_nan())
    }

    /// The code of the `f32` with these bits. `random` counts only if rounding is stochastic.
    #[inline(always)]
    pub fn encode(&self, bits: u32, random: u32) -> u32 {
        let magnitude = bits & !SIGN;
        // A subnormal's bits count units of 2^-149, so converting them normalizes it.
        let converted = (magnitude as f32).to_bits() as i32 - (149 << MANTISSA_BITS);
        let normalized = select_unpredictable(magnitude <= MANTISSA, converted, magnitude as i32);
        let significand = normalized as u32 & MANTISSA | u32::from(magnitude != 0) << MANTISSA_BITS;
        let binades_up = (normalized >> MANTISSA_BITS) - self.lowest_field;
        let shift = (self.spec.dropped_bits() as i32 - binades_up.min(0)).min(self.longest_shift);

        let fixed_point = u64::from(significand) << 32 >> shift;
        let addend = if self.is_stochastic == 0 { self.addend } else { random };
        let addend = addend + ((fixed_point >> 32) as u32 & self.tie_mask);
        let steps = ((fixed_point + u64::from(addend)) >> 32) as u32;
        let code = (((binades_up.max(0) as u32) << self.spec.mantissa_bits) + steps)
            .saturating_sub(self.missing_zero());

        let code = select_unpredictable(magnitude == EXPONENT, u32::MAX, code);
        let ceiling =
            select_unpredictable(magnitude == EXPONENT, self.ceiling, self.finite_ceiling);
        let code = self.spec.finish(bits & SIGN != 0, code.into(), ceiling.into());
        let is_nan = (magnitude > EXPONENT) | self.scale().is_nan();
        select_unpredictable(is_nan, self.spec.nan_code(), code) as u32
    }
}
