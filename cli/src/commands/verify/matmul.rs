//! The suites of the matrix product: `matmul/SCHEME`.

use mxcast::call::{Layer, Op, Tensor};
use mxcast::verify::{Inputs, Tolerance};
use mxcast::{Layout, Quantized, Result, Scheme, bf16, f16};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};

use super::backend::{assemble, fill};
use super::bits::ValueBits;
use super::blocks::sample;
use super::suite::Suite;

/// Matrices are square, so that y has a value for each of x's. A GPU reads 1024 weights of a row at a
/// time, and takes NVFP4's rows to another kernel if they have an odd number of blocks.
const SIDES: [usize; 2] = [1056, 130];
const EXPERTS: usize = 3;

pub fn suites() -> impl Iterator<Item = Suite> {
    Scheme::ALL.iter().filter(|scheme| scheme.has_matmul()).map(|&scheme| {
        let mut suite = Suite::new(format!("matmul/{scheme}"), Tolerance::EqualBits);
        let [long, ragged] = SIDES;
        // Each size of batch has a kernel of its own.
        for rows in [1, 2, 3, 8, 16, 33] {
            add::<bf16>(&mut suite, scheme, [rows, long], 1);
        }
        for experts in [1, EXPERTS] {
            add::<f16>(&mut suite, scheme, [9, ragged], experts);
            add::<f32>(&mut suite, scheme, [9, ragged], experts);
        }
        suite
    })
}

fn add<T: ValueBits>(suite: &mut Suite, scheme: Scheme, [rows, side]: [usize; 2], experts: usize) {
    suite.add(format!("{rows}x{side} {}, a stack of {experts}", T::TYPE), move |runner| {
        let mut x = sample::<T>(rows * side);
        if let [.., _, last] = &mut x.chunks_mut(side).collect::<Vec<_>>()[..] {
            last[side / 2] = T::near(f32::INFINITY);
        }
        let (weights, bias) =
            (weights(Layout::new(scheme, experts * side, side)?)?, sample::<T>(experts * side));
        let indices = Vec::from_iter((0..rows).map(|row| (row * row % experts) as i32));
        let layer = Layer::new(weights.lend(), T::TYPE).bias(&bias[..]);
        let layer = if experts > 1 { layer.experts(experts, indices[..].into()) } else { layer };
        runner.compare::<T, T>(Inputs::list(x), rows * side, |device, x, y| {
            fill(
                device,
                &Op::Matmul { x: Tensor::new(x, T::TYPE, rows, side)?, layer: layer.clone() },
                y,
            )
        })
    });
}

/// Any codes. The first rows have any scale, NaN and huge ones too, and the rest have small ones.
fn weights(layout: Layout) -> Result<Quantized> {
    let (mut rng, mut codes) = (Xoshiro256PlusPlus::seed_from_u64(3), vec![0; layout.code_bytes()]);
    rng.fill_bytes(&mut codes);
    let small = if layout.scheme().has_global_scale() { 0..48 } else { 116..124 };
    let scale = |index| match index / layout.scale_shape().1 {
        ..8 => rng.random(),
        _ => rng.random_range(small.clone()),
    };
    let scales = (0..layout.scale_bytes()).map(scale).collect();
    assemble(layout, codes, scales, 0.37)
}
