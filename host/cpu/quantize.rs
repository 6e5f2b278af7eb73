//! Quantizing a matrix, tile by tile.

use fearless_simd::Level;
use mxcast_kernels::internal::{Method, Scaler};

use super::block::{self, HALF, Operands, Run};
use super::buffers::Stage;
use super::columns::Columns;
use super::input::Input;
use super::output::Output;
use super::prefetch::Ahead;
use super::tiles::{Tile, Tiling};
use super::transpose::transpose;
use super::{Cpu, amax, random, scales, spanning};
use crate::value::ValueKind;
use crate::{Layout, Quantized, Recipe, Seed};

/// Fills the row-wise output, the column-wise one, or both. Each must have the recipe's layout.
pub fn quantize(
    cpu: &Cpu,
    recipe: &Recipe,
    mut input: Input<'_>,
    mut outputs: [Option<Quantized<&mut [u8]>>; 2],
) {
    let (level, scaler) = (cpu.simd.proof, recipe.scaler(input.kind));
    let global = recipe.has_one_scale().then(|| match recipe.global_scale {
        Some(given) => scaler.given_scale(given.to_bits()),
        None => scaler.float_scale(amax::of_matrix(cpu, input, scaler.ignores_from())),
    });
    for out in outputs.iter_mut().flatten() {
        prepare_scales(global, out);
    }

    if let [Some(out), None] = &mut outputs
        && let (Some(joined), Some(layout)) = (input.shape.as_one_row(), out.layout.as_one_row())
    {
        (input.shape, out.layout) = (joined, layout);
    }
    // Such scales have no column-wise form.
    if let Some(out) = outputs[0].take_if(|out| spanning::applies(&out.layout.geometry())) {
        return spanning::quantize(cpu, &scaler, recipe.seed, input, out);
    }
    let Some(layout) = outputs.iter().flatten().next().map(|out| out.layout) else { return };
    let [by_rows, by_columns] = outputs.map(|out| out.map(Output::new));
    let job = Job { level, scaler, kind: input.kind, global: global.map_or(1.0, f32::from_bits) };

    if let Some(by_columns) = by_columns.as_ref().filter(|_| scaler.candidates == 0) {
        return by_panels(cpu, &job, recipe.seed, input, &layout, by_rows.as_ref(), by_columns);
    }
    // A search takes rows, so for columns it gets each tile transposed.
    Tiling::of(input.shape, &layout, by_columns.is_some()).for_each(
        cpu,
        |(stages, scratch): &mut ([Stage; 4], Scratch), tile| {
            let [values, halves, turned_values, turned_halves] = stages;
            let values = input.read(&tile, values);
            // A single pass over the input itself keeps memory busy without help.
            let streams = job.takes_one_pass() && by_columns.is_none() && !input.is_staged(&tile);
            let mut ahead = input.after(&tile).filter(|_| !streams);
            let random = random::for_tile(level, recipe.seed, &tile, input.shape.cols, halves);
            if let Some(out) = &by_rows {
                // SAFETY: each tile is visited once.
                unsafe { job.convert(&tile, values, random, ahead.take(), out, scratch) };
            }
            if let Some(out) = &by_columns {
                let values = turned(level, &tile, values, turned_values);
                let random = turned(level, &tile, bytemuck::cast_slice(random), turned_halves);
                let (tile, random) = (tile.transposed(), bytemuck::cast_slice(random));
                // SAFETY: each tile is visited once, and their transposes tile the transpose.
                unsafe { job.convert(&tile, values, random, ahead, out, scratch) };
            }
        },
    );
}

/// Quantizes by columns with no search, and by rows too if that is wanted, while each strip is in the cache.
fn by_panels(
    cpu: &Cpu,
    job: &Job,
    seed: Option<Seed>,
    input: Input<'_>,
    layout: &Layout,
    by_rows: Option<&Output<'_>>,
    by_columns: &Output<'_>,
) {
    Tiling::column_panels(input.shape, layout).for_each(
        cpu,
        |([values, halves], scratch, columns): &mut ([Stage; 2], Scratch, Columns), panel| {
            for strip in panel.strips(panel.unit) {
                let values = input.rows(&strip, values);
                let random = random::for_tile(job.level, seed, &strip, input.shape.cols, halves);
                columns.add_strip(
                    job,
                    [&panel, &strip],
                    (values, random),
                    input.after(&strip),
                    by_columns,
                );
                let Some(out) = by_rows else { continue };
                // SAFETY: each strip is visited once, and each of its rows.
                let mut convert = |tile: &Tile, values, random| unsafe {
                    job.convert(tile, values, random, None, out, scratch);
                };
                if let Some(values) = values.joined() {
                    convert(&strip, values, random);
                    continue;
                }
                for (number, (row, values)) in strip.strips(1).zip(values.iter()).enumerate() {
                    out.prefetch(&row.below(2));
                    convert(&row, values, random.get(number * row.width..).unwrap_or_default());
                }
            }
            // SAFETY: each panel is visited once.
            unsafe { columns.write(job, &panel, by_columns) };
        },
    );
}

/// Writes the scales that are in no tile: a global one, and padding.
fn prepare_scales(global: Option<u32>, out: &mut Quantized<&mut [u8]>) {
    let geometry = out.layout.geometry();
    if let Some(global) = global {
        out.global_scale.as_mut().unwrap_or(&mut out.scales).copy_from_slice(&global.to_le_bytes());
    }
    if geometry.swizzled == 1 && !out.scales.is_empty() {
        let (rows, cols) = out.layout.scale_shape();
        for row in 0..geometry.scale_rows {
            for col in if row < rows as u64 { cols as u64 } else { 0 }..geometry.scale_cols {
                out.scales[geometry.scale_index(row, col) as usize] = 0;
            }
        }
    }
}

/// The padded transpose of a tile's items, of which there may be none.
fn turned<'a>(level: Level, tile: &Tile, padded: &'a [u8], stage: &'a mut Stage) -> &'a [u8] {
    if padded.is_empty() {
        return padded;
    }
    let (size, turned) = (padded.len() / tile.padded_len(), tile.transposed());
    let out = stage.bytes(tile.width * turned.width * size);
    transpose(level, size, padded, tile.width, out);
    &out[..turned.padded_len() * size]
}

#[derive(Default)]
struct Scratch {
    codes: Stage,
    stored: Stage,
    scales: Stage,
    operands: Stage,
}

#[derive(Clone, Copy)]
pub struct Job {
    pub level: Level,
    pub scaler: Scaler,
    pub kind: ValueKind,
    pub global: f32,
}

impl Job {
    /// Whether scales are chosen in the loop that encodes.
    fn takes_one_pass(&self) -> bool {
        self.scaler.method == Method::PowerOfTwo && self.scaler.candidates == 0
    }

    /// # Safety
    /// No other call may have a tile that shares codes or scales with this one.
    unsafe fn convert(
        &self,
        tile: &Tile,
        values: &[u8],
        random: &[u16],
        ahead: Option<Ahead>,
        out: &Output<'_>,
        scratch: &mut Scratch,
    ) {
        let (Self { level, ref scaler, kind, global }, size) = (*self, out.scale_bytes);
        let stored =
            scratch.stored.bytes(tile.rows.len() * tile.scales_per_row(&out.geometry) * size);
        let fill = |codes: &mut [u8]| {
            let run = Run { values, random, codes };
            if self.takes_one_pass() {
                return block::quantize_mx(level, scaler, kind, run, ahead, stored);
            }
            let operands = scratch.operands.items(tile.padded_len() / HALF);
            let chosen = scratch.scales.items(operands.len());
            scales::choose(level, scaler, global, kind, values, chosen, stored, operands);
            let operands = Operands { per_half: operands, may_meet_non_finite: false };
            block::encode_scaled(level, scaler, kind, run, ahead, operands);
        };
        // SAFETY: by the caller's promise.
        unsafe { out.codes_of(tile).write(&out.codes, &mut scratch.codes, fill) };
        // SAFETY: by the caller's promise.
        unsafe { out.store_scales(tile, stored) };
    }
}
