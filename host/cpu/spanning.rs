//! Quantizing to scaled FP8 where a scale's elements span several tiles: those of the whole matrix, of
//! a long row, or of a 128x128 square, whose rows are too short to stream.
//!
//! A thread reads a panel that holds whole scales, to find them, and then again from the cache.

use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::{Geometry, Scaler};

use super::block::{self, HALF, Operands, Run};
use super::buffers::{Shared, Stage};
use super::input::Input;
use super::tiles::{PANEL_COLS, SIDE, TILE_ELEMENTS, Tiling};
use super::{Cpu, amax, random, scales};
use crate::{Quantized, Seed};

/// Whether a layout's scales are of this kind. An empty row's scale is in no tile at all.
pub fn applies(geometry: &Geometry) -> bool {
    geometry.row_shift > 0
        || geometry.col_shift == Geometry::ALL
            && !(1..=TILE_ELEMENTS as u64).contains(&geometry.cols)
}

/// If the matrix has one scale, `out` must hold it already.
pub fn quantize(
    cpu: &Cpu,
    scaler: &Scaler,
    seed: Option<Seed>,
    input: Input<'_>,
    Quantized { layout, codes, scales, .. }: Quantized<&mut [u8]>,
) {
    let (level, geometry, Input { kind, shape, .. }) = (cpu.simd.proof, layout.geometry(), input);
    // Without panels, every scale is found beforehand.
    let panels = Tiling::panels(shape, &layout);
    if panels.is_none() && geometry.row_shift == 0 {
        find_row_scales(cpu, scaler, input, scales);
    }
    let (found, scales) =
        if panels.is_some() { (&[][..], scales) } else { (&*scales, &mut [][..]) };
    let (codes, scales) = (Shared::new(codes), Shared::new(scales));

    panels.unwrap_or(Tiling::wide(shape, MX_BLOCK)).for_each(
        cpu,
        |[values, halves, operands, staged_codes]: &mut [Stage; 4], panel| {
            let mut chosen = [0; PANEL_COLS / SIDE];
            let chosen = &mut chosen[..panel.scales_per_row(&geometry)];
            let first = geometry.scale_index_of(panel.rows.start as u64, panel.cols.start as u64);
            let place = 4 * first as usize..4 * first as usize + size_of_val(chosen);
            if panels.is_some() {
                for tile in panel.tiles(shape) {
                    amax::raise(level, kind, input.read(&tile, values), tile.width, chosen);
                }
                chosen.iter_mut().for_each(|scale| *scale = scaler.float_scale(*scale));
                // SAFETY: each panel has its own scales.
                unsafe { scales.part(place) }.copy_from_slice(bytemuck::cast_slice(chosen));
            } else {
                bytemuck::cast_slice_mut(chosen).copy_from_slice(&found[place]);
            }

            // No tile is larger than the first, and only a long row's differ in width.
            let mut tiles = panel.tiles(shape).peekable();
            let Some(largest) = tiles.peek() else { return };
            let operands = operands.items(largest.padded_len() / HALF);
            for row in operands.chunks_exact_mut(largest.width / HALF) {
                scales::spread(bytemuck::cast_slice(chosen), row);
            }
            let operands = Operands {
                per_half: operands,
                may_meet_non_finite: geometry.row_shift == Geometry::ALL,
            };
            for tile in tiles {
                let values = input.read(&tile, values);
                let random = random::for_tile(level, seed, &tile, shape.cols, halves);
                let ahead = input.after(&tile);
                let fill = |codes: &mut [u8]| {
                    let run = Run { values, random, codes };
                    block::encode_scaled(level, scaler, kind, run, ahead, operands);
                };
                // SAFETY: each tile has its own codes.
                unsafe { tile.codes(&layout).write(&codes, staged_codes, fill) };
            }
        },
    );
}

/// For rows that are empty, or long enough for threads to share.
fn find_row_scales(cpu: &Cpu, scaler: &Scaler, input: Input<'_>, scales: &mut [u8]) {
    for (row, scale) in scales.as_chunks_mut().0.iter_mut().enumerate() {
        let amax =
            amax::of_matrix(cpu, input.some_rows(0, row..row + 1), None, scaler.ignores_from());
        *scale = scaler.float_scale(amax).to_le_bytes();
    }
}
