//! Each scheme's formulas for its scales. Every operation is one `f32` rounding, in this order.
//!
//! A scale is passed as its stored bits: a byte, or for scaled FP8 an `f32`'s.

use crate::f32_bits::{EXPONENT, MANTISSA, MANTISSA_BITS, NAN, power_of_two};
use crate::scale::scale_from_carry;
use crate::spec::Spec;
use crate::{Format, Scale, ScaleRule, Scheme};

/// How a scheme's scales work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Method {
    /// MX.
    PowerOfTwo,
    /// NVFP4 by torchao's convention: decoding multiplies by the global scale.
    Multiplier,
    /// NVFP4 by compressed-tensors' convention: decoding divides by the global scale.
    Divisor,
    /// NVFP4 by Transformer Engine's convention: decoding multiplies by one over the global scale.
    Reciprocal,
    /// Scaled FP8.
    Float,
}

impl Method {
    /// Whether this is one of NVFP4's conventions.
    #[inline(always)]
    pub const fn is_nvfp4(self) -> bool {
        matches!(self, Self::Multiplier | Self::Divisor | Self::Reciprocal)
    }

    /// How many scales a search tries, the default included.
    #[inline(always)]
    pub const fn candidates(self) -> u32 {
        if self.is_nvfp4() { 9 } else { 3 }
    }

    /// How many scales a weighted search tries. The plain search's come first.
    #[inline(always)]
    pub const fn weighted_candidates(self) -> u32 {
        if self.is_nvfp4() { 16 } else { 4 }
    }
}

const E4M3: Spec = Format::E4m3fn.spec();
const FP4_MAX: f32 = Format::E2m1.spec().max();
/// The largest NVFP4 value under a global scale of one.
const NVFP4_MAX: f32 = FP4_MAX * E4M3.max();
/// The code of 0.125, which compressed-tensors gives a block whose scale would be zero.
const DIVISOR_ZERO_BLOCK: u32 = 0x20;

/// A scheme and a scale rule, as the constants that a loop or a kernel needs.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Scaler {
    /// The element format.
    pub format: Spec,
    /// The scheme's method.
    pub method: Method,
    /// The MX rule: see `ScaleRule::carry`. For scaled FP8, the bits that rounding a scale up clears.
    pub carry: u32,
    /// How many scales a search tries, the default first; 0 if there is no search.
    pub candidates: u32,
    /// The lowest `f32` that is Inf in the input's type.
    pub infinite_from: f32,
}

impl Scaler {
    /// The scheme must have the rule.
    pub const fn new(scheme: Scheme, rule: ScaleRule, infinite_from: f32) -> Self {
        let candidates =
            if matches!(rule, ScaleRule::Search) { scheme.method().candidates() } else { 0 };
        let (format, method) = (scheme.element(), scheme.method());
        let carry = match (method, rule) {
            (Method::Float, ScaleRule::Rceil) => MANTISSA,
            _ => rule.carry(format),
        };
        Self { format, method, carry, candidates, infinite_from }
    }

    /// This search, weighted by each column's importance.
    #[must_use]
    pub const fn weighted(self) -> Self {
        Self { candidates: self.method.weighted_candidates(), ..self }
    }

    /// Whether there is a weighted search.
    #[inline(always)]
    pub const fn is_weighted(&self) -> bool {
        !matches!(self.method, Method::Float)
            && self.candidates == self.method.weighted_candidates()
    }

    /// The bits from which a magnitude is left out of the largest. An FP8 scale must show a NaN or
    /// Inf, but NVFP4 does so in that block's own scale.
    pub const fn ignores_from(&self) -> u32 {
        if matches!(self.method, Method::Float) { u32::MAX } else { EXPONENT }
    }

    /// NVFP4's global scale, or an FP8 scale, from the bits of a largest magnitude.
    #[inline(always)]
    pub fn float_scale(&self, amax_bits: u32) -> u32 {
        let amax = f32::from_bits(amax_bits);
        let scale = match self.method {
            Method::Multiplier => amax / NVFP4_MAX,
            Method::Divisor => 1.0 / amax * NVFP4_MAX,
            Method::Reciprocal => NVFP4_MAX / amax,
            _ => amax / self.format.max(),
        };
        match amax_bits {
            0 => 1_f32.to_bits(),
            EXPONENT.. => NAN,
            _ => self.hold(scale).to_bits(),
        }
    }

    /// NVFP4's global scale, or an FP8 scale, from a caller's value. NaN unless that is finite and positive.
    #[inline(always)]
    pub fn given_scale(&self, bits: u32) -> u32 {
        if (1..EXPONENT).contains(&bits) { self.hold(f32::from_bits(bits)).to_bits() } else { NAN }
    }

    /// Keeps a scale where no factor that is made from it can be zero or Inf. Under `rceil`, an FP8
    /// scale goes up to a power of two.
    #[inline(always)]
    fn hold(&self, scale: f32) -> f32 {
        match self.method {
            Method::Multiplier => scale.max(power_of_two(-120)),
            Method::Divisor => scale.max(f32::MIN_POSITIVE).min(power_of_two(117)),
            Method::Reciprocal => scale.max(power_of_two(-119)).min(f32::MAX),
            _ => {
                let raised = scale.max(f32::MIN_POSITIVE).to_bits() + self.carry;
                f32::from_bits(raised.min(f32::MAX.to_bits()) & !self.carry)
            }
        }
    }

    /// A block's scale before any search.
    #[inline(always)]
    pub fn default_scale(&self, amax_bits: u32, global: f32) -> u32 {
        self.default_scale_on(Software, amax_bits, global)
    }

    #[inline(always)]
    pub(crate) fn default_scale_on(
        &self,
        on: impl ScaleArithmetic,
        amax_bits: u32,
        global: f32,
    ) -> u32 {
        let amax = f32::from_bits(amax_bits);
        let code = match self.method {
            Method::PowerOfTwo => {
                return scale_from_carry(self.format, self.carry, amax_bits).to_bits().into();
            }
            Method::Float => return self.float_scale(amax_bits),
            // Under the least global scale, a subnormal sixth is still below the lowest code.
            Method::Multiplier => {
                on.e4m3_code((on.normal_sixth(amax) / global).max(E4M3.min_normal()))
            }
            Method::Divisor => match on.e4m3_code(global * on.sixth(amax)) {
                0 => DIVISOR_ZERO_BLOCK,
                code => code,
            },
            Method::Reciprocal => on.e4m3_code(amax * (global * (1.0 / FP4_MAX))),
        };
        if amax_bits >= EXPONENT || global.is_nan() { E4M3.nan_code() as u32 } else { code }
    }

    /// What decoding multiplies an element by.
    #[inline(always)]
    pub fn step(&self, scale: u32, global: f32) -> f32 {
        self.step_on(Software, scale, global)
    }

    #[inline(always)]
    pub(crate) fn step_on(&self, on: impl ScaleArithmetic, scale: u32, global: f32) -> f32 {
        match self.method {
            Method::PowerOfTwo => Scale::from_bits(scale as u8).to_f32(),
            Method::Multiplier => on.e4m3_value(scale) * global,
            Method::Divisor => on.e4m3_value(scale) / global,
            Method::Reciprocal => on.e4m3_value(scale) * (1.0 / global),
            Method::Float => f32::from_bits(scale),
        }
    }

    /// Whether encoding divides a value by its [operand](Self::operand), or multiplies.
    #[inline(always)]
    pub fn divides(&self) -> bool {
        matches!(self.method, Method::Divisor | Method::Float)
    }

    /// What encoding adds to a value that it multiplies. Transformer Engine codes -0 as 0; adding -0
    /// changes nothing.
    #[inline(always)]
    pub fn zero(&self) -> f32 {
        if self.method == Method::Reciprocal { 0.0 } else { -0.0 }
    }

    /// What encoding scales a value with. NaN for the NaN scale.
    #[inline(always)]
    pub fn operand(&self, scale: u32, global: f32) -> f32 {
        self.operand_on(Software, scale, global)
    }

    #[inline(always)]
    pub(crate) fn operand_on(&self, on: impl ScaleArithmetic, scale: u32, global: f32) -> f32 {
        match self.method {
            Method::PowerOfTwo => Scale::from_bits(scale as u8).recip().to_f32(),
            Method::Multiplier => 1.0 / global / on.e4m3_value(scale),
            Method::Divisor => on.over_held_global(on.e4m3_value(scale), global),
            Method::Reciprocal => match 1.0 / self.step_on(on, scale, global) {
                f32::INFINITY => f32::MAX,
                factor => factor,
            },
            Method::Float => f32::from_bits(scale),
        }
    }

    /// How far from the default's code a search looks in turn number `turn`: 0, -1, +1, -2, then +2
    /// to +7, and then -3 to -8.
    #[inline(always)]
    pub(crate) const fn offset(turn: u32) -> i32 {
        match turn {
            1 | 3 => -(turn.div_ceil(2) as i32),
            ..=4 => turn as i32 / 2,
            5..=9 => turn as i32 - 2,
            _ => 7 - turn as i32,
        }
    }

    /// The scale that a search tries in a turn, whether it exists, and its value in units of the
    /// default's.
    #[inline(always)]
    pub fn candidate(&self, default: u32, turn: u32) -> (u32, bool, f32) {
        let offset = Self::offset(turn);
        let scale = default.wrapping_add_signed(offset);
        if self.method == Method::PowerOfTwo {
            let nan = Scale::NAN.to_bits().into();
            (scale, scale < nan && default != nan, power_of_two(offset))
        } else {
            let finite = 1..=E4M3.max_code as u32;
            (
                scale,
                finite.contains(&scale) && finite.contains(&default),
                Software.e4m3_value(scale) / Software.e4m3_value(default),
            )
        }
    }

    /// One element's part of a candidate's error: Inf if it would decode to that. `by_default` and
    /// `by_candidate` are the element as each scale scales it.
    #[inline(always)]
    pub fn squared_error(&self, by_default: f32, by_candidate: f32, ratio: f32, step: f32) -> f32 {
        let format = self.format;
        let reaches_further = format.is_integer() && by_candidate.is_sign_negative();
        let limit = if reaches_further {
            format.value_of(format.negative_ceiling() as u32)
        } else {
            format.max()
        };
        // As in `Spec::round`, but taking the magic number off again leaves a value, not a code.
        let magnitude = by_candidate.abs().min(limit);
        let binade = (magnitude.to_bits() & EXPONENT).max(format.min_normal().to_bits());
        let magic = f32::from_bits(binade + (format.dropped_bits() << MANTISSA_BITS));
        let rounded = magnitude + magic - magic;
        let error = by_default.abs() - rounded * ratio;
        if rounded * step >= self.infinite_from { f32::INFINITY } else { error * error }
    }
}

/// The steps of NVFP4's formulas for which a GPU may have a faster way to the same scale.
pub(crate) trait ScaleArithmetic: Copy {
    /// `amax / 6`, if `amax` is finite.
    fn sixth(self, amax: f32) -> f32;
    /// `amax / 6`, which need be exact only if it is normal.
    fn normal_sixth(self, amax: f32) -> f32;
    /// An E4M3 value over a global scale that is within compressed-tensors' limits, or NaN over any.
    fn over_held_global(self, value: f32, global: f32) -> f32;
    /// The saturated E4M3 code nearest to a value that is not NaN.
    fn e4m3_code(self, value: f32) -> u32;
    /// The value of the E4M3 code in the low byte.
    fn e4m3_value(self, code: u32) -> f32;
}

/// Plain `f32` and integer arithmetic.
#[derive(Clone, Copy)]
pub(crate) struct Software;

impl ScaleArithmetic for Software {
    #[inline(always)]
    fn sixth(self, amax: f32) -> f32 {
        amax / FP4_MAX
    }

    #[inline(always)]
    fn over_held_global(self, value: f32, global: f32) -> f32 {
        value / global
    }

    #[inline(always)]
    fn normal_sixth(self, amax: f32) -> f32 {
        amax / FP4_MAX
    }

    #[inline(always)]
    fn e4m3_code(self, value: f32) -> u32 {
        E4M3.round(value, E4M3.max())
    }

    #[inline(always)]
    fn e4m3_value(self, code: u32) -> f32 {
        f32::from_bits(E4M3.decode(code, Scale::ONE))
    }
}
