//! Rounding x to int8, in the order in which the weights come out of their decoding.

use fearless_simd::{dispatch, i16x16, prelude::*, u8x32, u32x16};
use mxcast_kernels::internal::product::{CHAINS, GROUP, INTEGER_ROUNDER, LAP, LARGEST_INTEGER};

use super::isa::Column;
use crate::FloatType;
use crate::cpu::Cpu;
use crate::cpu::input::Input;
use crate::cpu::values::{SimdValue, with_value};

/// The lane of a column that has a chain's number. `one_row` draws why.
#[inline(always)]
pub const fn lane_of_chain(chain: usize) -> usize {
    chain % 2 * 4 + chain / 2
}

#[inline(always)]
pub const fn chain_of_lane(lane: usize) -> usize {
    lane % 4 * 2 + lane / 4
}

/// What the form of rounded x depends on. A group's integers lie in *sheets*, each of which is a quad:
///
/// ```text
/// sheet            0            1            2              3
/// FP4              0 2 ... 30   1 3 ... 31
/// FP6, MXINT8      0 1 ... 15   16 ... 31
/// E4M3, as i16     0 2 ... 14   1 3 ... 15   16 18 ... 30   17 19 ... 31
/// ```
#[derive(Clone, Copy)]
pub struct Arrangement {
    /// The width of a weight's code.
    pub bits: u32,
    /// The terms in a group.
    pub terms: usize,
    pub is_e4m3: bool,
    /// What a sum starts from.
    pub start: f32,
}

impl Arrangement {
    #[inline(always)]
    pub const fn sheets(self) -> usize {
        if self.is_e4m3 { 4 } else { 2 }
    }

    /// The length of a [`Lap`].
    #[inline(always)]
    pub const fn columns(self) -> usize {
        FIRST_SHEET + self.sheets() * CHAINS / 2
    }

    /// The sheet of an element of a group, and its first byte there.
    fn place(self, element: usize) -> (usize, usize) {
        match self.bits {
            4 => (element % 2, element / 2),
            _ if self.is_e4m3 => (element / 16 * 2 + element % 2, element % 16 / 2 * 2),
            _ => (element / 16, element % 16),
        }
    }
}

const AMAXES: usize = 0;
const STARTS: usize = 1;
const FIRST_SHEET: usize = 3;

/// One lap of a row of x. Groups past the row's end are zeros.
#[derive(Clone, Copy)]
pub struct Lap<'a>(pub &'a [Column]);

impl<'a> Lap<'a> {
    /// The bits of each chain's largest magnitude.
    #[inline(always)]
    pub fn amaxes(self) -> &'a Column {
        &self.0[AMAXES]
    }

    /// What each chain's sum starts from, for one of a group's terms. With one term, the second has MXFP4's starts
    /// in 16 bits.
    #[inline(always)]
    pub fn starts(self, term: usize) -> &'a Column {
        &self.0[STARTS + term]
    }

    /// One of a sheet's four columns: see [`word_in_sheet`].
    #[inline(always)]
    pub fn integers(self, sheet: usize, column: usize) -> &'a Column {
        &self.0[FIRST_SHEET + 4 * sheet + column]
    }

    /// An element of a lap that is in a batch of so many rows.
    pub fn integer(self, arrangement: Arrangement, batch: usize, col: usize) -> i8 {
        let (sheet, byte) = arrangement.place(col % GROUP);
        let word = word_in_sheet(batch, col / GROUP, byte / 4);
        self.integers(sheet, word / CHAINS).0[word % CHAINS].to_le_bytes()[byte % 4] as i8
    }
}

/// Where one of the four words of a group lies. For `one_row` a column has two whole groups, and for `tiles` one
/// word of every group.
#[inline(always)]
fn word_in_sheet(batch: usize, group: usize, word: usize) -> usize {
    if batch == 1 { 4 * group + word } else { word * CHAINS + lane_of_chain(group) }
}

/// Rounds some rows of x into `laps`, which has each row's first lap, then each one's second, and so on. The
/// offset is `Isa::offset`.
pub fn round(
    cpu: &Cpu,
    x: &Input<'_>,
    rows: impl ExactSizeIterator<Item = usize>,
    (arrangement, offset): (Arrangement, i32),
    laps: &mut [Column],
) {
    let batch = rows.len();
    for (index, row) in rows.enumerate() {
        let laps = laps.chunks_exact_mut(arrangement.columns()).skip(index).step_by(batch);
        with_value!(x.kind, W => {
            let values = &bytemuck::cast_slice::<u8, W>(x.bytes)[row * x.shape.stride..][..x.shape.cols];
            dispatch!(cpu.simd.proof, simd => round_row(simd, values, (arrangement, offset), batch, laps))
        });
    }
}

#[inline(always)]
fn round_row<'a, S: Simd, W: SimdValue>(
    simd: S,
    values: &[W],
    (arrangement, offset): (Arrangement, i32),
    batch: usize,
    laps: impl Iterator<Item = &'a mut [Column]>,
) {
    let start = arrangement.start.to_bits();
    for (values, lap) in values.chunks(LAP).zip(laps) {
        let mut padded;
        let values = if values.len() == LAP {
            values
        } else {
            padded = [W::default(); LAP];
            padded[..values.len()].copy_from_slice(values);
            &padded
        };
        for (group, values) in values.as_chunks().0.iter().enumerate().take(CHAINS) {
            let [low, high] = W::load(simd, values);
            // Magnitudes order as their bits do, with NaN above Inf.
            let amax = f32::from_bits(low.abs().to_bits().max(high.abs().to_bits()).reduce_max());
            let amax = if amax.is_finite() { amax } else { f32::NAN };
            let mut halves = [u32x16::splat(simd, 0); 2];
            if amax > 0.0 {
                for (half, values) in halves.iter_mut().zip([low, high]) {
                    let rounded = values / amax * LARGEST_INTEGER + INTEGER_ROUNDER;
                    *half = rounded.to_bits() - INTEGER_ROUNDER.to_bits();
                }
            }
            let less_offset =
                |start: u32, sum: u32| start.wrapping_add_signed(-offset * sum as i32);
            [lap[STARTS].0[lane_of_chain(group)], lap[STARTS + 1].0[lane_of_chain(group)]] =
                if arrangement.terms == 2 {
                    [
                        less_offset(start, halves[0].reduce_sum()),
                        less_offset(start, halves[1].reduce_sum()),
                    ]
                } else {
                    // The halves of FP4's words have the first four of each eight elements, and the last four.
                    let (first, last) = (halves[0] + halves[1]).split();
                    let (low, high) = (first + last).split();
                    let (low, high) = (low.reduce_sum(), high.reduce_sum());
                    [
                        less_offset(start, low.wrapping_add(high)),
                        less_offset(0, low) & 0xffff | less_offset(0, high) << 16,
                    ]
                };
            lap[AMAXES].0[lane_of_chain(group)] = amax.to_bits();

            let (first, last) = (halves[0] & 0xff).relaxed_narrow(halves[1] & 0xff).split();
            let bytes: u8x32<S> = first.relaxed_narrow(last);
            let (first, last) = bytes.split();
            let sheets: [[u8; 16]; 4] = if arrangement.is_e4m3 {
                let pairs: i16x16<S> = bytes.bitcast();
                let (even, odd) = (((pairs << 8) >> 8).split(), (pairs >> 8).split());
                bytemuck::cast([*even.0, *odd.0, *even.1, *odd.1])
            } else if arrangement.bits == 4 {
                [*first.unzip_low(last), *first.unzip_high(last), [0; 16], [0; 16]]
            } else {
                [*first, *last, [0; 16], [0; 16]]
            };
            let stored = bytemuck::cast_slice_mut::<_, [u32; 4 * CHAINS]>(&mut lap[FIRST_SHEET..]);
            for (stored, sheet) in stored.iter_mut().zip(sheets) {
                for (word, bits) in bytemuck::cast::<_, [u32; 4]>(sheet).into_iter().enumerate() {
                    stored[word_in_sheet(batch, group, word)] = bits;
                }
            }
        }
    }
}
