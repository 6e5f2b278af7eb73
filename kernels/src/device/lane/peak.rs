//! Largest magnitudes. A *peak* is a partial one, in whatever form merges fastest. NaN outranks all.

use super::octet::Octet;
use crate::abi::{FloatType, Generation};
use crate::device::isa::arithmetic::larger_magnitude_f32;
use crate::device::isa::convert::f16_to_f32;
use crate::device::isa::packed::{larger_magnitude_bf16x2, larger_magnitude_f16x2};
use crate::device::unroll::unrolled;
use crate::f32_bits::SIGN;

/// The form of the peaks of one type on one generation.
///
/// | | By integers | By the hardware's larger magnitude |
/// | --- | --- | --- |
/// | f32 | the magnitude's bits | an `f32`, of any sign |
/// | 16-bit | the magnitude in the top 15 bits, with junk below | a pair, of any signs |
#[derive(Clone, Copy)]
pub struct PeakForm {
    kind: FloatType,
    by_hardware: bool,
}

impl PeakForm {
    #[inline(always)]
    pub fn new(generation: Generation, kind: FloatType) -> Self {
        let first = if kind == FloatType::F32 { Generation::Ada } else { Generation::Ampere };
        Self { kind, by_hardware: generation >= first }
    }

    /// Calls `work` with the form as a constant to LLVM, so that the template has one branch for all of
    /// that work, and not one for each merge.
    #[inline(always)]
    fn specialized<T>(self, work: impl Fn(Self) -> T) -> T {
        let with = |kind, by_hardware| work(Self { kind, by_hardware });
        match (self.by_hardware, self.kind) {
            (false, FloatType::F32) => with(FloatType::F32, false),
            // Integers order the magnitudes of both 16-bit types alike.
            (false, _) => with(FloatType::Bf16, false),
            (true, FloatType::F32) => with(FloatType::F32, true),
            (true, FloatType::F16) => with(FloatType::F16, true),
            (true, FloatType::Bf16) => with(FloatType::Bf16, true),
        }
    }

    #[inline(always)]
    pub fn of_octets<const N: usize>(self, octets: &[Octet; N]) -> [u32; N] {
        self.specialized(|form| unrolled(|slot| form.of_octet(octets[slot])))
    }

    #[inline(always)]
    pub fn of_octet(self, Octet { words, .. }: Octet) -> u32 {
        self.merge_all::<4>(unrolled(|pair| match (self.kind, self.by_hardware) {
            (FloatType::F32, true) => self.merge(words[2 * pair], words[2 * pair + 1]),
            (FloatType::F32, false) => {
                self.merge(words[2 * pair] & !SIGN, words[2 * pair + 1] & !SIGN)
            }
            (_, true) => words[pair],
            // Each shift pushes out a sign.
            (_, false) => self.merge(words[pair] << 1, words[pair] << 17),
        }))
    }

    #[inline(always)]
    pub fn merge(self, peak: u32, other: u32) -> u32 {
        match (self.by_hardware, self.kind) {
            // Magnitudes order as their bits do, and unlike `f32::max` this keeps NaN.
            (false, _) => peak.max(other),
            (true, FloatType::F32) => larger_magnitude_f32(peak, other),
            (true, FloatType::F16) => larger_magnitude_f16x2(peak, other),
            (true, FloatType::Bf16) => larger_magnitude_bf16x2(peak, other),
        }
    }

    /// Merges one peak, two or four.
    #[inline(always)]
    pub fn merge_all<const N: usize>(self, peaks: [u32; N]) -> u32 {
        const { assert!(matches!(N, 1 | 2 | 4)) };
        match peaks[..] {
            [a, b] => self.merge(a, b),
            [a, b, c, d] => self.specialized(|form| form.merge(form.merge(a, b), form.merge(c, d))),
            _ => peaks[0],
        }
    }

    /// The bits of a peak's magnitude as an `f32`. A NaN may have any sign.
    #[inline(always)]
    pub fn amax_bits(self, peak: u32) -> u32 {
        let (bf16, f16) = (|top: u32| top & 0x7fff_0000, |top: u32| f16_to_f32((top >> 16) as u16));
        match (self.kind, self.by_hardware) {
            (FloatType::F32, false) => peak,
            (FloatType::F32, true) => peak & !SIGN,
            (FloatType::F16, false) => f16(peak >> 1).to_bits(),
            (FloatType::F16, true) => {
                f16(larger_magnitude_f16x2(peak, peak << 16) & !SIGN).to_bits()
            }
            (FloatType::Bf16, false) => bf16(peak >> 1),
            (FloatType::Bf16, true) => bf16(larger_magnitude_bf16x2(peak, peak << 16)),
        }
    }
}
