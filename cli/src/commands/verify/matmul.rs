//! The suites of the matrix product: `matmul/SCHEME`.

use mxcast::call::{Layer, Op, Tensor};
use mxcast::verify::{Inputs, Tolerance};
use mxcast::{FloatType, Format, Layout, Quantized, Result, Scheme, bf16, f16};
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
        add_mixture(&mut suite, scheme);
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

/// Tokens that each go to two experts, or to one and none, in batches for tensor cores; and rows that come sorted.
fn add_mixture(suite: &mut Suite, scheme: Scheme) {
    const ROWS: usize = 12;
    const SIDE: usize = 64;
    for is_sorted in [false, true] {
        let routing = if is_sorted { "sorted rows" } else { "a weighted mixture" };
        suite.add(format!("{ROWS}x{SIDE} bf16, {routing} of {EXPERTS}"), move |runner| {
            let (weights, shares) =
                (weights(Layout::new(scheme, EXPERTS * SIDE, SIDE)?)?, sample::<f32>(2 * ROWS));
            let indices = Vec::from_iter(
                (0..2 * ROWS).map(|route| (route * route / 3 % (EXPERTS + 1)) as i32 - 1),
            );
            let (layer, ends) = (Layer::new(weights.lend(), FloatType::Bf16), [9_i32, 9, 11]);
            let layer = match is_sorted {
                true => layer.group_ends(&ends[..]),
                false => layer.experts(EXPERTS, indices[..].into()).expert_weights(
                    2,
                    &shares[..],
                    FloatType::F32,
                ),
            };
            runner.compare::<bf16, bf16>(
                Inputs::list(sample(ROWS * SIDE)),
                ROWS * SIDE,
                |device, x, y| {
                    fill(
                        device,
                        &Op::Matmul {
                            x: Tensor::new(x, FloatType::Bf16, ROWS, SIDE)?,
                            layer: layer.clone(),
                        },
                        y,
                    )
                },
            )
        });
    }
}

/// The first rows have any codes and scales, NaN and huge ones too. The rest have finite codes and small scales.
fn weights(layout: Layout) -> Result<Quantized> {
    const WILD_ROWS: usize = 8;
    let (mut rng, mut codes) = (Xoshiro256PlusPlus::seed_from_u64(3), vec![0; layout.code_bytes()]);
    rng.fill_bytes(&mut codes);
    let (scheme, (scale_rows, scale_cols)) = (layout.scheme(), layout.scale_shape());
    if scheme.element_format() == Some(Format::E4m3fn) {
        let tame = &mut codes[WILD_ROWS / 2 * layout.code_bytes_per_row()..];
        tame.iter_mut().for_each(|code| *code -= u8::from(*code & 0x7f == 0x7f));
    }
    let mut scales = Vec::new();
    for row in (0..scale_rows * scale_cols).map(|index| index / scale_cols) {
        let bits: u32 = match scheme.scale_format() {
            _ if row < WILD_ROWS && scale_rows == layout.rows() => rng.random(),
            Format::F32 => rng.random_range(0.001..0.01_f32).to_bits(),
            Format::E8m0fnu => rng.random_range(116..124),
            _ => rng.random_range(0..48),
        };
        scales.extend(&bits.to_le_bytes()[..scheme.scale_format().bits() as usize / 8]);
    }
    assemble(layout, codes, scales, 0.37)
}
