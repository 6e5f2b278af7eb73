//! Correctly rounded arithmetic.
//!
//! Operators work in `f64`. It has more than twice any narrow format's precision plus two bits, and
//! far more range, so rounding its result again gives the code nearest to the exact one.

use core::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use super::{Float, HasZero, Integer, Narrow, Number, Signed, Subtract};
use crate::exact::{Choice, Exact, Magnitude};
use crate::{Format, Overflow};

impl<F: Narrow> Number<F> {
    /// Rounds a result. Overflow can give e4m3fn's negative NaN, which is made the canonical one.
    #[inline(always)]
    const fn result(exact: Exact) -> Self {
        let rounded =
            Self::from_code(exact.encode(Self::SPEC, Choice::NearestEven, Overflow::NonFinite));
        if matches!(rounded.exact().magnitude, Magnitude::Nan) {
            Self::from_code(Self::SPEC.nan_code())
        } else {
            rounded
        }
    }

    /// An integer's result is truncated, which changes only a quotient.
    #[inline(always)]
    pub(crate) const fn result_of_f64(value: f64) -> Self {
        let exact = Exact::of(Format::F64.spec(), value.to_bits());
        if Self::SPEC.is_integer() {
            Self::from_code(exact.encode(Self::SPEC, Choice::Lower, Overflow::Saturate))
        } else {
            Self::result(exact)
        }
    }
}

macro_rules! operator {
    ($(#[$doc:meta])* $trait:ident $method:ident, $assign_trait:ident $assign:ident, $operator:tt, $bound:ident) => {
        $(#[$doc])*
        impl<F: $bound> $trait for Number<F> {
            type Output = Self;

            #[inline]
            fn $method(self, other: Self) -> Self {
                Self::result_of_f64(self.to_f64() $operator other.to_f64())
            }
        }

        impl<F: $bound> $assign_trait for Number<F> {
            #[inline]
            fn $assign(&mut self, other: Self) {
                *self = *self $operator other;
            }
        }
    };
}

operator!(Add add, AddAssign add_assign, +, HasZero);
operator!(Sub sub, SubAssign sub_assign, -, Subtract);
operator!(Mul mul, MulAssign mul_assign, *, Narrow);
operator! {
    /// Integers truncate. Their division by zero saturates, and zero over zero is zero.
    Div div, DivAssign div_assign, /, Narrow
}

impl<F: Signed> Neg for Number<F> {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        Self::result(Exact { negative: !self.exact().negative, ..self.exact() })
    }
}

impl<F: Signed> Number<F> {
    /// The magnitude. That of int4's -8 is 7.
    #[inline]
    #[must_use]
    pub const fn abs(self) -> Self {
        Self::result(Exact { negative: false, ..self.exact() })
    }
}

impl<F: Float> Number<F> {
    /// The correctly rounded square root. That of a negative number is NaN, which FP6 and FP4 encode
    /// as their largest value.
    #[inline]
    #[must_use]
    pub const fn sqrt(self) -> Self {
        Self::result(self.exact().sqrt())
    }

    /// The larger of two numbers, ignoring a NaN.
    #[inline]
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self::result(
            if self.is_nan() || other.total_cmp(&self).is_gt() && !other.is_nan() {
                other
            } else {
                self
            }
            .exact(),
        )
    }

    /// The smaller of two numbers, ignoring a NaN.
    #[inline]
    #[must_use]
    pub fn min(self, other: Self) -> Self {
        Self::result(if other.total_cmp(&self).is_lt() { other } else { self }.exact())
    }
}

impl<F: Integer> Number<F> {
    /// The truncated quotient, or `None` if `divisor` is zero or the quotient is out of range.
    #[inline]
    pub const fn checked_div(self, divisor: Self) -> Option<Self> {
        match self.to_i8().checked_div(divisor.to_i8()) {
            Some(quotient) => Self::new(quotient),
            None => None,
        }
    }
}
