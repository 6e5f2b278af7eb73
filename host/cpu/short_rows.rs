//! Quantizing to FP8 by row where rows are shorter than a block. Padding each would waste most lanes, so the
//! values are taken as one run, and each has its own row's scale beside it:
//!
//! ```text
//! values    a a a b b b c c c d ...
//! operands  A A A B B B C C C D ...
//! ```

use fearless_simd::{Level, dispatch, prelude::*, u32x16};
use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::{Method, Scaler};

use super::block::HALF;
use super::buffers::{Shared, Stage};
use super::input::{Input, Rows};
use super::tiles::Tiling;
use super::values::{SimdValue, blocks, with_value};
use super::{Cpu, columns, random};
use crate::request::tensor::Shape;
use crate::{FloatType, Layout, Quantized, ScaleLayout, Seed};

/// This number of rows is whole blocks, whatever their length.
const ROWS_AT_ONCE: usize = 4 * MX_BLOCK;

/// The input as one run, if it is of this kind.
pub fn as_run(input: &Input<'_>, layout: &Layout) -> Option<Shape> {
    let has_row_scales = layout.is_scaled_fp8() && layout.scheme().block_shape().0 == Some(1);
    let is_plain =
        layout.scale_layout() == ScaleLayout::Linear && (1..MX_BLOCK).contains(&input.shape.cols);
    input.as_one_row().filter(|_| has_row_scales && is_plain)
}

pub fn quantize(
    cpu: &Cpu,
    scaler: &Scaler,
    seed: Option<Seed>,
    input: Input<'_>,
    Quantized { layout, codes, scales, .. }: Quantized<&mut [u8]>,
) {
    let (level, cols, Input { kind, shape, .. }) = (cpu.simd.proof, layout.cols(), input);
    let (codes, scales) = (Shared::new(codes), Shared::new(scales));
    let tiling = Tiling::along_one_row(shape, ROWS_AT_ONCE * cols);
    tiling.for_each(cpu, |[values, halves, spread, staged]: &mut [Stage; 4], tile| {
        let (values, mut chosen) = (input.read(&tile, values), [0; ROWS_AT_ONCE]);
        let chosen = &mut chosen[..tile.cols.len() / cols];
        // A row is read and written as whole vectors, which reach past the last row's end.
        let spread = spread.items::<u32>(tile.width + MX_BLOCK);
        let has_nan = choose(level, scaler, (values, kind), cols, chosen, spread);
        let operands = bytemuck::cast_slice(&spread[..tile.width]);
        let random = random::for_tile(level, seed, &tile, shape.cols, halves);
        let fill = |codes: &mut [u8]| {
            let run = (Rows::without_gaps(values, values.len()), random, &mut *codes);
            with_value!(kind, W => columns::encode::<W, false, true>(level, scaler, run, &mut input.after(&tile), operands));
            if has_nan {
                columns::zero_under_nan(operands, codes);
            }
        };
        let first = tile.cols.start / cols * size_of::<f32>();
        // SAFETY: each tile is whole rows, and so has its own codes and scales.
        unsafe {
            tile.area(8, shape.cols, shape.cols).write(&codes, staged, fill);
            scales.part(first..first + size_of_val(chosen)).copy_from_slice(bytemuck::cast_slice(chosen));
        }
    });
}

/// Finds each row's scale, and puts it in `spread` for each of the row's values. Returns whether any is NaN.
fn choose(
    level: Level,
    scaler: &Scaler,
    (values, kind): (&[u8], FloatType),
    cols: usize,
    scales: &mut [u32],
    spread: &mut [u32],
) -> bool {
    with_value!(kind, W => dispatch!(level, simd => {
        for (values, wide) in blocks::<W>(values).iter().zip(bytemuck::cast_slice_mut(spread).as_chunks_mut().0) {
            f32::store(simd, W::load(simd, values), wide);
        }
    }));
    // These keep the magnitudes of one row's values, and clear the next row's.
    let masks: [u32; MX_BLOCK] =
        std::array::from_fn(|lane| if lane < cols { u32::MAX >> 1 } else { 0 });
    dispatch!(level, simd => {
        let (low, high) = (u32x16::from_slice(simd, &masks[..HALF]), u32x16::from_slice(simd, &masks[HALF..]));
        for (row, amax) in scales.iter_mut().enumerate() {
            let (first, second) = spread[row * cols..][..MX_BLOCK].split_at(HALF);
            *amax = (u32x16::from_slice(simd, first) & low).max(u32x16::from_slice(simd, second) & high).reduce_max();
        }
        let (scaler, mut has_nan) = (Scaler { method: Method::Float, ..*scaler }, false);
        for scale in &mut *scales {
            *scale = scaler.float_scale(*scale);
            has_nan |= f32::from_bits(*scale).is_nan();
        }
        for (row, &scale) in scales.iter().enumerate() {
            spread[row * cols..][..MX_BLOCK].fill(scale);
        }
        has_nan
    })
}
