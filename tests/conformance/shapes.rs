//! Ragged and empty shapes, slices that start anywhere, and threads.

use std::num::NonZeroUsize;

use mxcast::cpu::Cpu;
use mxcast::{
    Matrix, Orientation, Recipe, ScaleLayout, ScaleRule, Scheme, Seed, bf16, f16, reference,
};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::common::backend::{Backend, Offsets, dequantize_everywhere, quantize_everywhere};
use crate::common::turns::Turns;
use crate::common::{
    Rng, Sample, assert_same, assert_same_quantized, finite_sample, mx_schemes, rng, sample,
};

fn round_trip(rng: &mut Rng, recipe: &Recipe, shape: [usize; 2], at: Offsets) {
    fn of<T: Sample>(rng: &mut Rng, recipe: &Recipe, shape: [usize; 2], at: Offsets) {
        let q = quantize_everywhere(recipe, &sample::<T>(rng, shape[0] * shape[1]), shape, at);
        dequantize_everywhere::<T>(&q, at);
    }
    of::<f32>(rng, recipe, shape, at);
    of::<f16>(rng, recipe, shape, at);
    of::<bf16>(rng, recipe, shape, at);
}

#[test]
fn empty_and_ragged_shapes() {
    let _turns = Turns::start();
    let mut rng = rng(1);
    for &scheme in Scheme::ALL {
        for cols in [0, 1, 7, 8, 9, 31, 32, 33, 63, 64, 65, 100, 2049] {
            for rows in [0, 1, 3] {
                round_trip(&mut rng, &Recipe::new(scheme), [rows, cols], Offsets::NONE);
            }
        }
        if scheme.block_shape() != (Some(1), None) {
            round_trip(&mut rng, &Recipe::new(scheme), [usize::MAX, 0], Offsets::NONE);
        }
    }
}

#[test]
fn every_number_of_blocks_in_the_last_warp() {
    let _turns = Turns::start();
    let mut rng = rng(2);
    for scheme in mx_schemes().chain([Scheme::Nvfp4, Scheme::Nvfp4CompressedTensors]) {
        for blocks in (31..=65).chain([1, 255, 256, 257]) {
            round_trip(&mut rng, &Recipe::new(scheme), [blocks, 32], Offsets::NONE);
        }
    }
}

#[test]
fn slices_that_start_at_any_element() {
    let _turns = Turns::start();
    let mut rng = rng(3);
    for &scheme in Scheme::ALL {
        for start in 1..=16 {
            let none = Offsets::NONE;
            for at in [
                Offsets { values: start, ..none },
                Offsets { codes: start, ..none },
                Offsets { scales: start, ..none },
            ] {
                round_trip(&mut rng, &Recipe::new(scheme), [3, 64], at);
            }
        }
    }
}

/// Draws options until they go together.
fn any_recipe(rng: &mut Rng, scheme: Scheme) -> Recipe {
    loop {
        let mut recipe = Recipe::new(scheme)
            .scale_rule(*ScaleRule::ALL.choose(rng).unwrap())
            .scale_layout(*[ScaleLayout::Linear, ScaleLayout::Swizzled].choose(rng).unwrap())
            .orientation(
                *[Orientation::Rows, Orientation::Rows, Orientation::Columns].choose(rng).unwrap(),
            );
        if rng.random_ratio(1, 3) {
            recipe = recipe.stochastic(Seed::from_rng(rng).skip(rng.random_range(0..3) * 4));
        }
        if rng.random() {
            recipe = recipe.global_scale(rng.random_range(-6.0..6.0_f32).exp2());
        }
        if recipe.layout(1, 1).is_ok() {
            return recipe;
        }
    }
}

#[test]
fn seeded_shapes_strides_offsets_and_options() {
    let _turns = Turns::start();
    let mut rng = rng(4);
    for &scheme in Scheme::ALL.iter().flat_map(|scheme| [scheme; 12]) {
        let recipe = any_recipe(&mut rng, scheme);
        let long =
            if rng.random() { 32 * rng.random_range(1..10) } else { rng.random_range(1..300) };
        let short = rng.random_range(1..20);
        let shape = if rng.random_ratio(1, 3) { [long, short] } else { [short, long] };
        let [values, codes, scales, gap] =
            [(); 4].map(|()| *[0, 0, 0, 1, 3, 4, 8].choose(&mut rng).unwrap());
        let at = Offsets { values, codes, scales, gap };
        round_trip(&mut rng, &recipe, shape, at);

        if recipe.orientation(Orientation::Columns).layout(1, 1).is_ok() {
            let values = sample::<f16>(&mut rng, long * short);
            let expected = Backend::Reference.quantize_both(&recipe, &values, shape, at);
            for backend in Backend::fast() {
                for (got, expected) in
                    backend.quantize_both(&recipe, &values, shape, at).iter().zip(&expected)
                {
                    assert_same_quantized(got, expected, &("both", backend, recipe, shape, at));
                }
            }
        }
    }
}

/// The CPU finds the scale of a row that is longer than its tiles beforehand.
#[test]
fn rows_around_the_length_of_a_tile() {
    let mut rng = rng(6);
    for (scheme, cols) in [Scheme::Fp8Row, Scheme::Nvfp4]
        .into_iter()
        .flat_map(|scheme| [(scheme, 16384), (scheme, 16385)])
    {
        let values = finite_sample::<bf16>(&mut rng, 2 * cols);
        dequantize_everywhere::<bf16>(
            &quantize_everywhere(&Recipe::new(scheme), &values, [2, cols], Offsets::NONE),
            Offsets::NONE,
        );
    }
}

#[test]
fn the_thread_count_changes_nothing() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(5).build().unwrap();
    let mx = Recipe::new(Scheme::Mxfp6E3m2);
    let swizzled_columns = Recipe::new(Scheme::Nvfp4)
        .scale_layout(ScaleLayout::Swizzled)
        .orientation(Orientation::Columns);
    // Each has enough elements for five threads.
    for ([rows, cols], recipe) in [
        ([1283, 1024], mx),
        ([1283, 1025], mx.stochastic(Seed::new(1))),
        ([2, 700_001], mx.stochastic(Seed::new(1))),
        ([41_003, 33], mx),
        ([1283, 1025], swizzled_columns.stochastic(Seed::new(1))),
        ([1283, 1025], Recipe::new(Scheme::Fp8Row)),
        ([1283, 1025], Recipe::new(Scheme::Fp8Tile128x128)),
    ] {
        let mut values = sample::<bf16>(&mut rng(5), rows * cols);
        values[cols..]
            .iter_mut()
            .filter(|value| !value.is_finite())
            .for_each(|value| *value = bf16::ONE);
        let matrix = Matrix::new(&values, rows, cols).unwrap();
        let expected = reference::quantize(&recipe, matrix).unwrap();
        let decoded: Vec<f32> = reference::dequantize(&expected).unwrap();
        for threads in [1, 2, 3, 5, 64] {
            let (cpu, context) = (
                Cpu::new().threads(NonZeroUsize::new(threads).unwrap()),
                (recipe, rows, cols, threads),
            );
            assert_same_quantized(
                &pool.install(|| cpu.quantize(&recipe, matrix)).unwrap(),
                &expected,
                &context,
            );
            assert_same(
                &pool.install(|| cpu.dequantize::<f32>(&expected)).unwrap(),
                &decoded,
                &context,
            );
        }
    }
}
