//! Adding up each output's chains, which ends both loops.

use fearless_simd::{f32x4, prelude::*};
use mxcast_kernels::internal::product::CHAINS;

use super::isa::Isa;

/// The sums of four vectors' chains, by column and then by vector. Columns that the vectors lack get zeros.
#[inline(always)]
pub fn fold<I: Isa>(isa: I, [a, b, c, d]: [I::Floats; 4]) -> [[f32; 4]; 2] {
    let [a, b, c, d] = isa.transposed([a.to_bits(), b.to_bits(), c.to_bits(), d.to_bits()]);
    // As in `fold_chains`: one quad has the even chains, and the next the odd ones.
    let halves = (I::Floats::from_bits(a) + I::Floats::from_bits(c))
        + (I::Floats::from_bits(b) + I::Floats::from_bits(d));
    let mut sums = [[0.0; 4]; 2];
    for (sums, quads) in sums.iter_mut().zip(halves.as_slice().chunks_exact(CHAINS)) {
        let (even, odd) = quads.split_at(4);
        *sums = (f32x4::from_slice(isa.simd(), even) + f32x4::from_slice(isa.simd(), odd)).into();
    }
    sums
}
