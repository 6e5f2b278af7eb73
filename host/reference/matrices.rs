//! Whole requests, in terms of single matrices: stacks, row groups, picked rows and round trips.

use std::ops::Range;

use super::blocks::{self, blocks, fill_with_padding};
use crate::error::zeroed_vec;
use crate::index::Indices;
use crate::matrix::Shape;
use crate::{
    IndexType, Layout, Matrix, Quantized, Recipe, Result, ScaleLayout, Storage, Value, importance,
    with_default_float_mode,
};

/// Quantizes a matrix.
pub fn quantize<T: Value>(recipe: &Recipe, input: Matrix<'_, T>) -> Result<Quantized> {
    let mut out = Quantized::zeroed(recipe.layout_of(input.form())?)?;
    let (mut codes, mut scales, mut globals) = (Vec::new(), Vec::new(), Vec::new());
    for (number, rows) in input.parts.rows(input.rows(), input.group_ends).enumerate() {
        let values = input.values.get(rows.start * input.shape.stride..).unwrap_or_default();
        let mut alone = Matrix::alone(values, Shape { rows: rows.len(), ..input.shape });
        alone.importance =
            input.importance.map(|all| importance::of_part(all, input.cols(), number));
        let recipe = recipe.starting_at(rows.start * input.cols());
        let part = with_default_float_mode(|| blocks::quantize(&recipe, alone))?;
        codes.extend(part.codes);
        scales.extend(part.scales);
        globals.extend(part.global_scale.into_iter().flatten());
    }
    fill_with_padding(out.layout, &mut out.scales);
    out.codes[..codes.len()].copy_from_slice(&codes);
    out.scales[..scales.len()].copy_from_slice(&scales);
    out.global_scale = out.global_scale.and(Some(globals));
    out.group_ends = out.group_ends.and(Some(input.group_ends.to_vec()));
    out.note_scale(recipe.global_scale.is_some());
    Ok(out)
}

/// Decodes a matrix.
pub fn dequantize<T: Value>(input: &Quantized<impl Storage + AsRef<[u8]>>) -> Result<Vec<T>> {
    let mut out = zeroed_vec(input.layout.elements())?;
    for (rows, part) in each_alone(input.map(AsRef::as_ref))? {
        let values = with_default_float_mode(|| blocks::dequantize(&part))?;
        out[rows.start * part.layout.cols()..][..values.len()].copy_from_slice(&values);
    }
    Ok(out)
}

/// [`quantize`], and then [`dequantize`].
pub fn fake_quantize<T: Value>(recipe: &Recipe, input: Matrix<'_, T>) -> Result<Vec<T>> {
    dequantize(&quantize(recipe, input)?)
}

/// See [`cpu::reorder_scales`](crate::cpu::reorder_scales).
pub fn reorder_scales(
    input: &Quantized<impl Storage + AsRef<[u8]>>,
    scale_layout: ScaleLayout,
) -> Result<Vec<u8>> {
    let all = input.layout.with_scale_layout(scale_layout)?;
    let (mut out, mut start) = (zeroed_vec(all.scale_bytes())?, 0);
    fill_with_padding(all, &mut out);
    for (_, part) in each_alone(input.map(AsRef::as_ref))? {
        let layout = part.layout.with_scale_layout(scale_layout)?;
        for ((from, _), (to, _)) in blocks(part.layout).zip(blocks(layout)) {
            out[start..][to].copy_from_slice(&part.scales[from]);
        }
        start += layout.scale_bytes();
    }
    Ok(out)
}

/// See [`cpu::quantize_rows_into`](crate::cpu::quantize_rows_into).
pub fn quantize_rows_into<T: Value>(
    recipe: &Recipe,
    input: Matrix<'_, T>,
    indices: &[impl IndexType],
    out: &mut Quantized<impl Storage + AsMut<[u8]>>,
) -> Result<()> {
    let out = out.as_mut();
    out.check_takes_rows(recipe, input.form(), indices.len())?;
    let indices = Indices::of_rows(indices, out.layout.rows())?;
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

/// See [`cpu::dequantize_rows`](crate::cpu::dequantize_rows).
pub fn dequantize_rows<T: Value>(
    input: &Quantized<impl Storage + AsRef<[u8]>>,
    indices: &[impl IndexType],
) -> Result<Vec<T>> {
    let (rows, cols) = (input.layout.rows(), input.layout.cols());
    input.check_has_rows_to_pick()?;
    let (indices, all) = (Indices::of_rows(indices, rows)?, dequantize::<T>(input)?);
    let row = |position| match indices.below(position, rows) {
        Some(row) => all[row * cols..][..cols].to_vec(),
        None => vec![T::default(); cols],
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
