//! Whole requests, in terms of single matrices: stacks, row groups, picked rows and round trips.

use std::ops::Range;

use super::blocks::{self, blocks, fill_with_padding};
use crate::call::{Indices, Tensor};
use crate::request::error::zeroed_vec;
use crate::request::importance;
use crate::request::tensor::Shape;
use crate::{Layout, Quantized, Recipe, Result, ScaleLayout};

pub fn quantize(recipe: &Recipe, input: &Tensor<&[u8]>) -> Result<Quantized> {
    let mut out = Quantized::zeroed(recipe.layout_of(input.form())?)?;
    let (mut codes, mut scales, mut globals) = (Vec::new(), Vec::new(), Vec::new());
    let ends = input.group_ends.unwrap_or_default();
    for (number, rows) in input.parts.rows(input.rows(), ends).enumerate() {
        let start = rows.start * input.shape.stride * input.dtype.size();
        let values = input.values.and_then(|values| values.get(start..));
        let alone = Tensor::alone(values, input.dtype, Shape { rows: rows.len(), ..input.shape });
        let importance = (input.importance)
            .map(|all| importance::of_part(bytemuck::cast_slice(all), input.cols(), number));
        let recipe = recipe.starting_at(rows.start * input.cols());
        let part = blocks::quantize(&recipe, &alone, importance)?;
        codes.extend(part.codes);
        scales.extend(part.scales);
        globals.extend(part.global_scale.into_iter().flatten());
    }
    fill_with_padding(out.layout, &mut out.scales);
    out.codes[..codes.len()].copy_from_slice(&codes);
    out.scales[..scales.len()].copy_from_slice(&scales);
    out.global_scale = out.global_scale.and(Some(globals));
    out.group_ends = out.group_ends.and(Some(ends.to_vec()));
    Ok(out)
}

pub fn quantize_into(
    recipe: &Recipe,
    input: &Tensor<&[u8]>,
    out: Quantized<&mut [u8]>,
) -> Result<()> {
    let recipe =
        if out.shares_global_scale { recipe.under_global_scale_of(&out)? } else { *recipe };
    let new = quantize(&recipe, input)?;
    out.codes.copy_from_slice(&new.codes);
    out.scales.copy_from_slice(&new.scales);
    let pairs = out
        .global_scale
        .zip(new.global_scale)
        .into_iter()
        .chain(out.group_ends.zip(new.group_ends));
    pairs.for_each(|(out, new)| out.copy_from_slice(&new));
    Ok(())
}

pub fn dequantize(input: Quantized<&[u8]>) -> Result<Vec<f32>> {
    let mut out = zeroed_vec(input.layout.elements())?;
    for (rows, part) in each_alone(input)? {
        let values = blocks::dequantize(&part)?;
        out[rows.start * part.layout.cols()..][..values.len()].copy_from_slice(&values);
    }
    Ok(out)
}

pub fn reorder_scales(
    input: &Quantized<&[u8]>,
    scale_layout: ScaleLayout,
    out: &mut [u8],
) -> Result<()> {
    let mut start = 0;
    fill_with_padding(input.layout, out);
    for (_, part) in each_alone(input.clone())? {
        let layout = part.layout.with_scale_layout(scale_layout)?;
        for ((from, _), (to, _)) in blocks(part.layout).zip(blocks(layout)) {
            out[start..][to].copy_from_slice(&part.scales[from]);
        }
        start += layout.scale_bytes();
    }
    Ok(())
}

pub fn quantize_rows(
    recipe: &Recipe,
    input: &Tensor<&[u8]>,
    indices: &Indices<&[u8]>,
    out: Quantized<&mut [u8]>,
) -> Result<()> {
    let new = quantize(&recipe.under_global_scale_of(&out)?, input)?;
    let (layout, len) = (out.layout, out.layout.code_bytes_per_row());
    for from in (0..indices.len()).filter(|_| len > 0) {
        let Some(to) = indices.below(from, layout.rows()) else { continue };
        out.codes[to * len..][..len].copy_from_slice(&new.codes[from * len..][..len]);
        for (from, to) in own_scales(new.layout, from).zip(own_scales(layout, to)) {
            out.scales[to].copy_from_slice(&new.scales[from]);
        }
    }
    Ok(())
}

pub fn dequantize_rows(input: &Quantized<&[u8]>, indices: &Indices<&[u8]>) -> Result<Vec<f32>> {
    let (rows, cols, all) = (input.layout.rows(), input.layout.cols(), dequantize(input.clone())?);
    let row = |position| match indices.below(position, rows) {
        Some(row) => all[row * cols..][..cols].to_vec(),
        None => vec![0.0; cols],
    };
    Ok((0..indices.len()).flat_map(row).collect())
}

/// The bytes of each scale that is one row's alone.
fn own_scales(layout: Layout, row: usize) -> impl Iterator<Item = Range<usize>> {
    let is_own = move |rows: &Range<usize>| layout.has_scales_by_row() && rows.start == row;
    blocks(layout).filter(move |(_, block)| is_own(&block.rows)).map(|(place, _)| place)
}

type Part<'a> = (Range<usize>, Quantized<&'a [u8]>);

/// Each matrix or group, and its rows.
fn each_alone(all: Quantized<&[u8]>) -> Result<Vec<Part<'_>>> {
    let (mut parts, mut scales) = (Vec::new(), all.scales);
    for (number, rows) in all.rows_of_parts()?.enumerate() {
        let layout = all.layout.alone(rows.len());
        let codes = &all.codes[rows.start * layout.code_bytes_per_row()..][..layout.code_bytes()];
        let own;
        (own, scales) = scales.split_at(layout.scale_bytes());
        let global_scale = all.global_scale.map(|globals| &globals[4 * number..][..4]);
        parts.push((rows, Quantized::assemble(layout, codes, own, global_scale)));
    }
    Ok(parts)
}
