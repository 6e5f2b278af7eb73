//! The memory and threads that the CPU back end uses. Both belong to the process, so these tests have
//! one of their own.

use std::alloc::{self, GlobalAlloc, System};
use std::cell::Cell;
use std::num::NonZeroUsize;

use mxcast::cpu::{self, Cpu};
use mxcast::{
    Codec, Format, Matrix, Orientation, Quantized, Recipe, Rounding, ScaleLayout, ScaleRule,
    Scheme, Seed, bf16,
};
use mxcast_driver as _;

thread_local! {
    /// Every byte that this thread has asked for, whether or not it has been freed.
    static REQUESTED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: alloc::Layout) -> *mut u8 {
        REQUESTED.set(REQUESTED.get() + layout.size());
        // SAFETY: by the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: alloc::Layout) {
        // SAFETY: by the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn requested_by(work: impl FnOnce() -> mxcast::Result<()>) -> usize {
    let before = REQUESTED.get();
    work().unwrap();
    REQUESTED.get() - before
}

/// What each operation asks for, beside its input and output.
fn scratch(cpu: Cpu, [rows, cols]: [usize; 2]) -> Vec<(String, usize)> {
    let (values, seed) = (vec![bf16::ONE; rows * cols], Seed::new(0));
    let (matrix, mut decoded) = (Matrix::new(&values, rows, cols).unwrap(), values.clone());
    let output = |recipe: Recipe| Quantized::zeroed(recipe.layout(rows, cols).unwrap()).unwrap();
    let mut all = Vec::new();
    let mut note =
        |name: &str, of: &dyn std::fmt::Debug, bytes| all.push((format!("{name} {of:?}"), bytes));

    let nvfp4 = Recipe::new(Scheme::Nvfp4).scale_layout(ScaleLayout::Swizzled);
    let plain = [Scheme::Mxfp6E2m3, Scheme::Fp8Tensor, Scheme::Fp8Row, Scheme::Fp8Tile128x128];
    for recipe in plain.map(Recipe::new).into_iter().chain([nvfp4.scale_rule(ScaleRule::Search)]) {
        let mut q = output(recipe);
        note("quantize", &recipe, requested_by(|| cpu.quantize_into(&recipe, matrix, &mut q)));
        note("dequantize", &recipe, requested_by(|| cpu.dequantize_into(&q, &mut decoded)));
    }
    let recipe = nvfp4.stochastic(seed);
    let (mut first, mut second) =
        (output(recipe), output(recipe.orientation(Orientation::Columns)));
    note(
        "both",
        &recipe,
        requested_by(|| cpu.quantize_both_into(&recipe, matrix, &mut first, &mut second)),
    );

    let codec = Codec::new(Format::E2m3).rounding(Rounding::Stochastic(seed)).unwrap();
    let mut codes = vec![0; mxcast::packed_len(codec.format(), values.len()).unwrap()];
    note("encode", &codec, requested_by(|| cpu.encode_into(&codec, &values, &mut codes)));
    note("decode", &codec, requested_by(|| cpu.decode_into(&codec, &codes, &mut decoded)));
    all
}

#[test]
fn scratch_memory_does_not_grow_with_the_tensor() {
    /// A last tile is copied or not as its length falls, and a stage that grows is allocated again.
    const SLACK: usize = 48 << 10;
    const MOST: usize = 512 << 10;
    // What each of several threads asks for is the same, but for the order in which it meets tiles.
    let cpu = Cpu::new().threads(NonZeroUsize::MIN);
    // It has a whole panel of columns, and a ragged one that is as large.
    let small = scratch(cpu, [515, 2047]);
    assert!(small.iter().any(|(_, bytes)| *bytes > 0), "nothing was counted");
    for shape in [[5150, 2047], [515, 20_470]] {
        for ((name, small), (_, large)) in small.iter().zip(scratch(cpu, shape)) {
            assert!(large <= (small + SLACK).min(MOST), "{name}: {small} bytes, then {large}");
        }
    }
}

#[test]
fn a_small_input_starts_no_thread() {
    let [rows, cols] = [511, 1024];
    let (values, codec) = (vec![1.0_f32; rows * cols], Codec::new(Format::E4m3fn));
    for &scheme in Scheme::ALL {
        let q = cpu::quantize(&Recipe::new(scheme), Matrix::new(&values, rows, cols).unwrap());
        cpu::dequantize::<f32>(&q.unwrap()).unwrap();
    }
    cpu::decode::<f32>(&codec, &cpu::encode(&codec, &values).unwrap(), values.len()).unwrap();
    // This fails if anything has used the global pool.
    rayon::ThreadPoolBuilder::new().build_global().unwrap();
}
