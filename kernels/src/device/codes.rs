//! Packed codes in global memory. Eight codes take as many bytes as one takes bits.

use super::group::join_words;
use super::wide::{F32, store_any};
use super::{GROUP, ptx, unrolled};
use crate::spec::Spec;

/// Stores a lane's eight codes if `in_range`, so that a warp writes whole sectors.
///
/// # Safety
/// The whole warp must call this, with consecutive groups in each quad, which must agree on
/// `in_range` for FP6. Codes must start at a multiple of 8 bytes, and a group in range be writable.
pub unsafe fn store_group(address: u64, format: Spec, codes: u64, in_range: bool) {
    let words = |bits: u64| [bits as u32, (bits >> 32) as u32];
    // SAFETY: each store is aligned, and within the quad's groups. All lanes reach the shuffles.
    unsafe {
        match format.bits {
            4 => ptx::store32(address, [codes as u32], in_range),
            8 => ptx::store64(address, words(codes), in_range),
            _ => {
                // Six bytes cannot be stored at once, so three lanes store eight each: what the
                // lane below has left of their own, then the start of the next lane's.
                let ([low, high], position) = (words(codes), ptx::lane() % 4);
                let [next_low, next_high] =
                    [ptx::lane_above(low, 1, 4), ptx::lane_above(high, 1, 4)];
                let middle = ptx::permute(high, next_low, 0x5410);
                let [first, second] =
                    if position == 2 { [middle, next_high] } else { [low, middle] };
                let moved = if position == 1 { 0x5432 } else { 0x3210 };
                let bytes = [
                    ptx::permute(first, high, moved),
                    ptx::permute(
                        second,
                        next_low,
                        (0x1076_7654_3210_u64 >> (16 * position)) as u32,
                    ),
                ];
                ptx::store64(address + u64::from(2 * position), bytes, in_range & (position < 3));
            }
        }
    }
}

/// Where a lane's runs of four or eight codes lie.
#[derive(Clone, Copy)]
pub struct Runs {
    address: u64,
    bytes: u64,
}

impl Runs {
    /// The runs of so many `bytes` from `address`. Their row must start at a multiple of 8 bytes, or
    /// for FP8 of the size of a run.
    pub fn new(address: u64, bytes: u32) -> Self {
        Self { address, bytes: bytes.into() }
    }

    /// The run `later` after the first, which must be a multiple of four. Higher bits are junk.
    ///
    /// # Safety
    /// If `enabled`, the MX block that holds the run must be readable.
    pub unsafe fn load(self, later: u64, enabled: bool) -> u64 {
        let offset = later * self.bytes;
        // SAFETY: a run of 2, 4 or 8 bytes is aligned to its size. A block is whole aligned words,
        // so the words that hold the first and last byte of any other run are in it too.
        unsafe {
            match self.bytes {
                2 => ptx::load16(self.address + offset, enabled)[0].into(),
                4 => ptx::load32(self.address + offset, enabled)[0].into(),
                8 => join_words(ptx::load64(self.address + offset, enabled)),
                _ => {
                    let word = |byte: u64| ptx::load32((byte & !3) + offset, enabled)[0];
                    let words =
                        join_words([word(self.address), word(self.address + self.bytes - 1)]);
                    words >> (8 * (self.address as u32 % 4))
                }
            }
        }
    }
}

/// Loads up to eight bytes, at once if they allow it. Higher bytes are junk.
///
/// # Safety
/// The bytes must be readable.
pub unsafe fn load_bytes(address: u64, count: u32) -> u64 {
    // SAFETY: only bytes that exist are loaded, and words only if they are aligned.
    unsafe {
        if count.is_multiple_of(4) && address.is_multiple_of(4) {
            let ([low], [high]) =
                (ptx::load32(address, count > 0), ptx::load32(address + 4, count > 4));
            return u64::from(low) | u64::from(high) << 32;
        }
        let bytes: [u32; 8] =
            unrolled(|byte| ptx::load8(address + byte as u64, (byte as u32) < count)[0]);
        u64::from_le_bytes(unrolled(|byte| bytes[byte] as u8))
    }
}

/// Stores the low `count` bytes, at once if they allow it.
///
/// # Safety
/// The bytes must be writable.
pub unsafe fn store_bytes(address: u64, bytes: u64, count: u32) {
    // SAFETY: only bytes that exist are stored, and words only if they are aligned.
    unsafe {
        if count == 8 && address.is_multiple_of(8) {
            ptx::store64(address, [bytes as u32, (bytes >> 32) as u32], true);
        } else if count == 4 && address.is_multiple_of(4) {
            ptx::store32(address, [bytes as u32], true);
        } else {
            unrolled::<(), 8>(|byte| {
                ptx::store8(
                    address + byte as u64,
                    [(bytes >> (8 * byte)) as u32],
                    (byte as u32) < count,
                )
            });
        }
    }
}

/// Loads up to eight words, from any address. The rest are junk.
///
/// # Safety
/// The words must be readable.
pub unsafe fn load_words(address: u64, count: u32) -> [u32; GROUP] {
    // SAFETY: only words that exist are loaded, and vectors only if they are aligned.
    unsafe {
        if count == GROUP as u32 && address.is_multiple_of(16) {
            let vectors = [ptx::load128(address, true), ptx::load128(address + 16, true)];
            return unrolled(|index| vectors[index / 4][index % 4]);
        }
        let pairs: [u64; 4] =
            unrolled(|pair| load_bytes(address + 8 * pair as u64, bytes_in_pair(pair, count)));
        unrolled(|index| (pairs[index / 2] >> (index % 2 * 32)) as u32)
    }
}

/// Stores the first `count` words, at any address.
///
/// # Safety
/// The words must be writable.
pub unsafe fn store_words(address: u64, words: [u32; GROUP], count: u32) {
    // SAFETY: only words that exist are stored, and as words only if they are aligned.
    unsafe {
        if address.is_multiple_of(4) {
            return store_any::<F32>(address, words, count);
        }
        unrolled::<(), 4>(|pair| {
            let bytes = u64::from(words[2 * pair]) | u64::from(words[2 * pair + 1]) << 32;
            store_bytes(address + 8 * pair as u64, bytes, bytes_in_pair(pair, count));
        });
    }
}

fn bytes_in_pair(pair: usize, words: u32) -> u32 {
    4 * words.saturating_sub(2 * pair as u32).min(2)
}
