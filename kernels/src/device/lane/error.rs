//! The squared error by which a search judges a scale, with the bits of `Scaler::squared_error`.

use super::class::is_fp4;
use super::octet::widen_f16;
use crate::abi::{Constants, Generation};
use crate::device::isa::arithmetic::{fma, negate};
use crate::device::isa::convert::through_e2m1x2;
use crate::device::unroll::{OCTET, unrolled};
use crate::spec::Spec;

/// The squares of an octet's differences.
pub fn squares(difference: impl Fn(usize) -> f32) -> [f32; OCTET] {
    unrolled(difference).map(|difference| difference * difference)
}

/// The sum of each octet's errors, adjacent pairs first. `N` is 2 or 4.
pub fn total<const N: usize>(errors: impl Fn(usize) -> [f32; OCTET]) -> f32 {
    let sums: [f32; N] = unrolled(|octet| {
        let [a, b, c, d, e, f, g, h] = errors(octet);
        ((a + b) + (c + d)) + ((e + f) + (g + h))
    });
    match sums[..] {
        [a, b, c, d] => (a + b) + (c + d),
        _ => sums[0] + sums[1],
    }
}

/// The nearest to each value of the format's values times `unit`, a power of two. A float's must not be
/// negative. Unless one `may_saturate`, none may round past the largest.
pub fn nearest_values(
    constants: &Constants,
    values: [f32; OCTET],
    unit: f32,
    may_saturate: bool,
) -> [f32; OCTET] {
    let format = constants.format;
    if (constants.generation == Generation::Blackwell) & is_fp4(format) {
        let scaled = values.map(|value| value * (1.0 / unit));
        let pairs = unrolled(|pair| through_e2m1x2(scaled[2 * pair + 1], scaled[2 * pair]));
        return widen_f16(pairs).map(|value| value * unit);
    }
    let held =
        if may_saturate { values.map(|value| value.min(format.max() * unit)) } else { values };
    if !format.is_integer() {
        return held.map(|magnitude| nearest_float(format, magnitude, unit));
    }
    // As in `Spec::round`, but taking the magic number off again leaves a value, not a code.
    let magic = 1.5 * (1 << 23) as f32 * format.step() * unit;
    let floor = -format.value_of(format.negative_ceiling() as u32) * unit;
    held.map(|value| (if may_saturate { value.max(floor) } else { value }) + magic - magic)
}

/// This is `c - (c - magnitude)`, where `c` is the magnitude moved up until its last bit is worth one
/// step of the format. The inner difference then rounds to a step, and the outer one is exact.
///
/// - Subnormals have the lowest binade's step, so below the middle of that binade `c` stays there.
/// - A tie has few bits, so `c`'s last is zero, and an even difference means an even code.
/// - The difference falls into the binade below `c`'s only if the magnitude is within 2^-17 of a power
///   of two, to which it then rounds under half the step too.
fn nearest_float(format: Spec, magnitude: f32, unit: f32) -> f32 {
    let (held, up) =
        (magnitude.max(1.5 * format.min_normal() * unit), (1 << format.dropped_bits()) as f32);
    fma(held, up, negate(fma(held, up, negate(magnitude))))
}
