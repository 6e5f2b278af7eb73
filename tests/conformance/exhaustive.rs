//! Every 16-bit input, every rounding boundary of f32, and every code under every scale.

use mxcast::verify::Inputs;
use mxcast::{Layout, Quantized, Recipe, bf16, f16};

use crate::common::backend::{Backend, Offsets, dequantize_everywhere, quantize_everywhere};
use crate::common::golden::packed;
use crate::common::job::Job;
use crate::common::turns::Turns;
use crate::common::{Sample, mx_recipes, mx_schemes, narrow_formats};

/// The general GPU kernels take these.
const UNALIGNED: Offsets = Offsets { values: 1, ..Offsets::NONE };

fn every_value<T: Sample>() -> Vec<T> {
    bytemuck::cast_vec(Inputs::<u16>::all().to_vec().unwrap())
}

fn blocks_of<T: Sample>(recipe: &Recipe, values: &[T], at: Offsets) {
    quantize_everywhere(recipe, values, [values.len() / 32, 32], at);
}

/// Each value among its neighbours, and under largest magnitudes that put it in every part of the
/// element's range, down to where it rounds to zero.
fn check_as_element<T: Sample>(binades: &[u16], binade: u16, max: u16) {
    let mut values = Vec::new();
    for above in binades {
        for run in Inputs::<u16>::all().to_vec().unwrap().chunks(31) {
            values.extend(run);
            let largest = run.iter().map(|bits| bits & 0x7fff).max().unwrap_or(0);
            values.resize(
                values.len().next_multiple_of(32),
                largest.saturating_add(above * binade).min(max),
            );
        }
    }
    let values: Vec<T> = bytemuck::cast_vec(values);
    for scheme in mx_schemes() {
        blocks_of(&Recipe::new(scheme), &values, Offsets::NONE);
        blocks_of(&Recipe::new(scheme), &every_value::<T>(), UNALIGNED);
    }
}

#[test]
fn every_f16_as_an_element() {
    let _turns = Turns::start();
    check_as_element::<f16>(&[0, 1, 2, 3, 4, 7, 15, 17, 30], 1 << 10, f16::MAX.to_bits());
}

#[test]
fn every_bf16_as_an_element() {
    let _turns = Turns::start();
    check_as_element::<bf16>(&[0, 1, 2, 3, 4, 7, 8, 15, 18, 31, 32], 1 << 7, bf16::MAX.to_bits());
}

/// Rows of one value make every value a block's largest. A GPU spends many threads on such a
/// row, which is slow to simulate, so it gets a sample of them, and in whole blocks all that lie around
/// a rule's threshold.
fn check_as_amax<T: Sample>(mantissa_bits: u32) {
    let magnitudes = &every_value::<T>()[..0x8000];
    let thresholds = [0.0, 0.5, 0.75, 0.875, 0.9375, 0.984375, 0.9921875]
        .map(|f| (f * (1 << mantissa_bits) as f32) as usize);
    let is_near = |bits: usize| {
        thresholds.iter().any(|t| (bits + 1).wrapping_sub(*t) % (1 << mantissa_bits) < 3)
    };
    let mut dense = Vec::new();
    for (bits, &value) in
        magnitudes.iter().enumerate().filter(|(bits, _)| is_near(*bits) || *bits < 128)
    {
        dense.extend(
            (0..32).map(|position| if position == bits % 32 { value } else { T::default() }),
        );
    }
    let few: Vec<T> = magnitudes.iter().copied().step_by(61).collect();
    for recipe in mx_recipes() {
        let cpus = Backend::fast().filter(|backend| matches!(backend, Backend::Cpu(_)));
        Job::new(recipe, magnitudes.to_vec(), [magnitudes.len(), 1]).quantize_on(cpus);
        quantize_everywhere(&recipe, &few, [few.len(), 1], Offsets::NONE);
        blocks_of(&recipe, &dense, Offsets::NONE);
    }
}

#[test]
fn every_f16_as_a_largest_magnitude() {
    check_as_amax::<f16>(10);
}

#[test]
fn every_bf16_as_a_largest_magnitude() {
    let _turns = Turns::start();
    check_as_amax::<bf16>(7);
}

#[test]
fn f32_on_and_beside_every_boundary() {
    let _turns = Turns::start();
    // Every tie of every element format, and every rule's threshold, has at most 7 mantissa bits.
    let beside = |exponent: u32| {
        (0..128).flat_map(move |top| {
            [-1, 0, 1]
                .map(|ulps| (exponent << 23 | top << 16).wrapping_add_signed(ulps) & !(1 << 31))
        })
    };
    let mut values = Vec::new();
    for top in [1_u32, 3, 9, 16, 127, 254] {
        let elements: Vec<u32> = (top.saturating_sub(34)..=top).flat_map(beside).collect();
        for run in elements.chunks(31) {
            values.extend(run.iter().zip([0, 1 << 31].repeat(16)).map(|(bits, sign)| bits | sign));
            values.resize(values.len().next_multiple_of(32), top << 23);
        }
    }
    let amaxes: Vec<u32> = [0, 1, 2, 8, 15, 127, 254]
        .into_iter()
        .flat_map(beside)
        .flat_map(|bits| [bits; 32])
        .collect();
    for at in [Offsets::NONE, UNALIGNED] {
        mx_schemes().for_each(|scheme| {
            blocks_of::<f32>(&Recipe::new(scheme), bytemuck::cast_slice(&values), at)
        });
        mx_recipes()
            .for_each(|recipe| blocks_of::<f32>(&recipe, bytemuck::cast_slice(&amaxes), at));
    }
}

#[test]
fn every_code_under_every_scale() {
    for scheme in mx_schemes() {
        let bits = scheme.element_bits();
        let same_width = narrow_formats().find(|format| format.bits() == bits).unwrap();
        // The second half is shifted by a code, so that each also meets other neighbours.
        let row = packed(same_width, (0..256).chain(1..257).map(|code| code % (1 << bits)));
        let scales = (0..=255).flat_map(|scale| [scale; 16]).collect();
        let q =
            Quantized::from_parts(Layout::new(scheme, 256, 512).unwrap(), row.repeat(256), scales)
                .unwrap();
        for at in [Offsets::NONE, UNALIGNED] {
            dequantize_everywhere::<f32>(&q, at);
            dequantize_everywhere::<f16>(&q, at);
            dequantize_everywhere::<bf16>(&q, at);
        }
    }
}
