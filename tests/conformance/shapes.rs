//! Ragged and empty shapes, slices that start anywhere, and threads.

use std::num::NonZeroUsize;

use mxcast::cpu::Cpu;
use mxcast::{Matrix, Recipe, Scheme, Seed, bf16, f16, reference};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::common::backend::{Offsets, dequantize_everywhere, quantize_everywhere};
use crate::common::{Rng, Sample, assert_same, assert_same_quantized, recipes, rng, sample};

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
    let mut rng = rng(1);
    for &scheme in Scheme::ALL {
        for cols in [0, 1, 7, 8, 9, 31, 32, 33, 63, 64, 65, 100, 2049] {
            for rows in [0, 1, 3] {
                round_trip(&mut rng, &Recipe::new(scheme), [rows, cols], Offsets::NONE);
            }
        }
        round_trip(&mut rng, &Recipe::new(scheme), [usize::MAX, 0], Offsets::NONE);
    }
}

#[test]
fn every_number_of_blocks_in_the_last_warp() {
    let mut rng = rng(2);
    for &scheme in Scheme::ALL {
        for blocks in (1..=33).chain([255, 256, 257]) {
            round_trip(&mut rng, &Recipe::new(scheme), [blocks, 32], Offsets::NONE);
        }
    }
}

#[test]
fn slices_that_start_at_any_element() {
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

#[test]
fn seeded_shapes_offsets_and_recipes() {
    let (mut rng, recipes) = (rng(4), recipes().collect::<Vec<_>>());
    for _ in 0..100 {
        let recipe = *recipes.choose(&mut rng).unwrap();
        let cols =
            if rng.random() { 32 * rng.random_range(1..10) } else { rng.random_range(1..300) };
        let shape = [rng.random_range(1..40), cols];
        let [values, codes, scales] =
            [(); 3].map(|()| *[0, 0, 0, 1, 3, 4, 8].choose(&mut rng).unwrap());
        round_trip(&mut rng, &recipe, shape, Offsets { values, codes, scales });
    }
}

#[test]
fn the_thread_count_changes_nothing() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(5).build().unwrap();
    let nearest = Recipe::new(Scheme::Mxfp6E3m2);
    // Each has enough blocks for five threads. The spans end inside rows.
    let shapes = [[1283, 1024], [1283, 1001], [2, 700_001], [41_003, 3]];
    for ([rows, cols], recipe) in shapes
        .into_iter()
        .flat_map(|shape| [(shape, nearest), (shape, nearest.stochastic(Seed::new(1)))])
    {
        let values = sample::<bf16>(&mut rng(5), rows * cols);
        let matrix = Matrix::new(&values, rows, cols).unwrap();
        let expected = reference::quantize(&recipe, matrix).unwrap();
        let decoded: Vec<f32> = reference::dequantize(&expected).unwrap();
        for threads in [1, 2, 3, 5, 64] {
            let (cpu, context) =
                (Cpu::new().threads(NonZeroUsize::new(threads).unwrap()), (rows, cols, threads));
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
