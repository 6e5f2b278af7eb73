//! Sixteen rows on their way from values to codes.

use std::ops::Range;
use std::sync::Mutex;

use fearless_simd::{f32x16, prelude::*};
use half::bf16;
use mxcast_kernels::MX_BLOCK;

use super::block::{Block, Grid, Trial};
use super::sums::{Panel, TERMS, add_products};
use super::{LANES, Lanes, lock};
use crate::FloatType;
use crate::call::Tensor;
use crate::cpu::element;
use crate::cpu::values::with_value;
use crate::request::feedback::{Feedback, Rounded};

pub struct Job<'a> {
    pub input: &'a Tensor<&'a [u8]>,
    pub feedback: &'a Feedback<'a>,
    pub grid: &'a Grid,
}

pub struct Tile {
    /// The places of its rows, in the outputs' order.
    places: Range<usize>,
    /// The row of each lane. Lanes that are left over repeat the last, and nothing reads their results.
    rows: [usize; LANES],
    /// By place in the inputs' order, up to a whole block: a target, and once that is rounded, its error.
    values: Vec<Lanes>,
    /// If later rows take errors: the original values, from which the rounded ones are subtracted.
    for_later_rows: Option<Vec<Lanes>>,
    /// The codes are by column, and the scales by block of columns.
    codes: Vec<[u8; LANES]>,
    scales: Vec<[u8; LANES]>,
    loss: Lanes,
}

/// The errors of a tile that has been rounded.
pub struct Finished {
    pub places: Range<usize>,
    errors: Vec<Lanes>,
}

impl Tile {
    pub fn new(&Job { input, feedback, grid }: &Job<'_>, places: Range<usize>) -> Self {
        let rows = std::array::from_fn(|lane| {
            let place = (places.start + lane).min(places.end - 1);
            feedback.outputs.map_or(place, |(outputs, _)| outputs.order[place] as usize)
        });
        let (cols, order) = (input.cols(), feedback.inputs.order);
        let mut values = Vec::with_capacity(cols.next_multiple_of(MX_BLOCK));
        with_value!(input.dtype, T => {
            let all: &[T] = bytemuck::cast_slice(input.values.unwrap_or_default());
            let rows = rows.map(|row: usize| &all[row * input.shape.stride..][..cols]);
            values.extend(order.iter().map(|&col| rows.map(|row| Into::<f32>::into(row[col as usize]))));
        });
        values.resize(cols.next_multiple_of(MX_BLOCK), [0.0; LANES]);
        Self {
            places,
            rows,
            for_later_rows: feedback.outputs.map(|_| values.clone()),
            values,
            codes: vec![[0; LANES]; cols.next_multiple_of(8)],
            scales: vec![[0; LANES]; cols.div_ceil(grid.width())],
            loss: [0.0; LANES],
        }
    }

    /// Writes its rows, and keeps what later ones need.
    pub fn finish(self, job: &Job<'_>, out: &Mutex<&mut Rounded>) -> Option<Finished> {
        // Eight codes fill as many bytes as one has bits.
        let (bits, mut packed) = (job.grid.format.bits as usize, Vec::new());
        for (lane, (place, row)) in self.places.clone().zip(self.rows).enumerate() {
            packed.resize(self.codes.len() / 8 * bits + 8, 0);
            for (index, codes) in self.codes.as_chunks::<8>().0.iter().enumerate() {
                let word = codes.iter().rfold(0, |word, code| word << bits | u64::from(code[lane]));
                packed[index * bits..][..8].copy_from_slice(&word.to_le_bytes());
            }
            let Rounded { quantized, losses } = &mut **lock(out);
            let len = quantized.layout.code_bytes_per_row();
            packed.resize(len, 0);
            quantized.codes[row * len..][..len].copy_from_slice(&packed);
            if !job.grid.has_fixed_scales() {
                let scales = quantized.scales[row * self.scales.len()..].iter_mut();
                scales.zip(&self.scales).for_each(|(out, codes)| *out = codes[lane]);
            }
            let pivot = job.feedback.outputs.map_or(1.0, |(outputs, _)| outputs.pivots[place]);
            losses[row] = pivot * self.loss[lane];
        }
        self.for_later_rows.map(|errors| Finished { places: self.places, errors })
    }
}

#[inline(always)]
fn widen(coefficients: &[bf16], out: &mut [f32]) {
    for (out, coefficient) in out.iter_mut().zip(coefficients) {
        *out = f32::from_bits(u32::from(coefficient.to_bits()) << 16);
    }
}

/// Moves the tiles' values by the errors of the earlier waves. Here the errors are the scalars, and the vectors
/// are each row's coefficients. A lane that an earlier tile left over has a coefficient of zero.
#[inline(always)]
pub fn between_rows<S: Simd>(simd: S, job: &Job<'_>, earlier: &[Finished], tiles: &mut [Tile]) {
    let Some((outputs, _)) = &job.feedback.outputs else { return };
    let mut panel: Panel = [[0.0; TERMS]; MX_BLOCK];
    for earlier in earlier.chunks(TERMS / LANES) {
        let mut coefficients = vec![vec![[0.0; LANES]; earlier.len() * LANES]; tiles.len()];
        for (tile, coefficients) in tiles.iter().zip(&mut coefficients) {
            for (lane, place) in tile.places.clone().enumerate() {
                for (from, coefficients) in earlier.iter().zip(coefficients.chunks_mut(LANES)) {
                    let stored = &outputs.coefficients_at(place)[from.places.clone()];
                    coefficients
                        .iter_mut()
                        .zip(stored)
                        .for_each(|(out, each)| out[lane] = each.to_f32());
                }
            }
        }
        for block in 0..job.input.cols().div_ceil(MX_BLOCK) {
            for (index, from) in earlier.iter().enumerate() {
                for (scalars, errors) in panel.iter_mut().zip(&from.errors[block * MX_BLOCK..]) {
                    scalars.as_chunks_mut().0[index] = *errors;
                }
            }
            for (tile, coefficients) in tiles.iter_mut().zip(&coefficients) {
                add_products(
                    simd,
                    (&mut tile.values.as_chunks_mut().0[block], MX_BLOCK),
                    &panel,
                    coefficients,
                );
            }
        }
    }
    for values in tiles.iter_mut().flat_map(|tile| &mut tile.values) {
        job.grid.clamped(f32x16::from_slice(simd, values)).store_slice(values);
    }
}

/// Rounds the tiles' blocks in turn, each with the errors of those before it.
#[inline(always)]
pub fn along_rows<S: Simd>(simd: S, job: &Job<'_>, tiles: &mut [Tile]) {
    const ZEROS: [Lanes; MX_BLOCK] = [[0.0; LANES]; MX_BLOCK];
    let (inputs, grid) = (&job.feedback.inputs, job.grid);
    let (mut panel, mut coefficients) = ([[0.0; TERMS]; MX_BLOCK], [[0.0; MX_BLOCK]; MX_BLOCK]);
    let mut wanted = vec![ZEROS; tiles.len()];
    let mut trial = Trial { steps: ZEROS[0], cost: ZEROS[0], elements: ZEROS, errors: ZEROS };
    for places in inputs.blocks(grid.width()) {
        for (wanted, tile) in wanted.iter_mut().zip(&*tiles) {
            wanted[..places.len()].copy_from_slice(&tile.values[places.clone()]);
        }
        for first in (0..places.start).step_by(TERMS) {
            let terms = first..places.start.min(first + TERMS);
            for (scalars, place) in panel.iter_mut().zip(places.clone()) {
                widen(&inputs.coefficients_at(place)[terms.clone()], scalars);
            }
            for (wanted, tile) in wanted.iter_mut().zip(&*tiles) {
                add_products(simd, (wanted, places.len()), &panel, &tile.values[terms.clone()]);
            }
        }
        for (coefficients, place) in coefficients.iter_mut().zip(places.clone()) {
            widen(&inputs.coefficients_at(place)[places.start..], coefficients);
        }
        let (pivots, col) = (&inputs.pivots[places.clone()], inputs.order[places.start] as usize);
        for (wanted, tile) in wanted.iter().zip(&mut *tiles) {
            let block = Block {
                pivots,
                coefficients: &coefficients,
                wanted,
                targets: &tile.values[places.clone()],
            };
            tile.scales[col / grid.width()] =
                grid.round(simd, &block, (&tile.rows, col), &mut trial);
            keep(simd, job, &trial, places.clone(), tile);
        }
    }
}

#[inline(always)]
fn keep<S: Simd>(simd: S, job: &Job<'_>, trial: &Trial, places: Range<usize>, tile: &mut Tile) {
    let (format, step) = (job.grid.format, f32x16::from_slice(simd, &trial.steps));
    tile.values[places.clone()].copy_from_slice(&trial.errors[..places.len()]);
    (f32x16::from_slice(simd, &tile.loss) + f32x16::from_slice(simd, &trial.cost))
        .store_slice(&mut tile.loss);
    for (place, elements) in places.zip(&trial.elements) {
        let (elements, ceiling) = (f32x16::from_slice(simd, elements), format.max_code as u8);
        let codes = match format.is_integer() {
            true => element::round::<S, true, false>(format, ceiling, [elements; 2], None),
            false => element::round::<S, false, false>(format, ceiling, [elements; 2], None),
        };
        codes.split().0.store_slice(&mut tile.codes[job.feedback.inputs.order[place] as usize]);
        if let Some(errors) = &mut tile.for_later_rows {
            (f32x16::from_slice(simd, &errors[place]) - elements * step)
                .store_slice(&mut errors[place]);
        }
    }
}
