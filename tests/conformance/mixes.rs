//! Seeded mixes of every option, each quantized, decoded and faked.

use mxcast::cpu::{Cpu, SimdLevel};
use mxcast::{Hadamard, Orientation, Recipe, ScaleLayout, ScaleRule, Scheme, Seed, bf16, f16};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::common::backend::{Backend, Offsets};
use crate::common::job::{Job, Parts};
use crate::common::machine::GPUS;
use crate::common::{
    Rng, Sample, assert_same, assert_same_quantized, finite_sample, message, rng, sample,
};

/// A job that its scheme takes, of matrices with at most so many rows and columns.
fn any_job<T: Sample>(rng: &mut Rng, scheme: Scheme, most: [usize; 2]) -> Job<T> {
    use ScaleLayout::*;
    let any_rotation = |rng: &mut Rng| {
        let size = 16 << rng.random_range(0..4);
        Hadamard::new(size, rng.random::<u128>() >> (128 - size)).unwrap()
    };
    loop {
        let mut recipe = Recipe::new(scheme);
        type SetOption<'a> = &'a dyn Fn(Recipe, &mut Rng) -> Recipe;
        let options: [SetOption<'_>; _] = [
            &|recipe, rng| recipe.scale_rule(*ScaleRule::ALL.choose(rng).unwrap()),
            &|recipe, rng| {
                recipe.stochastic(Seed::new(rng.random()).skip(4 * rng.random_range(0..4)))
            },
            &|recipe, rng| {
                recipe.scale_layout(*[Swizzled, DeepGemm, ScaledMm].choose(rng).unwrap())
            },
            &|recipe, _| recipe.global_scale(0.3),
            &|recipe, _| recipe.square_blocks(),
            &|recipe, rng| recipe.rotation(any_rotation(rng)),
            &|recipe, rng| recipe.column_rotation(any_rotation(rng)),
            &|recipe, _| recipe.orientation(Orientation::Columns),
        ];
        for option in options {
            let changed = option(recipe, rng);
            recipe = if rng.random_bool(0.3) && changed.layout(128, 128).is_ok() {
                changed
            } else {
                recipe
            };
        }
        let [mut rows, cols] = most.map(|most| {
            rng.random_range(1..=most).next_multiple_of(*[1, 8, 32, 128].choose(rng).unwrap())
        });
        let parts = match rng.random_range(0..4) {
            0 => Parts::Stack(rng.random_range(1..4)),
            1 => {
                let mut ends: Vec<i32> = (0..rng.random_range(1..5))
                    .map(|_| rng.random_range(0..=rows as i32))
                    .collect();
                ends.sort_unstable();
                Parts::Groups(ends)
            }
            _ => Parts::One,
        };
        rows *= if let Parts::Stack(count) = parts { count } else { 1 };
        let [values, codes, scales, gap] =
            [(); 4].map(|()| *[0, 0, 0, 0, 1, 8].choose(rng).unwrap());
        let job = Job {
            parts,
            has_both: rng.random_bool(0.3),
            at: Offsets { values, codes, scales, gap },
            ..Job::new(recipe, vec![], [rows, cols])
        };
        let is_by_columns = recipe == recipe.orientation(Orientation::Columns) || job.has_both;
        if job.layouts().is_ok() && !(is_by_columns && matches!(job.parts, Parts::Groups(_))) {
            let values = if rng.random_bool(0.3) {
                sample(rng, rows * cols)
            } else {
                finite_sample(rng, rows * cols)
            };
            return Job { values, ..job };
        }
    }
}

fn check<T: Sample>(rng: &mut Rng, scheme: Scheme, most: [usize; 2], backend: Backend) {
    let job = any_job::<T>(rng, scheme, most);
    for q in job.quantize_on([backend]) {
        let expected = Backend::Reference.dequantize::<T>(&q, job.at);
        assert_same(
            &backend.dequantize(&q, job.at),
            &expected,
            &(backend, q.layout(), job.context()),
        );
    }
    Job { has_both: false, ..job }.fake_quantize_on([backend]);
}

fn check_all(seed: u64, rounds: usize, most: [usize; 2], backends: &[Backend]) {
    let rng = &mut rng(seed);
    let weight = |scheme: &Scheme| if scheme.has_global_scale() { 3 } else { 1 };
    for &scheme in Scheme::ALL.iter().flat_map(|scheme| vec![scheme; rounds * weight(scheme)]) {
        let backend = *backends.choose(rng).unwrap();
        [check::<f32>, check::<f16>, check::<bf16>].choose(rng).unwrap()(
            rng, scheme, most, backend,
        );
    }
}

#[test]
fn on_the_cpu() {
    let cpus: Vec<_> =
        SimdLevel::available().map(|level| Backend::Cpu(Cpu::new().simd(level).unwrap())).collect();
    check_all(1, 12, [140, 140], &cpus);
    // These have several panels.
    check_all(2, 1, [600, 40], &cpus);
    check_all(3, 1, [40, 2200], &cpus);
}

#[test]
fn on_each_tier() {
    check_all(4, 12, [140, 140], &Vec::from_iter(GPUS.iter().map(Backend::Gpu)));
}

/// One thread block holds a row of up to 32768 values.
#[test]
fn a_round_trip_of_long_fp8_rows() {
    for cols in [32768, 32769] {
        let job = Job::<bf16>::new(
            Recipe::new(Scheme::Fp8Row),
            finite_sample(&mut rng(5), 2 * cols),
            [2, cols],
        );
        job.fake_quantize_on([Backend::Cpu(Cpu::new()), Backend::Gpu(&GPUS[0])]);
    }
}

#[test]
fn a_seed_and_its_offset_in_device_memory_are_as_if_given_by_value() {
    let (values, key) = (sample::<bf16>(&mut rng(6), 32 * 64), 0xfeed_0000_0000_beef);
    for (scheme, has_both) in [
        (Scheme::Mxfp4, false),
        (Scheme::Nvfp4, true),
        (Scheme::Fp8Row, false),
        (Scheme::Fp8Tile128x128, true),
    ] {
        let plain = Recipe::new(scheme);
        let job =
            |recipe, seed| Job { has_both, seed, ..Job::new(recipe, values.clone(), [32, 64]) };
        for (recipe, seed, offset) in [
            (plain, [Some(key), None], 0),
            (plain.stochastic(Seed::new(1).skip(8)), [Some(key), Some(3)], 11),
            (plain.stochastic(Seed::new(key).skip(16)), [None, Some(u64::MAX - 7)], 8),
        ] {
            let (by_value, in_memory) =
                (job(plain.stochastic(Seed::new(key).skip(offset)), [None; 2]), job(recipe, seed));
            let expected = (
                by_value.quantize(Backend::Reference).unwrap(),
                by_value.fake_quantize(Backend::Reference, false),
            );
            for backend in Backend::all() {
                for (got, expected) in in_memory.quantize(backend).unwrap().iter().zip(&expected.0)
                {
                    assert_same_quantized(got, expected, &(backend, recipe, seed));
                }
                assert_same(
                    &in_memory.fake_quantize(backend, false).unwrap(),
                    expected.1.as_ref().unwrap(),
                    &(backend, seed),
                );
            }
        }
        assert!(
            message(job(plain, [None, Some(1)]).quantize(Backend::Gpu(&GPUS[0])))
                .ends_with("a seed's offset with no seed")
        );
    }
}
