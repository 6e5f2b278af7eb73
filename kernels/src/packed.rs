//! Groups of codes in whole words, for the authors of kernels.

use core::fmt;
use core::marker::PhantomData;

use crate::encoder::Encoder;
use crate::number::Narrow;
use crate::{Codec, Overflow, Rounding, Scale, Seed, Wide, arithmetic, portable};

/// Eight codes of e2m1, int4 or uint4, in four bytes.
pub type Fp4x8<F> = Packed<F, 8, 1>;
/// Thirty-two codes of e2m3 or e3m2, in 24 bytes.
pub type Fp6x32<F> = Packed<F, 32, 6>;
/// Four codes of any 8-bit format, in four bytes.
pub type Fp8x4<F> = Packed<F, 4, 1>;

/// `N` codes of the format `F` in `WORDS` words. Code `i` of width `w` takes bits `w * i ..` of the
/// little-endian stream. A format of the wrong width does not compile.
///
/// ```
/// use mxcast_kernels::number::E2m3;
/// use mxcast_kernels::{Fp6x32, Overflow, Scale};
///
/// // 1.0625 lies halfway between two codes, so each element's word decides.
/// let random = std::array::from_fn(|i| if i < 16 { 0 } else { u32::MAX });
/// let packed = Fp6x32::<E2m3>::encode_stochastic([1.0625_f32; 32], Scale::ONE, Overflow::Saturate, random);
/// assert_eq!(packed.decode::<f32>(Scale::ONE)[15..17], [1.0, 1.125]);
/// ```
///
/// ```compile_fail
/// let _ = mxcast_kernels::Fp4x8::<mxcast_kernels::number::E5m2>::from_words([0]);
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Packed<F, const N: usize, const WORDS: usize>([u32; WORDS], PhantomData<F>);

/// Runs a statement for each index below `N`, which is at most 32. A loop would index its arrays at
/// run time, and on a GPU that moves them to local memory. The test is `const`, so that the other copies
/// never reach LLVM.
macro_rules! for_each_index {
    ($index:ident < $n:expr, $body:block) => {
        for_each_index!(@ $index, $n, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
    };
    (@ $index:ident, $n:expr, $body:block, $($value:literal)+) => {$(
        if const { $value < $n } {
            let $index: usize = $value;
            $body
        }
    )+};
}
pub(crate) use for_each_index;

impl<F: Narrow, const N: usize, const WORDS: usize> Packed<F, N, WORDS> {
    const BITS: usize = {
        let bits = F::FORMAT.bits() as usize;
        assert!(
            bits <= 8 && N <= 32 && bits * N == 32 * WORDS,
            "the format has the wrong width for this group"
        );
        bits
    };

    /// Takes packed words. On a little-endian machine they lie in memory as the stream does.
    #[inline(always)]
    pub const fn from_words(words: [u32; WORDS]) -> Self {
        let _ = Self::BITS;
        Self(words, PhantomData)
    }

    /// The packed words.
    #[inline(always)]
    pub const fn to_words(self) -> [u32; WORDS] {
        self.0
    }

    /// Packs codes that are one to a byte. Bits above the format's width are ignored.
    #[inline(always)]
    pub fn from_codes(codes: [u8; N]) -> Self {
        let mut exact = [0; N];
        for_each_index!(index < N, {
            exact[index] = u32::from(codes[index]) & ((1 << Self::BITS) - 1);
        });
        Self::from_exact_codes(exact)
    }

    /// Packs codes that have no bits above the format's width.
    #[inline(always)]
    pub(crate) fn from_exact_codes(codes: [u32; N]) -> Self {
        let mut words = [0; WORDS];
        for_each_index!(index < N, {
            let (code, start) = (codes[index], index * Self::BITS);
            words[start / 32] |= code << (start % 32);
            if start % 32 + Self::BITS > 32 {
                words[start / 32 + 1] |= code >> (32 - start % 32);
            }
        });
        Self::from_words(words)
    }

    /// These codes, or zeros if their scale `is_nan`.
    #[inline(always)]
    pub(crate) fn unless(mut self, is_nan: bool) -> Self {
        for_each_index!(index < WORDS, {
            self.0[index] = core::hint::select_unpredictable(is_nan, 0, self.0[index]);
        });
        self
    }

    /// The codes, one to a byte.
    #[inline(always)]
    pub fn codes(self) -> [u8; N] {
        let mut codes = [0; N];
        for_each_index!(index < N, {
            let (start, last) = (index * Self::BITS, (index + 1) * Self::BITS - 1);
            let words = u64::from(self.0[start / 32]) | u64::from(self.0[last / 32]) << 32;
            codes[index] = (words >> (start % 32) & ((1 << Self::BITS) - 1)) as u8;
        });
        codes
    }

    /// Encodes each value over `scale`, to nearest even.
    #[inline(always)]
    pub fn encode<T: Wide>(values: [T; N], scale: Scale, overflow: Overflow) -> Self {
        if !F::FORMAT.spec().is_element() {
            return Self::encode_with(
                values,
                Codec { format: F::FORMAT, scale, overflow, rounding: Rounding::NearestEven },
                [0; N],
            );
        }
        arithmetic::nearest(values, scale, overflow)
    }

    /// Encodes each value over `scale` with its own random word, as [`Codec::encode_stochastic`] does.
    #[inline(always)]
    pub fn encode_stochastic<T: Wide>(
        values: [T; N],
        scale: Scale,
        overflow: Overflow,
        random: [u32; N],
    ) -> Self {
        let rounding = Rounding::Stochastic(Seed::new(0));
        Self::encode_with(values, Codec { format: F::FORMAT, scale, overflow, rounding }, random)
    }

    #[inline(always)]
    fn encode_with<T: Wide>(values: [T; N], codec: Codec, random: [u32; N]) -> Self {
        let (encoder, mut codes) = (Encoder::new(codec), [0; N]);
        for_each_index!(index < N, {
            codes[index] =
                encoder.encode(portable::widen(values[index]).to_bits(), random[index]) as u8;
        });
        Self::from_codes(codes)
    }

    /// Decodes each code times `scale`, to nearest even. Overflow gives Inf.
    #[inline(always)]
    pub fn decode<T: Wide>(self, scale: Scale) -> [T; N] {
        arithmetic::decode(self, scale)
    }
}

impl<F: Narrow, const N: usize, const WORDS: usize> fmt::Debug for Packed<F, N, WORDS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", F::FORMAT, self.decode::<f32>(Scale::ONE))
    }
}

// SAFETY: this is a transparent wrapper of words, and any bits are valid codes.
#[cfg(feature = "bytemuck")]
unsafe impl<F: Narrow, const N: usize, const WORDS: usize> bytemuck::Zeroable
    for Packed<F, N, WORDS>
{
}
// SAFETY: as for `Zeroable`.
#[cfg(feature = "bytemuck")]
unsafe impl<F: Narrow, const N: usize, const WORDS: usize> bytemuck::Pod for Packed<F, N, WORDS> {}
