//! Quantizing and dequantizing, one block at a time.

use std::ops::Range;

use super::scales::Scales;
use super::{get_code, narrow, put_code};
use crate::error::zeroed_vec;
use crate::{
    Layout, Matrix, Orientation, Overflow, Quantized, Recipe, Result, Rounding, ScaleLayout,
    Storage, Value, with_default_float_mode,
};

/// The largest magnitude among a matrix's finite values; zero if there is none.
pub fn amax<T: Value>(input: Matrix<'_, T>) -> f32 {
    let (shape, rows) = (input.shape, if input.shape.cols == 0 { 0 } else { input.shape.rows });
    let values = (0..rows).flat_map(|row| &input.values[row * shape.stride..][..shape.cols]);
    with_default_float_mode(|| {
        values
            .map(|&value| value.into().abs())
            .filter(|value: &f32| value.is_finite())
            .fold(0.0, f32::max)
    })
}

/// Quantizes a matrix.
pub fn quantize<T: Value>(recipe: &Recipe, input: Matrix<'_, T>) -> Result<Quantized> {
    with_default_float_mode(|| quantize_blocks(recipe, input))
}

/// Decodes a matrix.
pub fn dequantize<T: Value>(input: &Quantized<impl Storage + AsRef<[u8]>>) -> Result<Vec<T>> {
    with_default_float_mode(|| dequantize_blocks(input))
}

fn quantize_blocks<T: Value>(recipe: &Recipe, input: Matrix<'_, T>) -> Result<Quantized> {
    let layout = recipe.layout(input.shape.rows, input.shape.cols)?;
    let (mut out, mut scales) = (Quantized::zeroed(layout)?, Scales::of(recipe.scheme));
    let given = recipe.global_scale.map(|scale| scales.held(scale));
    if let Some(stored) = &mut out.global_scale {
        scales.global = given.unwrap_or(scales.for_amax(amax(input)));
        stored.copy_from_slice(&scales.global.to_le_bytes());
    }
    let rounding = recipe.seed.map_or(Rounding::NearestEven, Rounding::Stochastic);
    let in_input =
        |(row, col)| if recipe.orientation == Orientation::Rows { (row, col) } else { (col, row) };

    for (place, block) in blocks(layout) {
        let sources = block.positions().map(in_input);
        let values: Vec<f32> = sources
            .clone()
            .map(|(row, col)| input.values[row * input.shape.stride + col].into())
            .collect();
        let scale = match given {
            Some(given) if out.global_scale.is_none() => given.to_bits(),
            _ if values.iter().any(|value| !value.is_finite()) => scales.nan(),
            _ => scales.choose(recipe.scale_rule, &values, T::KIND),
        };
        out.scales[place.clone()].copy_from_slice(&scale.to_le_bytes()[..place.len()]);
        if scale == scales.nan() {
            continue;
        }
        for (((row, col), (from_row, from_col)), value) in
            block.positions().zip(sources).zip(values)
        {
            let scaled = if value.is_finite() { scales.scaled(value, scale) } else { f64::NAN };
            let code = scales.element.encode(
                scaled,
                rounding,
                Overflow::Saturate,
                from_row * input.shape.cols + from_col,
            );
            put_code(
                &mut out.codes[row * layout.code_bytes_per_row()..],
                col,
                scales.element.width,
                code,
            );
        }
    }
    Ok(out)
}

fn dequantize_blocks<T: Value>(input: &Quantized<impl Storage + AsRef<[u8]>>) -> Result<Vec<T>> {
    let (layout, mut scales) = (input.layout, Scales::of(input.layout.scheme()));
    let little_endian =
        |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte));
    if let Some(stored) = &input.global_scale {
        scales.global = f32::from_bits(little_endian(stored.as_ref()));
    }
    let mut out = zeroed_vec(layout.elements())?;
    for (place, block) in blocks(layout) {
        let scale = little_endian(&input.scales.as_ref()[place]);
        for (row, col) in block.positions() {
            let code = get_code(
                &input.codes.as_ref()[row * layout.code_bytes_per_row()..],
                col,
                scales.element.width,
            );
            out[row * layout.cols() + col] = narrow(scales.decode(code, scale));
        }
    }
    Ok(out)
}

struct Block {
    rows: Range<usize>,
    cols: Range<usize>,
}

impl Block {
    fn positions(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        let rows = if self.cols.is_empty() { 0..0 } else { self.rows.clone() };
        rows.flat_map(|row| self.cols.clone().map(move |col| (row, col)))
    }
}

/// Each scale's bytes, and the elements that share it.
fn blocks(layout: Layout) -> impl Iterator<Item = (Range<usize>, Block)> {
    let ((scale_rows, scale_cols), (block_rows, block_cols)) =
        (layout.scale_shape(), layout.scheme().block_shape());
    let span = |index: usize, block: Option<usize>, len: usize| {
        block.map_or(0..len, |block| index * block..len.min((index + 1) * block))
    };
    (0..scale_rows * scale_cols).map(move |linear| {
        let (r, c) = (linear / scale_cols, linear % scale_cols);
        let index = match layout.scale_layout() {
            ScaleLayout::Linear => linear,
            ScaleLayout::Swizzled => {
                ((r / 128) * scale_cols.div_ceil(4) + c / 4) * 512
                    + (r % 32) * 16
                    + ((r % 128) / 32) * 4
                    + c % 4
            }
        };
        let block = Block {
            rows: span(r, block_rows, layout.rows()),
            cols: span(c, block_cols, layout.cols()),
        };
        (index * layout.bytes_per_scale()..(index + 1) * layout.bytes_per_scale(), block)
    })
}
