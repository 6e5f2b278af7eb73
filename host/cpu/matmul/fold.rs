//! Adding up each output's chains, which ends both loops.

use fearless_simd::prelude::*;
use mxcast_kernels::internal::product::CHAINS;

use super::isa::Isa;
use super::panel::PANEL;

/// Sets the sums to those of their chains, which `of_vector` gives for each of so many vectors. The steps are the
/// rows from one vector to the next, and from one of its columns to the next.
#[inline(always)]
pub fn fold<I: Isa>(
    isa: I,
    vectors: usize,
    of_vector: impl Fn(usize) -> I::Floats,
    [vector_step, column_step]: [usize; 2],
    sums: &mut [f32; PANEL],
) {
    for first in (0..vectors).step_by(4) {
        let of = |index: usize| of_vector((first + index).min(vectors - 1)).to_bits();
        let [a, b, c, d] = isa.transposed([of(0), of(1), of(2), of(3)]);
        // As in `fold_chains`: one quad has the even chains, and the next the odd ones.
        let halves = (I::Floats::from_bits(a) + I::Floats::from_bits(c))
            + (I::Floats::from_bits(b) + I::Floats::from_bits(d));
        for index in 0..4.min(vectors - first) {
            for column in 0..I::COLUMNS {
                let lane = column * CHAINS + index;
                sums[(first + index) * vector_step + column * column_step] =
                    halves[lane] + halves[lane + 4];
            }
        }
    }
}
