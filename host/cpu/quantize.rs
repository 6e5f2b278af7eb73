//! Quantizing a matrix, tile by tile.

use fearless_simd::Level;
use mxcast_kernels::internal::{Geometry, Method, Scaler};

use super::block::{self, HALF, Operands, Run};
use super::buffers::Stage;
use super::columns::Columns;
use super::input::Input;
use super::output::Output;
use super::prefetch::Ahead;
use super::rotate::Rotation;
use super::tiles::{Tile, Tiling};
use super::transpose::transpose;
use super::weights::Weights;
use super::{Cpu, amax, parts, random, scales, short_rows, spanning};
use crate::FloatType;
use crate::{Layout, Quantized, Recipe, ScaleLayout, Seed};

/// The outputs of one matrix: by rows, by columns, or both. Each must have the recipe's layout.
type Outputs<'a> = [Option<Quantized<&'a mut [u8]>>; 2];

pub fn quantize(cpu: &Cpu, recipe: &Recipe, input: Input<'_>, outputs: Outputs<'_>) {
    let [by_rows, by_columns] = outputs.each_ref().map(|out| out.as_ref().map(|out| out.layout));
    let of_rows = by_rows.map(|layout| global_scale(cpu, recipe, input, &layout, false));
    let of_columns = by_columns.map(|layout| match of_rows {
        Some(shared) if layout.rotation().is_none() => shared,
        _ => global_scale(cpu, recipe, input, &layout, true),
    });
    under(cpu, recipe, [of_rows.flatten(), of_columns.flatten()], input, outputs);
}

/// The bits of the one scale that an output has for the whole matrix, if it has one.
pub fn global_scale(
    cpu: &Cpu,
    recipe: &Recipe,
    input: Input<'_>,
    out: &Layout,
    is_by_columns: bool,
) -> Option<u32> {
    let scaler = recipe.scaler(input.kind);
    let amax = || match out.rotation().map(Rotation::new) {
        Some(down) if is_by_columns => {
            amax::of_rotated_columns(cpu, input, out, down, scaler.ignores_from())
        }
        along => amax::of_matrix(cpu, input, along, scaler.ignores_from()),
    };
    recipe.has_one_scale().then(|| match recipe.global_scale {
        Some(given) => scaler.given_scale(given.to_bits()),
        None => scaler.float_scale(amax()),
    })
}

/// [`quantize`], with each output's [`global_scale`] known.
pub fn under(
    cpu: &Cpu,
    recipe: &Recipe,
    globals: [Option<u32>; 2],
    mut input: Input<'_>,
    mut outputs: Outputs<'_>,
) {
    for (out, global) in outputs.iter_mut().zip(globals) {
        out.iter_mut().for_each(|out| prepare_scales(global, out));
    }
    let (level, scaler) = (cpu.simd.proof, recipe.scaler(input.kind));
    let weights = (input.importance.filter(|importance| !importance.is_empty()))
        .zip(recipe.scheme.block_shape().1)
        .map(|(importance, block_len)| Weights::new(importance, block_len));
    let scaler = if weights.is_some() { scaler.weighted() } else { scaler };
    if let [Some(out), None] = &mut outputs
        && !recipe.is_square
    {
        if let (Some(joined), Some(layout)) = (input.as_one_row(), out.layout.as_one_row()) {
            (input.shape, out.layout) = (joined, layout);
        }
        if let Some(shape) = short_rows::as_run(&input, &out.layout) {
            return short_rows::quantize(
                cpu,
                &scaler,
                recipe.seed,
                Input { shape, ..input },
                out.as_mut(),
            );
        }
        if spanning::applies(&out.layout.geometry()) {
            return spanning::quantize(cpu, &scaler, recipe.seed, input, out.as_mut());
        }
    }

    let Some(layout) = outputs.iter().flatten().last().map(|out| out.layout) else { return };
    let rotation_of_rows = outputs[0].as_ref().and_then(|out| out.layout.rotation());
    let square_side = match layout.scheme().block_shape() {
        (Some(1), side) => side.filter(|_| recipe.is_square),
        (side, _) => side,
    };
    let mut globals = globals.into_iter().map(|bits| bits.map_or(1.0, f32::from_bits));
    let [by_rows, by_columns] = outputs.map(|out| {
        let job = Job { level, scaler, kind: input.kind, global: globals.next()?, square_side };
        out.map(|out| Way {
            job,
            weights: weights.as_ref(),
            rotation: out.layout.rotation().map(Rotation::new),
            out: Output::new(out),
        })
    });
    let ways = [by_rows.as_ref(), by_columns.as_ref()];
    if square_side.is_some()
        || by_columns.is_some() && scaler.candidates == 0 && !layout.is_per_tensor()
    {
        by_panels(
            cpu,
            Tiling::column_panels(input.shape, &layout).holding(rotation_of_rows),
            recipe.seed,
            input,
            ways,
        );
    } else {
        let tiling =
            Tiling::of(input.shape, &layout, by_columns.is_some()).holding(rotation_of_rows);
        by_tiles(cpu, tiling, recipe.seed, input, ways);
    }
}

/// One output, and how it is made.
struct Way<'a> {
    job: Job,
    weights: Option<&'a Weights>,
    rotation: Option<Rotation>,
    out: Output<'a>,
}

impl Way<'_> {
    /// Quantizes a tile along its rows.
    ///
    /// # Safety
    /// No other call may have a tile that shares codes or scales with this one.
    unsafe fn convert(
        &self,
        tile: &Tile,
        values: &[u8],
        random: &[u16],
        ahead: Option<Ahead>,
        scratch: &mut Scratch,
    ) {
        let (Self { job, out, .. }, &Job { level, ref scaler, kind, global, .. }) =
            (self, &self.job);
        let values = self
            .rotation
            .as_ref()
            .map_or(values, |each| each.along(level, kind, values, &mut scratch.rotated));
        let has_one_scale = out.geometry.row_shift == Geometry::ALL;
        let stored = scratch
            .stored
            .bytes(tile.rows.len() * tile.scales_per_row(&out.geometry) * out.scale_bytes);
        let fill = |codes: &mut [u8]| {
            let run = Run { values, random, codes };
            if job.takes_one_pass() {
                return block::quantize_mx(level, scaler, kind, run, ahead, stored);
            }
            let operands = scratch.operands.items(tile.padded_len() / HALF);
            if has_one_scale {
                operands.fill(global);
            } else {
                let chosen = scratch.scales.items(operands.len());
                let weights = self.weights.map(|weights| (weights, tile.cols.start));
                scales::choose(job, (values, tile.rows.len()), weights, chosen, stored, operands);
            }
            let operands = Operands { per_half: operands, may_meet_non_finite: has_one_scale };
            block::encode_scaled(level, scaler, kind, run, ahead, operands);
        };
        // SAFETY: by the caller's promise.
        unsafe {
            out.codes_of(tile).write(&out.codes, &mut scratch.codes, fill);
            if !has_one_scale {
                out.store_scales(tile, stored);
            }
        }
    }
}

/// Quantizes along rows: those of each tile, and for columns those of its transpose.
fn by_tiles(
    cpu: &Cpu,
    tiling: Tiling,
    seed: Option<Seed>,
    input: Input<'_>,
    [by_rows, by_columns]: [Option<&Way<'_>>; 2],
) {
    let level = cpu.simd.proof;
    tiling.for_each(cpu, |(stages, scratch): &mut ([Stage; 4], Scratch), tile| {
        let [values, halves, turned_values, turned_halves] = stages;
        let values = input.read(&tile, values);
        // A single pass over the input itself keeps memory busy without help.
        let takes_one_pass =
            by_rows.is_some_and(|way| way.job.takes_one_pass() && way.rotation.is_none());
        let streams = takes_one_pass && by_columns.is_none() && !input.is_staged(&tile);
        let mut ahead = input.after(&tile).filter(|_| !streams);
        let random = random::for_tile(level, seed, &tile, input.shape.cols, halves);
        if let Some(way) = by_rows {
            // SAFETY: each tile is visited once.
            unsafe { way.convert(&tile, values, random, ahead.take(), scratch) };
        }
        if let Some(way) = by_columns {
            let values = turned(level, &tile, values, turned_values);
            let random = turned(level, &tile, bytemuck::cast_slice(random), turned_halves);
            // SAFETY: each tile is visited once, and their transposes tile the transpose.
            unsafe {
                way.convert(
                    &tile.transposed(),
                    values,
                    bytemuck::cast_slice(random),
                    ahead,
                    scratch,
                )
            };
        }
    });
}

/// Quantizes a strip at a time, with no search: by columns, and by rows while the strip is in the cache.
/// A strip holds whole square blocks.
fn by_panels(
    cpu: &Cpu,
    tiling: Tiling,
    seed: Option<Seed>,
    input: Input<'_>,
    [by_rows, by_columns]: [Option<&Way<'_>>; 2],
) {
    let level = cpu.simd.proof;
    tiling.for_each(
        cpu,
        |(stages, scratch, columns): &mut ([Stage; 3], Scratch, Columns), panel| {
            let [values, halves, copy] = stages;
            for strip in panel.strips(panel.unit) {
                let values = input.rows(&strip, values);
                let random = random::for_tile(level, seed, &strip, input.shape.cols, halves);
                let mut ahead = input.after(&strip);
                if let Some(Way { job, rotation, out, .. }) = by_columns {
                    let values = rotation
                        .as_ref()
                        .map_or(values, |each| each.down(level, input.kind, values, copy));
                    columns.add_strip(job, [&panel, &strip], (values, random), ahead.take(), out);
                }
                let Some(way) = by_rows else { continue };
                // SAFETY: each strip is visited once, and each of its rows.
                let mut convert = |tile: &Tile, values, random, ahead| unsafe {
                    way.convert(tile, values, random, ahead, scratch);
                };
                if values.joined().is_some() || way.job.square_side.is_some() {
                    convert(&strip, values.joined_in(copy), random, ahead);
                    continue;
                }
                for (number, (row, values)) in strip.strips(1).zip(values.iter()).enumerate() {
                    way.out.prefetch(&row.below(2));
                    convert(
                        &row,
                        values,
                        random.get(number * row.width..).unwrap_or_default(),
                        None,
                    );
                }
            }
            if let Some(Way { job, out, .. }) = by_columns {
                // SAFETY: each panel is visited once.
                unsafe { columns.write(job, &panel, out) };
            }
        },
    );
}

/// Writes the scales that are in no tile: a global one, and padding.
fn prepare_scales(global: Option<u32>, out: &mut Quantized<&mut [u8]>) {
    let geometry = out.layout.geometry();
    if let Some(global) = global {
        out.global_scale.as_mut().unwrap_or(&mut out.scales).copy_from_slice(&global.to_le_bytes());
    }
    if out.layout.is_scaled_fp8() && out.layout.scale_layout() != ScaleLayout::Linear {
        parts::fill_with_padding(&out.layout, out.scales);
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
pub fn turned<'a>(level: Level, tile: &Tile, padded: &'a [u8], stage: &'a mut Stage) -> &'a [u8] {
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
    rotated: Stage,
    codes: Stage,
    stored: Stage,
    scales: Stage,
    operands: Stage,
}

#[derive(Clone, Copy)]
pub struct Job {
    pub level: Level,
    pub scaler: Scaler,
    pub kind: FloatType,
    pub global: f32,
    /// The rows of a block, if it has several.
    pub square_side: Option<usize>,
}

impl Job {
    /// Whether scales are chosen in the loop that encodes.
    fn takes_one_pass(&self) -> bool {
        self.scaler.method == Method::PowerOfTwo
            && self.scaler.candidates == 0
            && self.square_side.is_none()
    }
}
