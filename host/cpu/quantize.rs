//! Quantizing a matrix, tile by tile.

use std::sync::atomic::{AtomicU32, Ordering};

use fearless_simd::Level;
use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::{Geometry, Method, Scaler};

use super::block::{self, HALF, Run};
use super::tiles::{Shared, Stage, TILE_ELEMENTS, Tile, Tiling};
use super::{Cpu, random, scales};
use crate::matrix::Shape;
use crate::value::ValueKind;
use crate::{Layout, Quantized, Recipe};

/// A matrix of any value type.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub bytes: &'a [u8],
    pub kind: ValueKind,
    pub shape: Shape,
}

/// The bits of the largest magnitude below `ignore_from`.
pub fn amax(cpu: &Cpu, input: Input<'_>, ignore_from: u32) -> u32 {
    let (shape, largest) = (input.shape.as_one_row().unwrap_or(input.shape), AtomicU32::new(0));
    Tiling::wide(shape, MX_BLOCK).for_each(cpu, |stage, tile| {
        let values = tile.values(shape, input.kind.size()).read(input.bytes, stage);
        largest.fetch_max(
            scales::amax(cpu.simd.proof, input.kind, values, ignore_from),
            Ordering::Relaxed,
        );
    });
    largest.into_inner()
}

/// Fills the row-wise output, the column-wise one, or both. Each must have the recipe's layout.
pub fn quantize(
    cpu: &Cpu,
    recipe: &Recipe,
    input: Input<'_>,
    mut outputs: [Option<Quantized<&mut [u8]>>; 2],
) {
    let (level, scaler) = (cpu.simd.proof, recipe.scaler(input.kind));
    let global = recipe.has_one_scale().then(|| match recipe.global_scale {
        Some(given) => scaler.given_scale(given.to_bits()),
        // NVFP4 marks a NaN in its block's scale; FP8 has only this one.
        None => scaler.float_scale(amax(
            cpu,
            input,
            if scaler.method == Method::Float { u32::MAX } else { f32::INFINITY.to_bits() },
        )),
    });
    for out in outputs.iter_mut().flatten() {
        prepare_scales(cpu, &scaler, input, global, out);
    }

    let mut shape = input.shape;
    if let [Some(out), None] = &mut outputs
        && let (Some(joined), Some(layout)) = (shape.as_one_row(), out.layout.as_one_row())
    {
        (shape, out.layout) = (joined, layout);
    }
    let Some(layout) = outputs.iter().flatten().next().map(|out| out.layout) else { return };
    let [by_rows, by_columns] = outputs.map(|out| out.map(Output::new));
    let job = Job { level, scaler, kind: input.kind, global: global.map_or(1.0, f32::from_bits) };

    Tiling::of(shape, &layout, by_columns.is_some()).for_each(
        cpu,
        |(stages, scratch): &mut ([Stage; 4], Scratch), tile| {
            let [values, halves, turned_values, turned_halves] = stages;
            let values = tile.values(shape, input.kind.size()).read(input.bytes, values);
            let random = random::for_tile(level, recipe.seed, &tile, shape.cols, halves);
            if let Some(out) = &by_rows {
                // SAFETY: each tile is visited once.
                unsafe { job.convert(&tile, values, random, out, scratch) };
            }
            if let Some(out) = &by_columns {
                let values = match input.kind {
                    ValueKind::F32 => bytemuck::cast_slice(transpose::<u32>(
                        bytemuck::cast_slice(values),
                        &tile,
                        turned_values,
                    )),
                    _ => bytemuck::cast_slice(transpose::<u16>(
                        bytemuck::cast_slice(values),
                        &tile,
                        turned_values,
                    )),
                };
                let random = if random.is_empty() {
                    random
                } else {
                    transpose(random, &tile, turned_halves)
                };
                // SAFETY: each tile is visited once, and their transposes tile the transpose.
                unsafe { job.convert(&tile.transposed(), values, random, out, scratch) };
            }
        },
    );
}

/// Whether a scale's elements span several tiles, so that it is found beforehand.
fn spans_tiles(geometry: &Geometry) -> bool {
    geometry.row_shift == Geometry::ALL
        || geometry.col_shift == Geometry::ALL
            && !(1..=TILE_ELEMENTS as u64).contains(&geometry.cols)
}

/// Writes the scales that no single tile can: global ones, those of very long rows, and padding.
fn prepare_scales(
    cpu: &Cpu,
    scaler: &Scaler,
    input: Input<'_>,
    global: Option<u32>,
    out: &mut Quantized<&mut [u8]>,
) {
    let geometry = out.layout.geometry();
    if let Some(global) = global {
        out.global_scale.as_mut().unwrap_or(&mut out.scales).copy_from_slice(&global.to_le_bytes());
    } else if spans_tiles(&geometry) {
        for (row, scale) in out.scales.as_chunks_mut().0.iter_mut().enumerate() {
            let bytes = &input.bytes[row * input.shape.stride * input.kind.size()..];
            let largest = amax(
                cpu,
                Input { bytes, shape: Shape { rows: 1, ..input.shape }, ..input },
                u32::MAX,
            );
            *scale = scaler.float_scale(largest).to_le_bytes();
        }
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

fn transpose<'a, T: bytemuck::Pod>(padded: &[T], tile: &Tile, stage: &'a mut Stage) -> &'a [T] {
    let turned = tile.transposed();
    let out = stage.items::<T>(turned.padded_len());
    for (col, out_row) in out.chunks_exact_mut(turned.width).enumerate() {
        let (filled, padding) = out_row.split_at_mut(tile.rows.len());
        filled
            .iter_mut()
            .zip(padded.chunks_exact(tile.width))
            .for_each(|(out, row)| *out = row[col]);
        padding.fill(T::zeroed());
    }
    out
}

struct Output<'a> {
    layout: Layout,
    geometry: Geometry,
    codes: Shared<'a>,
    scales: Shared<'a>,
    /// The scales instead, if they were found beforehand.
    found: Option<&'a [[u8; 4]]>,
}

impl<'a> Output<'a> {
    fn new(Quantized { layout, codes, scales, .. }: Quantized<&'a mut [u8]>) -> Self {
        let geometry = layout.geometry();
        let (scales, found) = if spans_tiles(&geometry) {
            (&mut [][..], Some(scales.as_chunks().0))
        } else {
            (scales, None)
        };
        Self { layout, geometry, codes: Shared::new(codes), scales: Shared::new(scales), found }
    }
}

#[derive(Default)]
struct Scratch {
    codes: Stage,
    stored: Stage,
    scales: Stage,
    operands: Stage,
}

#[derive(Clone, Copy)]
struct Job {
    level: Level,
    scaler: Scaler,
    kind: ValueKind,
    global: f32,
}

impl Job {
    /// # Safety
    /// No other call may have a tile that shares codes or scales with this one.
    unsafe fn convert(
        &self,
        tile: &Tile,
        values: &[u8],
        random: &[u16],
        out: &Output<'_>,
        scratch: &mut Scratch,
    ) {
        let (Self { level, ref scaler, kind, global }, size) =
            (*self, out.layout.bytes_per_scale());
        let (scale_rows, scale_cols) = tile.scale_shape(&out.geometry);
        let stored = scratch.stored.bytes(scale_rows * scale_cols * size);
        let fill = |codes: &mut [u8]| {
            let run = Run { values, random, codes };
            if scaler.method == Method::PowerOfTwo && scaler.candidates == 0 {
                return block::quantize_mx(level, scaler, kind, run, stored);
            }
            let operands = scratch.operands.items(tile.padded_len() / HALF);
            if let Some(found) = out.found {
                operands.fill(f32::from_le_bytes(
                    found[out.geometry.scale_index_of(tile.rows.start as u64, 0) as usize],
                ));
            } else {
                let chosen = scratch.scales.items(operands.len());
                scales::choose(level, scaler, global, kind, values, chosen, stored, operands);
            }
            block::encode_scaled(level, scaler, kind, run, operands);
        };
        // SAFETY: by the caller's promise.
        unsafe { tile.codes(&out.layout).write(&out.codes, &mut scratch.codes, fill) };
        if out.found.is_none() {
            tile.scale_runs(&out.geometry, |run, index| {
                // SAFETY: by the caller's promise.
                let place = unsafe { out.scales.part(index * size..(index + run.len()) * size) };
                place.copy_from_slice(&stored[run.start * size..run.end * size]);
            });
        }
    }
}
