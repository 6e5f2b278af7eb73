//! Rounding with error feedback.

use std::num::NonZeroUsize;

use mxcast::cpu::{self, Cpu, SimdLevel};
use mxcast::feedback::{Factor, Feedback, Rounded};
use mxcast::{
    Matrix, Orientation, Quantized, Recipe, ScaleLayout, ScaleRule, Scheme, Seed, bf16, f16,
    reference,
};
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::common::{Rng, Sample, assert_same, assert_same_quantized, message, rng};

/// The tensors of a factor, in which each `wave` of places passes nothing within itself.
struct Tensors {
    order: Vec<u32>,
    pivots: Vec<f32>,
    coefficients: Vec<bf16>,
    wave: usize,
}

impl Tensors {
    /// Its order keeps blocks whole, and is otherwise random.
    fn random(rng: &mut Rng, len: usize, wave: usize, spread: f32) -> Self {
        let mut order = Vec::from_iter(0..len as u32);
        let keys = [32, 16, 1].map(|width| {
            let mut keys = Vec::from_iter(0..len.div_ceil(width));
            keys.shuffle(rng);
            move |&index: &u32| keys[index as usize / width]
        });
        order.sort_by_key(|index| keys.each_ref().map(|key| key(index)));
        let pivots = (0..len).map(|_| rng.random_range(-3.0..3.0_f32).exp2()).collect();
        let pairs =
            (0..len).flat_map(|place| (0..place).map(move |earlier| earlier / wave < place / wave));
        let share =
            |is_passed| if is_passed { spread * rng.random_range(-1.0..1.0_f32) } else { 0.0 };
        Self { order, pivots, coefficients: pairs.map(share).map(bf16::from_f32).collect(), wave }
    }

    fn factor(&self) -> Factor<'_> {
        Factor::new(&self.order, &self.pivots, &self.coefficients).unwrap()
    }

    /// `sqrt(diag(pivots)) · Uᵀ` times a vector in the original order, whose squared length is the quadratic form.
    fn whiten(&self, errors: &[f64]) -> Vec<f64> {
        let (errors, mut shares) = (
            Vec::from_iter(self.order.iter().map(|&at| errors[at as usize])),
            self.coefficients.iter(),
        );
        let of_place = |place: usize| {
            let earlier =
                errors[..place].iter().map(|error| error * shares.next().unwrap().to_f64());
            (errors[place] + earlier.sum::<f64>()) * f64::from(self.pivots[place]).sqrt()
        };
        (0..errors.len()).map(of_place).collect()
    }
}

fn feedback<'a>(inputs: &'a Tensors, outputs: Option<&'a Tensors>) -> Feedback<'a> {
    let along_rows = Feedback::new(inputs.factor()).unwrap();
    outputs.map_or(along_rows, |outputs| {
        along_rows.between_rows(outputs.factor(), outputs.wave.try_into().unwrap())
    })
}

fn recipe(scheme: Scheme) -> Recipe {
    let search = Recipe::new(scheme).scale_rule(ScaleRule::Search);
    if search.layout(0, 0).is_ok() { search } else { Recipe::new(scheme) }
}

fn schemes() -> impl Iterator<Item = Scheme> {
    Scheme::ALL.iter().copied().filter(|&scheme| scheme != Scheme::Nvfp4TransformerEngine)
}

/// With some zeros, and some values far below the rest.
fn weights<T: Sample>(rng: &mut Rng, len: usize, size: f32) -> Vec<T> {
    let each = |index: usize| {
        let bell: f32 = (0..4).map(|_| rng.random_range(-1.0..1.0_f32)).sum();
        T::near(bell * size * [1.0, 1.0, 0.0, 1.0, 1e-4, 1.0, 0.1][index / 50 % 7])
    };
    (0..len).map(each).collect()
}

fn assert_same_on_every_path<T: Sample>(
    recipe: Recipe,
    matrix: Matrix<'_, T>,
    feedback: &Feedback<'_>,
) {
    let expected = reference::quantize_with_feedback(&recipe, matrix, feedback).unwrap();
    for level in SimdLevel::available() {
        let got = Cpu::new()
            .simd(level)
            .unwrap()
            .quantize_with_feedback(&recipe, matrix, feedback)
            .unwrap();
        let context = (level, recipe, matrix.rows(), matrix.cols());
        assert_same_quantized(&got.quantized, &expected.quantized, &context);
        assert_same(&got.losses, &expected.losses, &context);
    }
}

fn check_schemes<T: Sample>(seed: u64, size: f32, spread: f32) {
    let rng = &mut rng(seed);
    for scheme in schemes() {
        let (rows, cols, wave) =
            (rng.random_range(1..40), rng.random_range(1..170), rng.random_range(1..24));
        let (inputs, outputs) =
            (Tensors::random(rng, cols, 1, spread), Tensors::random(rng, rows, wave, spread));
        let values = weights::<T>(rng, rows * (cols + 3), size);
        let matrix = Matrix::strided(&values, rows, cols, cols + 3).unwrap();
        let outputs = rng.random_bool(0.7).then_some(&outputs);
        assert_same_on_every_path(recipe(scheme), matrix, &feedback(&inputs, outputs));
    }
}

#[test]
fn every_path_gives_the_references_bytes_and_losses() {
    check_schemes::<f32>(1, 1.0, 0.1);
    check_schemes::<bf16>(2, 0.02, 0.3);
}

#[test]
fn so_it_does_at_the_ends_of_the_ranges() {
    check_schemes::<f32>(3, 1e-38, 0.1);
    check_schemes::<f16>(4, 2000.0, 1.6e7);
    check_schemes::<f32>(5, 1e9, 1.6e7);
    check_schemes::<bf16>(6, 0.0, 1.0);
}

#[test]
fn so_it_does_across_fp8s_tiles_and_under_a_given_global_scale() {
    let rng = &mut rng(7);
    let (inputs, outputs) = (Tensors::random(rng, 140, 1, 0.1), Tensors::random(rng, 150, 16, 0.1));
    let values = weights::<f32>(rng, 150 * 140, 1.0);
    let (matrix, feedback) =
        (Matrix::new(&values, 150, 140).unwrap(), feedback(&inputs, Some(&outputs)));
    assert_same_on_every_path(recipe(Scheme::Fp8Tile128x128), matrix, &feedback);
    let few = Matrix::new(&values[..420], 3, 140).unwrap();
    for scale in [1.0, 1e-38, 1e38] {
        for scheme in [Scheme::Nvfp4, Scheme::Nvfp4CompressedTensors, Scheme::Fp8Tensor] {
            assert_same_on_every_path(
                recipe(scheme).global_scale(scale),
                few,
                &self::feedback(&inputs, None),
            );
        }
    }
}

#[test]
fn threads_change_no_bit() {
    let (rng, rows, cols) = (&mut rng(8), 300, 320);
    let (inputs, outputs) =
        (Tensors::random(rng, cols, 1, 0.05), Tensors::random(rng, rows, 140, 0.05));
    let values = weights::<f32>(rng, rows * cols, 1.0);
    let matrix = Matrix::new(&values, rows, cols).unwrap();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(5).build().unwrap();
    for feedback in [feedback(&inputs, None), feedback(&inputs, Some(&outputs))] {
        let [one, five] = [NonZeroUsize::MIN, NonZeroUsize::MAX].map(|threads| {
            let cpu = Cpu::new().threads(threads);
            pool.install(|| {
                cpu.quantize_with_feedback(&recipe(Scheme::Nvfp4), matrix, &feedback).unwrap()
            })
        });
        assert_eq!(one, five);
    }
}

/// `trace(G E H Eᵀ)`, in `f64`.
fn true_loss(values: &[f32], q: &Quantized, inputs: &Tensors, outputs: &Tensors) -> f64 {
    let decoded = reference::dequantize::<f32>(q).unwrap();
    let errors =
        Vec::from_iter(values.iter().zip(decoded).map(|(&x, y)| f64::from(x) - f64::from(y)));
    let rows = Vec::from_iter(errors.chunks(inputs.order.len()).map(|row| inputs.whiten(row)));
    let column = |col: usize| outputs.whiten(&Vec::from_iter(rows.iter().map(|row| row[col])));
    (0..inputs.order.len()).flat_map(column).map(|each| each * each).sum()
}

#[test]
fn the_losses_sum_to_the_quadratic_form_and_each_side_lowers_it() {
    let (rng, rows, cols) = (&mut rng(9), 64, 128);
    let (inputs, outputs) =
        (Tensors::random(rng, cols, 1, 0.15), Tensors::random(rng, rows, 8, 0.2));
    let values = Vec::from_iter(
        (0..rows * cols).map(|_| (0..9).map(|_| rng.random_range(-1.0..1.0_f32)).sum()),
    );
    let matrix = Matrix::<f32>::new(&values, rows, cols).unwrap();
    for scheme in [Scheme::Nvfp4, Scheme::Mxfp4, Scheme::Mxint8, Scheme::Fp8Row] {
        let round = |outputs| {
            cpu::quantize_with_feedback(&recipe(scheme), matrix, &feedback(&inputs, outputs))
        };
        let Rounded { quantized, losses, .. } = round(Some(&outputs)).unwrap();
        let [plain, one_side, both] = [
            cpu::quantize(&recipe(scheme), matrix).unwrap(),
            round(None).unwrap().quantized,
            quantized,
        ]
        .map(|q| true_loss(&values, &q, &inputs, &outputs));
        let reported: f64 = losses.into_iter().map(f64::from).sum();
        assert!((reported / both - 1.0).abs() < 1e-3, "{scheme}: {reported} for {both}");
        assert!(
            both < 0.95 * one_side && one_side < 0.95 * plain,
            "{scheme}: {both}, {one_side}, {plain}"
        );
    }
}

#[test]
fn bad_requests_are_refused_by_name() {
    let zeros = [bf16::ZERO; 17 * 8];
    for (order, pivots, coefficient, expected) in [
        ([0, 0], [1.0, 1.0], 0.0, "no permutation"),
        ([0, 2], [1.0, 1.0], 0.0, "no permutation"),
        ([1, 0], [1.0, -1.0], 0.0, "a pivot is negative"),
        ([1, 0], [1.0, 1.0], f32::NAN, "a coefficient is NaN"),
        ([1, 0], [1.0, 1.0], -2e7, "over 2^24"),
    ] {
        assert!(
            message(Factor::new(&order, &pivots, &[bf16::from_f32(coefficient)]))
                .contains(expected)
        );
    }
    assert!(message(Factor::new(&[0, 1], &[1.0; 2], &[])).contains("the coefficients"));
    let split = Vec::from_iter([0, 16].into_iter().chain(1..16));
    assert!(
        message(Feedback::new(Factor::new(&split, &[1.0; 17], &zeros).unwrap()))
            .contains("splits a block")
    );

    let (inputs, outputs) =
        (Tensors::random(&mut rng(0), 2, 1, 1.0), Tensors::random(&mut rng(0), 3, 1, 1.0));
    let (usual, along_rows) = (recipe(Scheme::Mxfp4), feedback(&inputs, None));
    let matrix = |values: &'static [f32]| Matrix::new(values, 2, values.len() / 2).unwrap();
    let fine = matrix(&[1.0; 4]);
    for (recipe, matrix, feedback, expected) in [
        (Recipe::new(Scheme::Nvfp4), fine, along_rows, "a rule other than search"),
        (usual.stochastic(Seed::new(1)), fine, along_rows, "stochastic"),
        (usual.orientation(Orientation::Columns), fine, along_rows, "column-wise"),
        (usual.scale_layout(ScaleLayout::Swizzled), fine, along_rows, "not linear"),
        (usual, fine.stacked(2).unwrap(), along_rows, "a stack"),
        (usual, fine.importance(&[1.0; 2]).unwrap(), along_rows, "importance"),
        (usual, matrix(&[1.0; 6]), along_rows, "the inputs' order"),
        (usual, fine, feedback(&inputs, Some(&outputs)), "the outputs' order"),
        (usual, matrix(&[1.0, f32::NAN, 1.0, 1.0]), along_rows, "not NaN"),
        (usual, matrix(&[1.0, -5e9, 1.0, 1.0]), along_rows, "not 5000000000"),
    ] {
        for round in [cpu::quantize_with_feedback, reference::quantize_with_feedback] {
            let found = message(round(&recipe, matrix, &feedback));
            assert!(found.contains(expected), "{found}");
        }
    }
    let near_the_end = [f16::from_f32(2e4); 2];
    let found =
        cpu::quantize_with_feedback(&usual, Matrix::new(&near_the_end, 1, 2).unwrap(), &along_rows);
    assert!(message(found).contains("up to 8190"));
}
