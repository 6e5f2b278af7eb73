//! An octet's codes, rounded to nearest even, by the fastest way that a generation has.

use super::class::is_fp4;
use super::octet::{Octet, constant_bf16x2, splat_bf16x2, widen_bf16};
use super::pack::{join_words, pack, squeeze};
use super::{fp4, fp8};
use crate::Format;
use crate::abi::{FloatType, Generation};
use crate::device::isa::arithmetic::{clamp_f32, select_bits};
use crate::device::isa::convert::{to_e2m1x8, to_e2m3x2, to_e3m2x2};
use crate::device::isa::packed::{clamp_bf16x2, mul_bf16x2};
use crate::device::unroll::OCTET;
use crate::f32_bits::power_of_two;
use crate::spec::{Encoding, Spec};

/// How codes are made. A format takes a way with instructions of its own only if it is exactly one of
/// those that the way was written for, so a new format is converted in software.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// Blackwell's conversion to FP4.
    Fp4Instruction,
    /// See [`fp4`].
    Fp4Lines,
    /// Blackwell's conversion to FP6.
    Fp6Instruction,
    /// Conversion to the [`fp8::carrier`].
    Fp6ThroughFp8,
    /// Ada's conversion to FP8.
    Fp8Instruction,
    /// `Spec::round`.
    Software,
}

impl Way {
    #[inline(always)]
    pub fn of(generation: Generation, format: Spec) -> Self {
        let is_fp6 = (format == Format::E2m3.spec()) | (format == Format::E3m2.spec());
        match generation {
            Generation::Blackwell if is_fp4(format) => Self::Fp4Instruction,
            _ if is_fp4(format) => Self::Fp4Lines,
            Generation::Turing | Generation::Ampere => Self::Software,
            Generation::Blackwell if is_fp6 => Self::Fp6Instruction,
            _ if is_fp6 => Self::Fp6ThroughFp8,
            _ if fp8::is_native(format) => Self::Fp8Instruction,
            _ => Self::Software,
        }
    }
}

/// The packed codes of the values times `factor`, a power of two, with saturation. NaN gives junk in
/// its own code alone.
#[inline(always)]
pub fn nearest(generation: Generation, format: Spec, octet: Octet, factor: f32) -> u64 {
    // f16 lacks the range to hold a scale, so its arithmetic is f32 on every generation.
    let is_packed = (generation >= Generation::Ampere) & (octet.kind == FloatType::Bf16);
    let values = octet.widen();
    let scaled_pairs = octet.pairs().map(|pair| mul_bf16x2(pair, splat_bf16x2(factor)));
    let scaled_f32 = values.map(|value| value * factor);
    let scaled = if is_packed { widen_bf16(scaled_pairs) } else { scaled_f32 };
    match Way::of(generation, format) {
        Way::Fp4Instruction => to_e2m1x8(scaled).into(),
        Way::Fp4Lines if is_packed => fp4::from_bf16(octet.pairs(), factor).into(),
        Way::Fp4Lines if generation >= Generation::Hopper => fp4::through_bf16(scaled_f32).into(),
        Way::Fp4Lines => fp4::from_f32(values, factor).into(),
        Way::Fp6Instruction if format == Format::E2m3.spec() => {
            squeeze(fp8::by_pairs(scaled, to_e2m3x2), 6)
        }
        Way::Fp6Instruction => squeeze(fp8::by_pairs(scaled, to_e3m2x2), 6),
        Way::Fp6ThroughFp8 => {
            let carrier = fp8::carrier(format);
            let shrink = power_of_two(format.bias - carrier.bias);
            let carried = if is_packed {
                // A second multiplication, because the two factors' product can be too small for bf16.
                let (limit, shrink) = (constant_bf16x2(format.max()), constant_bf16x2(shrink));
                widen_bf16(scaled_pairs.map(|pair| mul_bf16x2(clamp_bf16x2(pair, limit), shrink)))
            } else {
                // The product is at least 2^-127 * 2^-12, which an f32 holds as a subnormal.
                values.map(|value| clamp_f32(value * (factor * shrink), format.max() * shrink))
            };
            // Each sign moves down beside its magnitude.
            let narrowed = |bytes: u32| select_bits(0x1f1f_1f1f, bytes, bytes >> 2);
            squeeze(fp8::encode(carried, carrier).map(narrowed), 6)
        }
        Way::Fp8Instruction => join_words(fp8::encode(scaled, format)),
        Way::Software => in_software(format, scaled_f32, format.max()),
    }
}

/// The packed codes of scaled values, in any element format. `ceiling` is the value that overflow gives.
#[inline(always)]
pub fn in_software(format: Spec, scaled: [f32; OCTET], ceiling: f32) -> u64 {
    let with = |format: Spec| pack(format, |index| format.round(scaled[index], ceiling));
    // Rounding tells only these three apart, and a float that is an element has a sign.
    match format.encoding {
        Encoding::Integer => with(Spec { encoding: Encoding::Integer, ..format }),
        Encoding::NanForNegativeZero => {
            with(Spec { encoding: Encoding::NanForNegativeZero, ..format })
        }
        _ => with(Spec { encoding: Encoding::Finite, sign_bits: 1, ..format }),
    }
}
