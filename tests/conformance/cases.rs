//! Cases that other tools have got wrong, with the answers written out.

use mxcast::{Quantized, Recipe, ScaleRule, Scheme, bf16, f16};

use crate::common::backend::{Offsets, dequantize_everywhere, quantize_everywhere};
use crate::common::{Sample, assert_same, mx_schemes};

const PLACEMENTS: [Offsets; 2] = [Offsets::NONE, Offsets::UNALIGNED];

/// One block, which is also checked in as many copies as a dense GPU kernel needs.
fn quantize_block<T: Sample>(recipe: &Recipe, values: &[T], at: Offsets) -> Quantized {
    dequantize_everywhere::<T>(&quantize_everywhere(recipe, &values.repeat(32), [32, 32], at), at);
    quantize_everywhere(recipe, values, [1, 32], at)
}

fn block<T: Sample>(first: &[f32]) -> Vec<T> {
    first.iter().copied().chain(std::iter::repeat(0.0)).take(32).map(T::near).collect()
}

#[test]
fn fp4_ties_go_to_the_even_code() {
    fn check<T: Sample>(at: Offsets) {
        let values = block::<T>(&[0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0, 6.0]);
        let q = quantize_block(&Recipe::new(Scheme::Mxfp4), &values, at);
        let codes: Vec<u8> = q.codes().iter().flat_map(|byte| [byte & 15, byte >> 4]).collect();
        assert_eq!(q.scales(), &[127]);
        assert_eq!(codes, [&[0, 2, 2, 4, 4, 6, 6, 7][..], &[0; 24]].concat());
    }
    for at in PLACEMENTS {
        check::<f32>(at);
        check::<f16>(at);
        check::<bf16>(at);
    }
}

#[test]
fn scale_byte_zero_is_a_number() {
    let values = [bf16::from_bits((127 - 120) << 7); 32];
    for at in PLACEMENTS {
        let q = quantize_block(&Recipe::new(Scheme::Mxfp8E4m3), &values, at);
        assert_eq!((q.scales(), q.codes()), (&vec![0], &vec![0x70; 32]));
        assert_same(&dequantize_everywhere::<bf16>(&q, at), &values, &at);
    }
}

#[test]
fn one_nan_or_infinity_at_any_position_marks_its_block_alone() {
    fn check<T: Sample>(scheme: Scheme, bad: T, at: Offsets) {
        // Every third block is bad, so that each has good neighbours in its warp and its quad.
        let mut values = vec![T::near(1.0); 96 * 32];
        (0..32).for_each(|position| values[position * 96 + position] = bad);
        let q = quantize_everywhere(&Recipe::new(scheme), &values, [96, 32], at);
        let decoded = dequantize_everywhere::<T>(&q, at);
        for (index, codes) in q.codes().chunks(q.layout().code_bytes_per_row()).enumerate() {
            let is_bad = index % 3 == 0;
            assert_eq!(q.scales()[index] == 255, is_bad);
            assert_eq!(codes.iter().all(|&byte| byte == 0), is_bad);
            let mut block = decoded[index * 32..][..32].iter().map(|&value| value.into());
            assert!(block.all(|value: f32| if is_bad { value.is_nan() } else { value == 1.0 }));
        }
    }
    for (scheme, at) in mx_schemes().flat_map(|scheme| PLACEMENTS.map(|at| (scheme, at))) {
        for bits in [0x7fc0_0000, 0xffff_ffff, 0x7f80_0001, 0x7f80_0000, 0xff80_0000] {
            let bad = f32::from_bits(bits);
            check(scheme, bad, at);
            check(scheme, f16::from_f32(bad), at);
            check(scheme, bf16::from_f32(bad), at);
        }
    }
}

#[test]
fn a_zero_block_has_scale_byte_zero_and_keeps_its_signs() {
    let q = quantize_block(&Recipe::new(Scheme::Mxfp4), &block::<f32>(&[0.0, -0.0]), Offsets::NONE);
    assert_eq!((q.scales()[0], q.codes()[0]), (0, 0x80));
}

#[test]
fn mxint8_reaches_minus_128_but_not_plus_128() {
    let values = block::<f32>(&[-1.999, 1.999, -0.0, -1.0 / 128.0, 3.0 / 128.0]);
    let q = quantize_block(&Recipe::new(Scheme::Mxint8), &values, Offsets::NONE);
    assert_eq!((q.scales()[0], &q.codes()[..5]), (127, &[0x80, 0x7f, 0, 0, 2][..]));
}

#[test]
fn mxint8_scales_are_exact_at_both_ends_of_the_range() {
    let recipe = Recipe::new(Scheme::Mxint8).scale_rule(ScaleRule::Ceil);
    // 2^-127 is a subnormal f32. One step above it must double the scale; the largest f32 cannot.
    for (amax, byte) in
        [(1, 0), (0x0040_0000, 0), (0x0040_0001, 1), (0x0080_0000, 1), (0x7f7f_ffff, 254)]
    {
        let q = quantize_block(&recipe, &block::<f32>(&[f32::from_bits(amax)]), Offsets::NONE);
        assert_eq!(q.scales(), &[byte], "{amax:#x}");
    }
}
