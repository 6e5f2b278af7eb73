//! Thirty-two codes, one to a byte, to their packed bytes and back.

use fearless_simd::{i16x16, prelude::*, u8x16, u8x32, u16x16, u32x8};

/// `BYTES` is the size of the 32 packed codes: 16, 24 or 32. Unused high bits must be zero.
#[inline(always)]
pub fn pack<S: Simd, const BYTES: usize>(simd: S, codes: u8x32<S>, out: &mut [u8; BYTES]) {
    match BYTES {
        16 => {
            let pairs: u16x16<S> = codes.bitcast();
            let (low, high) = ((pairs | (pairs >> 4)) & 0xff).split();
            low.relaxed_narrow(high).store_slice(out);
        }
        24 => {
            let pairs: i16x16<S> = codes.bitcast();
            let pairs = (pairs & 0x003f) | ((pairs >> 2) & 0x0fc0);
            // The second pair of each four is weighted by 2^12.
            let weights: i16x16<S> = u32x8::splat(simd, 1 << 28 | 1).bitcast();
            let triples: u8x32<S> = pairs.pairwise_dot_product(weights).bitcast();
            // The twelve bytes of each half meet in the middle, and two stores overlap to cover them.
            let low = u8x16::load_array(simd, [3, 3, 3, 3, 0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14]);
            let high =
                u8x16::load_array(simd, [0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 3, 3, 3, 3]);
            let (low, high) = triples.swizzle_dyn_within_blocks(low.combine(high)).split();
            low.slide::<4>(high).store_slice(&mut out[..16]);
            low.slide::<12>(high).store_slice(&mut out[8..]);
        }
        _ => codes.store_slice(out),
    }
}

/// The inverse of [`pack`].
#[inline(always)]
pub fn unpack<S: Simd, const BYTES: usize>(simd: S, bytes: &[u8; BYTES]) -> u8x32<S> {
    match BYTES {
        16 => {
            let (low, high) = u8x16::from_slice(simd, bytes).widen();
            let pairs = low.combine(high);
            ((pairs | (pairs << 4)) & 0x0f0f).bitcast()
        }
        24 => {
            // The second load overlaps the first, so its twelve bytes start at its fifth.
            let loaded =
                u8x16::from_slice(simd, &bytes[..16]).combine(u8x16::from_slice(simd, &bytes[8..]));
            let low = u8x16::load_array(simd, [0, 1, 2, 2, 3, 4, 5, 5, 6, 7, 8, 8, 9, 10, 11, 11]);
            let triples: u32x8<S> =
                loaded.swizzle_dyn_within_blocks(low.combine(low + 4)).bitcast();
            let pairs = (triples & 0x0fff) | ((triples << 4) & 0x0fff_0000);
            ((pairs & 0x003f_003f) | ((pairs << 2) & 0x3f00_3f00)).bitcast()
        }
        _ => u8x32::from_slice(simd, bytes),
    }
}
