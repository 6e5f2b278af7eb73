//! Adding multiples of earlier errors to later values, which is a matrix product.

use fearless_simd::{f32x16, prelude::*};
use mxcast_kernels::MX_BLOCK;

use super::Lanes;

/// A panel and one tile's vectors fit the first cache together.
pub const TERMS: usize = 128;
const SUMS_AT_ONCE: usize = 4;

/// The scalar of each term, for each of a block's sums.
pub type Panel = [[f32; TERMS]; MX_BLOCK];

/// Adds `panel[i][k] * vectors[k]` to each of the first `count` sums `i`, in the order of `k`. It may spoil a
/// few sums after those. Nothing is fused, since not every CPU can.
#[inline(always)]
pub fn add_products<S: Simd>(
    simd: S,
    (sums, count): (&mut [Lanes; MX_BLOCK], usize),
    panel: &Panel,
    vectors: &[Lanes],
) {
    let groups = sums.as_chunks_mut::<SUMS_AT_ONCE>().0.iter_mut();
    let groups = groups.zip(panel.as_chunks::<SUMS_AT_ONCE>().0);
    for (sums, scalars) in groups.take(count.div_ceil(SUMS_AT_ONCE)) {
        let mut accumulators = [f32x16::splat(simd, 0.0); SUMS_AT_ONCE];
        for (accumulator, sum) in accumulators.iter_mut().zip(&*sums) {
            *accumulator = f32x16::from_slice(simd, sum);
        }
        for (term, vector) in (0..TERMS).zip(vectors) {
            let vector = f32x16::from_slice(simd, vector);
            for (accumulator, scalars) in accumulators.iter_mut().zip(scalars) {
                *accumulator += vector * scalars[term];
            }
        }
        for (accumulator, sum) in accumulators.iter().zip(sums) {
            accumulator.store_slice(sum);
        }
    }
}
