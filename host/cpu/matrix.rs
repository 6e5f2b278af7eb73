//! Cuts a matrix into spans for threads, and each span into runs of whole blocks.
//!
//! Values are passed as bytes, so that only the innermost loops are generic.

use std::ops::Range;

use mxcast_kernels::MX_BLOCK;
use rayon::prelude::*;

use super::{Cpu, random};
use crate::Seed;
use crate::value::ValueKind;

/// About 50 microseconds of work, several times what waking a thread costs.
const MIN_BLOCKS_PER_THREAD: usize = 8192;
/// Ragged rows, and random words, go through a buffer of this many blocks, which stays in the L1 cache.
const STAGED_BLOCKS: usize = 64;

/// Consecutive whole blocks to narrow.
pub struct Run<'a> {
    pub values: &'a [u8],
    /// The high half of each element's random word, or nothing if rounding is not stochastic.
    pub random: &'a [u16],
    pub codes: &'a mut [u8],
    pub scales: &'a mut [u8],
}

/// Maps blocks to their values.
#[derive(Clone, Copy)]
pub struct Grid {
    blocks: usize,
    cols: usize,
    kind: ValueKind,
}

impl Grid {
    pub fn new(rows: usize, cols: usize, kind: ValueKind) -> Self {
        // Rows of whole blocks are as good as one long row.
        let (rows, cols) =
            if cols.is_multiple_of(MX_BLOCK) { (1, rows * cols) } else { (rows, cols) };
        Self { blocks: rows * cols.div_ceil(MX_BLOCK), cols, kind }
    }

    fn is_ragged(self) -> bool {
        !self.cols.is_multiple_of(MX_BLOCK)
    }

    fn elements(self, blocks: &Range<usize>) -> Range<usize> {
        let per_row = self.cols.div_ceil(MX_BLOCK);
        let start = |block: usize| block / per_row * self.cols + block % per_row * MX_BLOCK;
        start(blocks.start)..start(blocks.end)
    }

    fn bytes(self, elements: Range<usize>) -> Range<usize> {
        elements.start * self.kind.size()..elements.end * self.kind.size()
    }

    /// For each row that `blocks` touches: its elements in a padded copy, and in the matrix.
    fn rows(self, blocks: &Range<usize>) -> impl Iterator<Item = [Range<usize>; 2]> {
        let (per_row, Range { start, end }) = (self.cols.div_ceil(MX_BLOCK), blocks.clone());
        (start / per_row..end.div_ceil(per_row)).map(move |row| {
            let part = start.max(row * per_row)..end.min((row + 1) * per_row);
            let (offset, elements) = ((part.start - start) * MX_BLOCK, self.elements(&part));
            [offset..offset + elements.len(), elements]
        })
    }

    /// Has `convert` narrow every block. `codes` and `scales` hold the same number of bytes for each.
    pub fn narrow(
        self,
        cpu: &Cpu,
        seed: Option<Seed>,
        values: &[u8],
        (mut codes, mut scales): (&mut [u8], &mut [u8]),
        convert: &(dyn Fn(Run<'_>) + Sync),
    ) {
        let [code_bytes, scale_bytes] =
            [codes.len(), scales.len()].map(|bytes| bytes / self.blocks.max(1));
        let cut = |blocks: &Range<usize>| {
            (
                take(&mut codes, blocks.len() * code_bytes),
                take(&mut scales, blocks.len() * scale_bytes),
            )
        };
        in_spans(cpu, self.blocks, cut, |blocks, (mut codes, mut scales)| {
            if !self.is_ragged() && seed.is_none() {
                return convert(Run {
                    values: &values[self.bytes(self.elements(&blocks))],
                    random: &[],
                    codes,
                    scales,
                });
            }
            let (mut stage, mut halves) = (Stage::new(), [0; STAGED_BLOCKS * MX_BLOCK]);
            for batch in chunks(blocks, STAGED_BLOCKS) {
                let mut values = &values[self.bytes(self.elements(&batch))];
                if self.is_ragged() {
                    let staged = stage.bytes(self.kind, batch.len());
                    staged.fill(0);
                    for [padded, _] in self.rows(&batch) {
                        let row;
                        (row, values) = values.split_at(self.bytes(padded.clone()).len());
                        staged[self.bytes(padded)].copy_from_slice(row);
                    }
                    values = staged;
                }
                // Padding is zeros, which no word moves, so its words can be stale.
                let random = seed.map_or(&[][..], |seed| {
                    for [padded, elements] in self.rows(&batch) {
                        random::fill(
                            cpu.simd.proof,
                            seed.skip(elements.start as u64),
                            &mut halves[padded],
                        );
                    }
                    &halves
                });
                let (codes, scales) = (
                    take(&mut codes, batch.len() * code_bytes),
                    take(&mut scales, batch.len() * scale_bytes),
                );
                convert(Run { values, random, codes, scales });
            }
        });
    }

    /// Has `convert` widen every block, a range of them at a time.
    pub fn widen(
        self,
        cpu: &Cpu,
        mut values: &mut [u8],
        convert: &(dyn Fn(Range<usize>, &mut [u8]) + Sync),
    ) {
        let cut =
            |blocks: &Range<usize>| take(&mut values, self.bytes(self.elements(blocks)).len());
        in_spans(cpu, self.blocks, cut, |blocks, mut values| {
            if !self.is_ragged() {
                return convert(blocks, values);
            }
            let mut stage = Stage::new();
            for batch in chunks(blocks, STAGED_BLOCKS) {
                let staged = stage.bytes(self.kind, batch.len());
                convert(batch.clone(), staged);
                for [padded, _] in self.rows(&batch) {
                    let row = &staged[self.bytes(padded)];
                    take(&mut values, row.len()).copy_from_slice(row);
                }
            }
        });
    }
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

/// Splits the first `len` bytes off a slice.
fn take<'a>(bytes: &mut &'a mut [u8], len: usize) -> &'a mut [u8] {
    let (first, rest) = std::mem::take(bytes).split_at_mut(len);
    *bytes = rest;
    first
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
