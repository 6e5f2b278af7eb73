//! The inner loops: the sums of a panel of weights with a batch of x.

use std::ops::Range;

use fearless_simd::prelude::*;
use mxcast_kernels::internal::product::{CHAINS, LAP, fold_chains};

use super::isa::{Isa, Words};
use super::rounding::Lap;
use super::weights::Decoded;
use crate::Quantized;
use crate::cpu::prefetch::request;

/// The most rows of weights in a panel.
pub const PANEL: usize = 64;
/// The most rows of x in a batch. Weights are decoded once for each batch.
pub const BATCH: usize = 16;
/// The most laps of x that are worked on at a time, so that they stay in a 32 KiB cache.
const CACHED_LAPS: usize = 64;

/// The chains of one row of x with each row of a panel.
#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Chains {
    of_row: [[f32; CHAINS]; PANEL],
    /// A cache line, so that those of a batch do not all compete for the same few sets of the cache.
    padding: [f32; 16],
}

impl Chains {
    #[inline(always)]
    pub fn fold(&self) -> [f32; PANEL] {
        let mut sums = [0.0; PANEL];
        for (sum, chains) in sums.iter_mut().zip(&self.of_row) {
            *sum = fold_chains(*chains);
        }
        sums
    }
}

pub struct Panel<'a> {
    pub weights: &'a Quantized<&'a [u8]>,
    pub rows: Range<usize>,
    /// Whether to ask for the weights that follow, as is worth doing once.
    pub prefetches: bool,
}

/// Codes or scales, as rows of bytes that are read `LEN` at a time.
struct Rows<'a, const LEN: usize> {
    bytes: &'a [u8],
    pitch: usize,
    /// The last `LEN` bytes, or all if there are fewer, and zeros after them.
    end: [[u8; LEN]; 2],
}

impl<'a, const LEN: usize> Rows<'a, LEN> {
    fn new(bytes: &'a [u8], pitch: usize) -> Self {
        let (mut end, last) = ([[0; LEN]; 2], &bytes[bytes.len().saturating_sub(LEN)..]);
        end[0][LEN - last.len()..].copy_from_slice(last);
        Self { bytes, pitch, end }
    }

    /// `len` bytes from byte `at` of a row. A short last lap runs on into the next row, or into zeros.
    #[inline(always)]
    fn read(&self, row_start: usize, lap: usize, len: usize) -> &[u8] {
        let start = row_start + lap * len;
        match self.bytes.get(start..start + len) {
            Some(bytes) => bytes,
            None => {
                std::hint::cold_path();
                &self.end.as_flattened()[LEN + start - self.bytes.len()..][..len]
            }
        }
    }
}

impl Panel<'_> {
    /// Sets `chains`, which has an entry for each row of the batch whose laps are `x`. `VECTORS` of
    /// weights share each load of x.
    #[inline(always)]
    pub fn multiply<I: Isa, const VECTORS: usize, const BITS: u32, const BLOCKS: usize>(
        &self,
        isa: I,
        x: &[Lap],
        chains: &mut [Chains],
    ) {
        let (layout, batch, height) = (self.weights.layout, chains.len(), VECTORS * I::ROWS);
        let codes = Rows::<LAP>::new(self.weights.codes, layout.code_bytes_per_row());
        let scales = Rows::<{ 2 * CHAINS }>::new(self.weights.scales, layout.scale_shape().1);
        let (code_len, scale_len) = (LAP * BITS as usize / 8, CHAINS * BLOCKS);
        let (laps, laps_at_once) = (x.len() / batch, CACHED_LAPS / batch);
        let in_last_lap = scales.pitch - laps.saturating_sub(1) * scale_len;
        let kept_in_last_lap = Words::<I>::from_fn(isa.simd(), |lane| {
            (1 << (8 * in_last_lap.saturating_sub(lane % CHAINS * BLOCKS).min(BLOCKS))) - 1
        });
        // Rows are read side by side, but asked for in the order of memory, which is faster.
        let ahead = self.rows.start + if laps <= laps_at_once { height } else { PANEL };
        let mut next_codes = codes.bytes.as_ptr().wrapping_add(ahead * codes.pitch);
        let mut next_scales = scales.bytes.as_ptr().wrapping_add(ahead * scales.pitch);

        bytemuck::fill_zeroes(chains);
        for (part, x) in x.chunks(laps_at_once * batch).enumerate() {
            for first in (0..self.rows.len()).step_by(height) {
                // A panel's last row stands in for any that it lacks.
                let mut rows = [[0; 2]; VECTORS];
                for (index, row) in rows.as_flattened_mut().iter_mut().enumerate() {
                    let within = first + index / 2 * I::ROWS + index % I::ROWS;
                    *row = (self.rows.start + within).min(self.rows.end - 1);
                }
                for (lap, x) in (part * laps_at_once..).zip(x.chunks_exact(batch)) {
                    if self.prefetches {
                        request(next_codes, height * code_len);
                        request(next_scales, height * scale_len);
                        next_codes = next_codes.wrapping_add(height * code_len);
                        next_scales = next_scales.wrapping_add(height * scale_len);
                    }
                    let all = Words::<I>::splat(isa.simd(), u32::MAX);
                    let kept = if lap + 1 == laps { kept_in_last_lap } else { all };
                    macro_rules! decode {
                        ($rows:expr) => {{
                            let [upper, lower] = $rows;
                            let codes = [
                                codes.read(upper * codes.pitch, lap, code_len),
                                codes.read(lower * codes.pitch, lap, code_len),
                            ];
                            let scales = [
                                scales.read(upper * scales.pitch, lap, scale_len),
                                scales.read(lower * scales.pitch, lap, scale_len),
                            ];
                            Decoded::<I, BITS, BLOCKS>::new(isa, codes, scales, kept)
                        }};
                    }
                    let mut decoded = [decode!(rows[0]); VECTORS];
                    for vector in 1..VECTORS {
                        decoded[vector] = decode!(rows[vector]);
                    }
                    for (x, chains) in x.iter().zip(&mut *chains) {
                        let stored = chains.of_row[first..first + height].as_flattened_mut();
                        for (decoded, stored) in
                            decoded.iter().zip(stored.chunks_exact_mut(I::Floats::LEN))
                        {
                            let before = I::Floats::from_slice(isa.simd(), stored);
                            decoded.add_terms(isa, x, before).store_slice(stored);
                        }
                    }
                }
            }
        }
    }
}
