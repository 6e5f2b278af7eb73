//! Quantizing by columns, with no search. A lane takes a column, so a block's largest magnitude needs no
//! shuffle, and what is transposed is the packed codes, which are a fraction of the values.
//!
//! ```text
//!             group 0     group 1                           a group is 32 columns
//! strip 0   | a b c ... | . . .     pack     a0 b0 c0 ...   transpose    a0 a1 a2 ...
//!           | a b c ... | . . .    ------>   a1 b1 c1 ...   -------->    b0 b1 b2 ...
//! strip 1   | a b c ... | . . .     down     a2 b2 c2 ...                c0 c1 c2 ...
//! ```
//!
//! A panel is read a strip at a time. Its codes and scales gather in the cache until its last strip, so
//! that each row of the output gets several cache lines at once.

use fearless_simd::{Level, dispatch, prelude::*, u8x32};
use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::{Method, Scaler};

use super::buffers::Stage;
use super::input::Rows;
use super::output::Output;
use super::prefetch::Ahead;
use super::quantize::Job;
use super::scales::with_method;
use super::tiles::{COLUMN_PANEL_COLS, SIDE, Tile};
use super::transpose::transpose;
use super::values::{SimdValue, blocks, with_value};
use super::{amax, element};
use crate::FloatType;

/// A byte for each column of a group.
type Across = [u8; MX_BLOCK];

/// One thread's scratch memory.
#[derive(Default)]
pub struct Columns {
    /// For each group in turn, the packed codes down the panel.
    packed: Stage,
    /// The scales of the panel's transpose.
    stored: Stage,
    codes: Stage,
    turned: Stage,
}

impl Columns {
    /// Encodes a strip of a panel, from its padded values and their random halves.
    pub fn add_strip(
        &mut self,
        job: &Job,
        [panel, strip]: [&Tile; 2],
        (values, random): (Rows<'_>, &[u16]),
        mut ahead: Option<Ahead>,
        out: &Output<'_>,
    ) {
        let (Job { level, scaler, kind, global, square_side }, width, whole) =
            (job, strip.width, turned(panel));
        let (height, down) = (1 << out.geometry.col_shift, whole.width * out.bits / 8);
        let per_column = whole.scales_per_row(&out.geometry) * out.scale_bytes;
        let packed = self.packed.items::<Across>(width / MX_BLOCK * down);
        let (stored, codes) =
            (self.stored.bytes(width * per_column), self.codes.bytes(height * width));
        let (mut scales, mut operands) = ([0; COLUMN_PANEL_COLS], [0.0; COLUMN_PANEL_COLS]);
        let (scales, operands) = (&mut scales[..width], &mut operands[..width]);

        for (number, values) in values.chunks(height).enumerate() {
            let block = (strip.rows.start - panel.rows.start) / height + number;
            amax::of_columns(*level, *kind, values, scales);
            for square in square_side.map(|side| scales.chunks_mut(side)).into_iter().flatten() {
                square.fill(square.iter().fold(0, |largest, &amax| amax.max(largest)));
            }
            let has_nan = dispatch!(*level, _ => with_method!(scaler => {
                let mut has_nan = false;
                for (scale, operand) in scales.iter_mut().zip(&mut *operands) {
                    *scale = scaler.default_scale(*scale, *global);
                    *operand = scaler.operand(*scale, *global);
                    has_nan |= operand.is_nan();
                }
                has_nan
            }));
            let columns = stored.chunks_exact_mut(per_column).zip(&*scales);
            match scaler.method {
                Method::Float => columns.for_each(|(column, scale)| {
                    column.as_chunks_mut().0[block] = scale.to_le_bytes()
                }),
                _ => columns.for_each(|(column, &scale)| column[block] = scale as u8),
            }
            let (present, padding) = codes.split_at_mut(values.len() * width);
            let run = (values, random.get(number * height * width..).unwrap_or(&[]), &mut *present);
            with_value!(*kind, W => match (scaler.format.is_integer(), scaler.method) {
                (true, _) => encode::<W, true, true>(*level, scaler, run, &mut ahead, operands),
                (_, Method::PowerOfTwo) if !has_nan => encode::<W, false, false>(*level, scaler, run, &mut ahead, operands),
                _ => encode::<W, false, true>(*level, scaler, run, &mut ahead, operands),
            });
            if has_nan {
                zero_under_nan(operands, present);
            }
            padding.fill(0);
            let groups = packed
                .chunks_exact_mut(down)
                .map(|group| &mut group[block * height * out.bits / 8..]);
            pack_down(*level, out.bits, codes.as_chunks().0, groups);
        }
    }

    /// Writes out a panel, all of whose strips have been added.
    ///
    /// # Safety
    /// No other thread may have this panel.
    pub unsafe fn write(&mut self, job: &Job, panel: &Tile, out: &Output<'_>) {
        let whole = turned(panel);
        let down = whole.width * out.bits / 8;
        let (packed, staged) =
            (self.packed.bytes(panel.width * down), self.turned.bytes(MX_BLOCK * down));
        for (group, packed) in whole.strips(MX_BLOCK).zip(packed.chunks(MX_BLOCK * down)) {
            // What only pads the panel is stale, and is dropped.
            transpose(job.level, 1, packed, MX_BLOCK, staged);
            // SAFETY: by the caller's promise; the transposes of panels tile the output.
            unsafe { out.codes_of(&group).copy_from(staged, &out.codes) };
        }
        let per_column = whole.scales_per_row(&out.geometry) * out.scale_bytes;
        // SAFETY: as above.
        unsafe { out.store_scales(&whole, self.stored.bytes(whole.rows.len() * per_column)) };
    }
}

/// A panel's transpose, padded so that a row's codes fill whole vectors whatever their width.
fn turned(panel: &Tile) -> Tile {
    panel.transposed().padded_to(SIDE)
}

/// Encodes rows of values, to a code in each byte, with an operand for each column. `HUGE` is as for
/// [`element::round`], and is false only for MX with no NaN scale. Under one, the codes are junk.
pub fn encode<W: SimdValue, const INTEGER: bool, const HUGE: bool>(
    level: Level,
    scaler: &Scaler,
    (rows, random, codes): (Rows<'_>, &[u16], &mut [u8]),
    next_strip: &mut Option<Ahead>,
    operands: &[f32],
) {
    let (random, operands) = (random.as_chunks().0, operands.as_chunks::<MX_BLOCK>().0);
    let codes = codes.as_chunks_mut::<MX_BLOCK>().0.chunks_exact_mut(operands.len());
    dispatch!(level, simd => {
        let (format, divides, mut ahead) = (scaler.format, HUGE && scaler.divides(), *next_strip);
        let zero = scaler.zero();
        for (row, (values, codes)) in rows.iter().zip(codes).enumerate() {
            let random = random.get(row * operands.len()..).unwrap_or_default();
            let blocks = blocks::<W>(values).iter().zip(codes).zip(operands);
            for (group, ((values, codes), operands)) in blocks.enumerate() {
                if let Some(ahead) = &mut ahead {
                    ahead.step::<W>();
                }
                let ([low, high], [first, second]) = (W::load(simd, values), f32::load(simd, operands));
                let scaled = match (divides, HUGE) {
                    (true, _) => [low / first, high / second],
                    (_, true) => [(low + zero) * first, (high + zero) * second],
                    _ => [low * first, high * second],
                };
                element::round::<_, INTEGER, HUGE>(format, format.max_code as u8, scaled, random.get(group))
                    .store_slice(codes);
            }
        }
        *next_strip = ahead;
    });
}

/// Replaces with zeros the junk in each column whose scale is NaN.
#[cold]
pub fn zero_under_nan(operands: &[f32], codes: &mut [u8]) {
    for (code, operand) in codes.iter_mut().zip(operands.iter().cycle()) {
        *code = if operand.is_nan() { 0 } else { *code };
    }
}

/// Packs each column of rows of codes. `packed` gives the place of each group's bytes.
fn pack_down<'a>(
    level: Level,
    bits: usize,
    codes: &[Across],
    packed: impl ExactSizeIterator<Item = &'a mut [Across]>,
) {
    let groups = packed.len();
    dispatch!(level, simd => for (group, packed) in packed.enumerate() {
        // Four codes fill whole bytes.
        for (rows, out) in codes.chunks_exact(4 * groups).zip(packed.chunks_exact_mut(bits / 2)) {
            let (a, b) = (u8x32::from_slice(simd, &rows[group]), u8x32::from_slice(simd, &rows[groups + group]));
            let c = u8x32::from_slice(simd, &rows[2 * groups + group]);
            let d = u8x32::from_slice(simd, &rows[3 * groups + group]);
            match out {
                [first, second] => [*first, *second] = [*(a | b << 4), *(c | d << 4)],
                [first, second, third] => {
                    [*first, *second, *third] = [*(a | b << 6), *(b >> 2 | c << 4), *(c >> 4 | d << 2)];
                }
                _ => out.copy_from_slice(&[*a, *b, *c, *d]),
            }
        }
    });
}
