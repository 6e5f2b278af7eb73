//! Packing an octet's codes. Eight codes take as many bytes as one takes bits.

use crate::device::isa::arithmetic::{permute, select_bits};
use crate::device::unroll::{OCTET, unrolled};
use crate::spec::Spec;

/// Packs eight codes, which have no bits above the format's width.
#[inline(always)]
pub fn pack(format: Spec, code: impl Fn(usize) -> u32) -> u64 {
    let codes: [u32; OCTET] = unrolled(|index| code(index) << (format.bits * (index as u32 % 4)));
    let four = |first: usize| codes[first] + codes[first + 1] + codes[first + 2] + codes[first + 3];
    let (low, high) = (four(0), four(4));
    match format.bits {
        4 => (low | high << 16).into(),
        6 => join_words([low | high << 24, high >> 8]),
        _ => join_words([low, high]),
    }
}

/// Packs two words that each hold four codes, one in the low bits of each byte.
#[inline(always)]
pub fn squeeze([first, second]: [u32; 2], bits: u32) -> u64 {
    // Each step closes the gaps between twice as many bits, and overwrites the last step's junk.
    let pairs = |codes: u32, bits: u32| {
        select_bits(((1 << bits) - 1) * 0x0001_0001, codes, codes >> (8 - bits))
    };
    match bits {
        4 => permute(pairs(first, 4), pairs(second, 4), 0x6420).into(),
        6 => {
            let [first, second] =
                [pairs(first, 6), pairs(second, 6)].map(|two| select_bits(0xfff, two, two >> 4));
            join_words([permute(first, second, 0x4210), permute(second, 0, 0x4421)])
        }
        _ => join_words([first, second]),
    }
}

#[inline(always)]
pub fn join_words([low, high]: [u32; 2]) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

/// Replaces with the format's NaN the packed code of each element that `is_nan`.
#[inline(always)]
pub fn with_nans(codes: u64, format: Spec, is_nan: impl Fn(usize) -> bool) -> u64 {
    let marks = pack(format, |index| is_nan(index).into());
    codes & !(marks * format.code_mask()) | (marks * format.nan_code())
}
