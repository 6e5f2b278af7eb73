//! An octet's codes in e8m0fnu or e5m3fnu, with any rounding.

use super::pack::join_words;
use super::random::Halves;
use crate::abi::{Constants, FloatType};
use crate::device::isa::arithmetic::{mul_toward_zero, mul_up, permute};
use crate::device::unroll::{OCTET, unrolled};
use crate::encoder::Encoder;
use crate::f32_bits::{BIAS, MANTISSA, power_of_two};
use crate::spec::Encoding;

/// Whether [`encode`] rounds only once.
///
/// Its products are inexact only below 2^-126, where they still have 20 bits of the fraction of a step.
/// Further bits may be truncated, since a seeded random word has no bit that could carry out of them. A
/// 16-bit value needs more only if it is far below half of the least step, and rounding it up then keeps
/// all that counts: that it is not zero.
pub fn applies(constants: &Constants) -> bool {
    (constants.format.bits == 8) & (constants.is_stochastic | (constants.values != FloatType::F32))
}

/// The packed codes of finite values times `factor`, a power of two.
///
/// A magnitude is moved down until the format's exponent field is an `f32`'s. Its bits are then its code
/// and the fraction of a step, to which the encoder's rounding adds. Overflow gives Inf or the largest
/// `f32`, and either reaches the ceiling.
pub fn encode(encoder: &Encoder, values: [f32; OCTET], factor: f32, halves: Halves) -> u64 {
    let (format, is_stochastic) = (encoder.spec, encoder.is_stochastic != 0);
    let times = |values: [f32; OCTET], factor: f32| match is_stochastic {
        true => values.map(|value| mul_toward_zero(value, factor)),
        false => values.map(|value| mul_up(value, factor)),
    };
    let scaled = times(values.map(f32::abs), factor);
    let is_power_of_two = format.encoding == Encoding::PowerOfTwo;
    let placed = if is_power_of_two {
        // Code 0 is 2^-127, so the way to code 1 is only the upper half of an `f32`'s subnormals. This
        // stretches that half, and is too high for every normal value.
        scaled.map(|value| (2 * value.to_bits()).saturating_sub(MANTISSA + 1).min(value.to_bits()))
    } else {
        times(scaled, power_of_two(format.bias - BIAS)).map(f32::to_bits)
    };
    let held = placed.map(|bits| bits.min(encoder.finite_ceiling << format.dropped_bits()));
    // The code moves to the top byte, and the addend goes below it.
    let addends: [u32; OCTET] = match is_stochastic {
        true => unrolled(|index| permute(halves[index / 2], 0x80, [0x5104, 0x5324][index % 2])),
        // With no mantissa, the significand is always odd.
        false if is_power_of_two => [(encoder.addend >> 8) + encoder.tie_mask; OCTET],
        false => held
            .map(|bits| (encoder.addend >> 8) + (bits >> format.dropped_bits() & encoder.tie_mask)),
    };
    let sums: [u32; OCTET] =
        unrolled(|index| (held[index] << (format.mantissa_bits + 1)) + addends[index]);
    let pair = |first: usize| permute(sums[first], sums[first + 1], 0x73);
    join_words(unrolled(|word| permute(pair(4 * word), pair(4 * word + 2), 0x5410)))
}
