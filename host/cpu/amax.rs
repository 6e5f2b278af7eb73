//! Largest magnitudes, as the bits of `f32`s.

use std::sync::atomic::{AtomicU32, Ordering};

use fearless_simd::{Level, dispatch, prelude::*, u32x16};
use mxcast_kernels::MX_BLOCK;

use super::Cpu;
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
