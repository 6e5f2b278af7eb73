//! Rounding x to int8, in the order in which the weights come out of their decoding.

use fearless_simd::{dispatch, prelude::*, u32x16};
use mxcast_kernels::internal::product::{
    CHAINS, GROUP, INTEGER_ROUNDER, LAP, LARGEST_INTEGER, SUM_START,
};

use super::isa::Column;
use crate::FloatType;
use crate::cpu::Cpu;
use crate::cpu::input::Input;
use crate::cpu::values::{SimdValue, with_value};

/// One lap of a row of x. Groups past the row's end are zeros.
#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C, align(32))]
pub struct Lap {
    /// Four bytes of each group, in the order of [`Arrangement::word_of`].
    pub integers: [Column; GROUP / 4],
    /// The bits of each group's largest magnitude.
    pub amaxes: Column,
    /// What each block's sum starts from. MX has one block in a group, and NVFP4 two.
    pub starts: [Column; 2],
}

/// What the order and the starts of the sums depend on.
#[derive(Clone, Copy)]
pub struct Arrangement {
    /// The width of a weight's code.
    pub bits: u32,
    pub blocks_in_group: usize,
    /// See `Isa::offset`.
    pub offset: i32,
}

impl Arrangement {
    /// The elements of a group that a word holds. A word of FP4 gives the even ones of its eight codes
    /// as its low nibbles, and then the odd ones.
    #[inline(always)]
    pub fn word_of(self, word: usize) -> [usize; 4] {
        let (first, apart) =
            if self.bits == 4 { (word / 2 * 8 + word % 2, 2) } else { (4 * word, 1) };
        [first, first + apart, first + 2 * apart, first + 3 * apart]
    }
}

impl Lap {
    /// The integers of a group, in their own order.
    pub fn group(&self, arrangement: Arrangement, group: usize) -> [i8; GROUP] {
        let mut integers = [0; GROUP];
        for (word, column) in self.integers.iter().enumerate() {
            for (element, byte) in
                arrangement.word_of(word).into_iter().zip(column[group].to_le_bytes())
            {
                integers[element] = byte as i8;
            }
        }
        integers
    }
}

/// Rounds some rows of x into `laps`, which has each row's first lap, then each one's second, and so on.
pub fn round(cpu: &Cpu, x: &Input<'_>, rows: &[usize], arrangement: Arrangement, laps: &mut [Lap]) {
    for (index, row) in rows.iter().enumerate() {
        let laps = laps[index..].iter_mut().step_by(rows.len());
        with_value!(x.kind, W => {
            let values = &bytemuck::cast_slice::<u8, W>(x.bytes)[row * x.shape.stride..][..x.shape.cols];
            dispatch!(cpu.simd.proof, simd => round_row(simd, values, arrangement, laps))
        });
    }
}

#[inline(always)]
fn round_row<'a, S: Simd, W: SimdValue>(
    simd: S,
    values: &[W],
    arrangement: Arrangement,
    laps: impl Iterator<Item = &'a mut Lap>,
) {
    let order: [[u8; 4]; 4] = [0, 1, 2, 3].map(|word| arrangement.word_of(word).map(|at| at as u8));
    let order = fearless_simd::u8x16::load_array(simd, bytemuck::cast(order));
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
            let sums = [halves[0].reduce_sum(), halves[1].reduce_sum()];
            let sums = if arrangement.blocks_in_group == 2 {
                sums
            } else {
                [sums[0].wrapping_add(sums[1]), 0]
            };
            for (starts, sum) in lap.starts.iter_mut().zip(sums) {
                starts[group] =
                    SUM_START.to_bits().wrapping_add_signed(-arrangement.offset * sum as i32);
            }
            lap.amaxes[group] = amax.to_bits();

            let (first, last) = (halves[0] & 0xff).relaxed_narrow(halves[1] & 0xff).split();
            let bytes = first.relaxed_narrow(last).swizzle_dyn_within_blocks(order.combine(order));
            let words: [u32; GROUP / 4] = bytemuck::cast(*bytes);
            for (column, word) in lap.integers.iter_mut().zip(words) {
                column[group] = word;
            }
        }
    }
}
