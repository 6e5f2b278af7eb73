//! Floating-point formats as the PTX ISA describes them, by way of `f64`.

#[derive(Clone, Copy, PartialEq)]
pub struct Float {
    exponent_bits: u32,
    mantissa_bits: u32,
    /// How many of the highest magnitudes are Inf or NaN.
    non_finite: u64,
}

pub const F32: Float = Float { exponent_bits: 8, mantissa_bits: 23, non_finite: 1 << 23 };
pub const F16: Float = Float { exponent_bits: 5, mantissa_bits: 10, non_finite: 1 << 10 };
pub const BF16: Float = Float { exponent_bits: 8, mantissa_bits: 7, non_finite: 1 << 7 };
pub const E5M2: Float = Float { exponent_bits: 5, mantissa_bits: 2, non_finite: 1 << 2 };
pub const E4M3: Float = Float { exponent_bits: 4, mantissa_bits: 3, non_finite: 1 };
pub const E3M2: Float = Float { exponent_bits: 3, mantissa_bits: 2, non_finite: 0 };
pub const E2M3: Float = Float { exponent_bits: 2, mantissa_bits: 3, non_finite: 0 };
pub const E2M1: Float = Float { exponent_bits: 2, mantissa_bits: 1, non_finite: 0 };

fn two_to(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// Rounds a value from 0 to 2^52 to an integer. The sum's last place is worth 1, so the addition does
/// it, where `round_ties_even` would call the C library.
fn to_even(value: f64) -> f64 {
    value + two_to(52) - two_to(52)
}

impl Float {
    pub fn bits(self) -> u32 {
        1 + self.exponent_bits + self.mantissa_bits
    }

    pub fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    fn min_exponent(self) -> i64 {
        2 - (1 << (self.exponent_bits - 1))
    }

    /// The first magnitude that is not finite.
    fn limit(self) -> u64 {
        self.sign() - self.non_finite
    }

    fn has_infinity(self) -> bool {
        self.non_finite > 1
    }

    /// For a format that has Inf.
    pub fn is_nan(self, bits: u64) -> bool {
        bits & (self.sign() - 1) > self.limit()
    }

    /// A NaN whose sign and payload follow from `seed`; any code at all, if the format has no NaN.
    pub fn any_nan(self, seed: u64) -> u64 {
        let noise = (seed ^ 0x5bd1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - self.bits());
        let nan = noise | (self.limit() & (self.sign() - 1));
        if self.has_infinity() && nan & (self.sign() - 1) == self.limit() { nan | 1 } else { nan }
    }

    #[inline(always)]
    pub fn value(self, bits: u64) -> f64 {
        let magnitude = bits & (self.sign() - 1);
        if self == F32 && magnitude <= self.limit() {
            return f32::from_bits(bits as u32).into();
        }
        let (exponent, mantissa) =
            (magnitude >> self.mantissa_bits, magnitude & ((1 << self.mantissa_bits) - 1));
        let steps = if exponent == 0 { mantissa } else { mantissa + (1 << self.mantissa_bits) };
        let value = if magnitude < self.limit() {
            steps as i64 as f64
                * two_to(
                    exponent.max(1) as i64 - 1 + self.min_exponent()
                        - i64::from(self.mantissa_bits),
                )
        } else if self.has_infinity() && magnitude == self.limit() {
            f64::INFINITY
        } else {
            // The payload is kept only so that different NaNs scramble differently.
            f64::from_bits(f64::NAN.to_bits() | mantissa)
        };
        if bits & self.sign() == 0 { value } else { -value }
    }

    /// `.rn`: to nearest even, with overflow to Inf.
    #[inline(always)]
    pub fn nearest(self, value: f64) -> u64 {
        if self == F32 && !value.is_nan() {
            return (value as f32).to_bits().into();
        }
        self.round(value, to_even, self.limit())
    }

    /// `.rn.satfinite`: overflow and Inf give the largest finite value.
    pub fn nearest_finite(self, value: f64) -> u64 {
        self.round(value, to_even, self.limit() - 1)
    }

    /// `.rz`: only Inf gives Inf.
    pub fn toward_zero(self, value: f64) -> u64 {
        self.round(value, f64::trunc, self.limit() - u64::from(value.is_finite()))
    }

    /// `.rp`: up, which for a negative value is toward zero.
    pub fn upward(self, value: f64) -> u64 {
        match value > 0.0 {
            true => self.round(value, f64::ceil, self.limit()),
            false => self.toward_zero(value),
        }
    }

    #[inline(always)]
    fn round(self, value: f64, to_integer: impl Fn(f64) -> f64, ceiling: u64) -> u64 {
        if value.is_nan() {
            return self.any_nan(value.to_bits());
        }
        let magnitude = value.abs().min(two_to(200));
        let exponent = ((magnitude.to_bits() >> 52) as i64 - 1023).max(self.min_exponent());
        let steps = to_integer(magnitude * two_to(i64::from(self.mantissa_bits) - exponent));
        let code =
            (((exponent - self.min_exponent()) as u64) << self.mantissa_bits) + steps as i64 as u64;
        code.min(ceiling) | if value.is_sign_negative() { self.sign() } else { 0 }
    }
}

/// `a + b`, with its last bit set if it is inexact, so that rounding it again is rounding once.
pub fn sum_to_odd(a: f64, b: f64) -> f64 {
    let sum = a + b;
    // Knuth's two-sum gives the exact error.
    let b_part = sum - a;
    let error = (a - (sum - b_part)) + (b - b_part);
    if !sum.is_finite() || error == 0.0 || sum.to_bits() & 1 == 1 {
        sum
    } else if error > 0.0 {
        sum.next_up()
    } else {
        sum.next_down()
    }
}
