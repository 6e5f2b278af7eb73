//! Decoding NVFP4 to a 16-bit type. A block has only eight magnitudes, so looking them up takes
//! fewer instructions than multiplying each element. It needs Ampere.

use super::narrow;
use crate::Format;
use crate::abi::FloatType;
use crate::device::isa::arithmetic::permute;
use crate::device::unroll::unrolled;

/// The values of one block's magnitudes, split so that one `prmt` can pick from all eight.
///
/// ```text
/// word    0                1                2                 3
///         low bytes, 0-3   low bytes, 4-7   high bytes, 0-3   high bytes, 4-7
/// ```
#[derive(Clone, Copy, Default)]
pub struct Fp4Table(pub [u32; 4]);

/// Selectors that take turns between two words: from their low halves, and from their high ones.
const INTERLEAVE: [u32; 2] = [0x5140, 0x7362];

impl Fp4Table {
    pub fn new(kind: FloatType, step: f32) -> Self {
        let values = unrolled(|code| Format::E2m1.spec().finite_value(code as u32) * step);
        let pairs = narrow::pairs(kind, values);
        Self(unrolled(|word| {
            permute(pairs[word % 2 * 2], pairs[word % 2 * 2 + 1], [0x6420, 0x7531][word / 2])
        }))
    }

    /// The values of eight packed codes.
    pub fn look_up(self, kind: FloatType, codes: u32) -> [u32; 4] {
        let Self([low, low_rest, high, high_rest]) = self;
        let fours: [(u32, u32); 2] = unrolled(|four| {
            // A magnitude is a selector. An even code's sign is a byte's top bit once it is moved up.
            let magnitudes = (codes & 0x7777_7777) >> (16 * four);
            let signs = permute(codes << 4, codes, INTERLEAVE[four]) & 0x8080_8080;
            (permute(low, low_rest, magnitudes), permute(high, high_rest, magnitudes) ^ signs)
        });
        let pairs = unrolled(|pair| {
            let (lows, highs) = fours[pair / 2];
            permute(lows, highs, INTERLEAVE[pair % 2])
        });
        narrow::canonical_pairs(kind, pairs)
    }
}
