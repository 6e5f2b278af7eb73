//! Traits of other crates, each behind the feature of that name.

#[cfg(feature = "bytemuck")]
mod with_bytemuck {
    use crate::number::{Narrow, Number};

    // SAFETY: this is a transparent wrapper of `u8` or `u32`, and any bits are a valid number.
    unsafe impl<F: Narrow> bytemuck::Zeroable for Number<F> {}
    // SAFETY: as for `Zeroable`.
    unsafe impl<F: Narrow> bytemuck::Pod for Number<F> {}
}

#[cfg(feature = "num-traits")]
mod with_num_traits {
    use num_traits::{
        AsPrimitive, Bounded, CheckedDiv, FromPrimitive, NumCast, One, ToPrimitive, Zero,
    };

    use crate::number::{HasZero, Integer, Narrow, Number};

    impl<F: HasZero> Zero for Number<F> {
        fn zero() -> Self {
            Self::ZERO
        }

        fn is_zero(&self) -> bool {
            *self == Self::ZERO
        }
    }

    impl<F: Narrow> One for Number<F> {
        fn one() -> Self {
            Self::ONE
        }
    }

    impl<F: Narrow> Bounded for Number<F> {
        fn min_value() -> Self {
            Self::MIN
        }

        fn max_value() -> Self {
            Self::MAX
        }
    }

    impl<F: Integer> CheckedDiv for Number<F> {
        fn checked_div(&self, divisor: &Self) -> Option<Self> {
            Self::checked_div(*self, *divisor)
        }
    }

    impl<F: Narrow> ToPrimitive for Number<F> {
        fn to_i64(&self) -> Option<i64> {
            Self::to_f64(*self).to_i64()
        }

        fn to_u64(&self) -> Option<u64> {
            Self::to_f64(*self).to_u64()
        }

        fn to_f64(&self) -> Option<f64> {
            Some(Self::to_f64(*self))
        }
    }

    /// An integer as an `f64` whose last bit is set if it is inexact, so that it rounds only once.
    fn to_odd(integer: i128) -> f64 {
        let (nearest, magnitude) = (integer as f64, integer.unsigned_abs());
        let truncated = nearest.to_bits() - (nearest.abs() as u128 > magnitude) as u64;
        f64::from_bits(truncated | (nearest.abs() as u128 != magnitude) as u64)
    }

    /// As for the primitive types, a float rounds, and an integer truncates and must be in range.
    /// `None` also stands for what [`Codec::try_encode`](crate::Codec::try_encode) refuses.
    impl<F: Narrow> FromPrimitive for Number<F> {
        fn from_i64(integer: i64) -> Option<Self> {
            FromPrimitive::from_f64(to_odd(integer.into()))
        }

        fn from_u64(integer: u64) -> Option<Self> {
            FromPrimitive::from_f64(to_odd(integer.into()))
        }

        fn from_f64(value: f64) -> Option<Self> {
            if Self::SPEC.is_integer() {
                let whole = <f64 as From<i8>>::from(value.to_i8()?);
                return Some(Self::from_f64(whole)).filter(|&number| Self::to_f64(number) == whole);
            }
            Self::CODEC.try_encode(value).ok().map(Self::from_code)
        }
    }

    impl<F: Narrow> NumCast for Number<F> {
        fn from<T: ToPrimitive>(value: T) -> Option<Self> {
            let nearest = value.to_f64()?;
            let is_long = nearest.abs() >= (1_u64 << f64::MANTISSA_DIGITS) as f64;
            FromPrimitive::from_f64(value.to_i128().filter(|_| is_long).map_or(nearest, to_odd))
        }
    }

    impl<F: Narrow, T: Copy + 'static> AsPrimitive<T> for Number<F>
    where
        f32: AsPrimitive<T>,
    {
        fn as_(self) -> T {
            self.to_f32().as_()
        }
    }
}

#[cfg(feature = "serde")]
mod with_serde {
    use serde::de::{Error, Unexpected};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::number::{Narrow, Number};

    /// A number is its bits, as in `half`, so that NaN and -0 survive any data format.
    impl<F: Narrow<Bits: Serialize>> Serialize for Number<F> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            self.to_bits().serialize(serializer)
        }
    }

    impl<'de, F: Narrow<Bits: Deserialize<'de>>> Deserialize<'de> for Number<F> {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            let number = Self::from_bits(F::Bits::deserialize(deserializer)?);
            match number.0.into() {
                bits if bits == number.to_bits().into() => Ok(number),
                bits => Err(D::Error::invalid_value(
                    Unexpected::Unsigned(bits.into()),
                    &F::FORMAT.name(),
                )),
            }
        }
    }
}
