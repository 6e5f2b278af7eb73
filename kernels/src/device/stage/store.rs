//! Storing codes and values in global memory.

use crate::abi::FloatType;
use crate::device::isa::arithmetic::permute;
use crate::device::isa::{memory, thread};
use crate::device::lane::narrow;
use crate::device::lane::octet::Octet;
use crate::device::lane::shift::skipping;
use crate::device::partition::window::Span;
use crate::device::unroll::{OCTET, unrolled};

/// Stores a lane's eight codes if `in_range`, so that a warp writes whole sectors.
///
/// FP6's six bytes cannot be stored at once, so in each *quad* of four lanes, three store eight each:
///
/// ```text
/// byte          0 1 2 3 4 5 6 7 8 9 . . . . . . . . . . . . . 23
/// encoded by    0 0 0 0 0 0 1 1 1 1 1 1 2 2 2 2 2 2 3 3 3 3 3 3
/// stored by     0 0 0 0 0 0 0 0 1 1 1 1 1 1 1 1 2 2 2 2 2 2 2 2
/// ```
///
/// # Safety
/// For FP6 the whole warp must call this, with consecutive octets in each quad, which must agree on
/// `in_range`. Codes must start at a multiple of 8 bytes, and an octet in range be writable.
pub unsafe fn codes(address: u64, bits: u32, codes: u64, in_range: bool) {
    let words = |all: u64| [all as u32, (all >> 32) as u32];
    // SAFETY: each store is aligned, and within the quad's octets. All lanes reach the shuffles.
    unsafe {
        match bits {
            4 => memory::store32(address, [codes as u32], in_range),
            8 => memory::store64(address, words(codes), in_range),
            _ => {
                let ([low, high], position) = (words(codes), thread::lane() % 4);
                let [next_low, next_high] =
                    [thread::lane_above(low, 1, 4), thread::lane_above(high, 1, 4)];
                let middle = permute(high, next_low, 0x5410);
                let [first, second] =
                    if position == 2 { [middle, next_high] } else { [low, middle] };
                let moved = if position == 1 { 0x5432 } else { 0x3210 };
                let bytes = [
                    permute(first, high, moved),
                    permute(second, next_low, (0x1076_7654_3210_u64 >> (16 * position)) as u32),
                ];
                memory::store64(
                    address + u64::from(2 * position),
                    bytes,
                    in_range & (position < 3),
                );
            }
        }
    }
}

/// Stores a lane's `N` words, 2 or 4, at an address that is aligned only to an `ITEM` of 1, 2 or 4
/// bytes, as far as the row has `room` in bytes.
///
/// Each lane stores the aligned words that start among its own and end among its neighbour's. Whatever is
/// left at the ends of a set of `neighbours` is stored an item at a time. With four of them:
///
/// ```text
/// aligned           |       |       |       |       |       |
/// bytes of lane        0 0 0 0 1 1 1 1 2 2 2 2 3 3 3 3
/// stored by lane       . . . 0 0 0 0 1 1 1 1 2 2 2 2 .          . is one item, by its own lane
/// ```
///
/// # Safety
/// The whole warp must call this. Neighbours' words must be consecutive in one row, which is writable.
pub unsafe fn straddling<const N: usize, const ITEM: u32>(
    address: u64,
    words: [u32; N],
    room: u32,
    neighbours: u32,
) {
    let (size, position) = (4 * N as u32, thread::lane() & (neighbours - 1));
    let head = (address as u32).wrapping_neg() % size;
    let is_whole = (room >= head + size) & ((position != neighbours - 1) | (head == 0));
    // The lane before has `size` more room, so this is that lane's `is_whole`.
    let first = if (position != 0) & (room >= head) { head } else { 0 };
    let end = if is_whole { head } else { room.min(size) };
    // SAFETY: by the caller's promise. Each store is aligned, and enabled only within the row.
    unsafe {
        let next = words.map(|word| thread::lane_above(word, 1, neighbours));
        let (aligned, at) = (skipping(words, next, head, ITEM), address + u64::from(head));
        match N {
            2 => memory::store64(at, unrolled(|word| aligned[word]), is_whole),
            _ => memory::store128(at, unrolled(|word| aligned[word]), is_whole),
        }
        // A bit for each of the lane's bytes that is left.
        let loose = ((1 << end) - 1) & !((1_u32 << first) - 1);
        unrolled::<(), 8>(|index| {
            let byte = index as u32 * ITEM;
            if byte < size {
                let (at, is_loose) = (address + u64::from(byte), loose >> byte & 1 == 1);
                let item = [words[byte as usize / 4] >> (byte % 4 * 8)];
                match ITEM {
                    1 => memory::store8(at, item, is_loose),
                    2 => memory::store16(at, item, is_loose),
                    _ => memory::store32(at, item, is_loose),
                }
            }
        });
    }
}

/// Stores the packed codes of `N` consecutive octets, 2 or 4, which one lane holds.
///
/// # Safety
/// They must be writable, and start at a multiple of their size from an aligned vector.
pub unsafe fn block_codes<const N: usize>(address: u64, bits: u32, codes: [u64; N]) {
    let (low, high) =
        (|octet: usize| codes[octet % N] as u32, |octet: usize| (codes[octet % N] >> 32) as u32);
    // SAFETY: by the caller's promise. The size is 8, 16, 24 or 32 bytes.
    unsafe {
        match (bits, N) {
            (4, 2) => memory::store64(address, unrolled(low), true),
            (4, _) => memory::store128(address, unrolled(low), true),
            (6, _) => {
                // Two octets fill three words.
                let words: [u32; 6] = unrolled(|word| match (word / 3 * 2, word % 3) {
                    (first, 0) => low(first),
                    (first, 1) => permute(high(first), low(first + 1), 0x5410),
                    (first, _) => permute(low(first + 1), high(first + 1), 0x5432),
                });
                unrolled::<(), 3>(|two| {
                    memory::store64(
                        address + 8 * two as u64,
                        [words[2 * two], words[2 * two + 1]],
                        true,
                    )
                });
            }
            _ => {
                memory::store128(address, [low(0), high(0), low(1), high(1)], true);
                memory::store128(address + 16, [low(2), high(2), low(3), high(3)], N == 4);
            }
        }
    }
}

/// Stores the low `count` bytes, at once if they allow it.
///
/// # Safety
/// The bytes must be writable.
pub unsafe fn bytes(address: u64, bytes: u64, count: u32) {
    // SAFETY: only bytes that exist are stored, and words only if they are aligned.
    unsafe {
        if count == 8 && address.is_multiple_of(8) {
            memory::store64(address, [bytes as u32, (bytes >> 32) as u32], true);
        } else if count == 4 && address.is_multiple_of(4) {
            memory::store32(address, [bytes as u32], true);
        } else {
            unrolled::<(), 8>(|byte| {
                memory::store8(
                    address + byte as u64,
                    [(bytes >> (8 * byte)) as u32],
                    (byte as u32) < count,
                )
            });
        }
    }
}

/// Stores the first `count` codes of tf32, at any address.
///
/// # Safety
/// The codes must be writable.
pub unsafe fn tf32_codes(address: u64, words: [u32; OCTET], count: u32) {
    // SAFETY: only words that exist are stored, and as words only if they are aligned.
    unsafe {
        if address.is_multiple_of(4) {
            return values(FloatType::F32, address, words, count);
        }
        unrolled::<(), 4>(|pair| {
            let both = u64::from(words[2 * pair]) | u64::from(words[2 * pair + 1]) << 32;
            bytes(
                address + 8 * pair as u64,
                both,
                4 * count.saturating_sub(2 * pair as u32).min(2),
            );
        });
    }
}

/// Stores the values of an octet that exist.
///
/// # Safety
/// The span must be of writable values, and be a whole, aligned octet or none unless `is_irregular`.
pub unsafe fn octet(
    Span { address, left, .. }: Span,
    Octet { kind, words }: Octet,
    is_irregular: bool,
) {
    let is_wide = kind == FloatType::F32;
    // SAFETY: each store is enabled only for values that exist.
    unsafe {
        if !is_irregular {
            memory::store128(address, unrolled(|word| words[word]), left != 0);
            return memory::store128(
                address + 16,
                unrolled(|word| words[word + 4]),
                is_wide & (left != 0),
            );
        }
        unrolled::<(), OCTET>(|index| {
            let (exists, half) = ((index as u32) < left, words[index / 2] >> (index % 2 * 16));
            memory::store32(address + 4 * index as u64, [words[index]], exists & is_wide);
            memory::store16(address + 2 * index as u64, [half], exists & !is_wide);
        });
    }
}

/// Narrows and stores the first `count` of the `f32`s with these bits, at once if they allow it. A NaN
/// must be the canonical one.
///
/// # Safety
/// `address` must be that of `count` writable values.
pub unsafe fn values(kind: FloatType, address: u64, bits: [u32; OCTET], count: u32) {
    let narrowed = narrow::each(kind, bits);
    let exists = |index: usize| (index as u32) < count;
    // SAFETY: only values that exist are stored, and vectors only if they are aligned.
    unsafe {
        match (kind, count == OCTET as u32 && address.is_multiple_of(16)) {
            (FloatType::F32, true) => {
                memory::store128(address, unrolled(|index| narrowed[index]), true);
                memory::store128(address + 16, unrolled(|index| narrowed[index + 4]), true);
            }
            (FloatType::F32, false) => {
                _ = unrolled::<(), OCTET>(|index| {
                    memory::store32(address + 4 * index as u64, [narrowed[index]], exists(index))
                })
            }
            (_, true) => {
                let pairs = unrolled(|pair| narrowed[2 * pair] | narrowed[2 * pair + 1] << 16);
                memory::store128(address, pairs, true);
            }
            (_, false) => {
                _ = unrolled::<(), OCTET>(|index| {
                    memory::store16(address + 2 * index as u64, [narrowed[index]], exists(index))
                })
            }
        }
    }
}
