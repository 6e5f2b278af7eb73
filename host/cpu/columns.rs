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

use fearless_simd::{Level, dispatch, f32x16, prelude::*, u8x32};
use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::{Method, Scaler};

use super::block::{HALF, Run};
use super::buffers::Stage;
use super::output::Output;
use super::prefetch::Ahead;
use super::quantize::Job;
use super::scales::with_method;
use super::tiles::{COLUMN_PANEL, SIDE, Tile};
use super::transpose::transpose;
use super::wide::{Wide, blocks, with_wide};
use super::{amax, element};
use crate::value::ValueKind;

/// A byte for each column of a group.
type Across = [u8; MX_BLOCK];

const GROUPS: usize = COLUMN_PANEL[1] / MX_BLOCK;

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
        (values, random): (&[u8], &[u16]),
        mut ahead: Option<Ahead>,
        out: &Output<'_>,
    ) {
        let (Job { level, scaler, kind, global }, width) = (job, strip.width);
        let (height, bits) = (1 << out.geometry.col_shift, scaler.format.bits as usize);
        let (size, per_column) =
            (out.layout.bytes_per_scale(), turned(panel).scales_per_row(&out.geometry));
        let packed = self.packed.items::<Across>(GROUPS * bytes_down(bits));
        let stored = self.stored.bytes(COLUMN_PANEL[1] * COLUMN_PANEL[0] / height * size);
        let codes = self.codes.bytes(height * width);
        let (mut scales, mut operands) = ([0; COLUMN_PANEL[1]], [0.0; COLUMN_PANEL[1]]);
        let (scales, operands) = (&mut scales[..width], &mut operands[..width]);

        for (number, values) in values.chunks(height * width * kind.size()).enumerate() {
            let block = (strip.rows.start - panel.rows.start) / height + number;
            amax::of_columns(*level, *kind, values, scales);
            dispatch!(*level, _ => with_method!(scaler => for (scale, operand) in scales.iter_mut().zip(&mut *operands) {
                *scale = scaler.default_scale(*scale, *global);
                *operand = scaler.operand(*scale, *global);
            }));
            for (column, &scale) in stored.chunks_exact_mut(per_column * size).zip(&*scales) {
                match scaler.method {
                    Method::Float => column.as_chunks_mut().0[block] = scale.to_le_bytes(),
                    _ => column[block] = scale as u8,
                }
            }
            let (present, padding) = codes.split_at_mut(values.len() / kind.size());
            let run = Run {
                values,
                random: random.get(number * height * width..).unwrap_or(&[]),
                codes: present,
            };
            with_wide!(*kind, W => match scaler.format.is_integer() {
                true => encode::<W, true>(*level, scaler, run, &mut ahead, operands),
                false => encode::<W, false>(*level, scaler, run, &mut ahead, operands),
            });
            padding.fill(0);
            pack_down(
                *level,
                bits,
                codes.as_chunks().0,
                width,
                &mut packed[block * height * bits / 8..],
            );
        }
    }

    /// Writes out a panel, all of whose strips have been added.
    ///
    /// # Safety
    /// No other thread may have this panel.
    pub unsafe fn write(&mut self, job: &Job, panel: &Tile, out: &Output<'_>) {
        let (whole, bits) = (turned(panel), job.scaler.format.bits as usize);
        let (size, down) = (out.layout.bytes_per_scale(), whole.width * bits / 8);
        let packed = self.packed.items::<Across>(GROUPS * bytes_down(bits));
        let staged = &mut self.turned.bytes(MX_BLOCK * bytes_down(bits))[..MX_BLOCK * down];
        for (group, packed) in whole.strips(MX_BLOCK).zip(packed.chunks(bytes_down(bits))) {
            // What only pads the panel is stale, and is dropped.
            transpose(job.level, 1, packed[..down].as_flattened(), MX_BLOCK, staged);
            // SAFETY: by the caller's promise; the transposes of panels tile the output.
            unsafe { group.codes(&out.layout).copy_from(staged, &out.codes) };
        }
        let stored =
            self.stored.bytes(whole.rows.len() * whole.scales_per_row(&out.geometry) * size);
        // SAFETY: as above.
        unsafe { out.store_scales(&whole, stored) };
    }
}

/// The bytes of codes in a column of a whole panel.
fn bytes_down(bits: usize) -> usize {
    COLUMN_PANEL[0] * bits / 8
}

/// A panel's transpose, padded so that a row's codes fill whole vectors whatever their width.
fn turned(panel: &Tile) -> Tile {
    panel.transposed().padded_to(SIDE)
}

/// Encodes rows of values, to a code in each byte, with an operand for each column.
fn encode<W: Wide, const INTEGER: bool>(
    level: Level,
    scaler: &Scaler,
    run: Run<'_>,
    next_strip: &mut Option<Ahead>,
    operands: &[f32],
) {
    let (values, operands) = (blocks::<W>(run.values), operands.as_chunks::<MX_BLOCK>().0);
    let (random, codes) = (run.random.as_chunks().0, run.codes.as_chunks_mut::<MX_BLOCK>().0);
    dispatch!(level, simd => {
        let (format, divides, mut ahead) = (scaler.format, scaler.divides(), *next_strip);
        let (values, random, codes) = (values, random, &mut codes[..values.len()]);
        for (group, of_group) in operands.iter().enumerate() {
            let first = f32x16::from_slice(simd, &of_group[..HALF]);
            let second = f32x16::from_slice(simd, &of_group[HALF..]);
            let mut kept = u8x32::splat(simd, u8::MAX);
            if (first.is_nan() | second.is_nan()).any_true() {
                kept = u8x32::load_array(simd, zero_if_nan(of_group));
            }
            let mut index = group;
            while index < values.len() {
                if let Some(ahead) = &mut ahead {
                    ahead.step::<W>();
                }
                let [low, high] = W::load(simd, &values[index]);
                let scaled = if divides { [low / first, high / second] } else { [low * first, high * second] };
                let rounded =
                    element::round::<_, INTEGER, true>(format, format.max_code as u8, scaled, random.get(index));
                (rounded & kept).store_slice(&mut codes[index]);
                index += operands.len();
            }
        }
        *next_strip = ahead;
    });
}

/// A mask of the codes to keep: those under a NaN scale are zeros.
#[cold]
#[inline(never)]
fn zero_if_nan(operands: &[f32; MX_BLOCK]) -> Across {
    operands.map(|operand| if operand.is_nan() { 0 } else { u8::MAX })
}

/// Packs each column of rows of `width` codes. Each group's bytes start a whole panel's after the last's.
fn pack_down(level: Level, bits: usize, codes: &[Across], width: usize, packed: &mut [Across]) {
    let groups = width / MX_BLOCK;
    dispatch!(level, simd => for (group, packed) in packed.chunks_mut(bytes_down(bits)).take(groups).enumerate() {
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
