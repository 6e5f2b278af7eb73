//! The loop for one row of x, which transposes no weights.
//!
//! Each of four vectors takes two groups of a lap, from one row of weights or, with AVX-512, two. A quad's lanes
//! have partial sums of its group. Adding those up across the four vectors leaves a chain in each lane:
//!
//! ```text
//! quad       0            1               2, 3: the same, for the second row
//! vector j   group 2j     group 2j + 1
//! chains     0  2  4  6   1  3  5  7
//! ```

use fearless_simd::prelude::*;

use super::fold::fold;
use super::isa::{Column, Isa, Sums};
use super::panel::{PANEL, Panel};
use super::rounding::Lap;
use super::weights::{Decoder, Kind};
use crate::cpu::prefetch::{DISTANCE, request};

/// Sets the panel's sums with the laps of x. Returns whether a code may have been NaN.
#[inline(always)]
pub fn multiply<I: Isa, K: Kind>(
    isa: I,
    panel: &Panel<'_>,
    x: &[Column],
    sums: &mut [f32; PANEL],
) -> bool {
    let (mut decoder, columns) = (Decoder::<I, K>::new(isa, panel), K::ARRANGEMENT.columns());
    let vectors = panel.rows.div_ceil(I::COLUMNS);
    let mut walk = Walk::new::<I, K>(panel, vectors);
    let zero = I::Floats::splat(isa.simd(), 0.0);
    let mut all = [zero; PANEL];
    for (vector, stored) in all[..vectors].iter_mut().enumerate() {
        let [vector_step, column_step] = walk.steps;
        let first = vector * vector_step;
        let rows = [panel.row(first), panel.row(first + (I::COLUMNS - 1) * column_step)];
        let [upper, lower] = rows.map(|row| row.codes.chunks_exact(K::LAP_BYTES));
        let mut chains = zero;
        for (lap, ((upper, lower), x)) in upper.zip(lower).zip(x.chunks_exact(columns)).enumerate()
        {
            walk.prefetch::<I, K>();
            let (scales, x) = (decoder.scales(rows, lap), Lap(x));
            let [first, second] = block_sums(&mut decoder, [upper, lower], x);
            let (first, amaxes) = (first + isa.repeat(x.starts(0)), isa.repeat(x.amaxes()));
            chains = if K::TERMS == 2 {
                let chains = decoder.add_terms(first, scales[0], false, amaxes, chains);
                let second = second + isa.repeat(x.starts(1));
                decoder.add_terms(second, scales[1], false, amaxes, chains)
            } else {
                decoder.add_terms(first + second, scales[0], false, amaxes, chains)
            };
        }
        *stored = chains;
    }
    for (first, &four) in (0..vectors).step_by(4).zip(all.as_chunks().0) {
        for (column, folded) in fold(isa, four).into_iter().enumerate().take(I::COLUMNS) {
            for (vector, sum) in (first..vectors).zip(folded) {
                sums[vector * walk.steps[0] + column * walk.steps[1]] = sum;
            }
        }
    }
    decoder.has_seen_nan()
}

/// The order in which a panel's rows are read.
///
/// Two long rows that are read side by side come from memory up to a third faster if each is part of a long run. So a
/// vector takes a row from each half of the panel. Halves of short rows are too short for that, so those go by
/// neighbours.
struct Walk {
    /// The rows from one vector to the next, and from a vector's first row to its second.
    steps: [usize; 2],
    /// The codes and the scales to ask for next, and how far each moves on with a lap.
    next: [*const u8; 2],
    advances: [usize; 2],
    /// The bytes from the first column's codes to the second's.
    apart: usize,
    /// The address at which each half goes on in the same half of the next panel.
    end_of_half: usize,
}

impl Walk {
    /// The bytes of codes from which a row is long.
    const LONG_ROW: usize = 1536;

    #[inline(always)]
    fn new<I: Isa, K: Kind>(panel: &Panel<'_>, vectors: usize) -> Self {
        let ([pitch, scale_pitch], first) = (panel.pitches(), panel.row(0));
        let (codes, half) = (first.codes.as_ptr(), vectors * pitch);
        let (steps, apart, end_of_half) = match I::COLUMNS == 2 && pitch >= Self::LONG_ROW {
            true => ([1, vectors], half, codes.addr() + half),
            false => ([I::COLUMNS, 1], K::LAP_BYTES, usize::MAX),
        };
        Self {
            steps,
            next: [
                codes.wrapping_add(DISTANCE),
                first.scales.as_ptr().wrapping_add(PANEL * scale_pitch),
            ],
            advances: [steps[0] * pitch, I::COLUMNS * scale_pitch]
                .map(|bytes| bytes.div_ceil(panel.all.laps.max(1))),
            apart,
            end_of_half,
        }
    }

    /// Asks for as many weights as a vector has in a lap.
    #[inline(always)]
    fn prefetch<I: Isa, K: Kind>(&mut self) {
        let [mut codes, scales] = self.next;
        if I::COLUMNS == 2 && codes.addr() >= self.end_of_half {
            std::hint::cold_path();
            (codes, self.end_of_half) = (codes.wrapping_add(self.apart), usize::MAX);
        }
        for column in 0..I::COLUMNS {
            request(codes.wrapping_add(column * self.apart), K::LAP_BYTES);
        }
        request(scales, 1);
        self.next = [codes.wrapping_add(self.advances[0]), scales.wrapping_add(self.advances[1])];
    }
}

/// Each chain's sums over a quad's first two lanes and over its last two, which have NVFP4's two blocks.
#[inline(always)]
fn block_sums<I: Isa, K: Kind>(
    decoder: &mut Decoder<'_, I, K>,
    codes: [&[u8]; 2],
    x: Lap<'_>,
) -> [I::Words; 2] {
    let isa = decoder.isa;
    // LLVM would not unroll a loop of E4M3's length.
    let partial = [
        partial_sums(decoder, codes, x, 0),
        partial_sums(decoder, codes, x, 1),
        partial_sums(decoder, codes, x, 2),
        partial_sums(decoder, codes, x, 3),
    ];
    let ([a, b], [c, d]) =
        (Sums::unzip(isa, partial[0], partial[1]), Sums::unzip(isa, partial[2], partial[3]));
    let [first, second] = Sums::unzip(isa, a.plus(b), c.plus(d));
    [isa.settle(first), isa.settle(second)]
}

/// The sums of one of the four vectors.
#[inline(always)]
fn partial_sums<I: Isa, K: Kind>(
    decoder: &mut Decoder<'_, I, K>,
    codes: [&[u8]; 2],
    x: Lap<'_>,
    vector: usize,
) -> Sums<I> {
    let isa = decoder.isa;
    let mut sums = Sums::new(isa, I::Words::splat(isa.simd(), 0));
    for half in 0..2 {
        let factors = decoder.factors(decoder.codes(codes, vector, half), half);
        for (sheet, factors) in (half * K::SHEETS_IN_HALF..).zip(factors).take(K::SHEETS_IN_HALF) {
            sums = decoder.dot(sums, factors, isa.repeat(x.integers(sheet, vector)));
        }
    }
    sums
}
