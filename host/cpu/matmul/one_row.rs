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

use super::isa::{Column, Isa, Sums};
use super::panel::{PANEL, Panel};
use super::rounding::Lap;
use super::sweep::{Sweep, fold};
use super::weights::{Decoder, Kind};

/// Sets the panel's sums with the laps of x. Returns whether a code may have been NaN.
#[inline(always)]
pub fn multiply<I: Isa, K: Kind>(
    isa: I,
    panel: &Panel<'_>,
    x: &[Column],
    sums: &mut [f32; PANEL],
) -> bool {
    let (mut decoder, columns) = (Decoder::<I, K>::new(isa, panel), K::ARRANGEMENT.columns());
    let mut sweep = Sweep::new::<I, K>(panel, 1, I::COLUMNS);
    let mut chains = [I::Floats::splat(isa.simd(), 0.0); PANEL];
    let chains = &mut chains[..panel.rows.div_ceil(I::COLUMNS)];
    for laps in sweep.parts(panel.all.laps) {
        let x = x[laps.start * columns..laps.end * columns].chunks_exact(columns);
        for (step, stored) in chains.iter_mut().enumerate() {
            let (rows, mut chains) = (panel.rows_of_vector::<I>(step), *stored);
            let [upper, lower] =
                rows.map(|row| row.codes[laps.start * K::LAP_BYTES..].chunks_exact(K::LAP_BYTES));
            for (index, ((upper, lower), x)) in upper.zip(lower).zip(x.clone()).enumerate() {
                sweep.prefetch::<I, K>();
                let (scales, x) = (decoder.scales(rows, laps.start + index), Lap(x));
                let [first, second] = block_sums(&mut decoder, [upper, lower], x);
                let (first, amaxes) = (first + isa.repeat(x.starts(0)), isa.repeat(x.amaxes()));
                chains = if K::TERMS == 2 {
                    let chains = decoder.add_terms(first, scales[0], false, amaxes, chains);
                    decoder.add_terms(
                        second + isa.repeat(x.starts(1)),
                        scales[1],
                        false,
                        amaxes,
                        chains,
                    )
                } else {
                    decoder.add_terms(first + second, scales[0], false, amaxes, chains)
                };
            }
            *stored = chains;
        }
    }
    fold(isa, chains.len(), |vector| chains[vector], sums);
    decoder.has_seen_nan()
}

/// Each chain's sums over a quad's first two lanes and over its last two, which have NVFP4's two blocks.
#[inline(always)]
fn block_sums<I: Isa, K: Kind>(
    decoder: &mut Decoder<'_, I, K>,
    codes: [&[u8]; 2],
    x: Lap<'_>,
) -> [I::Words; 2] {
    let isa = decoder.isa;
    let mut partial = [Sums::new(isa, I::Words::splat(isa.simd(), 0)); 4];
    for (vector, sums) in partial.iter_mut().enumerate() {
        for half in 0..2 {
            let factors = decoder.factors(decoder.codes(codes, vector, half), half);
            for (sheet, factors) in
                (half * K::SHEETS_IN_HALF..).zip(factors).take(K::SHEETS_IN_HALF)
            {
                *sums = decoder.dot(*sums, factors, isa.repeat(x.integers(sheet, vector)));
            }
        }
    }
    let ([a, b], [c, d]) =
        (Sums::unzip(isa, partial[0], partial[1]), Sums::unzip(isa, partial[2], partial[3]));
    let [first, second] = Sums::unzip(isa, a.plus(b), c.plus(d));
    [isa.settle(first), isa.settle(second)]
}
