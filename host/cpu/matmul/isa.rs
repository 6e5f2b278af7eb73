//! What the product needs of an instruction set, and a way that any processor has.

use fearless_simd::{f32x8, prelude::*, u32x8};
use mxcast_kernels::internal::product::{CHAINS, weight_integer};

/// A word of each of a lap's groups.
pub type Column = [u32; CHAINS];

/// The bits of an [`Isa`]'s floats.
pub type Words<I> = <<I as Isa>::Floats as SimdFloat<<I as Isa>::Simd>>::Bits;

/// An instruction set. A vector has a lane for each chain of one or two rows of weights, so a lane
/// multiplies a whole group, four bytes at a time, and no sum crosses lanes.
///
/// ```text
/// lane     0  1  2  3  4  5  6  7    8  9 10 11 12 13 14 15
/// row      0  0  0  0  0  0  0  0    1  1  1  1  1  1  1  1     (only with AVX-512)
/// group    0  1  2  3  4  5  6  7    0  1  2  3  4  5  6  7     of the lap
/// ```
pub trait Isa: Copy + Send + Sync {
    type Simd: Simd;
    type Floats: SimdFloat<Self::Simd, Element = f32, Bits: SimdInt<Self::Simd, Element = u32>>;

    /// The rows of weights in a vector.
    const ROWS: usize = Self::Floats::LEN / CHAINS;

    fn simd(self) -> Self::Simd;

    /// What is added to each integer of a format with codes of this width, for an instruction that takes
    /// one side as unsigned.
    fn offset(bits: u32) -> i32;

    /// The four words that start at byte `at` of each group, which are `pitch` apart. Vector `i` has
    /// word `i`.
    fn columns(self, rows: [&[u8]; 2], pitch: usize, at: usize) -> [Words<Self>; 4];

    /// Each group's one or two scale bytes.
    fn scale_bytes(self, rows: [&[u8]; 2], per_group: usize) -> Words<Self>;

    /// Turns the code in the low `BITS` of each byte into its integer plus the offset. Higher bits are junk.
    fn integers<const BITS: u32>(self, codes: Words<Self>) -> Words<Self>;

    /// The same column for each row.
    fn repeat(self, column: &Column) -> Words<Self>;

    /// Adds to each lane the products of its bytes. There are four or eight vectors on each side.
    fn dot<const BITS: u32>(
        self,
        sums: Words<Self>,
        weights: &[Words<Self>],
        x: &[Column],
    ) -> Words<Self>;
}

/// [`Isa::integers`] of each byte below `N`.
pub const fn table<const N: usize>(bits: u32, offset: i32) -> [u8; N] {
    let (mut table, mut code) = ([0; N], 0);
    while code < N {
        table[code] = (weight_integer(bits, code as u32) + offset) as u8;
        code += 1;
    }
    table
}

/// For levels with no instruction that multiplies bytes. It works a lane at a time, and leaves the
/// rest to the compiler.
#[derive(Clone, Copy)]
pub struct Portable<S>(pub S);

impl<S: Simd> Isa for Portable<S> {
    type Simd = S;
    type Floats = f32x8<S>;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    fn offset(_: u32) -> i32 {
        0
    }

    #[inline(always)]
    fn columns(self, [row, _]: [&[u8]; 2], pitch: usize, at: usize) -> [u32x8<S>; 4] {
        let word = |byte: usize| u32::from_le(bytemuck::pod_read_unaligned(&row[byte..][..4]));
        [0, 4, 8, 12].map(|byte| u32x8::from_fn(self.0, |group| word(group * pitch + at + byte)))
    }

    #[inline(always)]
    fn scale_bytes(self, [row, _]: [&[u8]; 2], per_group: usize) -> u32x8<S> {
        u32x8::from_fn(self.0, |group| match per_group {
            1 => row[group].into(),
            _ => u16::from_le_bytes([row[2 * group], row[2 * group + 1]]).into(),
        })
    }

    #[inline(always)]
    fn integers<const BITS: u32>(self, codes: u32x8<S>) -> u32x8<S> {
        let table = &const { table::<256>(BITS, 0) };
        let codes: [u8; 32] = bytemuck::cast(*codes);
        u32x8::load_array(self.0, bytemuck::cast(codes.map(|code| table[usize::from(code)])))
    }

    #[inline(always)]
    fn repeat(self, column: &Column) -> u32x8<S> {
        u32x8::load_array_ref(self.0, column)
    }

    #[inline(always)]
    fn dot<const BITS: u32>(self, sums: u32x8<S>, weights: &[u32x8<S>], x: &[Column]) -> u32x8<S> {
        let mut sums = sums.cast_signed();
        for (weights, x) in weights.iter().zip(x) {
            let [w, x] = [*weights, self.repeat(x)].map(|words| {
                let pairs: fearless_simd::i16x16<S> = words.bitcast();
                [(pairs << 8) >> 8, pairs >> 8]
            });
            // No byte of x is -128, so two products fit in 16 bits.
            let pairs: fearless_simd::i32x8<S> = (w[0] * x[0] + w[1] * x[1]).bitcast();
            sums += ((pairs << 16) >> 16) + (pairs >> 16);
        }
        sums.cast_unsigned()
    }
}
