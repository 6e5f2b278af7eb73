//! Thirty-two codes, one to a byte, to their packed bytes and back.

use fearless_simd::{prelude::*, u8x16, u8x32, u16x16, u32x8};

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
            let quads: u32x8<S> = codes.bitcast();
            let pairs = (quads & 0x003f_003f) | ((quads >> 2) & 0x0fc0_0fc0);
            let triples: u8x32<S> = ((pairs & 0x0fff) | ((pairs >> 4) & 0x00ff_f000)).bitcast();
            let without_gaps = [0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 3, 3, 3, 3];
            let packed = triples.swizzle_dyn_within_blocks(u8x32::block_splat(u8x16::load_array(
                simd,
                without_gaps,
            )));
            let (low, high) = packed.split();
            low.store_slice(&mut out[..16]);
            out[12..].copy_from_slice(&high.as_slice()[..12]);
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
