//! Quantizing and dequantizing one matrix, a block at a time.

use std::ops::Range;

use super::rotation::{rotate, rotate_back};
use super::scales::Scales;
use super::{get_code, put_code, value_at};
use crate::call::Tensor;
use crate::request::error::zeroed_vec;
use crate::{Layout, Orientation, Overflow, Quantized, Recipe, Result, Rounding, ScaleLayout};

pub fn amax(input: &Tensor<&[u8]>) -> f32 {
    let rows = if input.cols() == 0 { 0 } else { input.rows_read() };
    largest_finite(
        (0..rows).flat_map(|row| (0..input.cols()).map(move |col| value_at(input, row, col))),
    )
}

fn largest_finite(values: impl Iterator<Item = f32>) -> f32 {
    values.map(f32::abs).filter(|value| value.is_finite()).fold(0.0, f32::max)
}

pub fn quantize(
    recipe: &Recipe,
    input: &Tensor<&[u8]>,
    importance: Option<&[f32]>,
) -> Result<Quantized> {
    let layout = recipe.layout(input.shape.rows, input.shape.cols)?;
    let (mut out, mut scales) = (Quantized::zeroed(layout)?, Scales::of(recipe.scheme));
    let (cols, is_by_rows) = (layout.cols(), recipe.orientation == Orientation::Rows);
    let in_input = |(row, col)| if is_by_rows { (row, col) } else { (col, row) };
    let mut all: Vec<f32> = zeroed_vec(layout.elements())?;
    for (index, value) in all.iter_mut().enumerate() {
        let (row, col) = in_input((index / cols, index % cols));
        *value = value_at(input, row, col);
    }
    if let Some(rotation) = layout.rotation() {
        rotate(rotation, input.dtype, &mut all);
    }

    let given = recipe.global_scale.map(|scale| scales.held(recipe.scale_rule, scale));
    if let Some(stored) = &mut out.global_scale {
        let amax = largest_finite(all.iter().copied());
        scales.global = given.unwrap_or(scales.for_amax(recipe.scale_rule, amax));
        stored.copy_from_slice(&scales.global.to_le_bytes());
    }
    let rounding = recipe.seed.map_or(Rounding::NearestEven, Rounding::Stochastic);
    fill_with_padding(layout, &mut out.scales);
    for (place, block) in blocks(layout) {
        let sharing = if recipe.is_square { block.square(layout) } else { block.clone() };
        let values: Vec<f32> =
            sharing.positions().map(|(row, col)| all[row * cols + col]).collect();
        let scale = match given {
            Some(given) if out.global_scale.is_none() => given.to_bits(),
            _ if values.iter().any(|value| !value.is_finite()) => scales.nan(),
            _ => {
                let importance = importance.map(|all| &all[block.cols.clone()]);
                scales.choose(recipe.scale_rule, &values, importance, input.dtype)
            }
        };
        out.scales[place.clone()].copy_from_slice(&scale.to_le_bytes()[..place.len()]);
        if scale == scales.nan() {
            continue;
        }
        for (row, col) in block.positions() {
            let (value, (from_row, from_col)) = (all[row * cols + col], in_input((row, col)));
            let scaled = if value.is_finite() { scales.scaled(value, scale) } else { f64::NAN };
            let index = from_row * input.shape.cols + from_col;
            let code = scales.element.encode(scaled, rounding, Overflow::Saturate, index);
            let codes = &mut out.codes[row * layout.code_bytes_per_row()..];
            put_code(codes, col, scales.element.width, code);
        }
    }
    Ok(out)
}

pub fn dequantize(input: &Quantized<&[u8]>) -> Result<Vec<f32>> {
    let (layout, mut scales) = (input.layout, Scales::of(input.layout.scheme()));
    let little_endian =
        |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte));
    if let Some(stored) = input.global_scale {
        scales.global = f32::from_bits(little_endian(stored));
    }
    let mut all = zeroed_vec(layout.elements())?;
    for (place, block) in blocks(layout) {
        let scale = little_endian(&input.scales[place]);
        for (row, col) in block.positions() {
            let codes = &input.codes[row * layout.code_bytes_per_row()..];
            all[row * layout.cols() + col] =
                scales.decode(get_code(codes, col, scales.element.width), scale);
        }
    }
    if let Some(rotation) = layout.rotation() {
        rotate_back(rotation, &mut all);
    }
    Ok(all)
}

/// Gives every scale the value that padding has.
pub fn fill_with_padding(layout: Layout, scales: &mut [u8]) {
    match layout.bytes_per_scale() {
        1 => scales.fill(0),
        _ => scales.as_chunks_mut().0.fill(1_f32.to_le_bytes()),
    }
}

#[derive(Clone)]
pub struct Block {
    pub rows: Range<usize>,
    cols: Range<usize>,
}

impl Block {
    fn positions(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        let rows = if self.cols.is_empty() { 0..0 } else { self.rows.clone() };
        rows.flat_map(|row| self.cols.clone().map(move |col| (row, col)))
    }

    /// The square of which this is a row.
    fn square(&self, layout: Layout) -> Self {
        let side = layout.scheme().block_shape().1.unwrap_or(1);
        let first = self.rows.start / side * side;
        Self { rows: first..layout.rows().min(first + side), cols: self.cols.clone() }
    }
}

/// Each scale's bytes, and the elements that share it, in row-major order.
pub fn blocks(layout: Layout) -> impl Iterator<Item = (Range<usize>, Block)> {
    let ((scale_rows, scale_cols), (block_rows, block_cols)) =
        (layout.scale_shape(), layout.scheme().block_shape());
    let span = |index: usize, block: Option<usize>, len: usize| {
        block.map_or(0..len, |block| index * block..len.min((index + 1) * block))
    };
    (0..scale_rows * scale_cols).map(move |linear| {
        let (r, c) = (linear / scale_cols, linear % scale_cols);
        let index = match (layout.scale_layout(), block_rows) {
            (ScaleLayout::Swizzled, _) => {
                ((r / 128) * scale_cols.div_ceil(4) + c / 4) * 512
                    + (r % 32) * 16
                    + ((r % 128) / 32) * 4
                    + c % 4
            }
            (ScaleLayout::DeepGemm, Some(1)) => c * scale_rows.next_multiple_of(4) + r,
            (ScaleLayout::ScaledMm, Some(1)) => c * scale_rows + r,
            (ScaleLayout::ScaledMm, _) => r * scale_cols.next_multiple_of(4) + c,
            (ScaleLayout::Linear | ScaleLayout::DeepGemm, _) => linear,
        };
        let block = Block {
            rows: span(r, block_rows, layout.rows()),
            cols: span(c, block_cols, layout.cols()),
        };
        (index * layout.bytes_per_scale()..(index + 1) * layout.bytes_per_scale(), block)
    })
}
