//! The `f32` functions and f16's `hypot`.

use mxcast::f16;
use mxcast::math::{self, Function};
use rand::RngExt;

use crate::common::backend::Backend;
use crate::common::golden::{hex, rows};
use crate::common::machine::GPUS;
use crate::common::{assert_same, rng};

const GOLDEN: &str = include_str!("../golden/functions/f32.tsv");

#[test]
fn results_are_a_neighbour_of_mpmaths_and_special_values_are_exact() {
    for &function in Function::ALL {
        let cases: Vec<_> = rows(GOLDEN).filter(|row| row[0] == function.name()).collect();
        assert_eq!(cases.len(), 56, "{function}");
        let inputs: Vec<_> = cases.iter().map(|row| f32::from_bits(hex(row[1]))).collect();
        for device in Backend::both() {
            for (row, got) in cases.iter().zip(device.apply(function, &inputs, [0, 0])) {
                let allowed = if function.opencl_tolerance() == 0 { &row[2..3] } else { &row[2..] };
                let got = format!("{:08x}", got.to_bits());
                assert!(allowed.contains(&&*got), "{device:?} gives {got} for {row:?}");
            }
        }
    }
}

/// Every exponent of both signs, NaNs among them, and more from where functions change formula.
fn inputs() -> Vec<f32> {
    let mut rng = rng(1);
    let mantissas = |high: u32| {
        [0, 0x7f_ffff, rng.random_range(1..0x7f_ffff)].map(|low| f32::from_bits(high << 23 | low))
    };
    let mut inputs: Vec<_> = (0..512).flat_map(mantissas).collect();
    for size in [1.0, 8.0, 160.0] {
        inputs.extend((0..2000).map(|_| rng.random_range(-size..size)));
    }
    inputs.extend((-40..40).map(|quarters| quarters as f32 / 4.0));
    inputs
}

fn one_by_one(function: Function, inputs: &[f32]) -> Vec<f32> {
    inputs.iter().map(|&x| function.apply(x)).collect()
}

#[test]
fn slices_have_the_scalar_functions_bits_and_one_nan() {
    let inputs = inputs();
    for &function in Function::ALL {
        let expected = one_by_one(function, &inputs);
        let other_nan = expected.iter().find(|y| y.is_nan() && y.to_bits() != 0x7fff_ffff);
        assert_eq!(other_nan.map(|y| y.to_bits()), None, "{function}");
        for device in Backend::both() {
            assert_same(&device.apply(function, &inputs, [0, 0]), &expected, &(device, function));
        }
    }
}

#[test]
fn sincos_has_the_bits_of_sin_and_cos() {
    let inputs = inputs();
    for device in Backend::both() {
        let [sines, cosines] = device.sincos(&inputs, [0, 0]);
        assert_same(&sines, &one_by_one(Function::Sin, &inputs), &device);
        assert_same(&cosines, &one_by_one(Function::Cos, &inputs), &device);
    }
}

/// `hypot` in integers, with no square root.
fn nearest_hypotenuse(x: f16, y: f16) -> f16 {
    if x.is_infinite() || y.is_infinite() {
        return f16::INFINITY;
    } else if x.is_nan() || y.is_nan() {
        return f16::from_bits(0x7fff);
    }
    // In steps of the least subnormal. Inf counts as the next number after the largest.
    let steps = |bits: u16| match (bits >> 10 & 0x1f, u128::from(bits & 0x3ff)) {
        (0, mantissa) => mantissa,
        (exponent, mantissa) => (0x400 + mantissa) << (exponent - 1),
    };
    let four_squares = 4 * (steps(x.to_bits()).pow(2) + steps(y.to_bits()).pow(2));
    let rounds_above =
        |bits: u16| four_squares + u128::from(bits % 2) > (steps(bits) + steps(bits + 1)).pow(2);
    let mut bits = (x.to_bits() & 0x7fff).max(y.to_bits() & 0x7fff);
    while bits < f16::INFINITY.to_bits() && rounds_above(bits) {
        bits += 1;
    }
    f16::from_bits(bits)
}

#[test]
fn hypot_is_correctly_rounded() {
    let specials = [0, 1, 0x3ff, 0x400, 0x3c00, 0x79a8, 0x7bff, 0x7c00, 0x7c01, 0x7e00];
    let specials = specials.map(|bits: u16| [bits, bits | 0x8000]).concat();
    let mut rng = rng(2);
    let mut pairs: Vec<_> =
        specials.iter().flat_map(|&x| specials.iter().map(move |&y| [x, y])).collect();
    // Only operands of like size give a result that is neither of them.
    pairs.extend((0..20_000).map(|_| {
        let x: u16 = rng.random();
        [x, x.wrapping_add_signed(rng.random_range(-0x1800..0x1800))]
    }));
    // From 2049 to 4095, an odd hypotenuse is a tie.
    let triangles = (411..=511).map(|k| [3 * k, 4 * k].map(|side| f16::from_f32(side as f32)));
    pairs.extend(triangles.map(|sides| sides.map(f16::to_bits)));

    let [x, y] =
        [0, 1].map(|side| pairs.iter().map(|pair| f16::from_bits(pair[side])).collect::<Vec<_>>());
    let expected: Vec<_> = x.iter().zip(&y).map(|(&x, &y)| nearest_hypotenuse(x, y)).collect();
    for device in Backend::both() {
        assert_same(&device.hypot(&x, &y, [0, 0]), &expected, &device);
    }
}

fn check_length(device: Backend, len: usize, offsets: [usize; 2]) {
    let (mut rng, context) = (rng(len as u64), (device, len, offsets));
    let inputs: Vec<f32> = (0..len).map(|_| rng.random_range(-9.0..9.0)).collect();
    let expected = one_by_one(Function::Erf, &inputs);
    assert_same(&device.apply(Function::Erf, &inputs, offsets), &expected, &context);
    let expected = [Function::Sin, Function::Cos].map(|function| one_by_one(function, &inputs));
    assert_same(&device.sincos(&inputs, offsets).concat(), &expected.concat(), &context);

    let x: Vec<_> = inputs.iter().map(|&x| f16::from_f32(x)).collect();
    let y: Vec<_> = x.iter().rev().copied().collect();
    let expected: Vec<_> = x.iter().zip(&y).map(|(&x, &y)| math::hypot_f16(x, y)).collect();
    assert_same(&device.hypot(&x, &y, offsets), &expected, &context);
}

#[test]
fn values_may_have_any_length_and_start_anywhere_in_every_tier() {
    for device in GPUS.iter().map(Backend::Gpu).chain(Backend::cpus()) {
        for len in [0, 1, 31, 33, 97, 127, 128, 129, 1023, 1024, 1025, 1060] {
            check_length(device, len, [len % 4, len % 3]);
        }
    }
}

#[test]
fn threads_change_nothing() {
    for device in Backend::cpus() {
        check_length(device, 100_003, [0, 0]);
    }
}
