//! A group of weights as signed bytes, and its blocks' terms. `crate::product` has the arithmetic.

use super::fp8;
use super::octet::widen_f16;
use crate::Format;
use crate::abi::{Constants, Generation};
use crate::device::isa::arithmetic::{fma, permute, select_bits};
use crate::device::isa::packed::fma_f16x2;
use crate::device::unroll::unrolled;
use crate::f32_bits::{MANTISSA_BITS, power_of_two};
use crate::product::{LEAST_INFINITE_SCALE, LIFT, SUM_START, is_e4m3};
use crate::scaler::Method;

/// A group as it lies in memory. Codes narrower than a byte fill only the first words.
#[derive(Clone, Copy, Default)]
pub struct PackedGroup {
    pub codes: [u32; 8],
    /// One byte, NVFP4's two, or an `f32`.
    pub scales: u32,
}

/// What turns a block's integer sum into its term.
#[derive(Clone, Copy, Default)]
pub struct Lifted {
    pub scale: f32,
    /// The scale times what the sum started from, negated.
    pub excess: f32,
}

impl Lifted {
    /// Adds the term of a sum that started from [`sum_start`] to a chain.
    pub fn add_term(self, sum: u32, amax: u32, chain: f32) -> f32 {
        fma(fma(f32::from_bits(sum), self.scale, self.excess), f32::from_bits(amax), chain)
    }

    /// Adds the term of a sum of E4M3 values to a chain.
    pub fn add_e4m3_term(self, sum: f32, amax: u32, chain: f32) -> f32 {
        fma(sum * self.scale, f32::from_bits(amax), chain)
    }
}

/// What a block's sum starts from. FP4's integers are doubled here, so its start is halved, and then the
/// sum's last bit is worth half as much.
pub fn sum_start(constants: &Constants) -> f32 {
    if constants.format.bits == 4 { SUM_START / 2.0 } else { SUM_START }
}

impl PackedGroup {
    /// The 32 integers, in order; or E4M3's codes.
    pub fn integers(&self, constants: &Constants, fp4: DoubledFp4) -> [u32; 8] {
        match constants.format.bits {
            4 => unrolled(|word| fp4.look_up(self.codes[word / 2], word % 2)),
            6 if constants.generation >= Generation::Ada => {
                let eights: [[u32; 2]; 4] = unrolled(|eight| {
                    let first = eight * 6 / 4;
                    fp6_by_f16([self.codes[first], self.codes[first + 1]], eight as u32 % 2 * 2)
                });
                unrolled(|word| eights[word / 2][word % 2])
            }
            6 => unrolled(|word| {
                let (first, shift) = (word * 24 / 32, word * 24 % 32);
                let pair = u64::from(self.codes[first]) | u64::from(self.codes[first + 1]) << 32;
                fp6((pair >> shift) as u32)
            }),
            _ => self.codes,
        }
    }

    /// For each half of the group. All but NVFP4 have one term, and use only the first.
    pub fn lifted(&self, constants: &Constants) -> [Lifted; 2] {
        let scales = if constants.method.is_nvfp4() {
            let halves =
                fp8::decode(constants.generation, Format::E4m3fn.spec(), self.scales.into());
            let [first, second, ..] = widen_f16(halves);
            [first, second].map(|scale| scale * power_of_two(LIFT as i32))
        } else if constants.method == Method::Float {
            [f32::from_bits(self.scales) * power_of_two(LIFT as i32); 2]
        } else {
            [f32::from_bits((self.scales.min(LEAST_INFINITE_SCALE) + LIFT) << MANTISSA_BITS); 2]
        };
        if is_e4m3(constants.format) {
            // A value is its integer times 2^-9, and the term has 2^32. A scale that is too large stays Inf.
            let scale = scales[0] * power_of_two(9 + 32 - LIFT as i32);
            return [Lifted { scale, excess: 0.0 }; 2];
        }
        scales.map(|scale| Lifted { scale, excess: scale * -sum_start(constants) })
    }
}

/// Looks up twice the integers of FP4 codes.
///
/// The codes are `prmt`'s selectors. One with its top bit set gives the sign of the byte that it picks,
/// and no byte of these tables has a sign. So a negative code gives 0 in the first look-up, and with its
/// sign flipped, a positive one gives 0 in the second. The byte for `-v` is `256 - v`, which does have a
/// sign, so the second table holds half of it. That is why the integers are doubled: it makes them even.
#[derive(Clone, Copy)]
pub struct DoubledFp4 {
    positive: [u32; 2],
    half_of_negative: [u32; 2],
}

impl DoubledFp4 {
    /// `prmt` takes only one constant word, and `ptxas` would set a register to the other before every use.
    /// So that word has `zero` added, which must be a value that `ptxas` cannot know, or know to be the
    /// same in every lane.
    pub fn new(zero: u32) -> Self {
        let words =
            |[low, high]: [[u8; 4]; 2]| [u32::from_le_bytes(low) + zero, u32::from_le_bytes(high)];
        Self {
            positive: words([[0, 2, 4, 6], [8, 12, 16, 24]]),
            half_of_negative: words([[0, 127, 126, 125], [124, 122, 120, 116]]),
        }
    }

    /// For the four codes in one half of a word.
    fn look_up(self, codes: u32, half: usize) -> u32 {
        let pick = |[low, high]: [u32; 2], codes: u32| permute(low, high, codes >> (16 * half));
        pick(self.positive, codes) + 2 * pick(self.half_of_negative, codes ^ 0x8888_8888)
    }
}

/// The integers of the eight E2M3 codes that start at a byte of two words, by Ada's conversion of FP8.
///
/// As the E4M3 code `s 00 ee mmm`, a code reads as its integer over 2^9. An f16 from 1024 to 2048 counts in
/// ones, so adding 1536 leaves the integer in its low byte, in two's complement.
fn fp6_by_f16([low, high]: [u32; 2], first_byte: u32) -> [u32; 2] {
    const TWO_TO_THE_9: u32 = 0x6000_6000;
    const ROUNDER: u32 = 0x6600_6600;
    // Each half takes two codes of a three-byte run: the first two at its bit 0, or the last two at bit 4.
    let [firsts, lasts] =
        [0x4310, 0x5421].map(|bytes| permute(low, high, bytes + first_byte * 0x1111));
    let [firsts, lasts] =
        [(firsts << 2, firsts), (lasts >> 2, lasts >> 4)].map(|(upper, lower)| {
            let codes = select_bits(0xff00_ff00, upper, lower);
            u64::from(select_bits(0x8080_8080, codes << 2, codes & 0x1f1f_1f1f))
        });
    let pairs = fp8::decode(Generation::Ada, Format::E4m3fn.spec(), firsts | lasts << 32);
    let [a, b, c, d] = pairs.map(|pair| fma_f16x2(pair, TWO_TO_THE_9, ROUNDER));
    [permute(a, c, 0x6420), permute(b, d, 0x6420)]
}

/// The integers of the four E2M3 codes in the low 24 bits.
///
/// A magnitude `m` stands for `m`, plus `m - 16` if that is positive, plus `2 (m - 24)` if that is.
fn fp6(four: u32) -> u32 {
    const ONES: u32 = 0x0101_0101;
    // Two codes to each half, and then one to each byte, below two bits of junk.
    let twos = select_bits(0xffff_0000, four << 4, four);
    let codes = select_bits(0xff00_ff00, twos << 2, twos);
    let where_set = |bit: u32| permute(codes << (7 - bit), 0, 0xba98);
    let past_16 = codes & where_set(4) & (15 * ONES);
    let past_24 = past_16 & where_set(3) & (7 * ONES);
    let magnitudes = (codes & (31 * ONES)) + past_16 + 2 * past_24;
    // Taken from 128, no byte borrows from the next.
    let negated = (128 * ONES - magnitudes) ^ (128 * ONES);
    select_bits(where_set(5), negated, magnitudes)
}
