//! The `search` rule, weighted by each column's importance.

use mxcast::cuda::DeviceMatrix;
use mxcast::{
    Hadamard, Matrix, Orientation, Quantized, Recipe, ScaleLayout, ScaleRule, Scheme, Seed, bf16,
    f16, reference,
};
use rand::RngExt;

use crate::common::backend::{Backend, Offsets};
use crate::common::job::{Job, Parts};
use crate::common::machine::GPUS;
use crate::common::{
    Rng, Sample, assert_same, assert_same_quantized, finite_sample, message, rng, sample,
    searching_schemes,
};

const FP4: [Scheme; 3] = [Scheme::Mxfp4, Scheme::Nvfp4, Scheme::Nvfp4CompressedTensors];

fn search(scheme: Scheme) -> Recipe {
    Recipe::new(scheme).scale_rule(ScaleRule::Search)
}

fn block_len(scheme: Scheme) -> usize {
    scheme.block_shape().1.unwrap()
}

/// As a model's: spread over several binades, and with columns that were never active.
fn importance(rng: &mut Rng, len: usize) -> Vec<f32> {
    let each = |_| match rng.random_range(0..16) {
        0 => 0.0,
        1 => -0.0,
        _ => rng.random_range(-6.0..6.0_f32).exp2(),
    };
    (0..len).map(each).collect()
}

fn bell_curve(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| (0..4).map(|_| rng.random_range(-1.0..1.0_f32)).sum()).collect()
}

fn weighted<T: Sample>(recipe: Recipe, values: Vec<T>, importance: Vec<f32>) -> Job<T> {
    let shape = [values.len() / importance.len(), importance.len()];
    Job { importance: Some(importance), ..Job::new(recipe, values, shape) }
}

fn on_every_backend<T: Sample>(job: &Job<T>) -> Quantized {
    job.quantize_on(Backend::fast()).remove(0)
}

fn on_reference<T: Sample>(job: &Job<T>) -> Quantized {
    job.quantize(Backend::Reference).unwrap().remove(0)
}

/// Each block's sum of weight times squared error, in `f64`.
fn block_errors(values: &[f32], q: &Quantized, weights: &[f32]) -> Vec<f64> {
    let decoded = reference::dequantize::<f32>(q).unwrap();
    let errors: Vec<f64> = (values.iter().zip(decoded).zip(weights.iter().cycle()))
        .map(|((&x, y), &weight)| f64::from(weight) * (f64::from(x) - f64::from(y)).powi(2))
        .collect();
    errors.chunks(block_len(q.layout().scheme())).map(|block| block.iter().sum()).collect()
}

#[test]
fn worked_examples() {
    let scale = |recipe: Recipe, values: &[f32], importance: &[f32]| {
        on_every_backend(&weighted(recipe, values.to_vec(), importance.to_vec())).scales()[0]
    };
    let (mx, nvfp4) = (search(Scheme::Mxfp4), search(Scheme::Nvfp4).global_scale(1.0));
    assert_eq!(scale(mx, &[4.0, 0.25], &[1.0, 1.0]), 127, "losing 0.25 costs 1/16, clipping 1");
    assert_eq!(scale(mx, &[4.0, 0.25], &[1.0, 50.0]), 126, "now clipping costs about 1/42");
    assert_eq!(scale(mx, &[4.0, 0.125], &[0.0, 1.0]), 127, "the floor makes 2.5² cost over 1/64");
    assert_eq!(scale(mx, &[4.0, 0.125], &[1e-9, 1.0]), 125, "an active column's floor is lower");
    assert_eq!(
        scale(mx, &[4.0, 0.125, 0.375], &[0.0, 1.0, 1.0]),
        125,
        "an inactive one's costs less than 2/64, and only a quarter of the scale holds both"
    );
    let halves = [[6.0].as_slice(), &[0.25; 15]].concat();
    let only_halves = [[0.0].as_slice(), &[1.0; 15]].concat();
    assert_eq!(scale(nvfp4, &halves, &only_halves), 0x30, "eight codes down, 0.25 is exact");
    assert_eq!(scale(nvfp4, &[5.625, 3.75, 0.9375], &[1.0; 3]), 0x37, "as plain search");
    assert_eq!(scale(nvfp4, &[5.9, 3.75, 5.625], &[0.0, 1.0, 1.0]), 0x37, "one down comes first");
    assert_eq!(
        (scale(mx, &[f32::NAN, 1.0], &[0.0, 1.0]), scale(nvfp4, &[f32::INFINITY], &[0.0])),
        (255, 0x7f),
        "a column of no importance hides no NaN"
    );
}

/// The choice is made again here from the documented formula, in `f64` and with no code of the library's.
#[test]
fn it_finds_the_least_weighted_error_among_the_documented_scales() {
    let mut rng = rng(1);
    let e4m3 = |code: i32| f64::from(8 + code % 8) * 2_f64.powi(code / 8 - 10);
    let e8m0 = |code: i32| 2_f64.powi(code - 127);
    for scheme in FP4 {
        let (len, is_mx) = (block_len(scheme), scheme == Scheme::Mxfp4);
        let with_rule = |recipe: Recipe| if is_mx { recipe } else { recipe.global_scale(1.0) };
        let (mut values, importance) = (bell_curve(&mut rng, 64 * 256), importance(&mut rng, 256));
        // Outliers where they matter least are what the lowest scales are for.
        for (value, _) in values.iter_mut().zip(importance.iter().cycle()).filter(|x| *x.1 == 0.0) {
            *value *= 3.0;
        }
        let defaults =
            on_reference(&Job::new(with_rule(Recipe::new(scheme)), values.clone(), [64, 256]));
        let job = weighted(with_rule(search(scheme)), values.clone(), importance.clone());
        let (offsets, mut seen) = (if is_mx { -2..=1 } else { -8..=7 }, Vec::new());
        let blocks = values.chunks(len).zip(importance.chunks(len).cycle());
        let chosen = on_every_backend(&job);
        for ((block, importance), (&default, &chosen)) in
            blocks.zip(defaults.scales().iter().zip(chosen.scales()))
        {
            let largest = f64::from(importance.iter().copied().fold(0.0, f32::max));
            let error = |code: i32| -> f64 {
                let step = if is_mx { e8m0(code) } else { e4m3(code) };
                let each = block.iter().zip(importance).map(|(&value, &importance)| {
                    let distances = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]
                        .map(|q| (f64::from(value.abs()) - q * step).abs());
                    let nearest = distances.into_iter().fold(f64::INFINITY, f64::min);
                    let floor = 2_f64.powi(if importance == 0.0 { -8 } else { -16 });
                    (f64::from(importance) / largest + floor) * nearest * nearest
                });
                each.sum()
            };
            let errors = offsets.clone().map(|offset| error(i32::from(default) + offset));
            let least = errors.fold(f64::INFINITY, f64::min);
            assert!(error(chosen.into()) <= least * (1.0 + 1e-4), "{scheme} {block:?}");
            seen.push(i32::from(chosen) - i32::from(default));
        }
        seen.sort_unstable();
        seen.dedup();
        // +7 doubles the scale of -1, so it wins only in the rare block that -1 clips by a seventh.
        seen.retain(|&offset| offset != 7);
        assert_eq!(seen, Vec::from_iter(offsets.filter(|&offset| offset != 7)), "{scheme}");
    }
}

#[test]
fn columns_that_were_never_active_do_not_ruin_a_block() {
    let values = bell_curve(&mut rng(2), 64 * 64);
    for scheme in searching_schemes() {
        let errors = |job: &Job<f32>| block_errors(&values, &on_every_backend(job), &[1.0]);
        let plain = errors(&Job::new(search(scheme), values.clone(), [64, 64]));
        // With none active it is a plain search, among more scales.
        let none = errors(&weighted(search(scheme), values.clone(), vec![0.0; 64]));
        assert!(none.iter().zip(&plain).all(|(none, plain)| *none <= plain * (1.0 + 1e-5)));
        // With one, the others would be clipped freely if they had no weight at all.
        let one = (0..64).map(|col| f32::from(col % block_len(scheme) == 3)).collect();
        let one = errors(&weighted(search(scheme), values.clone(), one));
        let growth = one.iter().sum::<f64>() / plain.iter().sum::<f64>();
        assert!(growth < 3.0, "{scheme}: {growth}");
    }
}

#[test]
fn only_ratios_within_a_block_matter() {
    let mut rng = rng(3);
    let (values, importance) = (bell_curve(&mut rng, 16 * 128), importance(&mut rng, 128));
    for scheme in FP4 {
        let expected = on_reference(&weighted(search(scheme), values.clone(), importance.clone()));
        let factor = |col: usize| 2_f32.powi([110, -110, 0, 37][col / 32]);
        let scaled = importance.iter().enumerate().map(|(col, each)| each * factor(col)).collect();
        let got = on_every_backend(&weighted(search(scheme), values.clone(), scaled));
        assert_same_quantized(&got, &expected, &scheme);
    }
}

#[test]
fn importance_and_values_in_every_binade() {
    fn check<T: Sample>(recipe: Recipe, fields: std::ops::Range<u32>) {
        let mut rng = rng(4);
        // Few bits make candidates tie, so that one wrong bit of an error changes the choice.
        let mut runs = |count: usize, fields: std::ops::Range<u32>, signs: u32| -> Vec<f32> {
            let mut run = |_| {
                let top = rng.random_range(fields.clone());
                [(); 32].map(|()| {
                    let kept = (signs | 0x7f_ffff) & u32::MAX << rng.random_range(17..23);
                    let field = top.saturating_sub(rng.random_range(0..5));
                    let bits = field << 23 | rng.random::<u32>() & kept;
                    if rng.random_range(0..4) == 0 { f32::from_bits(bits) } else { 0.0 }
                })
            };
            (0..count).flat_map(&mut run).collect()
        };
        let values = runs(128, fields, 1 << 31).into_iter().map(T::near).collect();
        let importance = [runs(8, 0..3, 0), runs(8, 252..255, 0), runs(16, 0..255, 0)].concat();
        on_every_backend(&weighted(recipe, values, importance));
    }
    for scheme in searching_schemes() {
        let recipe = search(scheme);
        if scheme.has_global_scale() {
            check::<f32>(recipe.global_scale(1.0), 112..140);
            check::<f32>(recipe.global_scale(1.0), 0..255);
            check::<f16>(recipe, 120..143);
            check::<bf16>(recipe, 0..20);
            check::<bf16>(recipe, 240..255);
        } else {
            check::<f32>(recipe, 0..255);
            check::<bf16>(recipe, 0..24);
        }
    }
}

/// Where two candidates' errors all but meet, the choice depends on the rounding of every weight.
#[test]
fn both_sides_of_the_importance_at_which_a_choice_flips() {
    let mut rng = rng(5);
    for scheme in FP4 {
        let (len, recipe) = (block_len(scheme), search(scheme));
        let recipe = if scheme.has_global_scale() { recipe.global_scale(0.7) } else { recipe };
        let (mut values, mut all) = (Vec::new(), Vec::new());
        while values.len() < 40 * 8 * len {
            let (block, others) = (bell_curve(&mut rng, len), importance(&mut rng, len));
            let place = rng.random_range(0..len);
            let with = |bits: u32| {
                let mut importance = others.clone();
                importance[place] = f32::from_bits(bits);
                importance
            };
            let choice =
                |bits| on_reference(&weighted(recipe, block.clone(), with(bits))).scales()[0];
            let (mut low, mut high) = (0.01_f32.to_bits(), 1e4_f32.to_bits());
            let at_low = choice(low);
            if at_low == choice(high) {
                continue;
            }
            while high - low > 1 {
                let middle = low.midpoint(high);
                *if choice(middle) == at_low { &mut low } else { &mut high } = middle;
            }
            values.extend(block.repeat(8));
            all.extend((low - 3..=high + 3).flat_map(with));
        }
        let job = weighted(recipe, values, all);
        on_every_backend(&job);
        on_every_backend(&Job { at: Offsets::UNALIGNED, ..job });
    }
}

#[test]
fn it_never_chooses_a_scale_that_decodes_to_infinity() {
    fn check<T: Sample>(largest: f32) {
        let near =
            |index: usize| T::near(largest * (1.0 - (index % 16 * (index / 32)) as f32 / 120.0));
        for scheme in searching_schemes() {
            let values = (0..256).map(near).collect();
            let q =
                on_every_backend(&weighted(search(scheme), values, importance(&mut rng(6), 32)));
            let decoded = reference::dequantize::<T>(&q).unwrap();
            assert!(decoded.iter().all(|&value| value.into().is_finite()), "{scheme} {}", T::NAME);
        }
    }
    check::<f32>(f32::MAX);
    check::<f16>(-f16::MAX.to_f32());
    check::<bf16>(-bf16::MAX.to_f32());
}

#[test]
fn every_kernel_at_the_edges_of_its_shapes() {
    fn check<T: Sample>(rng: &mut Rng, scheme: Scheme) {
        let (plain, none) = (search(scheme), Offsets::NONE);
        for (recipe, [rows, cols], at) in [
            (plain, [3, 256], none),
            (plain, [17, 83], none),
            (plain.scale_layout(ScaleLayout::Swizzled), [17, 40], Offsets { gap: 16, ..none }),
            // The importance alone is not aligned to a vector.
            (plain, [2, 64], Offsets { scales: 1, ..none }),
            (plain, [3, 41], Offsets::UNALIGNED),
            (plain.stochastic(Seed::new(7).skip(3)), [3, 72], none),
        ] {
            let job = weighted(recipe, sample::<T>(rng, rows * cols), importance(rng, cols));
            on_every_backend(&Job { at, ..job });
        }
    }
    let mut rng = rng(7);
    for scheme in searching_schemes() {
        check::<f32>(&mut rng, scheme);
        check::<f16>(&mut rng, scheme);
        check::<bf16>(&mut rng, scheme);
    }
}

#[test]
fn rows_that_span_a_cpus_tiles_and_a_gpus_patches() {
    let mut rng = rng(8);
    for (scheme, [rows, cols]) in [
        (Scheme::Mxfp4, [1, 33000]),
        (Scheme::Nvfp4, [2, 16400]),
        (Scheme::Nvfp4, [70, 528]),
        (Scheme::Mxfp6E2m3, [70, 544]),
    ] {
        let values = sample::<bf16>(&mut rng, rows * cols);
        let job = weighted(search(scheme), values, importance(&mut rng, cols));
        let cpus = || Backend::fast().filter(|backend| matches!(backend, Backend::Cpu(_)));
        job.quantize_on(cpus().chain(Backend::fast().last()));
        job.fake_quantize_on(cpus());
    }
}

#[test]
fn parts_share_their_importance_or_have_their_own() {
    let (mut rng, [rows, cols]) = (rng(9), [144, 40]);
    for (scheme, parts, ends) in [
        (Scheme::Nvfp4, Parts::Stack(3), [48, 96, 144]),
        (Scheme::Mxfp4, Parts::Groups(vec![5, 5, 140]), [5, 5, 140]),
    ] {
        for (len, at) in [(1, Offsets::NONE), (3, Offsets::NONE), (3, Offsets::UNALIGNED)] {
            let (values, all) =
                (finite_sample::<bf16>(&mut rng, rows * cols), importance(&mut rng, len * cols));
            let job = Job {
                importance: Some(all.clone()),
                parts: parts.clone(),
                at,
                ..Job::new(search(scheme), values.clone(), [rows, cols])
            };
            let (q, mut start) = (on_every_backend(&job), 0);
            for (end, own) in ends.into_iter().zip(all.chunks(cols).cycle()) {
                let values = values[start * cols..end * cols].to_vec();
                let alone = on_reference(&weighted(search(scheme), values, own.to_vec()));
                let codes = &q.codes()[start * q.layout().code_bytes_per_row()..];
                assert_same(&codes[..alone.codes().len()], alone.codes(), &job.context());
                start = end;
            }
            job.fake_quantize_on(Backend::fast().take(1).chain(Backend::fast().last()));
        }
    }
}

#[test]
fn picked_rows() {
    let (mut rng, recipe, indices) = (rng(10), search(Scheme::Nvfp4), [4, -1, 0]);
    let values = bell_curve(&mut rng, 5 * 48);
    let before = on_reference(&Job::new(recipe.global_scale_for(8.0), values.clone(), [5, 48]));
    let job = weighted(recipe, values[..3 * 48].to_vec(), importance(&mut rng, 48));
    let write = |job: &Job<f32>, backend| {
        crate::common::picked::written(backend, job, &indices, &before).unwrap()
    };
    let expected = write(&job, Backend::Reference);
    assert_ne!(expected, write(&Job { importance: None, ..job.clone() }, Backend::Reference));
    for backend in Backend::fast() {
        assert_same_quantized(&write(&job, backend), &expected, &backend);
    }
}

#[test]
fn empty_matrices() {
    for shape @ [_, cols] in [[0, 0], [0, 32], [3, 0]] {
        let job = Job::<f32>::new(search(Scheme::Nvfp4), Vec::new(), shape);
        let q = on_every_backend(&Job { importance: Some(vec![1.0; cols]), ..job });
        assert_eq!((q.codes().len(), q.global_scale()), (0, Some(1.0)));
    }
}

#[test]
fn bad_importance_is_refused_on_the_host_and_spoils_its_blocks_on_a_gpu() {
    let values = bell_curve(&mut rng(11), 2 * 96);
    for bad in [-1.0, -1e-45, f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        let mut importance = vec![1.0; 96];
        importance[41] = bad;
        assert_eq!(
            message(Matrix::new(&values, 2, 96).unwrap().importance(&importance)),
            format!("importance must be finite and not negative, but number 41 is {bad}")
        );
        for (scheme, at) in FP4.into_iter().zip([Offsets::NONE, Offsets::NONE, Offsets::UNALIGNED])
        {
            let recipe = search(scheme);
            let recipe = if scheme.has_global_scale() { recipe.global_scale(0.7) } else { recipe };
            let mut spoiled = values.clone();
            (spoiled[41], spoiled[96 + 41]) = (f32::NAN, f32::NAN);
            let expected = on_reference(&weighted(recipe, spoiled, vec![1.0; 96]));
            let job = Job { at, ..weighted(recipe, values.clone(), importance.clone()) };
            for gpu in GPUS.iter() {
                let got = job.quantize(Backend::Gpu(gpu)).unwrap().remove(0);
                assert_same_quantized(&got, &expected, &(bad, job.context()));
            }
        }
    }
}

#[test]
fn requests_that_cannot_be_weighted_are_refused() {
    let good = weighted(search(Scheme::Nvfp4), vec![1.0_f32; 4 * 32], vec![1.0; 32]);
    let with = |recipe| Job { recipe, ..good.clone() };
    let of_len = |len, parts| Job { importance: Some(vec![1.0; len]), parts, ..good.clone() };
    for (job, expected) in [
        (with(Recipe::new(Scheme::Nvfp4)), "importance with the scale rule amax: it needs search"),
        (with(Recipe::new(Scheme::Fp8Row)), "importance with the scale rule amax"),
        (with(good.recipe.orientation(Orientation::Columns)), "importance with column-wise output"),
        (Job { has_both: true, ..good.clone() }, "importance with column-wise output"),
        (with(good.recipe.rotation(Hadamard::TRANSFORMER_ENGINE)), "importance with a rotation"),
        (of_len(31, Parts::One), "wrong length for the importance: expected 32, got 31"),
        (of_len(0, Parts::One), "expected 32, got 0"),
        (of_len(64, Parts::One), "expected 32, got 64"),
        (of_len(96, Parts::Stack(2)), "expected 64, got 96"),
    ] {
        for backend in Backend::all() {
            let got = message(job.quantize(backend));
            assert!(got.contains(expected), "{backend:?}: {got}");
        }
    }

    // A length that was right for a stack is checked again if the stack changes.
    let (importance, gpu, expected) = ([1.0; 64], &GPUS[0], "expected 128, got 64");
    let matrix = Matrix::new(&good.values, 4, 32).unwrap().stacked(2).unwrap();
    let matrix = matrix.importance(&importance).unwrap().stacked(4).unwrap();
    assert!(message(mxcast::cpu::quantize(&good.recipe, matrix)).contains(expected));
    let stream = gpu.stream().unwrap();
    let [values, importance] =
        [&good.values[..], &importance].map(|each| gpu.upload(each, &stream).unwrap());
    let matrix = DeviceMatrix::new(&values, 4, 32).unwrap().stacked(2).unwrap();
    let matrix = matrix.importance(&importance).unwrap().stacked(4).unwrap();
    assert!(message(gpu.quantize(&good.recipe, matrix, &stream)).contains(expected));
}
