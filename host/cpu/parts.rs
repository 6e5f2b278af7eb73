//! Stacks and row groups: each part is converted as a matrix of its own.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Mutex;

use super::input::Input;
use super::tiles::MIN_ELEMENTS_PER_THREAD;
use super::{Cpu, threads};
use crate::FloatType;
use crate::request::parts::Parts;
use crate::request::rows::Split;
use crate::{Layout, Quantized, Recipe, Result};

/// Fills the row-wise output, the column-wise one, or both, which must have the recipe's layouts.
pub fn quantize(
    cpu: &Cpu,
    recipe: &Recipe,
    input: Input<'_>,
    mut outputs: [Option<Quantized<&mut [u8]>>; 2],
) -> Result<()> {
    let (mut recipe, mut unwanted) = (*recipe, [[0; 4]; 2]);
    let has_both = outputs.iter().all(Option::is_some);
    for (out, unwanted) in outputs.iter_mut().flatten().zip(&mut unwanted) {
        if out.shares_global_scale {
            out.check_is_only_output(has_both)?;
            recipe = recipe.under_global_scale_of(out)?;
            // The shared scale is not to be written, even with what it holds.
            let mut kept = out.as_mut();
            *kept.global_scale.as_mut().unwrap_or(&mut kept.scales) = unwanted;
            super::quantize::quantize(cpu, &recipe, input, recipe.oriented(kept));
            return Ok(());
        }
    }
    if input.parts == Parts::One {
        super::quantize::quantize(cpu, &recipe, input, outputs);
        return Ok(());
    }

    let rows = input.parts.rows(input.shape.rows, input.group_ends);
    if let Some(out) = &mut outputs[0]
        && let Some(ends) = &mut out.group_ends
    {
        ends.copy_from_slice(input.group_ends);
        let layout = out.layout;
        let scales: usize = rows.clone().map(|rows| layout.alone(rows.len()).scale_bytes()).sum();
        fill_with_padding(&layout, &mut out.scales[scales..]);
        out.codes[end_of(rows.clone()) * layout.code_bytes_per_row()..].fill(0);
    }
    let parts = rows.map(|rows| {
        let outputs = outputs.each_mut().map(|out| out.as_mut().map(|out| take_part(out, &rows)));
        (rows, outputs)
    });
    for_each(
        cpu,
        input.parts,
        input.shape.rows * input.shape.cols,
        parts.enumerate(),
        |cpu, (part, (rows, outputs))| {
            let recipe = recipe.starting_at(rows.start * input.shape.cols);
            super::quantize::quantize(cpu, &recipe, input.some_rows(part, rows), outputs);
        },
    );
    Ok(())
}

pub fn dequantize(
    cpu: &Cpu,
    mut input: Quantized<&[u8]>,
    kind: FloatType,
    mut out: &mut [u8],
) -> Result<()> {
    let (layout, rows) = (input.layout, input.rows_of_parts()?);
    let row_bytes = layout.cols() * kind.size();
    out[end_of(rows.clone()) * row_bytes..].fill(0);
    let parts =
        rows.map(|rows| (take_part(&mut input, &rows), out.take_front(rows.len() * row_bytes)));
    for_each(cpu, layout.parts, layout.elements(), parts, |cpu, (input, out)| {
        super::dequantize::dequantize(cpu, &input, kind, out);
    });
    Ok(())
}

/// Copies scales to the order of `layout`, which is otherwise the input's.
pub fn reorder_scales(
    mut input: Quantized<&[u8]>,
    layout: Layout,
    mut out: &mut [u8],
) -> Result<()> {
    let all_rows = input.rows_of_parts()?;
    fill_with_padding(&layout, out);
    for rows in all_rows {
        let part = take_part(&mut input, &rows);
        let reordered = layout.alone(part.layout.rows());
        let (from, to) = (part.layout.geometry(), reordered.geometry());
        let ((rows, cols), size) = (reordered.scale_shape(), layout.bytes_per_scale());
        let out = out.take_front(reordered.scale_bytes());
        // Both swizzled and linear scales keep four of a row together.
        let run = if from.column_pitch | to.column_pitch == 0 { 4 } else { 1 };
        for row in 0..if cols == 0 { 0 } else { rows } {
            for col in (0..cols).step_by(run) {
                let [from, to] =
                    [from, to].map(|each| each.scale_index(row as u64, col as u64) as usize * size);
                let len = run.min(cols - col) * size;
                out[to..][..len].copy_from_slice(&part.scales[from..][..len]);
            }
        }
    }
    Ok(())
}

pub fn fill_with_padding(layout: &Layout, scales: &mut [u8]) {
    match layout.scale_padding() {
        0 => scales.fill(0),
        word => scales.as_chunks_mut().0.fill(word.to_le_bytes()),
    }
}

/// The rows that are in some part.
pub fn end_of(parts: impl Iterator<Item = Range<usize>>) -> usize {
    parts.last().map_or(0, |rows| rows.end)
}

/// Takes the next part, which has these rows of the input.
fn take_part<B: Split>(all: &mut Quantized<B>, rows: &Range<usize>) -> Quantized<B> {
    let height = if all.layout.groups().is_some() { rows.len() } else { all.layout.height() };
    all.take_front(all.layout.alone(height))
}

/// Calls `work` with each part's item. Threads share out small parts, and each share a large one.
pub fn for_each<T: Send>(
    cpu: &Cpu,
    parts: Parts,
    elements: usize,
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(&Cpu, T) + Sync,
) {
    let useful = elements / MIN_ELEMENTS_PER_THREAD;
    match threads::count(cpu, useful)
        .filter(|&count| parts.count() > 1 && useful / parts.count() < count)
    {
        None => items.for_each(|item| work(cpu, item)),
        Some(count) => {
            let (alone, items) = (cpu.threads(NonZeroUsize::MIN), Mutex::new(items));
            let next = || items.lock().ok()?.next();
            threads::run(count, || std::iter::from_fn(next).for_each(|item| work(&alone, item)));
        }
    }
}
