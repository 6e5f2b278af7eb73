//! Cuts a matrix into spans for threads, and each span into runs of whole blocks.
//!
//! Values are passed as bytes, so that only the innermost loops are generic.

use std::ops::Range;

use mxcast_kernels::MX_BLOCK;
use rayon::prelude::*;

use super::{Cpu, block};
use crate::value::ValueKind;
use crate::{Layout, Recipe};

/// About 50 microseconds of work, several times what waking a thread costs.
const MIN_BLOCKS_PER_THREAD: usize = 8192;
/// Ragged rows go through a padded copy of this many blocks, which stays in the L1 cache.
const STAGED_BLOCKS: usize = 64;

pub fn quantize(
    cpu: &Cpu,
    recipe: &Recipe,
    layout: Layout,
    kind: ValueKind,
    values: &[u8],
    mut codes: &mut [u8],
    mut scales: &mut [u8],
) {
    let grid = Grid { layout, kind };
    let convert = |values: &[u8], codes: &mut [u8], scales: &mut [u8]| {
        block::quantize(cpu.simd.proof, recipe, kind, values, codes, scales);
    };
    let cut = |blocks: &Range<usize>| {
        (
            take(&mut codes, blocks.len() * layout.code_bytes_per_block()),
            take(&mut scales, blocks.len()),
        )
    };
    in_spans(cpu, layout.blocks(), cut, |blocks, (mut codes, mut scales)| {
        if !layout.is_ragged() {
            return convert(&values[grid.bytes(&blocks)], codes, scales);
        }
        let mut stage = Stage::new();
        for batch in batches(blocks) {
            let staged = stage.bytes(kind, batch.len());
            staged.fill(0);
            for (offset, bytes) in grid.rows(&batch) {
                staged[offset..][..bytes.len()].copy_from_slice(&values[bytes]);
            }
            let codes = take(&mut codes, batch.len() * layout.code_bytes_per_block());
            convert(staged, codes, take(&mut scales, batch.len()));
        }
    });
}

pub fn dequantize(
    cpu: &Cpu,
    layout: Layout,
    codes: &[u8],
    scales: &[u8],
    kind: ValueKind,
    mut values: &mut [u8],
) {
    let grid = Grid { layout, kind };
    let convert = |blocks: Range<usize>, values: &mut [u8]| {
        let width = layout.code_bytes_per_block();
        let codes = &codes[blocks.start * width..blocks.end * width];
        block::dequantize(cpu.simd.proof, layout.scheme(), codes, &scales[blocks], kind, values);
    };
    let cut = |blocks: &Range<usize>| take(&mut values, grid.bytes(blocks).len());
    in_spans(cpu, layout.blocks(), cut, |blocks, mut values| {
        if !layout.is_ragged() {
            return convert(blocks, values);
        }
        let mut stage = Stage::new();
        for batch in batches(blocks) {
            let staged = stage.bytes(kind, batch.len());
            convert(batch.clone(), staged);
            for (offset, bytes) in grid.rows(&batch) {
                take(&mut values, bytes.len()).copy_from_slice(&staged[offset..][..bytes.len()]);
            }
        }
    });
}

/// Shares `0..blocks` among threads. `cut` is called on each span in order, to split off its output.
fn in_spans<Output: Send>(
    cpu: &Cpu,
    blocks: usize,
    mut cut: impl FnMut(&Range<usize>) -> Output,
    work: impl Fn(Range<usize>, Output) + Sync,
) {
    let wanted = cpu.threads.get().min(blocks / MIN_BLOCKS_PER_THREAD);
    if wanted > 1 {
        let span = blocks.div_ceil(wanted.min(rayon::current_num_threads()));
        let spans: Vec<_> = chunks(0..blocks, span).map(|span| (cut(&span), span)).collect();
        spans.into_par_iter().for_each(|(output, span)| work(span, output));
    } else if blocks > 0 {
        work(0..blocks, cut(&(0..blocks)));
    }
}

fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

fn batches(blocks: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    chunks(blocks, STAGED_BLOCKS)
}

/// Splits the first `len` bytes off a slice.
fn take<'a>(bytes: &mut &'a mut [u8], len: usize) -> &'a mut [u8] {
    let (first, rest) = std::mem::take(bytes).split_at_mut(len);
    *bytes = rest;
    first
}

/// Maps blocks to the bytes of their values. The matrix must not be empty.
#[derive(Clone, Copy)]
struct Grid {
    layout: Layout,
    kind: ValueKind,
}

impl Grid {
    fn bytes(self, blocks: &Range<usize>) -> Range<usize> {
        let per_row = self.layout.scales_per_row();
        let start =
            |block: usize| block / per_row * self.layout.cols() + block % per_row * MX_BLOCK;
        start(blocks.start) * self.kind.size()..start(blocks.end) * self.kind.size()
    }

    /// For each row that `blocks` touches: its offset in a padded copy, and its bytes in the matrix.
    fn rows(self, blocks: &Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let (per_row, Range { start, end }) = (self.layout.scales_per_row(), blocks.clone());
        (start / per_row..end.div_ceil(per_row)).map(move |row| {
            let part = start.max(row * per_row)..end.min((row + 1) * per_row);
            ((part.start - start) * MX_BLOCK * self.kind.size(), self.bytes(&part))
        })
    }
}

/// Room for [`STAGED_BLOCKS`] blocks of any value type, aligned for all of them.
struct Stage([f32; STAGED_BLOCKS * MX_BLOCK]);

impl Stage {
    fn new() -> Self {
        Self([0.0; _])
    }

    fn bytes(&mut self, kind: ValueKind, blocks: usize) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.0)[..blocks * MX_BLOCK * kind.size()]
    }
}
