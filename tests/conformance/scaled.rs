//! NVFP4 and scaled FP8: golden blocks, boundaries, and special values.

use mxcast::cuda::DeviceMatrix;
use mxcast::{
    Codec, Format, Matrix, Orientation, Quantized, Recipe, ScaleRule, Scheme, bf16, cpu, f16,
};

use crate::blocks::Golden;
use crate::common::backend::{
    Backend, Offsets, assemble, dequantize_everywhere, quantize_everywhere,
};
use crate::common::golden::unpacked;
use crate::common::machine::GPUS;
use crate::common::{Sample, assert_same, assert_same_quantized, rng, sample};

const NVFP4: [Scheme; 2] = [Scheme::Nvfp4, Scheme::Nvfp4CompressedTensors];

fn scaled_schemes() -> impl Iterator<Item = Scheme> {
    Scheme::ALL.iter().copied().filter(|scheme| scheme.scale_format() != Format::E8m0fnu)
}

fn check_golden<T: Sample>(golden: &Golden, case: &str, results: &str, recipe: Recipe) {
    let (input, prefix) =
        (format!("{}.{case}.input", T::NAME), format!("{}.{case}.{results}", T::NAME));
    let (values, shape) = (golden.get::<T>(&input), golden.shape(&input));
    let global = if results.ends_with("single") || results.starts_with("fp8") {
        1_f32.to_le_bytes().into()
    } else {
        golden.get(&format!("{prefix}.global_scale"))
    };
    let parts =
        [golden.get(&format!("{prefix}.codes")), golden.get(&format!("{prefix}.scales")), global];
    let (expected, decoded) = (
        assemble(recipe.layout(shape[0], shape[1]).unwrap(), parts),
        golden.get::<f32>(&format!("{prefix}.dequantized")),
    );
    for (backend, at) in
        Backend::all().flat_map(|backend| [(backend, Offsets::NONE), (backend, Offsets::UNALIGNED)])
    {
        assert_same_quantized(
            &backend.quantize(&recipe, &values, shape, at),
            &expected,
            &(backend, &prefix, at),
        );
        assert_same(&backend.dequantize(&expected, at), &decoded, &(backend, &prefix, at));
    }
}

#[test]
fn nvfp4_matches_the_peers() {
    let golden = Golden::new(include_bytes!("../golden/blocks/nvfp4.safetensors"));
    for case in ["gaussian", "heavy", "wide", "ties", "tiny", "huge"] {
        for (results, recipe) in [
            ("nvfp4.torchao", Recipe::new(Scheme::Nvfp4)),
            ("nvfp4.torchao_single", Recipe::new(Scheme::Nvfp4).global_scale(1.0)),
            ("nvfp4.compressed_tensors", Recipe::new(Scheme::Nvfp4CompressedTensors)),
        ] {
            check_golden::<f32>(&golden, case, results, recipe);
            check_golden::<bf16>(&golden, case, results, recipe);
        }
    }
}

#[test]
fn fp8_matches_torchao() {
    let golden = Golden::new(include_bytes!("../golden/blocks/fp8.safetensors"));
    for (case, scheme) in [
        ("small", "fp8_tensor"),
        ("small", "fp8_row"),
        ("small", "fp8_1x128"),
        ("large", "fp8_128x128"),
    ] {
        let (results, recipe) = (format!("{scheme}.amax"), Recipe::new(scheme.parse().unwrap()));
        check_golden::<f32>(&golden, case, &results, recipe);
        check_golden::<bf16>(&golden, case, &results, recipe);
    }
}

#[test]
fn each_nvfp4_convention_follows_its_own_formula_beside_every_boundary() {
    let (fp4, e4m3) = (Codec::new(Format::E2m1), Codec::new(Format::E4m3fn));
    for (scheme, global) in [(Scheme::Nvfp4, 0.003_f32), (Scheme::Nvfp4CompressedTensors, 333.3)] {
        let step =
            |scale: f32| if scheme == Scheme::Nvfp4 { scale * global } else { scale / global };
        let (mut values, mut scales) = (Vec::new(), Vec::new());
        for (code, ulps) in (8..0x7f).flat_map(|code| [-2, -1, 0, 1, 2].map(|ulps| (code, ulps))) {
            let scale = e4m3.decode(code) as f32;
            let beside =
                |tie: f32| f32::from_bits((tie * step(scale)).to_bits().wrapping_add_signed(ulps));
            let half = [6.0, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0].map(beside);
            values.extend(half.into_iter().chain(half.map(|value| -value)));
            scales.push(scale);
        }
        // An even number of blocks lets the dense kernel take them; the general one gets them unaligned.
        values.truncate(values.len() / 32 * 32);
        let (recipe, shape) = (Recipe::new(scheme).global_scale(global), [values.len() / 16, 16]);
        quantize_everywhere(&recipe, &values, shape, Offsets::UNALIGNED);
        let q = quantize_everywhere(&recipe, &values, shape, Offsets::NONE);
        let codes = |formula: &dyn Fn(f32, f32) -> f32| -> Vec<u8> {
            values
                .iter()
                .enumerate()
                .map(|(index, &x)| fp4.encode(formula(x, scales[index / 16]).into()) as u8)
                .collect()
        };
        let (own, other) = match scheme {
            Scheme::Nvfp4 => {
                (codes(&|x, s| x * ((1.0 / global) / s)), codes(&|x, s| x / (s * global)))
            }
            _ => (codes(&|x, s| x / (s / global)), codes(&|x, s| x * (1.0 / (s / global)))),
        };
        assert_same(&unpacked(Format::E2m1, q.codes().clone(), values.len()), &own, &scheme);
        assert_ne!(own, other, "these inputs should tell the formulas apart");

        // The same for the boundaries between scales.
        let amaxes = (0..0x7e).flat_map(|code| {
            let tie = 6.0 * step((e4m3.decode(code) + e4m3.decode(code + 1)) as f32 / 2.0);
            (-3..=3).map(move |ulps| f32::from_bits(tie.to_bits().wrapping_add_signed(ulps)))
        });
        let amaxes: Vec<f32> = amaxes.collect();
        quantize_everywhere(&recipe, &amaxes, [amaxes.len(), 1], Offsets::NONE);
        let blocks: Vec<f32> = amaxes.iter().flat_map(|&amax| [amax; 16]).collect();
        quantize_everywhere(&recipe, &blocks, [amaxes.len(), 16], Offsets::NONE);
    }
}

#[test]
fn zeros_decode_to_zeros() {
    for scheme in scaled_schemes() {
        let (recipe, mut values) = (Recipe::new(scheme), vec![0.0_f32; 2 * 256]);
        let q = quantize_everywhere(&recipe, &values, [2, 256], Offsets::NONE);
        assert_same(&dequantize_everywhere(&q, Offsets::NONE), &values, &scheme);
        match scheme {
            Scheme::Nvfp4 => {
                assert_eq!((q.global_scale(), q.scales()), (Some(1.0), &vec![0x08; 32]))
            }
            Scheme::Nvfp4CompressedTensors => {
                assert_eq!((q.global_scale(), q.scales()), (Some(1.0), &vec![0x20; 32]))
            }
            Scheme::Nvfp4TransformerEngine => {
                assert_eq!((q.global_scale(), q.scales()), (Some(1.0), &vec![0; 32]))
            }
            _ => assert!(q.scales().chunks(4).all(|scale| scale == 1_f32.to_le_bytes())),
        }
        values[0] = 3.0;
        let decoded: Vec<f32> = dequantize_everywhere(
            &quantize_everywhere(&recipe, &values, [2, 256], Offsets::NONE),
            Offsets::NONE,
        );
        assert!(
            (decoded[0] - 3.0).abs() < 1e-5 && decoded[1..].iter().all(|&value| value == 0.0),
            "{scheme}"
        );
    }
}

#[test]
fn finite_input_never_gives_nan() {
    let extremes = [f32::from_bits(1), 1e-40, 1e-36, 1.0, 1e36, f32::MAX];
    for scheme in scaled_schemes() {
        let takes_scale = Recipe::new(scheme).global_scale(1.0).layout(1, 1).is_ok();
        let given = extremes
            .iter()
            .filter(|_| takes_scale)
            .map(|&scale| Recipe::new(scheme).global_scale(scale));
        for recipe in given.chain([Recipe::new(scheme)]) {
            for amax in extremes {
                let values = [amax, 0.0, -amax / 3.0, 0.0, 0.0, 0.0, f32::from_bits(1), 0.0, 0.0];
                let can_search = recipe.scale_rule(ScaleRule::Search).layout(1, 1).is_ok();
                let rule =
                    if can_search && amax != 1.0 { ScaleRule::Search } else { ScaleRule::Amax };
                let q =
                    quantize_everywhere(&recipe.scale_rule(rule), &values, [3, 3], Offsets::NONE);
                assert!(
                    !dequantize_everywhere::<f32>(&q, Offsets::NONE)
                        .iter()
                        .any(|value| value.is_nan()),
                    "{recipe:?} {amax}"
                );
            }
        }
    }
}

#[test]
fn nan_or_infinity_takes_its_whole_block_and_no_more() {
    for (scheme, bad) in
        scaled_schemes().flat_map(|scheme| [f16::NAN, f16::NEG_INFINITY].map(|bad| (scheme, bad)))
    {
        let (rows, cols, (block_rows, block_cols)) = (129, 136, scheme.block_shape());
        let mut values = vec![f16::ONE; rows * cols];
        values[cols + 17] = bad;
        let q = quantize_everywhere(&Recipe::new(scheme), &values, [rows, cols], Offsets::NONE);
        let shares = |a: usize, b: usize, block: Option<usize>| {
            block.is_none_or(|block| a / block == b / block)
        };
        let expected = (0..rows * cols).map(|index| {
            if shares(index / cols, 1, block_rows) && shares(index % cols, 17, block_cols) {
                0x7fff
            } else {
                0x3c00
            }
        });
        assert_same(
            &dequantize_everywhere(&q, Offsets::NONE),
            &expected.map(f16::from_bits).collect::<Vec<_>>(),
            &scheme,
        );
    }
}

#[test]
fn under_a_given_fp8_scale_only_the_element_becomes_nan() {
    let values = [1.0, f32::INFINITY, f32::NAN, -1e30];
    for (scheme, codes) in [
        (Scheme::Fp8Tensor, [0x40, 0x7f, 0x7f, 0xfe]),
        (Scheme::Fp8E5m2Tensor, [0x40, 0x7f, 0x7f, 0xfb]),
    ] {
        // The second is enough for a dense GPU kernel.
        for rows in [1, 256] {
            let recipe = Recipe::new(scheme).global_scale(0.5);
            let q = quantize_everywhere(&recipe, &values.repeat(rows), [rows, 4], Offsets::NONE);
            assert_eq!(
                (q.codes(), &q.scales()[..]),
                (&codes.repeat(rows), &0.5_f32.to_le_bytes()[..])
            );
        }
    }
}

#[test]
fn any_stored_scale_decodes_the_same_everywhere() {
    let floats = [0.0, -2.5, 1e-45, 3e38, f32::INFINITY, f32::NAN].map(f32::to_le_bytes);
    let check = |q: Quantized| {
        for at in [Offsets::NONE, Offsets::UNALIGNED] {
            dequantize_everywhere::<f32>(&q, at);
            dequantize_everywhere::<f16>(&q, at);
            dequantize_everywhere::<bf16>(&q, at);
        }
    };
    for (scheme, global) in
        NVFP4.into_iter().flat_map(|scheme| floats.map(|global| (scheme, global)))
    {
        let codes = [0x10, 0x32, 0x54, 0x76, 0x98, 0xba, 0xdc, 0xfe].repeat(256);
        check(assemble(
            Recipe::new(scheme).layout(16, 256).unwrap(),
            [codes, (0..=255).collect(), global.into()],
        ));
    }
    for scheme in [Scheme::Fp8Row, Scheme::Fp8E5m2Row] {
        check(assemble(
            Recipe::new(scheme).layout(6, 256).unwrap(),
            [(0..=255).collect::<Vec<_>>().repeat(6), floats.concat(), vec![]],
        ));
    }
}

#[test]
fn amax_is_of_the_finite_values_and_gives_the_computed_scale() {
    let mut rng = rng(1);
    for shape @ [rows, cols] in [[0, 5], [1, 1], [3, 130], [40, 500], [1, 40_000]] {
        let values = sample::<bf16>(&mut rng, rows * cols);
        let expected = values
            .iter()
            .filter(|value| value.is_finite())
            .fold(0.0, |amax, value| value.to_f32().abs().max(amax));
        for (backend, gap) in Backend::all().flat_map(|backend| [(backend, 0), (backend, 3)]) {
            assert_eq!(
                backend.amax(&values, shape, Offsets { gap, ..Offsets::NONE }),
                expected,
                "{backend:?} {shape:?}"
            );
        }
        for recipe in NVFP4.map(Recipe::new) {
            let matrix = Matrix::new(&values, rows, cols).unwrap();
            assert_eq!(
                cpu::quantize(&recipe.global_scale_for(expected), matrix),
                cpu::quantize(&recipe, matrix)
            );
        }
    }
}

/// Many thread blocks meet at one word.
#[test]
fn amax_of_a_long_input() {
    let mut values = vec![f16::ONE; (8 << 19) + 300];
    values[(8 << 19) + 299] = f16::from_f32(-5.0);
    assert_eq!(Backend::Gpu(&GPUS[0]).amax(&values, [1, values.len()], Offsets::NONE), 5.0);
}

#[test]
fn a_global_scale_in_device_memory() {
    let values = sample::<f32>(&mut rng(2), 5 * 48);
    let recipes = NVFP4.into_iter().chain([Scheme::Fp8Tensor]).map(Recipe::new);
    for recipe in recipes.chain([Recipe::new(Scheme::Nvfp4).orientation(Orientation::Columns)]) {
        for gpu in GPUS.iter() {
            let stream = gpu.stream().unwrap();
            let input = gpu.upload(&values, &stream).unwrap();
            let with = |scale: f32| {
                let scale = gpu.upload(&[scale], &stream).unwrap();
                let matrix =
                    DeviceMatrix::new(&input, 5, 48).unwrap().global_scale(&scale).unwrap();
                gpu.download_quantized(&gpu.quantize(&recipe, matrix, &stream).unwrap(), &stream)
                    .unwrap()
            };
            let expected = Backend::Reference.quantize(
                &recipe.global_scale(0.7),
                &values,
                [5, 48],
                Offsets::NONE,
            );
            assert_same_quantized(&with(0.7), &expected, &recipe);
            for bad in [0.0, -1.0, f32::INFINITY, f32::NAN] {
                assert!(
                    cpu::dequantize::<f32>(&with(bad)).unwrap().iter().all(|value| value.is_nan()),
                    "{recipe:?} {bad}"
                );
            }
        }
    }
}
