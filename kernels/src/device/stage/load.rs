//! Loading values and codes from global memory. All of a lane's loads start before any is used.

use crate::abi::FloatType;
use crate::device::isa::arithmetic::permute;
use crate::device::isa::memory;
use crate::device::lane::octet::Octet;
use crate::device::lane::pack::join_words;
use crate::device::lane::shift::skipping;
use crate::device::partition::window::{Span, Spans};
use crate::device::unroll::{OCTET, unrolled};

/// A lane's octets, padded with zeros.
///
/// # Safety
/// The spans must be of readable values.
pub unsafe fn octets<const N: usize>(kind: FloatType, spans: Spans<N>) -> [Octet; N] {
    // SAFETY: by the caller's promise.
    let words = unsafe {
        match kind {
            FloatType::F32 => words::<4, N>(spans),
            _ => words::<2, N>(spans),
        }
    };
    words.map(|words| Octet { kind, words })
}

/// # Safety
/// The spans must be of readable values of `SIZE` bytes.
unsafe fn words<const SIZE: u64, const N: usize>(spans: Spans<N>) -> [[u32; OCTET]; N] {
    let as_vectors = |address: u64, enabled: bool| {
        // SAFETY: it is enabled only for a whole, aligned octet, which is one vector, or two of f32.
        let vectors = unsafe {
            let first = memory::load128(address, enabled);
            [first, if SIZE == 4 { memory::load128(address + 16, enabled) } else { [0; 4] }]
        };
        unrolled(|word| vectors[word / 4][word % 4])
    };
    let spans = match spans {
        Spans::Whole(addresses) => return addresses.map(|address| as_vectors(address, true)),
        Spans::Regular(spans) => return spans.map(|(address, exists)| as_vectors(address, exists)),
        Spans::Any(spans) => spans,
    };
    // An octet is cut from the aligned vectors that it overlaps, if those lie within its row:
    //
    //     vectors   |. . . . . a b c|d e f g h . . .|
    //     octet               |a b c d e f g h|
    let skipped = |span: Span| span.address as u32 % 16;
    let is_inside = |span: Span| {
        let has_neighbours = !span.starts_row & (span.left >= 2 * OCTET as u32);
        has_neighbours | (span.left == 0) | (skipped(span) == 0) & (span.left >= OCTET as u32)
    };
    if spans.map(is_inside).into_iter().fold(true, |all, one| all & one) {
        let loaded = spans.map(|span| {
            let (first, exists) = (span.address & !15, span.left != 0);
            // SAFETY: it is enabled only for a vector within the row.
            let last = unsafe { memory::load128(first + 8 * SIZE, exists & (skipped(span) != 0)) };
            (as_vectors(first, exists), last)
        });
        return unrolled(|slot| {
            let ((words, last), skipped) = (loaded[slot], skipped(spans[slot]));
            if SIZE == 4 {
                return skipping(words, last, skipped, 4);
            }
            let pairs: [u32; 4] = skipping(unrolled(|word| words[word]), last, skipped, 2);
            unrolled(|word| if word < 4 { pairs[word] } else { 0 })
        });
    }
    unrolled(|slot| {
        let Span { address: start, left: count, .. } = spans[slot];
        let load = if SIZE == 4 { memory::load32 } else { memory::load16 };
        // SAFETY: the load is enabled only for a value that exists.
        let bits: [u32; OCTET] = unrolled(|index| unsafe {
            load(start + index as u64 * SIZE, (index as u32) < count)[0]
        });
        unrolled(|word| match (SIZE, word) {
            (4, _) => bits[word],
            (_, ..4) => permute(bits[2 * word], bits[2 * word + 1], 0x5410),
            _ => 0,
        })
    })
}

/// [`octets`] for values that the kernel may overwrite. No lane reads another's.
///
/// # Safety
/// The spans must be of readable values, in whole, aligned octets unless `is_irregular`.
pub unsafe fn written_octets<const N: usize>(
    kind: FloatType,
    spans: [Span; N],
    is_irregular: bool,
) -> [Octet; N] {
    let (is_wide, size) = (kind == FloatType::F32, kind.size() as u64);
    // SAFETY: each load is enabled only for values that exist.
    unrolled(|slot| unsafe {
        let Span { address, left, .. } = spans[slot];
        if !is_irregular {
            let first = memory::load_written128(address, left != 0);
            let vectors = [first, memory::load_written128(address + 16, is_wide & (left != 0))];
            return Octet { kind, words: unrolled(|word| vectors[word / 4][word % 4]) };
        }
        let (at, has) = (|index| address + index as u64 * size, |index| (index as u32) < left);
        if is_wide {
            return Octet {
                kind,
                words: unrolled(|index| memory::load_written32(at(index), has(index))[0]),
            };
        }
        let half = |index: usize| memory::load_written16(at(index), has(index))[0];
        Octet::of_pairs(kind, unrolled(|pair| permute(half(2 * pair), half(2 * pair + 1), 0x5410)))
    })
}

/// Where a lane's codes lie, four or eight to a slot.
#[derive(Clone, Copy)]
pub struct Codes {
    address: u64,
    bytes: u64,
}

impl Codes {
    /// Slots of so many `bytes`, from `address`. Their row must start at a multiple of 8 bytes, or for
    /// FP8 of the size of a slot.
    pub fn new(address: u64, bytes: u32) -> Self {
        Self { address, bytes: bytes.into() }
    }

    /// The codes `later` slots' sizes on, which must be a multiple of four. Higher bits are junk.
    ///
    /// # Safety
    /// If `enabled`, the block that holds them must be readable.
    pub unsafe fn load(self, later: u64, enabled: bool) -> u64 {
        let offset = later * self.bytes;
        // SAFETY: a slot of 2, 4 or 8 bytes is aligned to its size. A block is whole aligned words,
        // so the words that hold the first and last byte of any other slot are in it too.
        unsafe {
            match self.bytes {
                2 => memory::load16(self.address + offset, enabled)[0].into(),
                4 => memory::load32(self.address + offset, enabled)[0].into(),
                8 => join_words(memory::load64(self.address + offset, enabled)),
                _ => {
                    let word = |byte: u64| memory::load32((byte & !3) + offset, enabled)[0];
                    let words =
                        join_words([word(self.address), word(self.address + self.bytes - 1)]);
                    words >> (8 * (self.address as u32 % 4))
                }
            }
        }
    }
}

/// Loads up to eight bytes, at once if they allow it. Higher bytes are zeros.
///
/// # Safety
/// The bytes must be readable.
pub unsafe fn bytes(address: u64, count: u32) -> u64 {
    // SAFETY: only bytes that exist are loaded, and words only if they are aligned.
    unsafe {
        if count.is_multiple_of(4) && address.is_multiple_of(4) {
            let ([low], [high]) =
                (memory::load32(address, count > 0), memory::load32(address + 4, count > 4));
            return u64::from(low) | u64::from(high) << 32;
        }
        let bytes: [u32; 8] =
            unrolled(|byte| memory::load8(address + byte as u64, (byte as u32) < count)[0]);
        u64::from_le_bytes(unrolled(|byte| bytes[byte] as u8))
    }
}

/// Loads up to eight codes of tf32, from any address. The rest are junk.
///
/// # Safety
/// The codes must be readable.
pub unsafe fn tf32_codes(address: u64, count: u32) -> [u32; OCTET] {
    // SAFETY: only words that exist are loaded, and vectors only if they are aligned.
    unsafe {
        if count == OCTET as u32 && address.is_multiple_of(16) {
            let vectors = [memory::load128(address, true), memory::load128(address + 16, true)];
            return unrolled(|index| vectors[index / 4][index % 4]);
        }
        let pairs: [u64; 4] = unrolled(|pair| {
            bytes(address + 8 * pair as u64, 4 * count.saturating_sub(2 * pair as u32).min(2))
        });
        unrolled(|index| (pairs[index / 2] >> (index % 2 * 32)) as u32)
    }
}
