//! Eight neighbouring values, in registers.

use crate::abi::FloatType;
use crate::device::isa::arithmetic::join_halves;
use crate::device::isa::convert::f16_to_f32;
use crate::device::unroll::{OCTET, unrolled};

/// Eight values as they lie in memory. Those of a 16-bit type fill the first four words, and stay
/// packed until they are scaled, to save registers.
///
/// ```text
/// word      0       1       2       3      4    5    6    7
/// f32      v0      v1      v2      v3     v4   v5   v6   v7
/// 16-bit  v1:v0   v3:v2   v5:v4   v7:v6    (high half : low half)
/// ```
#[derive(Clone, Copy, Default)]
pub struct Octet {
    pub kind: FloatType,
    pub words: [u32; OCTET],
}

/// Eight 16-bit values, two to a word.
pub type Pairs = [u32; OCTET / 2];

impl Octet {
    #[inline(always)]
    pub fn of_f32(values: [f32; OCTET]) -> Self {
        Self { kind: FloatType::F32, words: values.map(f32::to_bits) }
    }

    #[inline(always)]
    pub fn of_pairs(kind: FloatType, [a, b, c, d]: Pairs) -> Self {
        Self { kind, words: [a, b, c, d, 0, 0, 0, 0] }
    }

    /// The values of a 16-bit type.
    #[inline(always)]
    pub fn pairs(self) -> Pairs {
        unrolled(|pair| self.words[pair])
    }

    #[inline(always)]
    pub fn widen(self) -> [f32; OCTET] {
        match self.kind {
            FloatType::F32 => self.words.map(f32::from_bits),
            FloatType::F16 => widen_f16(self.pairs()),
            FloatType::Bf16 => widen_bf16(self.pairs()),
        }
    }
}

#[inline(always)]
pub fn widen_f16(pairs: Pairs) -> [f32; OCTET] {
    unrolled(|index| f16_to_f32((pairs[index / 2] >> (index % 2 * 16)) as u16))
}

#[inline(always)]
pub fn widen_bf16(pairs: Pairs) -> [f32; OCTET] {
    unrolled(|index| {
        let pair = pairs[index / 2];
        f32::from_bits(if index % 2 == 0 { pair << 16 } else { pair & 0xffff_0000 })
    })
}

/// A constant that bf16 holds exactly, in both halves.
#[inline(always)]
pub const fn constant_bf16x2(value: f32) -> u32 {
    (value.to_bits() >> 16) * 0x0001_0001
}

/// [`constant_bf16x2`] for a value known only at run time.
#[inline(always)]
pub fn splat_bf16x2(value: f32) -> u32 {
    let high = (value.to_bits() >> 16) as u16;
    join_halves(high, high)
}
