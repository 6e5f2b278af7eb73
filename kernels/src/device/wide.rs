//! The wide types in global memory: f32, f16 and bf16.

use super::group::Group;
use super::{GROUP, ptx, unrolled};
use crate::f32_bits::NAN;
use crate::spec::Spec;

/// A load that is not `enabled` gives junk.
pub trait Wide {
    const BYTES: u64;
    /// The form in which a dense kernel holds eight of these.
    type Group: Group;

    /// # Safety
    /// If `enabled`, `address` must be that of one readable value.
    unsafe fn load(address: u64, enabled: bool) -> f32;

    /// # Safety
    /// If `enabled`, `address` must be that of eight readable values, aligned to 16 bytes.
    unsafe fn load_group(address: u64, enabled: bool) -> Self::Group;

    /// Narrows the `f32` with these bits. If it is NaN it must be the canonical one.
    fn narrow_bits(bits: u32) -> u32;

    /// # Safety
    /// If `enabled`, `address` must be that of one writable value.
    unsafe fn store(address: u64, narrowed: u32, enabled: bool);

    /// Narrows as many values as fill 16 bytes. None may be NaN.
    fn narrow_vector(value: impl Fn(usize) -> f32) -> [u32; 4];

    /// Decodes as many of the lowest `codes` as fill 16 bytes. They and the scale must be finite.
    fn decode_vector(format: Spec, codes: u64, scale: f32) -> [u32; 4];
}

/// Loads up to eight values, at once if they allow it, and pads them with zeros.
///
/// # Safety
/// `address` must be that of `count` readable values.
#[inline(always)]
pub unsafe fn load_any<W: Wide>(address: u64, count: u32) -> [f32; GROUP] {
    if count == GROUP as u32 && address.is_multiple_of(16) {
        // SAFETY: all eight exist, and are aligned.
        return unsafe { W::load_group(address, true) }.widen();
    }
    unrolled(
        #[inline(always)]
        |index| {
            let exists = (index as u32) < count;
            // SAFETY: the load is enabled only for a value that exists.
            let value = unsafe { W::load(address + index as u64 * W::BYTES, exists) };
            if exists { value } else { 0.0 }
        },
    )
}

/// Narrows and stores the first `count` of the `f32`s with these bits, at once if they allow it.
///
/// # Safety
/// `address` must be that of `count` writable values.
#[inline(always)]
pub unsafe fn store_any<W: Wide>(address: u64, bits: [u32; GROUP], count: u32) {
    let narrowed: [u32; GROUP] = unrolled(
        #[inline(always)]
        |index| W::narrow_bits(bits[index]),
    );
    // SAFETY: only values that exist are stored, and vectors only if they are aligned.
    unsafe {
        if count < GROUP as u32 || !address.is_multiple_of(16) {
            unrolled::<(), GROUP>(|index| {
                W::store(address + index as u64 * W::BYTES, narrowed[index], (index as u32) < count)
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

#[inline(always)]
pub fn decode_one(format: Spec, codes: u64, index: usize, scale: f32) -> f32 {
    format.finite_value((codes >> (format.bits * index as u32)) as u32) * scale
}

pub struct F32;

impl Wide for F32 {
    const BYTES: u64 = 4;
    type Group = [f32; GROUP];

    #[inline(always)]
    unsafe fn load(address: u64, enabled: bool) -> f32 {
        // SAFETY: by the caller's promise.
        f32::from_bits(unsafe { ptx::load32(address, enabled) }[0])
    }

    #[inline(always)]
    unsafe fn load_group(address: u64, enabled: bool) -> Self::Group {
        // SAFETY: eight values are two vectors.
        let vectors =
            unsafe { [ptx::load128(address, enabled), ptx::load128(address + 16, enabled)] };
        unrolled(|index| f32::from_bits(vectors[index / 4][index % 4]))
    }

    #[inline(always)]
    fn narrow_bits(bits: u32) -> u32 {
        bits
    }

    #[inline(always)]
    unsafe fn store(address: u64, narrowed: u32, enabled: bool) {
        // SAFETY: by the caller's promise.
        unsafe { ptx::store32(address, [narrowed], enabled) }
    }

    #[inline(always)]
    fn narrow_vector(value: impl Fn(usize) -> f32) -> [u32; 4] {
        unrolled(|index| value(index).to_bits())
    }

    #[inline(always)]
    fn decode_vector(format: Spec, codes: u64, scale: f32) -> [u32; 4] {
        Self::narrow_vector(|index| decode_one(format, codes, index, scale))
    }
}

/// A 16-bit type, two to a register.
pub trait Half {
    type Group: Group;

    fn widen(bits: u16) -> f32;
    /// Rounds to nearest even. The value must not be NaN.
    fn narrow(value: f32) -> u16;
    fn group(words: [u32; 4]) -> Self::Group;

    #[inline(always)]
    fn narrow_pair(low: f32, high: f32) -> u32 {
        u32::from(Self::narrow(low)) | u32::from(Self::narrow(high)) << 16
    }

    /// Decodes codes `2 * pair` and `2 * pair + 1`.
    #[inline(always)]
    fn decode_pair(format: Spec, codes: u64, pair: usize, scale: f32) -> u32 {
        decode_pair_in_f32::<Self>(format, codes, pair, scale)
    }
}

#[inline(always)]
pub fn decode_pair_in_f32<H: Half + ?Sized>(
    format: Spec,
    codes: u64,
    pair: usize,
    scale: f32,
) -> u32 {
    let decode = |index| decode_one(format, codes, index, scale);
    H::narrow_pair(decode(2 * pair), decode(2 * pair + 1))
}

#[inline(always)]
pub fn widen_all<H: Half>(words: [u32; 4]) -> [f32; GROUP] {
    unrolled(|index| H::widen((words[index / 2] >> (index % 2 * 16)) as u16))
}

impl<H: Half> Wide for H {
    const BYTES: u64 = 2;
    type Group = H::Group;

    #[inline(always)]
    unsafe fn load(address: u64, enabled: bool) -> f32 {
        // SAFETY: by the caller's promise.
        H::widen(unsafe { ptx::load16(address, enabled) }[0] as u16)
    }

    #[inline(always)]
    unsafe fn load_group(address: u64, enabled: bool) -> Self::Group {
        // SAFETY: eight values are one vector.
        H::group(unsafe { ptx::load128(address, enabled) })
    }

    #[inline(always)]
    fn narrow_bits(bits: u32) -> u32 {
        if bits == NAN { 0x7fff } else { H::narrow(f32::from_bits(bits)).into() }
    }

    #[inline(always)]
    unsafe fn store(address: u64, narrowed: u32, enabled: bool) {
        // SAFETY: by the caller's promise.
        unsafe { ptx::store16(address, [narrowed], enabled) }
    }

    #[inline(always)]
    fn narrow_vector(value: impl Fn(usize) -> f32) -> [u32; 4] {
        unrolled(|pair| H::narrow_pair(value(2 * pair), value(2 * pair + 1)))
    }

    #[inline(always)]
    fn decode_vector(format: Spec, codes: u64, scale: f32) -> [u32; 4] {
        unrolled(|pair| H::decode_pair(format, codes, pair, scale))
    }
}

pub struct F16;

impl Half for F16 {
    // f16 lacks the range to hold a scale, so its arithmetic is f32 on every tier.
    type Group = [f32; GROUP];

    #[inline(always)]
    fn widen(bits: u16) -> f32 {
        ptx::f16_to_f32(bits)
    }

    #[inline(always)]
    fn narrow(value: f32) -> u16 {
        ptx::f32_to_f16(value)
    }

    #[inline(always)]
    fn group(words: [u32; 4]) -> Self::Group {
        widen_all::<Self>(words)
    }

    #[cfg(mxcast_tier = "sm_90")]
    #[inline(always)]
    fn narrow_pair(low: f32, high: f32) -> u32 {
        super::sm90::to_f16x2(high, low)
    }
}

pub struct Bf16;

impl Half for Bf16 {
    #[cfg(mxcast_tier = "sm_75")]
    type Group = [f32; GROUP];
    #[cfg(mxcast_tier = "sm_90")]
    type Group = super::sm90::Bf16x8;

    #[inline(always)]
    fn widen(bits: u16) -> f32 {
        f32::from_bits(u32::from(bits) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> u16 {
        // Just under half a step carries everything above a tie; the kept part's last bit carries
        // the tie itself when that part is odd.
        let bits = value.to_bits();
        (bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16
    }

    #[inline(always)]
    fn group(words: [u32; 4]) -> Self::Group {
        #[cfg(mxcast_tier = "sm_75")]
        return widen_all::<Self>(words);
        #[cfg(mxcast_tier = "sm_90")]
        return super::sm90::Bf16x8(words);
    }

    #[cfg(mxcast_tier = "sm_90")]
    #[inline(always)]
    fn narrow_pair(low: f32, high: f32) -> u32 {
        super::sm90::to_bf16x2(high, low)
    }

    #[cfg(mxcast_tier = "sm_90")]
    #[inline(always)]
    fn decode_pair(format: Spec, codes: u64, pair: usize, scale: f32) -> u32 {
        if format.is_integer() {
            return decode_pair_in_f32::<Self>(format, codes, pair, scale);
        }
        super::sm90::decode_bf16x2(format, codes, pair, scale)
    }
}
