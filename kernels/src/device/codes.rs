//! Packed codes and scales in global memory. Eight codes take as many bytes as one takes bits.

use super::wide::{F32, store_any};
use super::{GROUP, ptx, unrolled};
use crate::internal::DenseArgs;
use crate::spec::Spec;

/// Stores a lane's eight codes if `in_range`, so that a warp writes whole sectors.
///
/// # Safety
/// The whole warp must call this, with consecutive groups from a multiple of four, and each quad
/// must agree on `in_range`. `base` must be aligned to 8 bytes, and a group in range be writable.
#[inline(always)]
pub unsafe fn store_group(base: u64, group: u64, format: Spec, codes: u64, in_range: bool) {
    let address = base + group * u64::from(format.bits);
    let words = |bits: u64| [bits as u32, (bits >> 32) as u32];
    // SAFETY: each store is aligned, and within the quad's groups. All lanes reach the shuffles.
    unsafe {
        match format.bits {
            4 => ptx::store32(address, [codes as u32], in_range),
            8 => ptx::store64(address, words(codes), in_range),
            _ => {
                // Six bytes cannot be stored at once, so three lanes store eight each: what the
                // lane below has left of their own, then the start of the next lane's.
                let [low, high] = words(codes);
                let next = u64::from(ptx::quad_down::<1>(low))
                    | u64::from(ptx::quad_down::<1>(high)) << 32;
                let taken = 2 * (group as u32 % 4);
                let bytes = codes >> (8 * taken) | next << (48 - 8 * taken);
                ptx::store64(address + u64::from(taken), words(bytes), in_range & (taken < 6));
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
    /// The runs of `count` codes from run number `first`. `base` must be aligned to 8 bytes.
    #[inline(always)]
    pub fn new(base: u64, first: u64, count: u64, format: Spec) -> Self {
        let bytes = count * u64::from(format.bits) / 8;
        Self { address: base + first * bytes, bytes }
    }

    /// The run `later` after the first, which must be a multiple of four. Higher bits are junk.
    ///
    /// # Safety
    /// If `enabled`, the MX block that holds the run must be readable.
    #[inline(always)]
    pub unsafe fn load(self, later: u64, enabled: bool) -> u64 {
        let offset = later * self.bytes;
        let join = |[low, high]: [u32; 2]| u64::from(low) | u64::from(high) << 32;
        // SAFETY: a run of 2, 4 or 8 bytes is aligned to its size. A block is whole aligned words,
        // so the words that hold the first and last byte of any other run are in it too.
        unsafe {
            match self.bytes {
                2 => ptx::load16(self.address + offset, enabled)[0].into(),
                4 => ptx::load32(self.address + offset, enabled)[0].into(),
                8 => join(ptx::load64(self.address + offset, enabled)),
                _ => {
                    let word = |byte: u64| ptx::load32((byte & !3) + offset, enabled)[0];
                    let words = join([word(self.address), word(self.address + self.bytes - 1)]);
                    words >> (8 * (self.address as u32 % 4))
                }
            }
        }
    }
}

/// The code of element `index`; higher bits are junk.
///
/// # Safety
/// The bytes that hold the code must be readable.
#[inline(always)]
pub unsafe fn load_code(base: u64, index: u64, format: Spec) -> u32 {
    let bit = index * u64::from(format.bits);
    let last_bit = bit + u64::from(format.bits - 1);
    // SAFETY: these are the bytes of the code's first and last bit.
    let ([first], [last]) =
        unsafe { (ptx::load8(base + bit / 8, true), ptx::load8(base + last_bit / 8, true)) };
    (first | last << 8) >> (bit % 8)
}

/// The scale byte of a block; junk unless `enabled`.
///
/// # Safety
/// If `enabled`, the block must exist.
#[inline(always)]
pub unsafe fn load_scale(args: &DenseArgs, block: u64, enabled: bool) -> u32 {
    // SAFETY: by the caller's promise.
    let [stored] = unsafe { ptx::load8(args.scales + block, enabled & (args.scales != 0)) };
    if args.scales == 0 { args.scale } else { stored }
}

/// Loads up to eight bytes, at once if they allow it. Higher bytes are junk.
///
/// # Safety
/// The bytes must be readable.
#[inline(always)]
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
#[inline(always)]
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
#[inline(always)]
pub unsafe fn load_words(address: u64, count: u32) -> [u32; GROUP] {
    // SAFETY: only words that exist are loaded, and vectors only if they are aligned.
    unsafe {
        if count == GROUP as u32 && address.is_multiple_of(16) {
            let vectors = [ptx::load128(address, true), ptx::load128(address + 16, true)];
            return unrolled(|index| vectors[index / 4][index % 4]);
        }
        let pairs: [u64; 4] = unrolled(
            #[inline(always)]
            |pair| load_bytes(address + 8 * pair as u64, bytes_in_pair(pair, count)),
        );
        unrolled(|index| (pairs[index / 2] >> (index % 2 * 32)) as u32)
    }
}

/// Stores the first `count` words, at any address.
///
/// # Safety
/// The words must be writable.
#[inline(always)]
pub unsafe fn store_words(address: u64, words: [u32; GROUP], count: u32) {
    // SAFETY: only words that exist are stored, and as words only if they are aligned.
    unsafe {
        if address.is_multiple_of(4) {
            return store_any::<F32>(address, words, count);
        }
        unrolled::<(), 4>(
            #[inline(always)]
            |pair| {
                let bytes = u64::from(words[2 * pair]) | u64::from(words[2 * pair + 1]) << 32;
                store_bytes(address + 8 * pair as u64, bytes, bytes_in_pair(pair, count));
            },
        );
    }
}

#[inline(always)]
fn bytes_in_pair(pair: usize, words: u32) -> u32 {
    4 * words.saturating_sub(2 * pair as u32).min(2)
}
