//! Storing codes and values in global memory.

use crate::abi::ValueKind;
use crate::device::isa::arithmetic::permute;
use crate::device::isa::{memory, thread};
use crate::device::lane::narrow;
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
/// The whole warp must call this, with consecutive octets in each quad, which must agree on
/// `in_range` for FP6. Codes must start at a multiple of 8 bytes, and an octet in range be writable.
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
            return values(ValueKind::F32, address, words, count);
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

/// Narrows and stores the first `count` of the `f32`s with these bits, at once if they allow it. A NaN
/// must be the canonical one.
///
/// # Safety
/// `address` must be that of `count` writable values.
pub unsafe fn values(kind: ValueKind, address: u64, bits: [u32; OCTET], count: u32) {
    let narrowed = narrow::each(kind, bits);
    let exists = |index: usize| (index as u32) < count;
    // SAFETY: only values that exist are stored, and vectors only if they are aligned.
    unsafe {
        match (kind, count == OCTET as u32 && address.is_multiple_of(16)) {
            (ValueKind::F32, true) => {
                memory::store128(address, unrolled(|index| narrowed[index]), true);
                memory::store128(address + 16, unrolled(|index| narrowed[index + 4]), true);
            }
            (ValueKind::F32, false) => {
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
