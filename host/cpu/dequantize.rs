//! Dequantizing a matrix, tile by tile.

use super::block::{self, HALF};
use super::buffers::{Shared, Stage};
use super::rotate::Rotation;
use super::tiles::{LONG_ROW, Tile, Tiling};
use super::{Cpu, scales};
use crate::FloatType;
use crate::{Quantized, Recipe};

pub fn dequantize(cpu: &Cpu, input: &Quantized<&[u8]>, kind: FloatType, values: &mut [u8]) {
    let layout = input.layout.as_one_row().unwrap_or(input.layout);
    let (level, scaler, size) =
        (cpu.simd.proof, Recipe::new(layout.scheme()).scaler(kind), layout.bytes_per_scale());
    let (shape, geometry) = (layout.shape(), layout.geometry());
    let (global, out) = (input.global_scale().unwrap_or(1.0), Shared::new(values));
    let rotation = layout.rotation().map(Rotation::new);
    Tiling::of(shape, &layout, false).for_each(
        cpu,
        |[codes, values, stored, steps, rotated]: &mut [Stage; 5], tile| {
            // Scales that only pad the tile stay stale, and what they decode to is dropped.
            let (stored, steps) = (
                stored.bytes(tile.rows.len() * tile.scales_per_row(&geometry) * size),
                steps.items(tile.padded_len() / HALF),
            );
            tile.scale_runs(&geometry, |run, index| {
                stored[run.start * size..run.end * size]
                    .copy_from_slice(&input.scales[index * size..][..run.len() * size]);
            });
            scales::steps(level, &scaler, global, stored, steps);
            let mut decode = |part: &Tile, steps: &[f32]| {
                let codes = part.codes(&layout).read(input.codes, codes);
                let fill = |values: &mut [u8]| {
                    let Some(rotation) = &rotation else {
                        return block::decode(level, scaler.format, codes, steps, kind, values);
                    };
                    let rotated = rotated.bytes(4 * part.padded_len());
                    block::decode(level, scaler.format, codes, steps, FloatType::F32, rotated);
                    rotation.undo(level, rotated, kind, values);
                };
                // SAFETY: each tile has its own values.
                unsafe { part.values(shape, kind.size()).write(&out, values, fill) };
            };
            if tile.cols.len() == tile.width || tile.cols.len() < LONG_ROW {
                return decode(&tile, steps);
            }
            // Only the end of a long, ragged row goes through a copy.
            for (row, steps) in tile.strips(1).zip(steps.chunks(tile.width / HALF)) {
                let [whole, rest] = row.split_ragged();
                decode(&whole, steps);
                decode(&rest, &steps[whole.width / HALF..]);
            }
        },
    );
}
