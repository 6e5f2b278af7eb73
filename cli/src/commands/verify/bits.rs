//! The wide types, by their bits.

use mxcast::verify::Scalar;
use mxcast::{Value, bf16, f16};

pub trait ValueBits: Value + Scalar {
    const MANTISSA_BITS: u32;
    const SIGN: u32 = 1 << (8 * size_of::<Self>() - 1);
    const INFINITY_BITS: u32 = Self::SIGN - (1 << Self::MANTISSA_BITS);

    fn of_bits(bits: u32) -> Self;
    fn near(value: f32) -> Self;
}

macro_rules! value_bits {
    ($type:ident, $near:expr) => {
        impl ValueBits for $type {
            const MANTISSA_BITS: u32 = $type::MANTISSA_DIGITS - 1;

            fn of_bits(bits: u32) -> Self {
                Self::from_bits(bits as _)
            }

            fn near(value: f32) -> Self {
                $near(value)
            }
        }
    };
}

value_bits!(f32, std::convert::identity);
value_bits!(f16, f16::from_f32);
value_bits!(bf16, bf16::from_f32);
