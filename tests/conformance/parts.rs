//! Stacks and row groups.

use std::num::NonZeroUsize;

use mxcast::cpu::{self, Cpu};
use mxcast::{
    Buffers, Layout, Matrix, Orientation, Quantized, Recipe, ScaleLayout, ScaleRule, Scheme, Seed,
    bf16, reference,
};
use rand::RngExt;

use crate::common::backend::{Backend, Offsets};
use crate::common::job::{Job, Parts};
use crate::common::machine::GPUS;
use crate::common::{assert_same, finite_sample, message, rng, sample};
use crate::training::golden;

#[test]
fn torchaos_layouts() {
    let (golden, recipe) = (golden(), Recipe::new(Scheme::Mxfp8E4m3).scale_rule(ScaleRule::Rceil));
    let (values, shape) = (golden.get::<bf16>("torchao.input"), golden.shape("torchao.input"));
    let ends = golden.get::<i32>("torchao.group_ends");
    let in_groups = *ends.last().unwrap() as usize * shape[1];
    for (parts, name, len) in
        [(Parts::Groups(ends), "grouped", in_groups), (Parts::Stack(2), "stacked", values.len())]
    {
        let job = Job {
            parts,
            ..Job::new(recipe.scale_layout(ScaleLayout::Swizzled), values.clone(), shape)
        };
        let q = job.everywhere().remove(0);
        assert_same(q.scales(), &golden.get(&format!("torchao.{name}.scales")), &name);
        assert_same(&q.codes()[..len], &golden.get("torchao.codes")[..len], &name);
    }
}

#[test]
fn each_part_decodes_as_it_would_alone_and_rows_after_the_last_group_are_zeros() {
    let ([rows, cols], rng) = ([150, 40], &mut rng(1));
    for scheme in [Scheme::Nvfp4, Scheme::Fp8Tensor, Scheme::Fp8Row, Scheme::Fp8Tile128x128] {
        let values: Vec<f32> = finite_sample(rng, rows * cols);
        for (parts, ends) in [
            (Parts::Stack(3), vec![50, 100, 150]),
            (Parts::Groups(vec![0, 131, 131, 140]), vec![131, 140]),
        ] {
            let (recipe, mut expected) = (Recipe::new(scheme), Vec::new());
            for end in ends {
                let alone = Matrix::new(
                    &values[expected.len()..end * cols],
                    end - expected.len() / cols,
                    cols,
                );
                expected.extend(reference::fake_quantize(&recipe, alone.unwrap()).unwrap());
            }
            expected.resize(rows * cols, 0.0);
            let job = Job { parts, ..Job::new(recipe, values.clone(), [rows, cols]) };
            assert_same(
                &reference::dequantize(&job.everywhere()[0]).unwrap(),
                &expected,
                &job.context(),
            );
            job.fake_quantize_on(Backend::fast());
        }
    }
}

#[test]
fn more_groups_than_a_warp_has_lanes_and_none_at_all() {
    let rng = &mut rng(2);
    let mut many: Vec<i32> = (0..70).map(|_| rng.random_range(0..=40)).collect();
    many.sort_unstable();
    for (ends, [rows, cols]) in
        [(many, [40, 16]), (vec![], [3, 16]), (vec![0, 0], [0, 16]), (vec![1, 2], [3, 0])]
    {
        for scheme in [Scheme::Nvfp4, Scheme::Fp8Row] {
            let job = Job::<bf16>::new(Recipe::new(scheme), sample(rng, rows * cols), [rows, cols]);
            Job { parts: Parts::Groups(ends.clone()), ..job }.everywhere();
        }
    }
}

#[test]
fn ends_out_of_order_or_range_are_an_error_on_the_cpu_and_are_held_on_a_gpu() {
    let recipe = Recipe::new(Scheme::Nvfp4).scale_layout(ScaleLayout::Swizzled);
    let job = |ends: [i32; 4]| Job {
        parts: Parts::Groups(ends.into()),
        ..Job::<f32>::new(recipe, sample(&mut rng(3), 9 * 16), [9, 16])
    };
    for (given, held, fault) in [
        (
            [5, 2, 7, 7],
            [5, 5, 7, 7],
            "row group 1 ends at 2, which is not from its start, 5, to the 9 rows",
        ),
        ([i32::MIN, 3, i32::MAX, 4], [0, 3, 9, 9], "row group 0 ends at -2147483648"),
        ([1, 2, 3, 10], [1, 2, 3, 9], "row group 3 ends at 10"),
    ] {
        assert!(message(job(given).quantize(Backend::Cpu(Cpu::new()))).starts_with(fault));
        let expected = job(held).quantize(Backend::Reference).unwrap().remove(0);
        for backend in GPUS.iter().map(Backend::Gpu) {
            let q = job(given).quantize(backend).unwrap().remove(0);
            assert!(message(cpu::dequantize::<f32>(&q)).starts_with(fault));
            let decoded = backend.dequantize::<f32>(&q, Offsets::NONE);
            assert_same(&decoded, &reference::dequantize(&expected).unwrap(), &given);
            let but_ends = |q: Quantized| Buffers { group_ends: None, ..q.into_buffers() };
            assert_eq!(but_ends(q), but_ends(expected.clone()));
        }
    }
}

#[test]
fn threads_share_out_small_parts_and_each_share_large_ones() {
    let ([rows, cols], recipe) =
        ([1152, 1024], Recipe::new(Scheme::Nvfp4).stochastic(Seed::new(4)));
    let (values, alone) =
        (sample::<bf16>(&mut rng(4), rows * cols), Cpu::new().threads(NonZeroUsize::MIN));
    for parts in [
        Parts::Stack(2),
        Parts::Stack(96),
        Parts::Groups((1..100).map(|group| group * group / 9).collect()),
    ] {
        let job = Job { parts, ..Job::new(recipe, values.clone(), [rows, cols]) };
        let [threaded, expected] =
            [Cpu::new(), alone].map(|cpu| job.quantize(Backend::Cpu(cpu)).unwrap());
        assert!(threaded == expected, "{:?}", job.context());
        let decoded = alone.dequantize::<bf16>(&expected[0]).unwrap();
        assert_same(&cpu::dequantize(&expected[0]).unwrap(), &decoded, &job.context());
        assert_same(
            &job.fake_quantize(Backend::Cpu(Cpu::new()), false).unwrap(),
            &decoded,
            &job.context(),
        );
    }
}

#[test]
fn what_does_not_fit_is_refused_by_name() {
    let (matrix, recipe) =
        (Matrix::new(&[0.0_f32; 6], 6, 1).unwrap(), Recipe::new(Scheme::Fp8Tile1x128));
    assert!(
        message(matrix.stacked(4)).starts_with("6 rows")
            && message(matrix.stacked(0)).contains("a stack of 0")
    );
    let grouped = matrix.group_ends(&[2]).unwrap();
    for (recipe, option) in [
        (recipe.orientation(Orientation::Columns), "column-wise output of row groups"),
        (recipe.scale_layout(ScaleLayout::DeepGemm), "DeepGEMM's scales in row groups"),
    ] {
        assert_eq!(
            message(cpu::quantize(&recipe, grouped)),
            format!("fp8_1x128 does not support {option}")
        );
    }
    let mut plain = Quantized::zeroed(recipe.layout(6, 1).unwrap()).unwrap();
    assert_eq!(
        message(cpu::quantize_into(&recipe, matrix.stacked(2).unwrap(), &mut plain)),
        "the output is 6x1 fp8_1x128, but the request makes 2x3x1 fp8_1x128"
    );
    let layout = Layout::new(Scheme::Mxfp4, 1, 0).unwrap();
    assert_eq!(
        message(Quantized::from_parts(layout.grouped(2).unwrap(), vec![], vec![])),
        "wrong length for the groups' ends: expected 8, got 0"
    );
    assert!(
        message(layout.grouped(usize::MAX)).contains("overflows")
            && message(layout.stacked(usize::MAX)).contains("overflows")
    );
    let job =
        Job { parts: Parts::Stack(65536), ..Job::new(recipe, vec![0.0_f32; 65536], [65536, 1]) };
    assert!(
        message(job.quantize(Backend::Gpu(&GPUS[0])))
            .starts_with("a GPU takes at most 65535 matrices")
    );
}
