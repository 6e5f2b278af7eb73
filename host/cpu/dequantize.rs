//! Dequantizing a matrix, tile by tile.

use super::block::{self, HALF};
use super::buffers::{Shared, Stage};
use super::tiles::Tiling;
use super::{Cpu, scales};
use crate::value::ValueKind;
use crate::{Quantized, Recipe};

pub fn dequantize(cpu: &Cpu, input: &Quantized<&[u8]>, kind: ValueKind, values: &mut [u8]) {
    let layout = input.layout.as_one_row().unwrap_or(input.layout);
    let (level, scaler, size) =
        (cpu.simd.proof, Recipe::new(layout.scheme()).scaler(kind), layout.bytes_per_scale());
    let (shape, geometry) = (layout.shape(), layout.geometry());
    let (global, out) = (input.global_scale().unwrap_or(1.0), Shared::new(values));
    Tiling::of(shape, &layout, false).for_each(
        cpu,
        |[codes, values, stored, steps]: &mut [Stage; 4], tile| {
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
            let codes = tile.codes(&layout).read(input.codes, codes);
            let fill =
                |values: &mut [u8]| block::decode(level, scaler.format, codes, steps, kind, values);
            // SAFETY: each tile has its own values.
            unsafe { tile.values(shape, kind.size()).write(&out, values, fill) };
        },
    );
}
