//! How far a result is from the expected one, and how far it may be.

use std::fmt;

use super::Scalar;

/// How far a result may be from the reference's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tolerance {
    /// Every bit must be the same, in a NaN too.
    #[default]
    EqualBits,
    /// The [`Distance`] must be at most this. Any NaN matches any other. Integers count as
    /// numbers, so decode a narrow format's codes first: the code next to its largest may be NaN.
    Ulps(u32),
}

/// How far a result is from the reference's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Distance {
    /// This many steps from one value of the type to the next, with both zeros as one value.
    Ulps(u64),
    /// Beyond every tolerance: a zero has the wrong sign, or the two differ and one is NaN or infinite.
    Unbounded,
}

impl Distance {
    pub(super) const ZERO: Self = Self::Ulps(0);
}

impl Tolerance {
    #[inline]
    pub(super) fn distance<T: Scalar>(self, got: T, expected: T) -> Distance {
        let (low, high) = (got.rank().min(expected.rank()), got.rank().max(expected.rank()));
        if low == high || self != Self::EqualBits && got.is_nan() && expected.is_nan() {
            return Distance::ZERO;
        } else if !(got.is_finite() && expected.is_finite()) {
            return Distance::Unbounded;
        }
        let crosses_zero = T::POSITIVE_ZERO.is_some_and(|zero| low < zero && zero <= high);
        match high - low - u64::from(crosses_zero) {
            0 => Distance::Unbounded,
            steps => Distance::Ulps(steps),
        }
    }

    /// The largest distance that passes.
    pub(super) fn limit(self) -> Distance {
        match self {
            Self::EqualBits => Distance::ZERO,
            Self::Ulps(ulps) => Distance::Ulps(ulps.into()),
        }
    }
}

impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EqualBits => f.pad("equal bits"),
            Self::Ulps(_) => self.limit().fmt(f),
        }
    }
}

impl fmt::Display for Distance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ulps(ulps) => f.pad(&format!("{ulps} ULP")),
            Self::Unbounded => f.pad("unbounded"),
        }
    }
}
