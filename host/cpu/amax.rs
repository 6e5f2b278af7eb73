//! Largest magnitudes, as the bits of `f32`s.

use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{Level, dispatch, prelude::*, u16x8, u16x32, u32x16};
use mxcast_kernels::MX_BLOCK;

use super::Cpu;
use super::block::HALF;
use super::buffers::Stage;
use super::input::{Input, Rows};
use super::prefetch::prefetch;
use super::rotate::Rotation;
use super::tiles::Tiling;
use super::values::{SimdValue, blocks, with_value};
use crate::FloatType;
use crate::Layout;

/// The amax of a matrix after any rotation of its rows, among the magnitudes below `ignore_from`.
pub fn of_matrix(cpu: &Cpu, input: Input<'_>, rotation: Option<Rotation>, ignore_from: u32) -> u32 {
    let input = Input { shape: input.shape.as_one_row().unwrap_or(input.shape), ..input };
    let (level, largest) = (cpu.simd.proof, AtomicU32::new(0));
    let unit = rotation.map_or(0, |rotation| rotation.size()).max(MX_BLOCK);
    Tiling::wide(input.shape, unit).for_each(cpu, |[copy, rotated]: &mut [Stage; 2], tile| {
        let values = input.read(&tile, copy);
        let values =
            rotation.as_ref().map_or(values, |each| each.along(level, input.kind, values, rotated));
        largest.fetch_max(of_blocks(level, input.kind, values, ignore_from), Ordering::Relaxed);
    });
    largest.into_inner()
}

/// The amax of a matrix after a rotation of its columns, for an output of this layout.
pub fn of_rotated_columns(
    cpu: &Cpu,
    input: Input<'_>,
    layout: &Layout,
    rotation: Rotation,
    ignore_from: u32,
) -> u32 {
    let (level, largest) = (cpu.simd.proof, AtomicU32::new(0));
    Tiling::column_panels(input.shape, layout).for_each(
        cpu,
        |[copy, rotated]: &mut [Stage; 2], panel| {
            for strip in panel.strips(rotation.size()) {
                let values = rotation.down(level, input.kind, input.rows(&strip, copy), rotated);
                let amax = of_blocks(level, input.kind, values.joined_in(copy), ignore_from);
                largest.fetch_max(amax, Ordering::Relaxed);
            }
        },
    );
    largest.into_inner()
}

fn of_blocks(level: Level, kind: FloatType, values: &[u8], ignore_from: u32) -> u32 {
    let mut amax = [0];
    raise(level, kind, values, values.len() / kind.size(), &mut amax);
    if amax[0] < ignore_from { amax[0] } else { below(level, kind, values, ignore_from) }
}

/// Gives each of some rows' blocks the largest of those that are above and below it, `side` rows at a time.
pub fn merge_down(amaxes: &mut [u32], per_row: usize, side: usize) {
    for squares in amaxes.chunks_mut(side * per_row) {
        let (first, rest) = squares.split_at_mut(per_row);
        for row in rest.chunks(per_row) {
            first.iter_mut().zip(row).for_each(|(largest, &amax)| *largest = amax.max(*largest));
        }
        rest.chunks_mut(per_row).for_each(|row| row.copy_from_slice(first));
    }
}

fn below(level: Level, kind: FloatType, values: &[u8], limit: u32) -> u32 {
    with_value!(kind, W => dispatch!(level, simd => {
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
pub fn raise(level: Level, kind: FloatType, values: &[u8], width: usize, amaxes: &mut [u32]) {
    let per_row = width / MX_BLOCK;
    let per_run = per_row / amaxes.len();
    with_value!(kind, W => dispatch!(level, simd => {
        for row in blocks::<W>(values).chunks(per_row) {
            for (run, amax) in row.chunks(per_run).zip(&mut *amaxes) {
                *amax = W::amax_bits(simd, run).max(*amax);
            }
        }
    }));
}

/// The amax of each half block.
pub fn of_halves(level: Level, kind: FloatType, values: &[u8], amaxes: &mut [u32]) {
    with_value!(kind, W => dispatch!(level, simd => {
        // Magnitudes order as their bits do, so 16-bit ones are reduced as they are, and only the largest widened.
        let together = if size_of::<W>() == 2 { amaxes.len() / MX_BLOCK * MX_BLOCK } else { 0 };
        let (front, back) = values.split_at(together * HALF * size_of::<W>());
        let (of_front, of_back) = amaxes.split_at_mut(together);
        let runs = cast_slice::<u8, u16>(front).as_chunks::<{ MX_BLOCK * HALF }>().0;
        for (run, amaxes) in runs.iter().zip(of_front.as_chunks_mut::<MX_BLOCK>().0) {
            prefetch(run);
            let mut largest = [0_u32; MX_BLOCK / 2];
            let eights = cast_slice_mut::<u32, u16>(&mut largest).chunks_exact_mut(8);
            for (halves, largest) in run.as_chunks().0.iter().zip(eights) {
                of_eight_halves(simd, halves).store_slice(largest);
            }
            f32::store(simd, W::load(simd, &blocks::<W>(cast_slice(&largest))[0]), bytemuck::cast_mut(amaxes));
        }
        for (values, amaxes) in blocks::<W>(back).iter().zip(of_back.as_chunks_mut().0) {
            prefetch(values);
            let [low, high] = W::load(simd, values);
            *amaxes = [low.abs().to_bits().reduce_max(), high.abs().to_bits().reduce_max()];
        }
    }));
}

/// The bits of the largest magnitude in each of eight half blocks of 16-bit values.
///
/// Interleaving vector `i` with vector `i + n` and taking the larger of the two results halves the lanes of each.
/// After `n` = 4, 2 and 1, as in a transpose, lane `i` has half block `i`'s.
#[inline(always)]
fn of_eight_halves<S: Simd>(simd: S, halves: &[u16; 8 * HALF]) -> u16x8<S> {
    let mut largest = [u16x8::splat(simd, 0); 8];
    for (largest, half) in largest.iter_mut().zip(halves.as_chunks::<HALF>().0) {
        let (low, high) =
            (u16x8::from_slice(simd, &half[..8]), u16x8::from_slice(simd, &half[8..]));
        *largest = (low & 0x7fff).max(high & 0x7fff);
    }
    for apart in [4, 2, 1] {
        for index in 0..apart {
            let (low, high) = largest[index].interleave(largest[index + apart]);
            largest[index] = low.max(high);
        }
    }
    largest[0]
}

/// The amax of each column, in rows that are as long as `amaxes`.
pub fn of_columns(level: Level, kind: FloatType, rows: Rows<'_>, amaxes: &mut [u32]) {
    let groups = amaxes.as_chunks_mut::<MX_BLOCK>().0;
    groups.fill([0; MX_BLOCK]);
    with_value!(kind, W => dispatch!(level, simd => for some in rows.chunks(4) {
        // Rows a power of two apart share a set of the cache, so only a few are read side by side.
        let mut each = some.iter().map(|row| &blocks::<W>(row)[..groups.len()]);
        let Some(a) = each.next() else { continue };
        let (b, c, d) = (each.next().unwrap_or(a), each.next().unwrap_or(a), each.next().unwrap_or(a));
        for (group, amaxes) in groups.iter_mut().enumerate() {
            let four = [&a[group], &b[group], &c[group], &d[group]];
            if size_of::<W>() == 2 {
                // Magnitudes order as their bits do, so only the largest are widened, at the end.
                let kept: &mut [u16] = cast_slice_mut(&mut amaxes[..HALF]);
                let mut halves = u16x32::from_slice(simd, kept);
                for values in four {
                    halves = halves.max(u16x32::from_slice(simd, cast_slice(values)) & 0x7fff);
                }
                halves.store_slice(kept);
            } else {
                let (low, high) = amaxes.split_at_mut(HALF);
                let (mut first, mut second) = (u32x16::from_slice(simd, low), u32x16::from_slice(simd, high));
                for values in four {
                    let [low, high] = W::load(simd, values);
                    (first, second) = (first.max(low.abs().to_bits()), second.max(high.abs().to_bits()));
                }
                first.store_slice(low);
                second.store_slice(high);
            }
        }
    }));
    with_value!(kind, W => dispatch!(level, simd => if size_of::<W>() == 2 {
        for amaxes in groups {
            let [low, high] = W::load(simd, &blocks::<W>(cast_slice(amaxes))[0]);
            low.to_bits().store_slice(&mut amaxes[..HALF]);
            high.to_bits().store_slice(&mut amaxes[HALF..]);
        }
    }));
}
