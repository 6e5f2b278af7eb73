//! The wide types in global memory: f32, f16 and bf16.

use super::decode::canonical_bits;
use super::group::{Group, Pairs};
use super::{GROUP, ptx, unrolled};
use crate::f32_bits::NAN;

/// Eight values as they lie in memory. A 16-bit type's fill the first half.
pub type Raw = [u32; GROUP];

pub trait Wide {
    const BYTES: u64;
    const IS_BF16: bool = false;
    /// How many fill a 16-byte vector.
    const PER_VECTOR: u32 = (16 / Self::BYTES) as u32;
    /// The form in which a lane computes on eight of these.
    type Group: Group;

    fn group(raw: Raw) -> Self::Group;

    /// Rounds to nearest even the `f32` with these bits. If it is NaN it must be the canonical one.
    fn narrow_bits(bits: u32) -> u32;

    /// Narrows as many values as fill a vector.
    fn narrow_vector(value: impl Fn(usize) -> f32) -> [u32; 4] {
        #[cfg(mxcast_tier = "sm_90")]
        if Self::BYTES == 2 {
            use super::sm90::{canonical_pair, narrow_pair};
            return unrolled(|pair| {
                canonical_pair::<Self>(narrow_pair::<Self>(value(2 * pair), value(2 * pair + 1)))
            });
        }
        let narrowed = |index: usize| Self::narrow_bits(canonical_bits(value(index)));
        unrolled(|word| match Self::BYTES {
            4 => narrowed(word),
            _ => narrowed(2 * word) | narrowed(2 * word + 1) << 16,
        })
    }
}

/// Gives zeros unless `enabled`.
///
/// # Safety
/// If `enabled`, `address` must be that of eight readable values, aligned to 16 bytes.
pub unsafe fn load_group<W: Wide>(address: u64, enabled: bool) -> Raw {
    // SAFETY: eight values are one vector, or two of f32.
    let vectors = unsafe {
        let first = ptx::load128(address, enabled);
        [first, if W::BYTES == 4 { ptx::load128(address + 16, enabled) } else { [0; 4] }]
    };
    unrolled(|word| vectors[word / 4][word % 4])
}

/// Loads groups of up to eight values, as vectors if all allow it, and pads them with zeros.
///
/// # Safety
/// Each address must be that of as many readable values as its count.
pub unsafe fn load_any<W: Wide, const N: usize>(spans: [(u64, u32); N]) -> [Raw; N] {
    let irregular: [u32; N] =
        unrolled(|round| (spans[round].0 as u32 % 16) | (spans[round].1 % GROUP as u32));
    if irregular.into_iter().fold(0, |all, one| all | one) == 0 {
        // SAFETY: each group is whole and aligned, or is not loaded.
        return spans.map(|(address, count)| unsafe { load_group::<W>(address, count != 0) });
    }
    unrolled(|round| {
        let (start, count) = spans[round];
        let load = if W::BYTES == 4 { ptx::load32 } else { ptx::load16 };
        // SAFETY: the load is enabled only for a value that exists.
        let bits: Raw = unrolled(|index| unsafe {
            load(start + index as u64 * W::BYTES, (index as u32) < count)[0]
        });
        unrolled(|word| match (W::BYTES, word) {
            (4, _) => bits[word],
            (_, ..4) => ptx::permute(bits[2 * word], bits[2 * word + 1], 0x5410),
            _ => 0,
        })
    })
}

/// Narrows and stores the first `count` of the `f32`s with these bits, at once if they allow it.
///
/// # Safety
/// `address` must be that of `count` writable values.
pub unsafe fn store_any<W: Wide>(address: u64, bits: [u32; GROUP], count: u32) {
    let narrowed: [u32; GROUP] = unrolled(|index| W::narrow_bits(bits[index]));
    // SAFETY: only values that exist are stored, and vectors only if they are aligned.
    unsafe {
        if count < GROUP as u32 || !address.is_multiple_of(16) {
            let store = if W::BYTES == 4 { ptx::store32 } else { ptx::store16 };
            unrolled::<(), GROUP>(|index| {
                store(address + index as u64 * W::BYTES, [narrowed[index]], (index as u32) < count)
            });
        } else if W::BYTES == 2 {
            ptx::store128(
                address,
                unrolled(|pair| narrowed[2 * pair] | narrowed[2 * pair + 1] << 16),
                true,
            );
        } else {
            ptx::store128(address, unrolled(|index| narrowed[index]), true);
            ptx::store128(address + 16, unrolled(|index| narrowed[index + 4]), true);
        }
    }
}

pub struct F32;

impl Wide for F32 {
    const BYTES: u64 = 4;
    type Group = [f32; GROUP];

    fn group(raw: Raw) -> Self::Group {
        raw.map(f32::from_bits)
    }

    fn narrow_bits(bits: u32) -> u32 {
        bits
    }
}

const NAN_16: u32 = 0x7fff;

pub struct F16;

impl Wide for F16 {
    const BYTES: u64 = 2;
    type Group = Pairs<false>;

    fn group([a, b, c, d, ..]: Raw) -> Self::Group {
        Pairs([a, b, c, d])
    }

    fn narrow_bits(bits: u32) -> u32 {
        if bits == NAN { NAN_16 } else { ptx::f32_to_f16(f32::from_bits(bits)).into() }
    }
}

pub struct Bf16;

impl Wide for Bf16 {
    const BYTES: u64 = 2;
    const IS_BF16: bool = true;
    type Group = Pairs<true>;

    fn group([a, b, c, d, ..]: Raw) -> Self::Group {
        Pairs([a, b, c, d])
    }

    fn narrow_bits(bits: u32) -> u32 {
        // Just under half a step carries everything above a tie; the kept part's last bit carries
        // the tie itself when that part is odd.
        if bits == NAN { NAN_16 } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16 }
    }
}
