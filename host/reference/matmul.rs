//! The matrix product, one output at a time.

use super::format::two_to;
use super::scales::Scales;
use super::{get_code, load, value_at};
use crate::call::{Layer, Tensor};
use crate::request::error::zeroed_vec;
use crate::request::linear::Mixing;
use crate::{Error, Format, Quantized, Result, Scheme};

pub fn matmul(x: &Tensor<&[u8]>, layer: &Layer<&[u8]>) -> Result<Vec<f32>> {
    let (routed, outputs) = (routed(x, layer)?, layer.outputs());
    let Some(Mixing { routes_in_sum, weights, dtype }) = layer.mixing else { return Ok(routed) };
    let mixed = |index: usize| {
        let (first, col) = (index / outputs * routes_in_sum, index % outputs);
        let add = |sum, route: usize| {
            load(weights, dtype, route).mul_add(routed[route * outputs + col], sum)
        };
        (first..first + routes_in_sum).fold(0.0, add)
    };
    Ok((0..routed.len() / routes_in_sum).map(mixed).collect())
}

/// The outputs of each route.
fn routed(x: &Tensor<&[u8]>, layer: &Layer<&[u8]>) -> Result<Vec<f32>> {
    let (scheme, outputs, mut decoded) = (layer.weights.layout.scheme(), layer.outputs(), None);
    let routes = layer.routes(x.rows());
    let mut out = zeroed_vec(
        routes.checked_mul(outputs).ok_or(Error::ShapeOverflow { rows: routes, cols: outputs })?,
    )?;
    if out.is_empty() {
        return Ok(out);
    }
    let row_of_x = |row: usize| (0..x.cols()).map(|col| value_at(x, row, col)).collect();
    let rounded: Vec<Rounded> = (0..x.rows()).map(|row| round(row_of_x(row))).collect();
    for col in 0..outputs {
        for route in 0..routes {
            let Some(expert) = layer.expert_of(route) else { continue };
            let (at, x) = (expert * outputs + col, &rounded[route * x.rows() / routes]);
            // Finding codes is slow, so a row of weights is kept while it is still wanted.
            decoded.take_if(|(kept, _)| *kept != at);
            let (_, weights) = decoded.get_or_insert_with(|| (at, blocks(&layer.weights, at)));
            let bias = layer.bias.map_or(0.0, |bias| load(bias, layer.dtype, at));
            out[route * outputs + col] =
                output(scheme, x, weights, layer.global_scale_of(expert), bias);
        }
    }
    Ok(out)
}

/// A row of x.
struct Rounded {
    integers: Vec<i32>,
    /// The largest magnitude of each 32 values, or NaN if one of them is not finite.
    amaxes: Vec<f32>,
}

fn round(values: Vec<f32>) -> Rounded {
    let amax = |group: &[f32]| match group.iter().all(|value| value.is_finite()) {
        true => group.iter().fold(0.0, |amax, value| value.abs().max(amax)),
        false => f32::NAN,
    };
    let amaxes: Vec<f32> = values.chunks(32).map(amax).collect();
    // `as` takes NaN to zero, and so a group of zeros too.
    let integer = |col: usize| (values[col] / amaxes[col / 32] * 127.0).round_ties_even() as i32;
    Rounded { integers: (0..values.len()).map(integer).collect(), amaxes }
}

/// A block of weights, or a group's part of an FP8 tile.
struct Block {
    first_col: usize,
    /// Each is a whole number, or NaN.
    integers: Vec<f64>,
    scale: f64,
}

/// What an integer of 1 stands for.
fn least_step(scheme: Scheme) -> f64 {
    match scheme.element_format() {
        None => 1.0 / 64.0,
        Some(Format::E4m3fn) => 1.0 / 512.0,
        Some(Format::E2m3) => 1.0 / 8.0,
        _ => 1.0 / 2.0,
    }
}

fn blocks(weights: &Quantized<&[u8]>, row: usize) -> Vec<Block> {
    let (layout, scheme) = (weights.layout, weights.layout.scheme());
    let (scales, len) = (Scales::of(scheme), if scheme.has_global_scale() { 16 } else { 32 });
    let codes = &weights.codes[row * layout.code_bytes_per_row()..];
    let integer = |col| {
        scales.element.decode(get_code(codes, col, scales.element.width)) / least_step(scheme)
    };

    let ((tile_rows, tile_cols), (scale_rows, scale_cols)) =
        (scheme.block_shape(), layout.alone(layout.height()).scale_shape());
    let tile = |at: usize, size: Option<usize>| size.map_or(0, |size| at / size);
    let scale_row = row / layout.height() * scale_rows + tile(row % layout.height(), tile_rows);
    let scale = |col| {
        let index = scale_row * scale_cols + tile(col, tile_cols);
        match scheme.scale_format() {
            Format::F32 => u32::from_le_bytes(weights.scales.as_chunks().0[index]),
            _ => weights.scales[index].into(),
        }
    };
    let block = |first_col: usize| Block {
        first_col,
        integers: (first_col..layout.cols().min(first_col + len)).map(integer).collect(),
        scale: scales.value(scale(first_col)),
    };
    (0..layout.cols()).step_by(len).map(block).collect()
}

fn output(scheme: Scheme, x: &Rounded, weights: &[Block], global: f32, bias: f32) -> f32 {
    // Adding zero takes -0 to 0.
    let bias = bias + 0.0;
    let (mut chains, mut total, mut has_huge_scale) = ([0.0_f32; 8], 0.0_f64, false);
    for Block { first_col, integers, scale } in weights {
        let sum: f64 =
            integers.iter().zip(&x.integers[*first_col..]).map(|(w, &x)| w * f64::from(x)).sum();
        let (chain, amax) = (&mut chains[first_col / 32 % 8], x.amaxes[first_col / 32]);
        let term = (f64::from(sum as f32) * scale * two_to(32)) as f32;
        *chain = term.mul_add(amax, *chain);
        total += sum * scale * f64::from(amax);
        has_huge_scale |= scale.abs() >= two_to(72);
    }
    let [c0, c1, c2, c3, c4, c5, c6, c7] = chains;
    let sum = ((c0 + c4) + (c2 + c6)) + ((c1 + c5) + (c3 + c7));

    let divides = matches!(scheme, Scheme::Nvfp4CompressedTensors | Scheme::Nvfp4TransformerEngine);
    let unit = (least_step(scheme) * two_to(-32)) as f32 / 127.0;
    let factor = if divides { unit / global } else { unit * global };
    if sum.is_finite() && factor.is_normal() && !has_huge_scale {
        return sum.mul_add(factor, bias);
    }
    let (unscaled, global) = (total * least_step(scheme) / 127.0, f64::from(global));
    (if divides { unscaled / global } else { unscaled * global } + f64::from(bias)) as f32
}
