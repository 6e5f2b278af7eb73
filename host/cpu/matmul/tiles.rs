//! The loop for several rows of x.
//!
//! Some laps of two vectors' weights are decoded and transposed into the cache, so that a lane has a whole group and
//! no sum crosses lanes. A *tile* is those by up to four rows of x, and its sums stay in registers: each load of
//! weights serves all its rows, and each load of x both vectors.

use fearless_simd::prelude::*;

use super::fold::fold;
use super::isa::{Column, Factors, Isa, Sums};
use super::panel::{PANEL, Panel};
use super::rounding::Lap;
use super::sweep::Sweep;
use super::weights::{Decoder, Kind, Scale};

const VECTORS: usize = 2;
/// The most laps that are decoded at once. Work on few keeps the memory busy meanwhile.
const STAGED_LAPS: usize = 2;

/// A lap of weights, by vector.
#[derive(Clone, Copy)]
struct Staged<I: Isa> {
    /// By which of the two, by sheet and by word. Only E4M3 has them all.
    factors: [[[[I::Words; VECTORS]; 4]; 4]; 2],
    /// By term.
    scales: [[Scale<I>; VECTORS]; 2],
}

/// Sets `sums`, which has an entry for each row of the batch whose laps are `x`. Returns whether a code may have
/// been NaN.
#[inline(always)]
pub fn multiply<I: Isa, K: Kind>(
    isa: I,
    panel: &Panel<'_>,
    x: &[Column],
    sums: &mut [[f32; PANEL]],
) -> bool {
    let (mut decoder, batch, columns) =
        (Decoder::<I, K>::new(isa, panel), sums.len(), K::ARRANGEMENT.columns());
    let mut sweep = Sweep::new::<I, K>(panel, batch, VECTORS * I::COLUMNS);
    let (zero, lap_len) = (I::Floats::splat(isa.simd(), 0.0), batch * columns);
    let blank = Staged::<I> {
        factors: [[[[zero.to_bits(); VECTORS]; 4]; 4]; 2],
        scales: [[[zero; 2]; VECTORS]; 2],
    };
    let mut staged = [blank; STAGED_LAPS];
    let mut chains = vec![[zero; VECTORS]; panel.rows.div_ceil(VECTORS * I::COLUMNS) * batch];

    for part in sweep.parts(panel.all.laps) {
        for (step, chains) in chains.chunks_exact_mut(batch).enumerate() {
            let rows = [
                panel.rows_of_vector::<I>(VECTORS * step),
                panel.rows_of_vector::<I>(VECTORS * step + 1),
            ];
            for first in part.clone().step_by(STAGED_LAPS) {
                let staged = &mut staged[..STAGED_LAPS.min(part.end - first)];
                for (lap, staged) in (first..).zip(&mut *staged) {
                    for (vector, rows) in rows.into_iter().enumerate() {
                        sweep.prefetch::<I, K>();
                        let codes =
                            rows.map(|row| &row.codes[lap * K::LAP_BYTES..][..K::LAP_BYTES]);
                        stage(&mut decoder, codes, vector, staged);
                        for (term, scale) in
                            decoder.scales(rows, lap).into_iter().enumerate().take(K::TERMS)
                        {
                            staged.scales[term][vector] = scale;
                        }
                    }
                }
                let (mut rest, mut x) = (&mut chains[..], &x[first * lap_len..]);
                macro_rules! add_tiles {
                    ($($rows:literal)+) => {$(
                        let tiles;
                        (tiles, rest) = rest.as_chunks_mut::<$rows>();
                        for chains in tiles {
                            add_tile(decoder, staged, x, lap_len, chains);
                            x = &x[$rows * columns..];
                        }
                    )+};
                }
                add_tiles!(4 3 2 1);
                debug_assert!(rest.is_empty());
            }
        }
    }
    // Chains are folded in the order of memory: one row's lie so far apart that they share a set of the cache.
    for (pair, steps) in chains.chunks(2 * batch).enumerate() {
        // A last step that is alone goes twice, into sums past the panel's rows.
        let steps = steps.iter().zip(&steps[steps.len() - batch..]);
        for (sums, (&[a, b], &[c, d])) in sums.iter_mut().zip(steps) {
            let folded = fold(isa, [a, b, c, d]);
            for (index, sum) in
                sums[pair * 4 * I::COLUMNS..][..4 * I::COLUMNS].iter_mut().enumerate()
            {
                *sum = folded[index % I::COLUMNS][index / I::COLUMNS];
            }
        }
    }
    decoder.has_seen_nan()
}

/// Decodes a lap's codes. Within each quad, word `i` takes lane `i` of the four vectors that `one_row` would have.
#[inline(always)]
fn stage<I: Isa, K: Kind>(
    decoder: &mut Decoder<'_, I, K>,
    codes: [&[u8]; 2],
    vector: usize,
    staged: &mut Staged<I>,
) {
    let mut words = [[I::Words::splat(decoder.isa.simd(), 0); 4]; 2];
    for (half, words) in words.iter_mut().enumerate() {
        for (pair, quads) in words.iter_mut().enumerate() {
            *quads = decoder.codes(codes, pair, half);
        }
        *words = decoder.isa.transposed(*words);
    }
    for (half, words) in words.into_iter().enumerate() {
        for (word, codes) in words.into_iter().enumerate() {
            let factors = decoder.factors(codes, half);
            for (sheet, factors) in
                (half * K::SHEETS_IN_HALF..).zip(factors).take(K::SHEETS_IN_HALF)
            {
                staged.factors[0][sheet][word][vector] = factors[0];
                if K::IS_E4M3 {
                    staged.factors[1][sheet][word][vector] = factors[1];
                }
            }
        }
    }
}

/// Adds the staged laps' terms to a tile's chains. `x` starts at its first row, and has laps `lap_len` apart.
#[inline(always)]
fn add_tile<I: Isa, K: Kind, const ROWS: usize>(
    decoder: Decoder<'_, I, K>,
    staged: &[Staged<I>],
    x: &[Column],
    lap_len: usize,
    chains: &mut [[I::Floats; VECTORS]; ROWS],
) {
    let (isa, columns) = (decoder.isa, K::ARRANGEMENT.columns());
    for (lap, staged) in staged.iter().enumerate() {
        let x = &x[lap * lap_len..][..ROWS * columns];
        let x = std::array::from_fn(|row| Lap(&x[row * columns..][..columns]));
        let mut sums = [[Sums::new(isa, I::Words::splat(isa.simd(), 0)); VECTORS]; ROWS];
        // LLVM would not unroll a loop this long.
        add_word(decoder, staged, &x, 0, &mut sums, chains);
        add_word(decoder, staged, &x, 1, &mut sums, chains);
        add_word(decoder, staged, &x, 2, &mut sums, chains);
        add_word(decoder, staged, &x, 3, &mut sums, chains);
    }
}

/// Adds the products of one word of each sheet to a tile's sums, and after a term's last word those to its chains.
#[inline(always)]
fn add_word<I: Isa, K: Kind, const ROWS: usize>(
    decoder: Decoder<'_, I, K>,
    staged: &Staged<I>,
    x: &[Lap<'_>; ROWS],
    word: usize,
    sums: &mut [[Sums<I>; VECTORS]; ROWS],
    chains: &mut [[I::Floats; VECTORS]; ROWS],
) {
    let (isa, words_in_term) = (decoder.isa, 4 / K::TERMS);
    let (term, zero) = (word / words_in_term, I::Words::splat(isa.simd(), 0));
    let start = Start::of::<I, K>();
    if word.is_multiple_of(words_in_term) {
        for (sums, x) in sums.iter_mut().zip(x) {
            let (starts, nothing) = (isa.repeat(x.starts(term)), Sums::new(isa, zero));
            *sums = [match start {
                Start::Wide => Sums::new(isa, starts),
                Start::Narrow => Sums { narrow: isa.repeat(x.starts(1)).bitcast(), ..nothing },
                Start::Last => nothing,
            }; VECTORS];
        }
    }
    for sheet in 0..K::ARRANGEMENT.sheets() {
        let [first, second] = [staged.factors[0][sheet][word], staged.factors[1][sheet][word]];
        let factors: [Factors<I>; VECTORS] =
            [[isa.pin(first[0]), second[0]], [isa.pin(first[1]), second[1]]];
        for (sums, x) in sums.iter_mut().zip(x) {
            let x = isa.repeat(x.integers(sheet, word));
            for (sums, factors) in sums.iter_mut().zip(factors) {
                *sums = decoder.dot(*sums, factors, x);
            }
        }
    }
    if (word + 1).is_multiple_of(words_in_term) {
        let scales = staged.scales[term];
        for ((sums, x), chains) in sums.iter().zip(x).zip(chains) {
            let amaxes = isa.repeat(x.amaxes());
            let start = match start {
                Start::Wide => zero,
                Start::Narrow => zero + K::START.to_bits(),
                Start::Last => isa.repeat(x.starts(term)),
            };
            for ((sums, scale), chains) in sums.iter().zip(scales).zip(chains) {
                *chains =
                    decoder.add_terms(isa.settle(*sums) + start, scale, true, amaxes, *chains);
            }
        }
    }
}

/// Where a sum gets its start, which takes away the weights' offset.
#[derive(Clone, Copy)]
enum Start {
    Wide,
    /// In 16 bits, which hold the sum of sixteen FP4 weights once it has lost the offset, even if it wraps on the way.
    Narrow,
    /// After a sum in 16 bits, so that it takes up no register meanwhile.
    Last,
}

impl Start {
    #[inline(always)]
    fn of<I: Isa, K: Kind>() -> Self {
        match (I::NARROWS_FP4 && K::BITS == 4, K::TERMS) {
            (false, _) => Self::Wide,
            (true, 1) => Self::Narrow,
            (true, _) => Self::Last,
        }
    }
}
