//! Transformer Engine's recipe, square blocks, rotations, and what FP8 matrix multiplies read.

use mxcast::call::Op;
use mxcast::{
    Hadamard, Matrix, Orientation, Quantized, Recipe, ScaleLayout, ScaleRule, Scheme, bf16, cpu,
    f16, reference,
};

use crate::blocks::Golden;
use crate::common::backend::{Backend, Offsets, dequantize_everywhere, quantize_everywhere};
use crate::common::job::{Job, Parts};
use crate::common::{Sample, assert_same, finite_sample, message, rng, sample};

pub fn golden() -> Golden {
    Golden::new(include_bytes!("../golden/blocks/training.safetensors"))
}

fn both<T: Sample>(recipe: Recipe, values: Vec<T>, shape: [usize; 2]) -> Job<T> {
    Job { has_both: true, ..Job::new(recipe, values, shape) }
}

fn transposed<T: Copy>(values: &[T], cols: usize) -> Vec<T> {
    (0..cols).flat_map(|col| values[col..].iter().step_by(cols).copied()).collect()
}

#[test]
fn transformer_engines_bytes() {
    let (golden, plain) = (golden(), Recipe::new(Scheme::Nvfp4TransformerEngine));
    let rotated = plain.column_rotation(Hadamard::TRANSFORMER_ENGINE);
    for (case, recipe) in
        [("plain", plain), ("square", plain.square_blocks()), ("rotated", rotated)]
    {
        let job = both::<bf16>(recipe, golden.get("te.input"), golden.shape("te.input"));
        for (q, way) in job.everywhere().iter().zip(["rows", "columns"]) {
            let name = |part: &str| format!("te.{case}.{way}.{part}");
            assert_eq!(
                q.global_scale(),
                Some(2688.0 / golden.get::<f32>(&name("amax"))[0]),
                "{case} {way}"
            );
            assert_same(q.scales(), &golden.get(&name("scales")), &name("scales"));
            assert_same(q.codes(), &golden.get(&name("codes")), &name("codes"));
        }
    }
}

#[test]
fn torchaos_square_blocks() {
    let (golden, recipe) = (golden(), Recipe::new(Scheme::Mxfp8E4m3).scale_rule(ScaleRule::Rceil));
    let shape = golden.shape("torchao.square.codes");
    let values = &golden.get::<bf16>("torchao.input")[..shape[0] * shape[1]];
    let q = quantize_everywhere(&recipe.square_blocks(), values, shape, Offsets::NONE);
    assert_same(q.scales(), &golden.get("torchao.square.scales"), &"scales");
    assert_same(q.codes(), &golden.get("torchao.square.codes"), &"codes");
}

#[test]
fn both_orientations_of_square_blocks_decode_alike() {
    let (rng, [rows, cols]) = (&mut rng(1), [141, 45]);
    let squares = [Scheme::Mxfp6E2m3, Scheme::Nvfp4, Scheme::Nvfp4CompressedTensors]
        .map(|scheme| Recipe::new(scheme).square_blocks());
    let tiles = [Scheme::Fp8Tile128x128, Scheme::Fp8E5m2Tensor].map(Recipe::new);
    for recipe in squares.into_iter().chain(tiles) {
        let job = both::<f16>(
            recipe.stochastic(mxcast::Seed::new(2)),
            finite_sample(rng, rows * cols),
            [rows, cols],
        );
        let decoded: Vec<Vec<f32>> =
            job.everywhere().iter().map(|q| reference::dequantize(q).unwrap()).collect();
        assert_same(&transposed(&decoded[0], cols), &decoded[1], &recipe);
    }
}

/// Entry (i, j) of Sylvester's matrix is -1 if i and j have an odd number of bits in common.
#[test]
fn a_rotation_is_the_hadamard_matrix_and_decoding_undoes_it() {
    for size in [16, 32, 64, 128] {
        let signs = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c834_u128 >> (128 - size);
        let (rotation, norm) = (Hadamard::new(size, signs).unwrap(), (size as f32).sqrt());
        assert_eq!((rotation.size(), rotation.signs()), (size, signs));
        let identity: Vec<f32> =
            (0..size * size).map(|at| if at / size == at % size { norm } else { 0.0 }).collect();
        let recipe = Recipe::new(Scheme::Mxfp8E4m3).scale_rule(ScaleRule::Rceil).rotation(rotation);
        let q = quantize_everywhere(&recipe, &identity, [size, size], Offsets::NONE);
        assert_eq!(q.layout().rotation(), Some(rotation));

        let plain = q.layout().with_rotation(None).unwrap();
        let rotated = Quantized::from_parts(plain, &q.codes()[..], &q.scales()[..]).unwrap();
        let entry = |row: usize, col: usize| {
            1.0 - 2.0 * (((row & col).count_ones() + (signs >> row & 1) as u32) % 2) as f32
        };
        let expected = Vec::from_iter((0..size * size).map(|at| entry(at / size, at % size)));
        assert_eq!(reference::dequantize::<f32>(&rotated).unwrap(), expected, "{size}");
        let decoded = dequantize_everywhere::<f32>(&q, Offsets::NONE);
        assert!(
            decoded.iter().zip(&identity).all(|(got, given)| (got - given).abs() < 1e-5),
            "{size}"
        );
    }
}

#[test]
fn each_orientation_may_have_its_own_rotation_and_global_scale() {
    let (rng, [small, large]) = (
        &mut rng(2),
        [(32, 0xabcd_1234), (128, 77)].map(|(size, signs)| Hadamard::new(size, signs).unwrap()),
    );
    let plain = Recipe::new(Scheme::Nvfp4);
    for recipe in [plain.rotation(small), plain.rotation(small).column_rotation(large)] {
        let values = sample::<bf16>(rng, 128 * 32);
        let [by_rows, by_columns] = &both(recipe, values.clone(), [128, 32]).everywhere()[..]
        else {
            panic!()
        };
        let of_columns = plain.rotation(by_columns.layout().rotation().unwrap());
        let turned = transposed(&values, 32);
        assert_eq!(
            Ok(by_columns),
            reference::quantize(&of_columns, Matrix::new(&turned, 32, 128).unwrap()).as_ref()
        );
        assert_ne!(by_rows.global_scale(), by_columns.global_scale());
    }
}

#[test]
fn a_rotation_that_overflows_its_type_gives_nan_and_spares_other_runs() {
    let recipe = Recipe::new(Scheme::Nvfp4).rotation(Hadamard::new(16, 0).unwrap());
    let values = [[f16::MAX; 16], [f16::ONE; 16]].concat();
    let decoded = dequantize_everywhere::<f32>(
        &quantize_everywhere(&recipe, &values, [1, 32], Offsets::NONE),
        Offsets::NONE,
    );
    assert!(decoded[..16].iter().all(|value| value.is_nan()));
    assert!(decoded[16..].iter().all(|value| (value - 1.0).abs() < 1e-6), "{decoded:?}");
}

#[test]
fn there_is_no_other_rotation() {
    for (size, signs) in [(0, 0), (8, 0), (48, 0), (256, 0), (272, 0), (16, 1 << 16)] {
        assert!(
            message(Hadamard::new(size, signs))
                .contains(&format!("not {size} with the signs {signs:#x}"))
        );
    }
    let recipe = Recipe::new(Scheme::Mxfp4).column_rotation(Hadamard::TRANSFORMER_ENGINE);
    assert_eq!(
        message(recipe.orientation(Orientation::Columns).layout(24, 16)),
        "24 values are not whole rotations of 16"
    );
    assert_eq!(
        message(recipe.square_blocks().layout(32, 32)),
        "mxfp4 does not support square blocks with a rotation"
    );
}

#[test]
fn fp8_scales_under_rceil_are_the_least_powers_of_two_that_do_not_saturate() {
    let amaxes = [448.0, 448_f32.next_up(), 448_f32.next_down(), 224.0, 1.0, 0.0, 1e-44, f32::MAX];
    let exponents = [0, 1, 0, -1, -8, 0, -126, 120];
    let expected =
        exponents.map(|exponent| 2_f64.powi(exponent) as f32).map(f32::to_le_bytes).concat();
    for scheme in [Scheme::Fp8Row, Scheme::Fp8Tile1x128, Scheme::Fp8Tile128x128, Scheme::Fp8Tensor]
    {
        let recipe = Recipe::new(scheme).scale_rule(ScaleRule::Rceil);
        let job = Job {
            parts: Parts::Stack(amaxes.len()),
            ..Job::new(recipe, amaxes.into(), [amaxes.len(), 1])
        };
        assert_eq!(*job.everywhere()[0].scales(), expected, "{scheme}");
    }
    let recipe = Recipe::new(Scheme::Fp8Tensor).scale_rule(ScaleRule::Rceil);
    for (given, scale) in [
        (recipe.global_scale(3.0), 4.0),
        (recipe.global_scale_for(449.0), 2.0),
        (recipe.global_scale(f32::MAX), 2_f32.powi(127)),
    ] {
        assert_eq!(
            *quantize_everywhere(&given, &[1.0_f32], [1, 1], Offsets::NONE).scales(),
            scale.to_le_bytes()
        );
    }
}

#[test]
fn fp8_scales_lie_where_each_reader_looks_and_ones_pad_them() {
    let [rows, cols] = [130, 257];
    let values = finite_sample::<bf16>(&mut rng(3), rows * cols);
    // Each has the strides of a row and of a column, and the length.
    for (scheme, order, [down, across, len]) in [
        (Scheme::Fp8Tile1x128, ScaleLayout::DeepGemm, [1, 132, 3 * 132]),
        (Scheme::Fp8Tile1x128, ScaleLayout::ScaledMm, [1, 130, 3 * 130]),
        (Scheme::Fp8Tile128x128, ScaleLayout::DeepGemm, [3, 1, 2 * 3]),
        (Scheme::Fp8Tile128x128, ScaleLayout::ScaledMm, [4, 1, 2 * 4]),
    ] {
        let linear =
            reference::quantize(&Recipe::new(scheme), Matrix::new(&values, rows, cols).unwrap())
                .unwrap();
        let mut expected = vec![1_f32.to_le_bytes(); len];
        for (at, scale) in linear.scales().as_chunks().0.iter().enumerate() {
            expected[at / 3 * down + at % 3 * across] = *scale;
        }
        let q = Job::new(Recipe::new(scheme).scale_layout(order), values.clone(), [rows, cols])
            .everywhere()
            .remove(0);
        assert_eq!(
            (q.codes(), q.scales()),
            (linear.codes(), &expected.concat()),
            "{scheme} {order:?}"
        );
    }
}

pub fn reordered(backend: Backend, q: &Quantized, order: ScaleLayout, at: Offsets) -> Vec<u8> {
    backend
        .values(&Op::ReorderScales { input: q.lend(), scale_layout: order }, at, 4 * at.codes)
        .unwrap()
}

#[test]
fn reordered_scales_are_those_that_quantizing_in_that_order_gives() {
    use ScaleLayout::*;
    let (shape, values) = ([258, 130], sample::<f32>(&mut rng(4), 258 * 130));
    for (recipe, orders) in [
        (Recipe::new(Scheme::Nvfp4).scale_rule(ScaleRule::Search), &[Linear, Swizzled][..]),
        (Recipe::new(Scheme::Fp8Tile1x128), &[Linear, DeepGemm, ScaledMm]),
        (Recipe::new(Scheme::Fp8Tile128x128), &[Linear, ScaledMm]),
        (Recipe::new(Scheme::Fp8Tensor), &[Linear]),
    ] {
        for parts in [Parts::One, Parts::Stack(2), Parts::Groups(vec![1, 1, 200])] {
            let job = |&order| Job {
                parts: parts.clone(),
                ..Job::new(recipe.scale_layout(order), values.clone(), shape)
            };
            let all: Vec<_> = orders
                .iter()
                .map(job)
                .filter_map(|job| job.quantize(Backend::Cpu(cpu::Cpu::new())).ok()?.pop())
                .collect();
            assert!(!all.is_empty());
            for (from, to) in all.iter().zip(all.iter().cycle().skip(1)) {
                let order = to.layout().scale_layout();
                for backend in Backend::all() {
                    assert_same(
                        &reordered(backend, from, order, Offsets::UNALIGNED),
                        to.scales(),
                        &(backend, to.layout()),
                    );
                }
                assert_eq!(from.clone().with_scales(order, to.scales().clone()).as_ref(), Ok(to));
            }
        }
    }
}
