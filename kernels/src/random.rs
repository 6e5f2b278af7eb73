//! The random words of seeded stochastic rounding.

/// A stream of random words, and a position in it.
///
/// A word depends only on the seed and its position, so a result does not depend on the device, on
/// the thread count, or on how a tensor is cut into pieces. Positions wrap at 2^64.
///
/// ```
/// use mxcast_kernels::Seed;
///
/// let seed = Seed::new(42);
/// assert_eq!(seed.skip(1000).word(5), seed.word(1005));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Seed {
    key: u64,
    offset: u64,
}

impl Seed {
    /// The start of a stream.
    #[inline]
    pub const fn new(seed: u64) -> Self {
        Self { key: seed, offset: 0 }
    }

    /// The start of a stream that a generator chooses.
    #[cfg(feature = "rand")]
    pub fn from_rng(rng: &mut (impl rand_core::Rng + ?Sized)) -> Self {
        Self::new(rng.next_u64())
    }

    /// This stream, `elements` words later: for the next tensor, or the next piece of one.
    #[inline]
    #[must_use]
    pub const fn skip(self, elements: u64) -> Self {
        Self { offset: self.offset.wrapping_add(elements), ..self }
    }

    /// The number that names the stream.
    #[inline]
    pub const fn key(self) -> u64 {
        self.key
    }

    /// The position in the stream.
    #[inline]
    pub const fn offset(self) -> u64 {
        self.offset
    }

    /// The word for element `index`. Only its high half is random; its low half is `0x8000`.
    #[inline]
    pub const fn word(self, index: u64) -> u32 {
        let position = self.offset.wrapping_add(index);
        let [a, b, c, d] = self.halves(index);
        let pair = match position % 8 / 2 {
            0 => a,
            1 => b,
            2 => c,
            _ => d,
        };
        pair >> (position % 2 * 16) << 16 | 0x8000
    }

    /// The random halves of the eight aligned positions among which element `index` falls.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn halves(self, index: u64) -> [u32; 4] {
        philox(self.key, self.offset.wrapping_add(index) / 8)
    }
}

/// Philox4x32-10 (Salmon et al., 2011), with the high half of the counter zero.
#[inline(always)]
const fn philox(key: u64, counter: u64) -> [u32; 4] {
    let mut state = [counter as u32, (counter >> 32) as u32, 0, 0];
    let mut round = 0;
    while round < 10 {
        let key_low = (key as u32).wrapping_add(0x9e37_79b9_u32.wrapping_mul(round));
        let key_high = ((key >> 32) as u32).wrapping_add(0xbb67_ae85_u32.wrapping_mul(round));
        let (first, second) = (state[0] as u64 * 0xd251_1f53, state[2] as u64 * 0xcd9e_8d57);
        state = [
            (second >> 32) as u32 ^ state[1] ^ key_low,
            second as u32,
            (first >> 32) as u32 ^ state[3] ^ key_high,
            first as u32,
        ];
        round += 1;
    }
    state
}
