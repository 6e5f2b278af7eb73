//! Largest magnitudes, as the bits of `f32`s.

use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{Level, dispatch, prelude::*, u16x32, u32x16};
use mxcast_kernels::MX_BLOCK;

use super::Cpu;
use super::block::HALF;
use super::input::Input;
use super::prefetch::prefetch;
use super::tiles::Tiling;
use super::wide::{Wide, blocks, with_wide};
use crate::value::ValueKind;

/// That of a matrix, among the magnitudes below `ignore_from`.
pub fn of_matrix(cpu: &Cpu, input: Input<'_>, ignore_from: u32) -> u32 {
    let input = Input { shape: input.shape.as_one_row().unwrap_or(input.shape), ..input };
    let (level, largest) = (cpu.simd.proof, AtomicU32::new(0));
    Tiling::wide(input.shape, MX_BLOCK).for_each(cpu, |stage, tile| {
        let (values, mut amax) = (input.read(&tile, stage), [0]);
        raise(level, input.kind, values, tile.padded_len(), &mut amax);
        if amax[0] >= ignore_from {
            amax[0] = below(level, input.kind, values, ignore_from);
        }
        largest.fetch_max(amax[0], Ordering::Relaxed);
    });
    largest.into_inner()
}

fn below(level: Level, kind: ValueKind, values: &[u8], limit: u32) -> u32 {
    with_wide!(kind, W => dispatch!(level, simd => {
        let (zero, mut largest) = (u32x16::splat(simd, 0), u32x16::splat(simd, 0));
        for values in blocks::<W>(values) {
            for half in W::load(simd, values) {
                let magnitude = half.abs().to_bits();
                largest = largest.max(magnitude.simd_lt(limit).select(magnitude, zero));
            }
        }
        largest.reduce_max()
    }))
}

/// Cuts each row of `width` values into a run of whole blocks for each of `amaxes`, and raises that to
/// the run's.
pub fn raise(level: Level, kind: ValueKind, values: &[u8], width: usize, amaxes: &mut [u32]) {
    let per_row = width / MX_BLOCK;
    let per_run = per_row / amaxes.len();
    with_wide!(kind, W => dispatch!(level, simd => {
        for row in blocks::<W>(values).chunks(per_row) {
            for (run, amax) in row.chunks(per_run).zip(&mut *amaxes) {
                *amax = W::amax_bits(simd, run).max(*amax);
            }
        }
    }));
}

/// That of each half block.
pub fn of_halves(level: Level, kind: ValueKind, values: &[u8], amaxes: &mut [u32]) {
    with_wide!(kind, W => dispatch!(level, simd => {
        for (values, amaxes) in blocks::<W>(values).iter().zip(amaxes.as_chunks_mut().0) {
            prefetch(values);
            let [low, high] = W::load(simd, values);
            *amaxes = [low.abs().to_bits().reduce_max(), high.abs().to_bits().reduce_max()];
        }
    }));
}

/// That of each column, in rows that are as long as `amaxes`.
pub fn of_columns(level: Level, kind: ValueKind, values: &[u8], amaxes: &mut [u32]) {
    let groups = amaxes.as_chunks_mut::<MX_BLOCK>().0;
    let per_row = groups.len();
    with_wide!(kind, W => dispatch!(level, simd => for (group, amaxes) in groups.iter_mut().enumerate() {
        // Magnitudes order as their bits do, so only the largest are widened.
        let (mut largest, rows) = ([W::default(); MX_BLOCK], blocks::<W>(values).chunks_exact(per_row));
        if size_of::<W>() == 2 {
            let mut halves = u16x32::splat(simd, 0);
            for row in rows {
                halves = halves.max(u16x32::from_slice(simd, cast_slice(&row[group])) & 0x7fff);
            }
            halves.store_slice(cast_slice_mut(&mut largest));
        } else {
            let (mut first, mut second) = (u32x16::splat(simd, 0), u32x16::splat(simd, 0));
            for row in rows {
                let [low, high] = W::load(simd, &row[group]);
                (first, second) = (first.max(low.abs().to_bits()), second.max(high.abs().to_bits()));
            }
            W::store(simd, [first.bitcast(), second.bitcast()], &mut largest);
        }
        let [low, high] = W::load(simd, &largest);
        low.to_bits().store_slice(&mut amaxes[..HALF]);
        high.to_bits().store_slice(&mut amaxes[HALF..]);
    }));
}
