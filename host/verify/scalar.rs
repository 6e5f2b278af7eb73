//! The types that a check can take and compare.

use half::{bf16, f16};

/// An argument of the code under test: a [`Scalar`], or a pair of arguments.
pub trait Input: Copy + Default + Send + Sync + 'static + Hex {}

/// A result of the code under test: `f32`, `f64`, [`f16`](struct@f16), [`bf16`], or an unsigned integer
/// of up to 64 bits, such as a narrow format's code.
pub trait Scalar: Input + bytemuck::Pod + Ranked {}

/// Seals [`Input`].
pub trait Hex {
    /// The bits, with every leading zero.
    fn hex(self) -> String;
}

/// Seals [`Scalar`].
pub trait Ranked: Copy {
    /// The rank of +0, in a type that has -0 just below it.
    const POSITIVE_ZERO: Option<u64>;

    fn bits(self) -> u64;
    /// Bits above the type's width are dropped.
    fn with_bits(bits: u64) -> Self;
    fn is_nan(self) -> bool;
    fn is_finite(self) -> bool;

    /// The place among all bit patterns, in the order of `total_cmp`.
    #[inline]
    fn rank(self) -> u64 {
        match (Self::POSITIVE_ZERO, self.bits()) {
            (Some(sign), bits) if bits >= sign => !bits & (sign - 1),
            (Some(sign), bits) => bits | sign,
            (None, bits) => bits,
        }
    }

    #[inline]
    fn with_rank(rank: u64) -> Self {
        Self::with_bits(match Self::POSITIVE_ZERO {
            Some(sign) if rank >= sign => rank ^ sign,
            Some(_) => !rank,
            None => rank,
        })
    }
}

macro_rules! scalar {
    (floats: $($type:ty as $bits:ty),+; integers: $($integer:ty),+) => {
        $(scalar!($type, $bits, Some(1 << (<$bits>::BITS - 1)), <$type>::is_nan, <$type>::is_finite);)+
        $(scalar!($integer, $integer, None, |_| false, |_| true);)+
    };
    ($type:ty, $bits:ty, $positive_zero:expr, $is_nan:expr, $is_finite:expr) => {
        impl Input for $type {}
        impl Scalar for $type {}

        impl Hex for $type {
            fn hex(self) -> String {
                format!("0x{:01$x}", self.bits(), 2 * size_of::<Self>())
            }
        }

        impl Ranked for $type {
            const POSITIVE_ZERO: Option<u64> = $positive_zero;

            #[inline]
            fn bits(self) -> u64 {
                bytemuck::cast::<Self, $bits>(self).into()
            }

            #[inline]
            fn with_bits(bits: u64) -> Self {
                bytemuck::cast(bits as $bits)
            }

            #[inline]
            fn is_nan(self) -> bool {
                $is_nan(self)
            }

            #[inline]
            fn is_finite(self) -> bool {
                $is_finite(self)
            }
        }
    };
}

scalar!(floats: f16 as u16, bf16 as u16, f32 as u32, f64 as u64; integers: u8, u16, u32, u64);

impl<A: Input, B: Input> Input for (A, B) {}

impl<A: Hex, B: Hex> Hex for (A, B) {
    fn hex(self) -> String {
        format!("({}, {})", self.0.hex(), self.1.hex())
    }
}
