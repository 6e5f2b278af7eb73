//! Every back end, called from a thread that is in another mode.

use mxcast::math::Function;
use mxcast::{Codec, Format, Recipe, ScaleRule, Scheme, Seed, bf16, cpu, f16};
use rand::RngExt;

use crate::common::backend::{Backend, Offsets};
use crate::common::golden::{self, hex, packed, rows};
use crate::common::product::{Product, SCHEMES, any_weights};
use crate::common::{Sample, assert_same, assert_same_quantized, finite_sample, rng};
use crate::mode::Mode;

const AT: Offsets = Offsets::NONE;

/// Each back end with each mode. A GPU computes in its own, so one mode is enough for its host code.
fn backends() -> Vec<(Backend, Mode)> {
    let with_modes = |backend| {
        let is_gpu = matches!(backend, Backend::Gpu(_));
        let modes = Mode::all().filter(move |&mode| !is_gpu || mode == Mode::WORST);
        modes.map(move |mode| (backend, mode))
    };
    Backend::all().flat_map(with_modes).collect()
}

#[test]
fn encoding_gives_the_golden_codes() {
    let cases: Vec<_> = golden::deterministic().filter(|case| case.source == Format::F32).collect();
    assert!(cases.len() > 1000);
    let backends = backends();
    for run in cases.chunk_by(|a, b| a.codec == b.codec) {
        let (codec, values) = (run[0].codec, Vec::from_iter(run.iter().map(golden::Case::value)));
        let expected = packed(codec.format(), run.iter().map(|case| case.stored));
        for &(backend, mode) in &backends {
            let got = mode.run(|| backend.encode(&codec, &values, AT));
            assert_same(&got, &expected, &(backend, mode, codec));
        }
    }
}

#[test]
fn decoding_gives_the_golden_values() {
    let table: Vec<_> = rows(golden::DECODE).collect();
    assert_eq!(table.len(), 1712);
    for run in table.chunk_by(|a, b| a[0] == b[0]) {
        let codec = Codec::new(run[0][0].parse().unwrap());
        let column = |index: usize| run.iter().map(move |row| hex(row[index]));
        let halves = |index| Vec::from_iter(column(index).map(|bits| bits as u16));
        let (codes, len) = (packed(codec.format(), column(1)), run.len());
        for (backend, mode) in backends() {
            let context = (backend, mode, codec);
            let got = mode.run(|| backend.decode::<f32>(&codec, &codes, len, AT));
            assert_same(bytemuck::cast_slice(&got), &Vec::from_iter(column(2)), &context);
            let got = mode.run(|| backend.decode::<f16>(&codec, &codes, len, AT));
            assert_same(bytemuck::cast_slice(&got), &halves(3), &context);
            let got = mode.run(|| backend.decode::<bf16>(&codec, &codes, len, AT));
            assert_same(bytemuck::cast_slice(&got), &halves(4), &context);
        }
    }
}

/// Compares with the reference in the default mode, on values that are `size` times a usual sample's.
fn check_blocks<T: Sample>(size: f32) {
    let shape = [4, 64];
    let sample = finite_sample::<f32>(&mut rng(1), shape[0] * shape[1]);
    let values = Vec::from_iter(sample.iter().map(|value| T::near(value * size)));
    let plain = Scheme::ALL.iter().copied().map(Recipe::new);
    let options = [
        Recipe::new(Scheme::Mxfp4).scale_rule(ScaleRule::Search),
        Recipe::new(Scheme::Nvfp4CompressedTensors).scale_rule(ScaleRule::Search),
        Recipe::new(Scheme::Nvfp4).stochastic(Seed::new(3)),
        // A subnormal scale is positive.
        Recipe::new(Scheme::Fp8Tensor).global_scale(1e-40),
    ];
    for recipe in plain.chain(options) {
        let expected = Backend::Reference.quantize(&recipe, &values, shape, AT);
        let decoded = Backend::Reference.dequantize::<T>(&expected, AT);
        for (backend, mode) in backends() {
            let context = (backend, mode, recipe, T::NAME, size);
            let got = mode.run(|| backend.quantize(&recipe, &values, shape, AT));
            assert_same_quantized(&got, &expected, &context);
            assert_same(&mode.run(|| backend.dequantize::<T>(&expected, AT)), &decoded, &context);
        }
    }

    let recipe = Recipe::new(Scheme::Nvfp4);
    let expected = Backend::Reference.quantize_both(&recipe, &values, shape, AT);
    let amax = values.iter().map(|&value| value.into().abs()).fold(0.0, f32::max);
    for (backend, mode) in backends() {
        let context = (backend, mode, T::NAME, size);
        let got = mode.run(|| backend.quantize_both(&recipe, &values, shape, AT));
        assert_eq!(got, expected, "{context:?}");
        assert_same(&[mode.run(|| backend.amax(&values, shape, AT))], &[amax], &context);
    }
}

#[test]
fn blocks_of_ordinary_values() {
    check_blocks::<f32>(1.0);
    check_blocks::<f16>(1.0);
    check_blocks::<bf16>(1.0);
}

#[test]
fn blocks_of_subnormal_values() {
    check_blocks::<f32>(1e-42);
    check_blocks::<bf16>(1e-39);
}

#[test]
fn a_product_of_ordinary_or_subnormal_values() {
    let mut rng = rng(3);
    for (scheme, size) in SCHEMES.into_iter().flat_map(|scheme| [(scheme, 1.0), (scheme, 1e-40)]) {
        let x = Vec::from_iter((0..2 * 64).map(|_| size * rng.random_range(-1.0..1.0_f32)));
        let product = Product::<f32, f32>::new(x, 2, any_weights(&mut rng, scheme, 5, 64));
        let expected = product.on(Backend::Reference).unwrap();
        for (backend, mode) in backends() {
            let got = mode.run(|| product.on(backend)).unwrap();
            assert_same(&got, &expected, &(backend, mode, scheme, size));
        }
    }
}

#[test]
fn a_global_scale_from_an_amax_is_rounded_to_nearest() {
    let mut rng = rng(2);
    for amax in (0..50).map(|_| rng.random_range(0.1..100.0_f32)) {
        // The formulas of docs/formats.md.
        for (scheme, scale) in [
            (Scheme::Nvfp4, amax / 2688.0),
            (Scheme::Nvfp4CompressedTensors, 1.0 / amax * 2688.0),
            (Scheme::Fp8Tensor, amax / 448.0),
        ] {
            for mode in Mode::all() {
                let got = mode.run(|| Recipe::new(scheme).global_scale_for(amax));
                assert_eq!(got, Recipe::new(scheme).global_scale(scale), "{mode:x?}");
            }
        }
    }
}

#[test]
fn tables_of_narrow_functions_are_mpmaths() {
    let table: Vec<_> = rows(include_str!("../golden/functions/narrow.tsv")).collect();
    assert_eq!(table.len(), 7 * Function::ALL.len());
    for row in table {
        let (function, format): (Function, Format) =
            (row[0].parse().unwrap(), row[1].parse().unwrap());
        let len = 1 << format.bits();
        let codes = packed(format, 0..len as u32);
        let expected = packed(format, (0..len).map(|code| hex(&row[2][2 * code..][..2])));
        for mode in Mode::all() {
            let got = mode.run(|| cpu::apply_codes(function, format, &codes, len)).unwrap();
            assert_same(&got, &expected, &(mode, function, format));
        }
    }
}

#[test]
fn wide_functions_have_the_bits_of_the_scalar_ones_in_the_default_mode() {
    let mut rng = rng(3);
    let bits = Vec::from_iter((0..1024).map(|high: u32| high << 22 | rng.random::<u32>() >> 10));
    let (values, halves): (&[f32], &[f16]) =
        (bytemuck::cast_slice(&bits), bytemuck::cast_slice(&bits));
    let (x, y) = halves.split_at(values.len());
    for mode in Mode::all() {
        for &function in Function::ALL {
            let expected = Vec::from_iter(values.iter().map(|&value| function.apply(value)));
            let got = mode.run(|| cpu::apply(function, values)).unwrap();
            assert_same(&got, &expected, &(mode, function));
        }
        let expected: (Vec<_>, Vec<_>) = values.iter().copied().map(mxcast::math::sincos).unzip();
        let got = mode.run(|| cpu::sincos(values)).unwrap();
        assert_same(&[got.0, got.1].concat(), &[expected.0, expected.1].concat(), &mode);

        let expected = x.iter().zip(y).map(|(&x, &y)| mxcast::math::hypot_f16(x, y));
        assert_same(&mode.run(|| cpu::hypot_f16(x, y)).unwrap(), &Vec::from_iter(expected), &mode);
    }
}
