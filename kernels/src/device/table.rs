//! Decoding NVFP4 to a 16-bit type. A block has only eight magnitudes, so looking them up takes
//! fewer instructions than multiplying each element.

use super::sm90::{canonical_pair, narrow_pair};
use super::wide::Wide;
use super::{decode, ptx, unrolled};
use crate::Format;

/// The low bytes of the magnitudes' values, and then their high bytes.
#[derive(Clone, Copy)]
pub struct Table([u32; 4]);

/// Selectors that take turns between two words: from their low halves, and from their high ones.
const INTERLEAVE: [u32; 2] = [0x5140, 0x7362];

impl Table {
    pub fn new<W: Wide>(step: f32) -> Self {
        let value = |code: usize| decode::value(Format::E2m1.spec(), 0x7654_3210, code) * step;
        let pairs: [u32; 4] =
            unrolled(|pair| narrow_pair::<W>(value(2 * pair), value(2 * pair + 1)));
        Self(unrolled(|word| {
            ptx::permute(pairs[word % 2 * 2], pairs[word % 2 * 2 + 1], [0x6420, 0x7531][word / 2])
        }))
    }

    /// # Safety
    /// The whole warp must call this.
    pub unsafe fn of_lane(self, lane: u32, width: u32) -> Self {
        // SAFETY: by the caller's promise.
        Self(self.0.map(|word| unsafe { ptx::from_lane(word, lane, width) }))
    }

    /// The values of eight packed codes.
    pub fn look_up<W: Wide>(self, codes: u32) -> [u32; 4] {
        let Self([low, low_rest, high, high_rest]) = self;
        let quads: [(u32, u32); 2] = unrolled(|quad| {
            // A magnitude is a selector. An even code's sign is a byte's top bit once it is moved up.
            let magnitudes = (codes & 0x7777_7777) >> (16 * quad);
            let signs = ptx::permute(codes << 4, codes, INTERLEAVE[quad]) & 0x8080_8080;
            (
                ptx::permute(low, low_rest, magnitudes),
                ptx::permute(high, high_rest, magnitudes) ^ signs,
            )
        });
        unrolled(|pair| {
            let (lows, highs) = quads[pair / 2];
            canonical_pair::<W>(ptx::permute(lows, highs, INTERLEAVE[pair % 2]))
        })
    }
}
