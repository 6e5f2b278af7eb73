//! The Hadamard rotation of a tile, along its rows or down its columns.

use fearless_simd::{Level, dispatch, f32x16, prelude::*, u32x16};
use mxcast_kernels::internal::rotation_factor;
use mxcast_kernels::{MX_BLOCK, Scale};

use super::block::HALF;
use super::buffers::Stage;
use super::input::Rows;
use super::tiles::SIDE;
use super::values::{Block, SimdValue, blocks, with_value};
use crate::FloatType;
use crate::Hadamard;

/// A rotation, as the loops take it.
#[derive(Clone, Copy)]
pub struct Rotation {
    size: usize,
    factor: f32,
    /// The sign bit of each value that is negated, among 128.
    signs: [u32; SIDE],
}

impl Rotation {
    pub fn new(hadamard: Hadamard) -> Self {
        let (shift, words) = Hadamard::constants(Some(hadamard));
        let signs = std::array::from_fn(|index| words[index / 32] >> (index % 32) << 31);
        Self { size: hadamard.size(), factor: rotation_factor(shift), signs }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Rotates whole runs and blocks, and rounds them to their own type.
    pub fn along<'a>(
        &self,
        level: Level,
        kind: FloatType,
        values: &[u8],
        stage: &'a mut Stage,
    ) -> &'a [u8] {
        let out = stage.bytes(values.len());
        with_value!(kind, W => self.runs::<W, W, false>(level, values, out));
        out
    }

    /// The opposite, from `f32`.
    pub fn undo(&self, level: Level, values: &[u8], kind: FloatType, out: &mut [u8]) {
        with_value!(kind, W => self.runs::<f32, W, true>(level, values, out));
    }

    fn runs<From: SimdValue, To: SimdValue, const UNDOES: bool>(
        &self,
        level: Level,
        values: &[u8],
        out: &mut [u8],
    ) {
        let out = bytemuck::cast_slice_mut::<u8, To>(out).as_chunks_mut().0;
        let (per_run, signs) = (self.size.div_ceil(MX_BLOCK), self.signs.as_chunks().0);
        dispatch!(level, simd => {
            let mut run = [[f32x16::splat(simd, 0.0); 2]; SIDE / MX_BLOCK];
            let run = &mut run[..per_run];
            for (values, out) in blocks::<From>(values).chunks_exact(per_run).zip(out.chunks_exact_mut(per_run)) {
                for ((block, values), signs) in run.iter_mut().zip(values).zip(signs) {
                    let loaded = From::load(simd, values);
                    *block = within_block(if UNDOES { loaded } else { negated(loaded, signs) }, self.size);
                }
                between_blocks(run);
                for ((&block, out), signs) in run.iter().zip(out).zip(signs) {
                    self.store(simd, if UNDOES { negated(block, signs) } else { block }, out);
                }
            }
        });
    }

    /// Rotates each column of rows that are whole runs high. The result has no gaps.
    pub fn down<'a>(
        &self,
        level: Level,
        kind: FloatType,
        rows: Rows<'_>,
        stage: &'a mut Stage,
    ) -> Rows<'a> {
        let bytes = stage.bytes(rows.len() * rows.row_bytes());
        with_value!(kind, W => dispatch!(level, simd => {
            let out = bytemuck::cast_slice_mut::<u8, W>(&mut *bytes).as_chunks_mut().0;
            let (per_row, mut run) = (out.len() / rows.len(), [[f32x16::splat(simd, 0.0); 2]; SIDE]);
            let run = &mut run[..self.size];
            for (rows, out) in rows.chunks(self.size).zip(out.chunks_exact_mut(self.size * per_row)) {
                for column in 0..per_row {
                    for (number, (block, &sign)) in run.iter_mut().zip(&self.signs).enumerate() {
                        *block = negated(W::load(simd, &blocks(rows.row(number))[column]), &[sign; MX_BLOCK]);
                    }
                    between_blocks(run);
                    for (&block, out) in run.iter().zip(out.chunks_exact_mut(per_row)) {
                        self.store(simd, block, &mut out[column]);
                    }
                }
            }
        }));
        Rows::without_gaps(bytes, rows.row_bytes())
    }

    #[inline(always)]
    fn store<S: Simd, W: SimdValue>(
        &self,
        simd: S,
        [low, high]: Block<S>,
        out: &mut [W; MX_BLOCK],
    ) {
        // Adding zero takes -0 to 0.
        let (low, high) = ((low + 0.0) * self.factor, (high + 0.0) * self.factor);
        if (low.is_nan() | high.is_nan()).any_true() {
            return store_with_nans([*low, *high], out);
        }
        W::store(simd, [low, high], out);
    }
}

#[cold]
#[inline(never)]
fn store_with_nans<W: SimdValue>(values: [[f32; HALF]; 2], out: &mut [W; MX_BLOCK]) {
    for (out, &value) in out.iter_mut().zip(values.as_flattened()) {
        *out = W::narrow(if value.is_nan() { Scale::NAN.to_f32() } else { value }.to_bits());
    }
}

#[inline(always)]
fn negated<S: Simd>([low, high]: Block<S>, signs: &[u32; MX_BLOCK]) -> Block<S> {
    let (simd, (first, last)) = (low.token(), signs.split_at(HALF));
    let low = low.to_bits() ^ u32x16::from_slice(simd, first);
    let high = high.to_bits() ^ u32x16::from_slice(simd, last);
    [low.bitcast(), high.bitcast()]
}

/// The butterflies at distances of 1 to 8, and of 16 unless that is a run's size.
///
/// Parting a block into its even and odd values moves the lowest bit of each index to the top. So each
/// step pairs the next higher bit, and five steps bring every value back to its place.
#[inline(always)]
fn within_block<S: Simd>([mut low, mut high]: Block<S>, size: usize) -> Block<S> {
    for step in 0..MX_BLOCK.ilog2() {
        let (even, odd) = low.deinterleave(high);
        (low, high) = if 1 << step < size { (even + odd, even - odd) } else { (even, odd) };
    }
    [low, high]
}

/// The butterflies between whole blocks, of which there are a power of two, nearest first.
#[inline(always)]
fn between_blocks<S: Simd>(run: &mut [Block<S>]) {
    for step in 0..run.len().ilog2() {
        for both in run.chunks_exact_mut(2 << step) {
            let (first, last) = both.split_at_mut(1 << step);
            for (u, v) in first.iter_mut().zip(last) {
                (*u, *v) = ([u[0] + v[0], u[1] + v[1]], [u[0] - v[0], u[1] - v[1]]);
            }
        }
    }
}
