//! A run of rows of weights, as the loops read it: in whole laps.

use std::borrow::Cow;
use std::ops::Range;

use fearless_simd::{f32x8, prelude::*, u32x8};
use mxcast_kernels::internal::product::{CHAINS, GROUP, LAP, LEAST_INFINITE_SCALE, LIFT, term_len};

use super::isa::{Isa, NO_BYTE};
use super::rounding::chain_of_lane;
use super::weights::Kind;
use crate::cpu::bits::MANTISSA_BITS;
use crate::{Layout, Quantized};

/// The most rows of weights in a panel.
pub const PANEL: usize = 64;
/// The bytes of scales that are read for a lap, of which it may have fewer.
const SCALE_WINDOW: usize = 16;

/// What all the panels of a product have in common.
pub struct Panels<'a> {
    pub weights: &'a Quantized<&'a [u8]>,
    pub laps: usize,
    has_f32_scales: bool,
    /// The most rows that share their scales.
    tile_rows: usize,
    /// The bytes of a row of scales, and of those that a lap moves on by.
    scale_pitch: usize,
    scale_step: usize,
    /// Where `Isa::pick` finds each lane's scales in a window: in all laps but the last, and in that. Terms past
    /// the row's end get zeros, since what follows could be NaN.
    picks: [[u8; 32]; 2],
}

impl<'a> Panels<'a> {
    pub fn new(weights: &'a Quantized<&'a [u8]>) -> Self {
        let (layout, len) = (weights.layout, term_len(weights.layout.scheme().method()));
        let (laps, size) = (layout.cols().div_ceil(LAP), layout.bytes_per_scale());
        let picks = [LAP, layout.cols() - laps.saturating_sub(1) * LAP].map(|cols| {
            std::array::from_fn(|byte| {
                // NVFP4's scales go to the high bytes of halves, first one block's and then the other's.
                let (lane, term, in_scale) = match len {
                    GROUP => (byte / 4, 0, byte % 4),
                    _ => (byte % 16 / 2, byte / 16, 1 - byte % 2),
                };
                let col = chain_of_lane(lane) * GROUP + term * len;
                if col < cols && in_scale < size {
                    (scale_offset(layout, col) + in_scale) as u8
                } else {
                    NO_BYTE
                }
            })
        });
        let (scale_pitch, scale_step) = (layout.scale_shape().1 * size, scale_offset(layout, LAP));
        Self {
            weights,
            laps,
            tile_rows: layout.scheme().block_shape().0.unwrap_or(usize::MAX),
            has_f32_scales: layout.is_scaled_fp8(),
            scale_pitch,
            scale_step,
            picks,
        }
    }

    /// The offset of the scales of a row of weights.
    fn scale_start(&self, row: usize) -> usize {
        let height = self.weights.layout.height();
        let scale_row = match self.tile_rows {
            1 => row,
            tile => row / height * height.div_ceil(tile) + row % height / tile,
        };
        scale_row * self.scale_pitch
    }

    /// There must be from one row to [`PANEL`].
    pub fn of_rows(&self, rows: Range<usize>) -> Panel<'_> {
        let Quantized { layout, codes, scales, .. } = *self.weights;
        let (code_pitch, lap_bytes) =
            (layout.code_bytes_per_row(), LAP * layout.scheme().element_bits() as usize / 8);
        let (first_scale, last) = (self.scale_start(rows.start), rows.len() - 1);
        let mut scale_starts = [0; PANEL];
        for (start, row) in scale_starts.iter_mut().zip(rows.clone()) {
            *start = self.scale_start(row) - first_scale;
        }
        Panel {
            all: self,
            rows: rows.len(),
            codes: padded(
                &codes[rows.start * code_pitch..],
                last * code_pitch + self.laps * lap_bytes,
            ),
            code_pitch,
            scales: padded(
                &scales[first_scale..],
                scale_starts[last] + self.laps * self.scale_step + SCALE_WINDOW,
            ),
            scale_starts,
        }
    }
}

/// The offset of a column's scale in a row of them.
pub fn scale_offset(layout: Layout, col: usize) -> usize {
    layout.scheme().block_shape().1.map_or(0, |block| col / block * layout.bytes_per_scale())
}

/// The first bytes, and zeros for any that are lacking.
fn padded(bytes: &[u8], len: usize) -> Cow<'_, [u8]> {
    bytes.get(..len).map_or_else(|| [bytes, &vec![0; len - bytes.len()]].concat().into(), Cow::from)
}

/// A short last lap runs on into the next row. Those codes do no harm, since x is zero there.
pub struct Panel<'a> {
    pub all: &'a Panels<'a>,
    pub rows: usize,
    codes: Cow<'a, [u8]>,
    code_pitch: usize,
    scales: Cow<'a, [u8]>,
    scale_starts: [usize; PANEL],
}

/// The codes and the scales from the start of a row.
#[derive(Clone, Copy, Default)]
pub struct Row<'a> {
    pub codes: &'a [u8],
    pub scales: &'a [u8],
}

impl Panel<'_> {
    /// The last row stands in for any that it lacks.
    #[inline(always)]
    pub fn row(&self, row: usize) -> Row<'_> {
        let row = row.min(self.rows - 1);
        Row {
            codes: &self.codes[row * self.code_pitch..],
            scales: &self.scales[self.scale_starts[row]..],
        }
    }

    /// The one or two rows of a vector, by its number.
    #[inline(always)]
    pub fn rows_of_vector<I: Isa>(&self, vector: usize) -> [Row<'_>; 2] {
        [self.row(vector * I::COLUMNS), self.row((vector + 1) * I::COLUMNS - 1)]
    }

    /// The bytes of codes in a row, and those of scales that the next row does not share.
    #[inline(always)]
    pub fn pitches(&self) -> [usize; 2] {
        [self.code_pitch, self.scale_starts[1]]
    }

    /// What reads the scales.
    #[inline(always)]
    pub fn scale_reader(&self) -> ScaleReader<'_> {
        let Panels { laps, has_f32_scales, scale_step, ref picks, .. } = *self.all;
        ScaleReader { last_lap: laps.wrapping_sub(1), has_f32_scales, step: scale_step, picks }
    }

    /// Whether a row has the code that is NaN in E4M3.
    pub fn has_nan(&self, row: usize) -> bool {
        self.row(row).codes[..self.all.weights.layout.cols()].iter().any(|code| code & 0x7f == 0x7f)
    }
}

/// A copy of what [`Panels`] knows of the scales, for a loop to keep in registers.
#[derive(Clone, Copy)]
pub struct ScaleReader<'a> {
    last_lap: usize,
    has_f32_scales: bool,
    step: usize,
    picks: &'a [[u8; 32]; 2],
}

impl ScaleReader<'_> {
    /// The bits of the lifted scales of a row's lap, for each of a group's terms, in the lanes of their chains.
    #[inline(always)]
    pub fn lifted<I: Isa, K: Kind>(self, isa: I, row: Row<'_>, lap: usize) -> [u32x8<I::Simd>; 2] {
        let (Self { has_f32_scales, picks, .. }, step) =
            (self, if K::IS_E4M3 { self.step } else { K::TERMS * CHAINS });
        let window =
            row.scales[lap * step..lap * step + SCALE_WINDOW].try_into().expect("it is that long");
        let scales = isa.pick(window, &picks[usize::from(lap == self.last_lap)]);
        if K::TERMS == 2 {
            let [first, second] = isa.widen_e4m3(scales);
            [first.to_bits(), second.to_bits()]
        } else if K::IS_E4M3 && has_f32_scales {
            [(f32x8::from_bits(scales) * (1_u64 << LIFT) as f32).to_bits(); 2]
        } else {
            [(scales.min(LEAST_INFINITE_SCALE) + LIFT) << MANTISSA_BITS; 2]
        }
    }
}
