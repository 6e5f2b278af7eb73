//! The fields of an `f32`, as the lanes that hold them have them.

pub const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS - 1;
pub const MANTISSA: i32 = (1 << MANTISSA_BITS) - 1;
/// The exponent field, and the bits of Inf.
pub const EXPONENT: i32 = f32::INFINITY.to_bits() as i32;
