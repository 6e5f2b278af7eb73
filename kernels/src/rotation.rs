//! The constants of a Hadamard rotation. `docs/formats.md` defines it.

use core::f32::consts::FRAC_1_SQRT_2;

use crate::f32_bits::power_of_two;

/// Bit `i` says whether value `i` of each 128 is negated. A shorter rotation's signs are repeated.
pub type Signs = [u32; 4];

/// One over the square root of a rotation's size, which is 2^`shift`.
#[inline(always)]
pub const fn rotation_factor(shift: u32) -> f32 {
    let odd = if shift % 2 == 1 { FRAC_1_SQRT_2 } else { 1.0 };
    odd * power_of_two(-(shift as i32 / 2))
}
