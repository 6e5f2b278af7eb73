//! Transposing values or codes that are in the cache.

use fearless_simd::{Level, dispatch, prelude::*, u8x16, u16x8, u32x4};
use mxcast_kernels::MX_BLOCK;

/// Writes the columns of `from`, whose rows have `width` items of `size` bytes, as the `width` rows of
/// `to`, and pads those with zeros. Both widths must be multiples of 32.
pub fn transpose(level: Level, size: usize, from: &[u8], width: usize, to: &mut [u8]) {
    use bytemuck::{cast_slice, cast_slice_mut};
    dispatch!(level, simd => match size {
        1 => by_squares::<_, u8x16<_>, 16>(simd, from, width, to),
        2 => by_squares::<_, u16x8<_>, 8>(simd, cast_slice(from), width, cast_slice_mut(to)),
        _ => by_squares::<_, u32x4<_>, 4>(simd, cast_slice(from), width, cast_slice_mut(to)),
    });
}

/// `V` has `N` lanes. It is 128 bits wide, since wider shuffles cost more than they save on AVX2.
#[inline(always)]
fn by_squares<S: Simd, V: SimdBase<S, Element: bytemuck::Pod>, const N: usize>(
    simd: S,
    from: &[V::Element],
    width: usize,
    to: &mut [V::Element],
) {
    let (from, to) = (from.as_chunks::<N>().0, to.as_chunks_mut::<N>().0);
    let (from_pitch, to_pitch) = (width / N, to.len() / width);
    let zeros = [bytemuck::Zeroable::zeroed(); N];
    // A band of rows fills whole cache lines of the output, whose rows would evict each other.
    for band in (0..to_pitch).step_by(MX_BLOCK / N) {
        for (across, to) in to.chunks_exact_mut(N * to_pitch).enumerate() {
            for down in band..band + MX_BLOCK / N {
                let mut square = [V::from_slice(simd, &zeros); N];
                for (row, vector) in square.iter_mut().enumerate() {
                    let items = from.get((down * N + row) * from_pitch + across);
                    *vector = V::from_slice(simd, items.unwrap_or(&zeros));
                }
                // By value, sixteen vectors would be copied through the iterator's memory.
                for (row, vector) in turned(square).iter().enumerate() {
                    vector.store_slice(&mut to[row * to_pitch + down]);
                }
            }
        }
    }
}

/// Interleaving the first half of the items with the second rotates the bits of each one's index by
/// one place. Rotating by half of them swaps the row's bits with the column's.
#[inline(always)]
fn turned<S: Simd, V: SimdBase<S>, const N: usize>(mut square: [V; N]) -> [V; N] {
    for _ in 0..N.ilog2() {
        let before = square;
        for row in 0..N / 2 {
            (square[2 * row], square[2 * row + 1]) = before[row].interleave(before[row + N / 2]);
        }
    }
    square
}
