//! The sum of a group of E4M3 weights times int8, rounded once to `f32`: by `dp4a`, or on tensor cores.

use super::fp8;
use super::octet::{Pairs, widen_f16};
use crate::Format;
use crate::abi::Generation;
use crate::device::isa::arithmetic::{fma, permute};
use crate::device::isa::matrix::{dp4a, mma_f16};
use crate::device::isa::packed::fma_f16x2;
use crate::device::unroll::unrolled;
use crate::product::INTEGER_ROUNDER;

const ONES: u32 = 0x0101_0101;
const STEPS_IN_ONE: f32 = 512.0;

/// Two words of codes, as f16.
fn decode(generation: Generation, [low, high]: [u32; 2]) -> Pairs {
    fp8::decode(generation, Format::E4m3fn.spec(), u64::from(low) | u64::from(high) << 32)
}

/// A group's integers as three signed digits in base 256, a word for each four weights.
#[derive(Clone, Copy)]
pub struct Digits {
    words: [[u32; 3]; 8],
    /// What a sum of integers is multiplied by: the least step, or NaN if a code is NaN.
    step: f32,
}

impl Digits {
    /// Adding [`INTEGER_ROUNDER`] and 0x8080 leaves an integer's two low digits in the low bytes, each plus
    /// 128. The third byte has the top digit, which is within ±4, plus the rounder's own 64.
    pub fn new(generation: Generation, codes: [u32; 8]) -> Self {
        let bits: [[u32; 8]; 4] = unrolled(|pair| {
            let values = widen_f16(decode(generation, [codes[2 * pair], codes[2 * pair + 1]]));
            values.map(|value| fma(value, STEPS_IN_ONE, INTEGER_ROUNDER + 32896.0).to_bits())
        });
        let words = unrolled(|word| {
            let [a, b, c, d] = unrolled(|index| bits[word / 2][word % 2 * 4 + index]);
            let (first, last) = (permute(a, b, 0x5140), permute(c, d, 0x5140));
            let top = permute(permute(a, b, 0x62), permute(c, d, 0x62), 0x5410);
            [
                permute(first, last, 0x5410),
                permute(first, last, 0x7632),
                top.wrapping_add(64 * ONES),
            ]
            .map(|digits| digits ^ (128 * ONES))
        });
        // Only NaN's magnitude, which is all ones, carries into the sign.
        let carries = codes.into_iter().fold(0, |all, four| all | ((four & (127 * ONES)) + ONES));
        Self {
            words,
            step: if carries & (128 * ONES) == 0 { 1.0 / STEPS_IN_ONE } else { f32::NAN },
        }
    }

    /// The sum of the weights' values times x.
    pub fn sum(&self, x: [u32; 8]) -> f32 {
        let [low, middle, top] = unrolled(|digit| {
            let mut sum = 0;
            unrolled::<(), 8>(|word| sum = dp4a(self.words[word][digit], x[word], sum));
            sum
        });
        low.wrapping_add(middle << 8).wrapping_add(top << 16) as i32 as f32 * self.step
    }
}

/// A lane's weights for an `mma` of bytes, as f16, split so that tensor cores round nothing.
///
/// Those of 2 or more are multiples of 2^-2 up to 448, and the others multiples of 2^-9 below 2. So either
/// kind has under 2^11 steps, and 32 of them times int8 have under 2^23.
#[derive(Clone, Copy, Default)]
pub struct Split([[[u32; 4]; 2]; 2]);

impl Split {
    pub fn new(generation: Generation, codes: [u32; 4]) -> Self {
        // The exponent's top bit tells the kinds apart, in a code and in its f16 alike.
        let of_kind = |kind: usize, word: u32, tops_spread: u32| {
            let is_large = permute(word << 1, 0, tops_spread);
            word & if kind == 0 { is_large } else { !is_large }
        };
        Self(unrolled(|kind| {
            unrolled(|half| {
                let codes = [codes[2 * half], codes[2 * half + 1]];
                // Decoding in software costs more than splitting, and so is done only once.
                let [a, b, c, d] = match generation >= Generation::Ada {
                    true => decode(generation, codes.map(|four| of_kind(kind, four, 0xba98))),
                    false => decode(generation, codes).map(|two| of_kind(kind, two, 0xbb99)),
                };
                [a, c, b, d]
            })
        }))
    }

    /// The sums of the weights' values times x. Each side has a word's four elements in the same places, so
    /// it does not matter that the instruction numbers them otherwise.
    ///
    /// # Safety
    /// All 32 lanes of the warp must make the same call, on Ampere or later.
    pub unsafe fn sums(&self, x: [u32; 2]) -> [f32; 4] {
        let x = x.map(to_f16);
        // SAFETY: by the caller's promise.
        let [large, small] = self
            .0
            .map(|[first, last]| unsafe { mma_f16(last, x[1], mma_f16(first, x[0], [0.0; 4])) });
        unrolled(|index| large[index] + small[index])
    }
}

/// Four signed bytes. Below the byte 0x64, one that has 128 added reads as the f16 1152 plus its value.
fn to_f16(four: u32) -> [u32; 2] {
    const ONE: u32 = 0x3c00_3c00;
    const MINUS_1152: u32 = 0xe480_e480;
    [0x4140, 0x4342]
        .map(|pair| fma_f16x2(permute(four ^ (128 * ONES), 0x64, pair), ONE, MINUS_1152))
}
