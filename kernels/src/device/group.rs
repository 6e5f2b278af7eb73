//! A lane's arithmetic on its eight values.

use super::{GROUP, ptx, unrolled};
use crate::f32_bits::SIGN;
use crate::spec::Spec;

/// Eight neighbouring values of one block, in registers.
///
/// A *peak* is a partial largest magnitude, in whatever form merges fastest. NaN outranks all.
pub trait Group: Copy + Default {
    fn widen(self) -> [f32; GROUP];
    fn peak(self) -> u32;
    fn merge(peak: u32, other: u32) -> u32;
    /// The bits of a peak's magnitude as an `f32`. A NaN may have any sign.
    fn amax_bits(peak: u32) -> u32;
    /// The packed codes of the values times `factor`, a power of two, with saturation. NaN gives junk.
    fn encode(self, format: Spec, factor: f32) -> u64;
}

impl Group for [f32; GROUP] {
    fn widen(self) -> Self {
        self
    }

    fn peak(self) -> u32 {
        // The sm_90 merge ignores signs by itself.
        let mask = if cfg!(mxcast_tier = "sm_90") { !0 } else { !SIGN };
        let pairs: [u32; 4] = unrolled(|pair| {
            Self::merge(self[2 * pair].to_bits() & mask, self[2 * pair + 1].to_bits() & mask)
        });
        Self::merge(Self::merge(pairs[0], pairs[1]), Self::merge(pairs[2], pairs[3]))
    }

    fn merge(peak: u32, other: u32) -> u32 {
        // Magnitudes order as their bits do, and unlike `f32::max` this keeps NaN.
        #[cfg(mxcast_tier = "sm_75")]
        return peak.max(other);
        #[cfg(mxcast_tier = "sm_90")]
        return super::sm90::larger_magnitude_f32(peak, other);
    }

    fn amax_bits(peak: u32) -> u32 {
        peak & !SIGN
    }

    fn encode(self, format: Spec, factor: f32) -> u64 {
        #[cfg(mxcast_tier = "blackwell")]
        if super::blackwell::converts(format) {
            return super::blackwell::convert(unrolled(|index| self[index] * factor), format);
        }
        #[cfg(mxcast_tier = "sm_90")]
        if let Some(fp8) = super::sm90::carrier(format) {
            return super::sm90::encode_f32_through_fp8(self, format, fp8, factor);
        }
        #[cfg(mxcast_tier = "sm_90")]
        if is_fp4(format) {
            return super::sm90::encode_f32_to_fp4(unrolled(|index| self[index] * factor)).into();
        }
        if is_fp4(format) {
            let lines = Lines::new(factor);
            let codes = unrolled(|index| lines.code_f32(self[index]));
            return pack_fp4(codes, self.map(f32::to_bits)).into();
        }
        encode_any(self, format, factor)
    }
}

/// Eight bf16 or f16 values, which stay packed until they are scaled, to save registers. f16 lacks the
/// range to hold a scale, so its arithmetic is f32 on every tier.
#[derive(Clone, Copy, Default)]
pub struct Pairs<const IS_BF16: bool>(pub [u32; 4]);

impl<const IS_BF16: bool> Group for Pairs<IS_BF16> {
    fn widen(self) -> [f32; GROUP] {
        unrolled(|index| match (IS_BF16, self.0[index / 2], index % 2) {
            (true, pair, 0) => f32::from_bits(pair << 16),
            (true, pair, _) => f32::from_bits(pair & 0xffff_0000),
            (false, pair, half) => ptx::f16_to_f32((pair >> (16 * half)) as u16),
        })
    }

    /// On sm_90 a peak is a pair. Elsewhere it is a magnitude in the top 15 bits, with junk below.
    fn peak(self) -> u32 {
        let on_top = |pair: u32| Self::merge(pair << 1, pair << 17);
        let [a, b, c, d] = if cfg!(mxcast_tier = "sm_90") { self.0 } else { self.0.map(on_top) };
        Self::merge(Self::merge(a, b), Self::merge(c, d))
    }

    fn merge(peak: u32, other: u32) -> u32 {
        #[cfg(mxcast_tier = "sm_75")]
        return peak.max(other);
        #[cfg(mxcast_tier = "sm_90")]
        return match IS_BF16 {
            true => super::sm90::larger_magnitude_bf16x2(peak, other),
            false => super::sm90::larger_magnitude_f16x2(peak, other),
        };
    }

    fn amax_bits(peak: u32) -> u32 {
        let high = if cfg!(mxcast_tier = "sm_90") {
            Self::merge(peak, peak << 16) & !SIGN
        } else {
            peak >> 1
        };
        Self([high; 4]).widen()[1].to_bits()
    }

    fn encode(self, format: Spec, factor: f32) -> u64 {
        #[cfg(mxcast_tier = "sm_90")]
        if IS_BF16 {
            return super::sm90::encode_bf16(Pairs(self.0), format, factor);
        }
        self.widen().encode(format, factor)
    }
}

pub fn is_fp4(format: Spec) -> bool {
    format.bits == 4 && !format.is_integer()
}

/// [`Group::encode`] with no help from the hardware or from the format.
pub fn encode_any(values: [f32; GROUP], format: Spec, factor: f32) -> u64 {
    pack(format, |index| format.round(values[index] * factor, format.max()))
}

/// Packs eight codes, which have no bits above the format's width.
pub fn pack(format: Spec, code: impl Fn(usize) -> u32) -> u64 {
    let codes: [u32; GROUP] = unrolled(|index| code(index) << (format.bits * (index as u32 % 4)));
    let quad = |first: usize| codes[first] + codes[first + 1] + codes[first + 2] + codes[first + 3];
    u64::from(quad(0)) | u64::from(quad(4)) << (4 * format.bits)
}

/// Packs two words that each hold four codes, one in the low bits of each byte.
pub fn squeeze([first, second]: [u32; 2], format: Spec) -> u64 {
    // Each step closes the gaps between twice as many bits, and overwrites the last step's junk.
    let pairs = |codes: u32| {
        ptx::select_bits(format.code_mask() as u32 * 0x0001_0001, codes, codes >> (8 - format.bits))
    };
    match format.bits {
        4 => ptx::permute(pairs(first), pairs(second), 0x6420).into(),
        6 => {
            let [first, second] =
                [pairs(first), pairs(second)].map(|two| ptx::select_bits(0xfff, two, two >> 4));
            join_words([ptx::permute(first, second, 0x4210), ptx::permute(second, 0, 0x4421)])
        }
        _ => join_words([first, second]),
    }
}

pub fn join_words([low, high]: [u32; 2]) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

/// Replaces with the format's NaN the packed code of each element that `is_nan`.
pub fn with_nans(codes: u64, format: Spec, is_nan: impl Fn(usize) -> bool) -> u64 {
    let marks = pack(format, |index| is_nan(index).into());
    codes & !(marks * format.code_mask()) | (marks * format.nan_code())
}

/// E2M1's code as a function of the scaled magnitude `y`, which is `min(2y, y + 2, y/2 + 4, 7)`
/// rounded to nearest even: each line is exact on its own binades and too high on the others.
///
/// Rounding never reorders, so each line can be rounded first, by an FMA onto a magic number whose
/// last bit is worth one code. That bit is a quarter, so that no slope overflows.
pub struct Lines {
    pub slopes: [f32; 3],
}

impl Lines {
    pub const CODE: f32 = 0.25;
    pub const INTERCEPTS: [f32; 3] = [0.0, 2.0 * Self::CODE, 4.0 * Self::CODE];
    pub const CEILING: f32 = 7.0 * Self::CODE;
    pub const SLOPES: [f32; 3] = [2.0 * Self::CODE, Self::CODE, 0.5 * Self::CODE];

    fn new(factor: f32) -> Self {
        Self { slopes: unrolled(|line| factor * Self::SLOPES[line]) }
    }

    /// A word whose low byte is the code of `value`'s magnitude.
    fn code_f32(&self, value: f32) -> u32 {
        const MAGIC: f32 = Lines::CODE * (1 << 23) as f32;
        let line =
            |line: usize| ptx::fma(value.abs(), self.slopes[line], MAGIC + Self::INTERCEPTS[line]);
        line(0).min(line(1)).min(line(2)).min(MAGIC + Self::CEILING).to_bits()
    }
}

/// Packs the magnitude in each code's low byte with the sign of each `f32`.
fn pack_fp4(codes: [u32; GROUP], values: [u32; GROUP]) -> u32 {
    let every_other = |words: [u32; GROUP], first: usize, selector: u32| {
        let pair = |index: usize| ptx::permute(words[index], words[index + 2], selector);
        ptx::permute(pair(first), pair(first + 4), 0x5410)
    };
    let nibbles =
        |first| with_fp4_signs(every_other(codes, first, 0x40), every_other(values, first, 0xfb));
    nibbles(0) + (nibbles(1) << 4)
}

/// Sets the FP4 sign in each byte of `magnitudes` whose byte of `signs` is full.
pub fn with_fp4_signs(magnitudes: u32, signs: u32) -> u32 {
    magnitudes | signs & 0x0808_0808
}
