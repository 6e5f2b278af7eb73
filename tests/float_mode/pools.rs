//! Threads of a pool, each of which has a mode of its own.

use std::hint::black_box;
use std::num::NonZeroUsize;

use mxcast::math::{self, Function};
use mxcast::verify::{Check, Inputs, each};
use mxcast::{Matrix, Quantized, Recipe, Scheme, cpu, reference};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::common::{assert_same, assert_same_quantized, finite_sample, rng};
use crate::mode::Mode;

const THREADS: usize = 4;
const SCHEMES: [Scheme; 2] = [Scheme::Nvfp4CompressedTensors, Scheme::Fp8Tile128x128];
const COLS: usize = 1024;
/// How often a matrix repeats its rows, so that it is large enough to share.
const COPIES: usize = 32;

fn pool_in(mode: Mode) -> ThreadPool {
    let builder = ThreadPoolBuilder::new().num_threads(THREADS);
    builder.start_handler(move |_| mode.set()).build().unwrap()
}

/// A large matrix, and what the reference makes of it.
struct Case {
    recipe: Recipe,
    values: Vec<f32>,
    quantized: Quantized,
    decoded: Vec<f32>,
}

impl Case {
    /// The reference is slow, so it converts 128 rows, and they and their results are repeated.
    fn new(scheme: Scheme) -> Self {
        let (recipe, rows) = (Recipe::new(scheme), finite_sample::<f32>(&mut rng(4), 128 * COLS));
        let part = reference::quantize(&recipe, Matrix::new(&rows, 128, COLS).unwrap()).unwrap();
        let decoded = reference::dequantize::<f32>(&part).unwrap().repeat(COPIES);
        let mxcast::Buffers { codes, scales, global_scale: global, .. } = part.into_buffers();
        let parts = [codes.repeat(COPIES), scales.repeat(COPIES), global.unwrap_or_default()];
        let layout = recipe.layout(128 * COPIES, COLS).unwrap();
        let quantized = crate::common::backend::assemble(layout, parts);
        Self { recipe, values: rows.repeat(COPIES), quantized, decoded }
    }

    fn round_trip(&self) -> (Quantized, Vec<f32>) {
        let matrix = Matrix::new(&self.values, 128 * COPIES, COLS).unwrap();
        (cpu::quantize(&self.recipe, matrix).unwrap(), cpu::dequantize(&self.quantized).unwrap())
    }

    #[track_caller]
    fn check(&self, (quantized, decoded): (Quantized, Vec<f32>), mode: Mode) {
        assert_same_quantized(&quantized, &self.quantized, &(self.recipe, mode));
        assert_same(&decoded, &self.decoded, &(self.recipe, mode));
    }
}

#[test]
fn a_pool_of_the_users_gives_the_same_bits_and_keeps_its_mode() {
    let cases = SCHEMES.map(Case::new);
    let arguments = &cases[0].values[..1 << 19];
    let roots = Vec::from_iter(arguments.iter().copied().map(math::cbrt));
    for mode in [Mode::FLUSH, Mode::DOWN] {
        let pool = pool_in(mode);
        for case in &cases {
            case.check(pool.install(|| case.round_trip()), mode);
        }
        let got = pool.install(|| cpu::apply(Function::Cbrt, arguments)).unwrap();
        assert_same(&got, &roots, &mode);
        assert_eq!(pool.broadcast(|_| Mode::current()), [mode; THREADS]);
    }
}

/// No other test in this binary starts the global pool.
#[test]
fn the_global_pool_does_not_inherit_the_first_callers_mode() {
    let case = Case::new(SCHEMES[0]);
    case.check(Mode::FLUSH.run(|| case.round_trip()), Mode::FLUSH);
    case.check(case.round_trip(), Mode::DEFAULT);
    assert!(rayon::broadcast(|_| Mode::current()).iter().all(|&mode| mode == Mode::DEFAULT));
}

#[test]
fn a_check_runs_its_functions_in_the_default_mode() {
    let pool = pool_in(Mode::FLUSH);
    let subnormals = Inputs::range(f32::from_bits(1)..=f32::from_bits(1000));
    let check = Check::new(subnormals).batch_len(NonZeroUsize::MIN);
    let doubled = each(|x: f32| f32::from_bits(2 * x.to_bits()));
    let outcome = pool.install(|| check.run(doubled, each(|x: f32| x * black_box(2.0)))).unwrap();
    assert!(outcome.passed() && outcome.cases == 1000, "{outcome}");
    assert_eq!(pool.broadcast(|_| Mode::current()), [Mode::FLUSH; THREADS]);
}
