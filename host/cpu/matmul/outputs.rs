//! From the sums of a panel's chains to values of y.

use fearless_simd::{f32x16, prelude::*};
use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::product::{Finish, GROUP, LAP, Operands};

use super::isa::Column;
use super::panel::{PANEL, Panel, Row, scale_offset};
use super::rounding::{Arrangement, Lap, lane_of_chain};
use crate::cpu::values::{Block, SimdValue, with_value};
use crate::{FloatType, Layout};

/// A panel's outputs, in each row of a batch.
pub struct Outputs<'a> {
    pub panel: &'a Panel<'a>,
    pub finish: Finish,
    /// Each is zero if there is no bias, and none is -0.
    pub biases: &'a [f32; PANEL],
    pub arrangement: Arrangement,
    /// The batch's laps, and its rows.
    pub x: &'a [Column],
    pub batch: usize,
}

impl Outputs<'_> {
    /// Writes those of one row.
    #[inline(always)]
    pub fn write<S: Simd, W: SimdValue>(
        &self,
        simd: S,
        row: usize,
        sums: &[f32; PANEL],
        out: &mut [W],
    ) {
        for (part, out) in out.chunks_mut(MX_BLOCK).enumerate() {
            let mut block = [f32x16::splat(simd, self.finish.factor()); 2];
            for (half, values) in block.iter_mut().enumerate() {
                let own = part * MX_BLOCK + half * 16..part * MX_BLOCK + half * 16 + 16;
                let biases = f32x16::from_slice(simd, &self.biases[own.clone()]);
                *values = f32x16::from_slice(simd, &sums[own]).mul_add_precise(*values, biases);
            }
            if !store_if_finite(simd, block, out) {
                for (index, out) in (part * MX_BLOCK..).zip(out) {
                    *out = W::narrow(self.any_output(row, index, sums[index]));
                }
            }
        }
    }

    /// The bits of an output that may not be finite.
    #[cold]
    fn any_output(&self, row: usize, index: usize, sum: f32) -> u32 {
        let (layout, weights) = (self.panel.all.weights.layout, self.panel.row(index));
        canonical_bits(match self.finish.takes(sum) {
            true => sum.mul_add(self.finish.factor(), self.biases[index]),
            false => {
                let rows = Rows { outputs: self, layout, weights, row };
                self.finish.in_f64(&rows, layout.cols() as u64, self.biases[index])
            }
        })
    }
}

/// A row of weights, and a row of the batch.
struct Rows<'a> {
    outputs: &'a Outputs<'a>,
    layout: Layout,
    weights: Row<'a>,
    row: usize,
}

impl Rows<'_> {
    fn lap(&self, col: u64) -> Lap<'_> {
        let Outputs { x, batch, arrangement, .. } = self.outputs;
        Lap(&x[(col as usize / LAP * batch + self.row) * arrangement.columns()..])
    }
}

impl Operands for Rows<'_> {
    fn code_byte(&self, index: u64) -> u32 {
        self.weights.codes[index as usize].into()
    }

    fn scale(&self, col: u64) -> u32 {
        let bytes = &self.weights.scales[scale_offset(self.layout, col as usize)..]
            [..self.layout.bytes_per_scale()];
        bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte))
    }

    fn integer(&self, col: u64) -> i8 {
        self.lap(col).integer(self.outputs.arrangement, self.outputs.batch, col as usize % LAP)
    }

    fn amax(&self, col: u64) -> f32 {
        f32::from_bits(self.lap(col).amaxes().0[lane_of_chain(col as usize % LAP / GROUP)])
    }
}

/// Fills `out` from the start of a block, if all of that is finite.
#[inline(always)]
pub fn store_if_finite<S: Simd, W: SimdValue>(simd: S, block: Block<S>, out: &mut [W]) -> bool {
    let is_finite = (block[0].is_finite() & block[1].is_finite()).all_true();
    if is_finite {
        if let Some(whole) = out.first_chunk_mut() {
            W::store(simd, block, whole);
        } else {
            let mut narrowed = [W::default(); MX_BLOCK];
            W::store(simd, block, &mut narrowed);
            out.copy_from_slice(&narrowed[..out.len()]);
        }
    }
    is_finite
}

pub fn canonical_bits(value: f32) -> u32 {
    if value.is_nan() { 0x7fff_ffff } else { value.to_bits() }
}

/// One of some values of a type.
pub fn value_at(values: &[u8], dtype: FloatType, index: usize) -> f32 {
    fn widen(value: impl Into<f32>) -> f32 {
        value.into()
    }
    with_value!(dtype, W => widen(bytemuck::cast_slice::<u8, W>(values)[index]))
}
