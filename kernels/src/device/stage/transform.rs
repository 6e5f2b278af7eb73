//! What is done to loaded values before any scale is found. The amax pass and the kernels that quantize
//! all come through here, so they see the same values.

use crate::abi::{Constants, FloatType, Transform};
use crate::device::isa::arithmetic::permute;
use crate::device::lane::octet::Octet;
use crate::device::lane::peak::PeakForm;
use crate::device::unroll::unrolled;
use crate::f32_bits::EXPONENT;

/// A lane's octets as they are to be quantized, each with its peak.
#[derive(Clone, Copy)]
pub struct Input<const N: usize> {
    pub octets: [Octet; N],
    pub peaks: [u32; N],
    pub form: PeakForm,
    /// The bits of the largest magnitude in all the octets. A NaN may have any sign.
    pub amax_bits: u32,
}

impl<const N: usize> Input<N> {
    fn new(form: PeakForm, octets: [Octet; N]) -> Self {
        let peaks = form.of_octets(&octets);
        Self { octets, peaks, form, amax_bits: form.amax_bits(form.merge_all(peaks)) }
    }
}

/// Applies the constants' transform to octets of one type.
pub fn apply<const N: usize>(constants: &Constants, octets: [Octet; N]) -> Input<N> {
    let form = PeakForm::new(constants.generation, octets[0].kind);
    let input = Input::new(form, octets);
    match constants.transform {
        Transform::ZeroNonFinite if input.amax_bits >= EXPONENT => {
            core::hint::cold_path();
            Input::new(form, unrolled(|slot| zero_non_finite(octets[slot])))
        }
        Transform::None | Transform::ZeroNonFinite => input,
    }
}

fn zero_non_finite(octet: Octet) -> Octet {
    let in_pairs = |exponents: u32, ones: u32| {
        // Adding one to an exponent field carries into the sign's bit only if the field is all ones.
        // That bit then fills its half.
        let zeroed = |pair: u32| pair & !permute((pair & exponents) + ones, 0, 0xbb99);
        Octet::of_pairs(octet.kind, octet.pairs().map(zeroed))
    };
    match octet.kind {
        FloatType::F32 => Octet::of_f32(
            octet.widen().map(|value| if value.abs() < f32::INFINITY { value } else { 0.0 }),
        ),
        FloatType::F16 => in_pairs(0x7c00_7c00, 0x0400_0400),
        FloatType::Bf16 => in_pairs(0x7f80_7f80, 0x0080_0080),
    }
}
