//! What the product needs of an instruction set, and a way that any processor has.
//!
//! A *quad* is 16 bytes, or four lanes, of a vector. Every processor shuffles within quads at little cost, so
//! each quad holds a part of one group of weights.

use fearless_simd::{f32x8, i8x32, i16x16, i32x8, prelude::*, u8x16, u8x32, u16x16, u32x8};
use mxcast_kernels::Format;
use mxcast_kernels::internal::product::{CHAINS, GROUP, weight_integer};

use crate::cpu::bits::MANTISSA_BITS;

/// Two quads.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(32))]
pub struct Column(pub [u32; CHAINS]);

/// A pick that gives a zero byte.
pub const NO_BYTE: u8 = 0x80;

/// What multiplies a sheet of x: integers; or E4M3's significands and their powers of two, in 16 bits, of which one
/// has the sign.
pub type Factors<I> = [<I as Isa>::Words; 2];

/// Sums of products, one to a lane.
#[derive(Clone, Copy)]
pub struct Sums<I: Isa> {
    pub wide: I::Words,
    /// What has been added up in 16 bits since the last [`Isa::settle`].
    pub narrow: I::Halves,
}

impl<I: Isa> Sums<I> {
    #[inline(always)]
    pub fn new(isa: I, start: I::Words) -> Self {
        Self { wide: start, narrow: I::Halves::splat(isa.simd(), 0) }
    }

    /// [`Isa::unzip`].
    #[inline(always)]
    pub fn unzip(isa: I, a: Self, b: Self) -> [Self; 2] {
        let (wide, narrow) =
            (isa.unzip(a.wide, b.wide), isa.unzip(a.narrow.bitcast(), b.narrow.bitcast()));
        [
            Self { wide: wide[0], narrow: narrow[0].bitcast() },
            Self { wide: wide[1], narrow: narrow[1].bitcast() },
        ]
    }

    /// The result counts as having had the dot products of both.
    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        Self { wide: self.wide + other.wide, narrow: self.narrow + other.narrow }
    }
}

/// An instruction set, whose vectors have two quads or four.
pub trait Isa: Copy + Send + Sync {
    type Simd: Simd;
    type Bytes: SimdInt<Self::Simd, Element = u8, ByteVector = Self::Bytes>;
    type Halves: SimdInt<Self::Simd, Element = i16, ByteVector = Self::Bytes>;
    type Words: SimdInt<Self::Simd, Element = u32, ByteVector = Self::Bytes>;
    type Floats: SimdFloat<Self::Simd, Element = f32, Bits = Self::Words>;

    /// The columns in a vector.
    const COLUMNS: usize = Self::Words::LEN / CHAINS;

    /// Whether FP4's products are added up in 16 bits.
    const NARROWS_FP4: bool = false;

    fn simd(self) -> Self::Simd;

    /// What is added to each integer of a format with codes of this width, for an instruction that takes
    /// one side as unsigned.
    fn offset(bits: u32) -> i32;

    /// A vector that has these quads in each column.
    fn join_quads(self, quads: [&[u8; 16]; 2]) -> Self::Words;

    /// As many of the columns as a vector has.
    fn join_columns(self, columns: [u32x8<Self::Simd>; 2]) -> Self::Words;

    /// A vector that has only this column.
    fn repeat(self, column: &Column) -> Self::Words;

    /// Within each quad, the even lanes of `a` and then of `b`; and the odd ones.
    fn unzip(self, a: Self::Words, b: Self::Words) -> [Self::Words; 2];

    /// Within each quad, vector `i` of the result has lane `i` of each of these.
    #[inline(always)]
    fn transposed(self, [a, b, c, d]: [Self::Words; 4]) -> [Self::Words; 4] {
        let (first, last) = (self.unzip(a, b), self.unzip(c, d));
        let (even, odd) = (self.unzip(first[0], last[0]), self.unzip(first[1], last[1]));
        [even[0], odd[0], even[1], odd[1]]
    }

    /// Negates each magnitude whose code has its top bit set. A code of zero must have a magnitude of zero.
    fn with_signs(self, magnitudes: Self::Bytes, codes: Self::Bytes) -> Self::Bytes;

    /// Rounds signed integers.
    fn to_floats(self, integers: Self::Words) -> Self::Floats;

    /// Adds to each lane the products of its bytes. The weights are integers of codes that have `BITS`, plus the
    /// offset. Before they are settled, sums take four calls, or eight after a narrow start.
    fn dot<const BITS: u32>(
        self,
        sums: Sums<Self>,
        weights: Self::Words,
        x: Self::Words,
    ) -> Sums<Self>;

    #[inline(always)]
    fn settle(self, sums: Sums<Self>) -> Self::Words {
        sums.wide
    }

    /// Makes the compiler have this vector in a register by here. Left to itself, it reorders a tile's
    /// sums until they no longer fit in the registers.
    #[inline(always)]
    fn pin(self, words: Self::Words) -> Self::Words {
        words
    }

    /// Adds to each lane the products of its halves.
    fn dot_halves(self, sums: Self::Words, a: Self::Halves, b: Self::Halves) -> Self::Words;

    /// The bytes that the picks name, or [`NO_BYTE`].
    #[inline(always)]
    fn pick(self, bytes: &[u8; 16], picks: &[u8; 32]) -> u32x8<Self::Simd> {
        let bytes = u8x16::load_array_ref(self.simd(), bytes);
        let (first, last) = u8x32::load_array_ref(self.simd(), picks).split();
        bytes.swizzle_dyn_precise(first).combine(bytes.swizzle_dyn_precise(last)).bitcast()
    }

    /// The values, over 2^8, of the E4M3 codes in the high bytes of sixteen halves. NaN may give Inf.
    #[inline(always)]
    fn widen_e4m3(self, halves: u32x8<Self::Simd>) -> [f32x8<Self::Simd>; 2] {
        const SHIFT: u32 = MANTISSA_BITS - Format::E4m3fn.spec().mantissa_bits;
        const EXPONENT: u32 = (127 - 7 - 8) << MANTISSA_BITS;
        let (first, last) = halves.bitcast::<u16x16<_>>().widen();
        let mut values = [f32x8::splat(self.simd(), f32::INFINITY); 2];
        for (values, codes) in values.iter_mut().zip([first >> 8, last >> 8]) {
            let as_if_normal = f32x8::from_bits(((codes & 0x7f) << SHIFT) + EXPONENT);
            // As in `with_subnormals`.
            let min_normal = f32::from_bits(EXPONENT + (1 << MANTISSA_BITS));
            let magnitude = as_if_normal.min(as_if_normal.mul_add(2.0, -min_normal));
            let magnitude = (codes & 0x7f).simd_eq(0x7f).select(*values, magnitude);
            *values = f32x8::from_bits(magnitude.to_bits() | ((codes & 0x80) << 24));
        }
        values
    }

    /// Each byte's entry of a table. It must be below 16.
    #[inline(always)]
    fn look_up(self, table: [u8; 16], indices: Self::Bytes) -> Self::Bytes {
        self.join_quads([&table; 2]).to_bytes().swizzle_dyn_within_blocks(indices)
    }

    /// The integer of the FP4 code in each byte's low nibble, plus the offset.
    #[inline(always)]
    fn fp4_integers(self, codes: Self::Words) -> Self::Words {
        self.look_up(table(4, Self::offset(4)), codes.to_bytes() & 0x0f).bitcast()
    }

    /// For each of a vector's rows, a quad for one half of the group `2 * pair` of its lap, and one for that half of
    /// the next. Codes have 6 or 8 bits, and each gets a byte. Where in the byte FP6's lie is for
    /// [`Self::fp6_integers`] to know: here at the top.
    #[inline(always)]
    fn half_groups(self, bits: u32, [lap, _]: [&[u8]; 2], pair: usize, half: usize) -> Self::Words {
        const { assert!(Self::COLUMNS == 1, "wider vectors have their own shuffle") };
        let group_bytes = GROUP * bits as usize / 8;
        // The second half's quad ends with the group.
        let start = half * (group_bytes - 16);
        let quad = |group: usize| {
            lap[group * group_bytes + start..].first_chunk().expect("the lap has the group")
        };
        let (quads, first) =
            (self.join_quads([quad(2 * pair), quad(2 * pair + 1)]), 4 * half as u8);
        if bits == 8 {
            return quads;
        }
        // Of three bytes, one half takes the first two, whose codes start at bit 0, and the next the last two,
        // whose codes start at bit 4. A product then moves the former there too.
        let picks = [0, 1, 1, 2, 3, 4, 4, 5, 6, 7, 7, 8, 9, 10, 10, 11];
        let pairs: Self::Halves = quads
            .swizzle_dyn_within_blocks(self.join_quads([&picks; 2]).to_bytes() + first)
            .bitcast();
        let pairs = pairs * Self::Words::splat(self.simd(), 0x0001_0010).bitcast::<Self::Halves>();
        (((pairs >> 2) & 0x00fc) | (pairs & !0x03ff)).bitcast()
    }

    /// The integers of the FP6 codes that [`Self::half_groups`] gave, plus the offset.
    #[inline(always)]
    fn fp6_integers(self, codes: Self::Words) -> Self::Words {
        // A magnitude `m` stands for the largest of `m`, `2m - 16` and `4m - 64`.
        let times_four = codes & 0x7c7c_7c7c;
        let (once, times_four) = ((times_four >> 2).to_bytes(), times_four.to_bytes());
        let magnitudes = (once + (once.max(16) - 16)).max(times_four.max(64) - 64);
        (self.with_signs(magnitudes, codes.to_bytes()) + Self::offset(6) as u8).bitcast()
    }

    /// The factors of the even E4M3 codes and of the odd ones; and bytes that are at most 0x7f, and that only for NaN.
    ///
    /// With `e` the exponent's field less one, or zero for a subnormal, a magnitude `m` stands for the integer
    /// `(m - 8e) · 2^e`.
    #[inline(always)]
    fn e4m3_factors(self, codes: Self::Bytes) -> ([Factors<Self>; 2], Self::Bytes) {
        const LOW_BYTES_OF_POWERS: [u8; 16] = [1, 2, 4, 8, 16, 32, 64, 128, 0, 0, 0, 0, 0, 0, 0, 0];
        const EVEN_BYTES_TWICE: [u8; 16] = [0, 0, 2, 2, 4, 4, 6, 6, 8, 8, 10, 10, 12, 12, 14, 14];
        let magnitudes = codes & 0x7f;
        let fields = (magnitudes.max(8) - 8) & 0x78;
        let significands: Self::Halves = self.with_signs(magnitudes - fields, codes).bitcast();
        let exponents = fields.bitcast::<Self::Halves>() >> 3;
        let mut factors =
            [[((significands << 8) >> 8).bitcast(); 2], [(significands >> 8).bitcast(); 2]];
        for (parity, [_, powers]) in factors.iter_mut().enumerate() {
            let picks = self.join_quads([&EVEN_BYTES_TWICE; 2]).to_bytes() + parity as u8;
            // The high byte of 2^e is the low byte of 2^(e xor 8).
            let indices = exponents.swizzle_dyn_within_blocks(picks) ^ 0x0800;
            *powers = self.look_up(LOW_BYTES_OF_POWERS, indices.to_bytes()).bitcast();
        }
        (factors, magnitudes)
    }
}

/// [`std::array::from_fn`] for a constant array of integers.
macro_rules! table_of {
    ($index:ident => $entry:expr) => {{
        let (mut table, mut $index) = ([0; _], 0);
        while $index < table.len() {
            table[$index] = $entry;
            $index += 1;
        }
        table
    }};
}
#[cfg(target_arch = "x86_64")]
pub(super) use table_of;

/// The integer of each code below `N`, plus an offset.
#[inline(always)]
pub const fn table<const N: usize>(bits: u32, offset: i32) -> [u8; N] {
    table_of!(code => (weight_integer(bits, code as u32) + offset) as u8)
}

/// The signed dot products of vectors that have eight lanes.
pub trait Multiplier: Copy + Send + Sync {
    type Simd: Simd;

    fn simd(self) -> Self::Simd;

    fn dot_bytes(
        self,
        sums: i32x8<Self::Simd>,
        a: i8x32<Self::Simd>,
        b: i8x32<Self::Simd>,
    ) -> i32x8<Self::Simd>;

    fn dot_halves(
        self,
        sums: i32x8<Self::Simd>,
        a: i16x16<Self::Simd>,
        b: i16x16<Self::Simd>,
    ) -> i32x8<Self::Simd>;
}

/// For levels with no instruction that multiplies bytes.
#[derive(Clone, Copy)]
pub struct ByShifts<S>(pub S);

impl<S: Simd> Multiplier for ByShifts<S> {
    type Simd = S;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn dot_bytes(self, sums: i32x8<S>, a: i8x32<S>, b: i8x32<S>) -> i32x8<S> {
        let (a, b): (i16x16<S>, i16x16<S>) = (a.bitcast(), b.bitcast());
        // No byte of x is -128, so two products fit in 16 bits.
        let pairs: i32x8<S> = (((a << 8) >> 8) * ((b << 8) >> 8) + (a >> 8) * (b >> 8)).bitcast();
        sums + ((pairs << 16) >> 16) + (pairs >> 16)
    }

    #[inline(always)]
    fn dot_halves(self, sums: i32x8<S>, a: i16x16<S>, b: i16x16<S>) -> i32x8<S> {
        let (a, b): (i32x8<S>, i32x8<S>) = (a.bitcast(), b.bitcast());
        sums + ((a << 16) >> 16) * ((b << 16) >> 16) + (a >> 16) * (b >> 16)
    }
}

/// For processors whose registers hold one quad. A vector is two of them.
#[derive(Clone, Copy)]
pub struct Portable<M>(pub M);

impl<S: Simd, M: Multiplier<Simd = S>> Isa for Portable<M> {
    type Simd = S;
    type Bytes = u8x32<S>;
    type Halves = i16x16<S>;
    type Words = u32x8<S>;
    type Floats = f32x8<S>;

    #[inline(always)]
    fn simd(self) -> S {
        self.0.simd()
    }

    #[inline(always)]
    fn offset(_: u32) -> i32 {
        0
    }

    #[inline(always)]
    fn join_quads(self, [first, last]: [&[u8; 16]; 2]) -> u32x8<S> {
        u8x16::load_array_ref(self.simd(), first)
            .combine(u8x16::load_array_ref(self.simd(), last))
            .bitcast()
    }

    #[inline(always)]
    fn join_columns(self, [column, _]: [u32x8<S>; 2]) -> u32x8<S> {
        column
    }

    #[inline(always)]
    fn repeat(self, column: &Column) -> u32x8<S> {
        u32x8::load_array_ref(self.simd(), &column.0)
    }

    #[inline(always)]
    fn unzip(self, a: u32x8<S>, b: u32x8<S>) -> [u32x8<S>; 2] {
        let (a, b) = (a.split(), b.split());
        [
            a.0.unzip_low(b.0).combine(a.1.unzip_low(b.1)),
            a.0.unzip_high(b.0).combine(a.1.unzip_high(b.1)),
        ]
    }

    #[inline(always)]
    fn with_signs(self, magnitudes: u8x32<S>, codes: u8x32<S>) -> u8x32<S> {
        let negative: u8x32<S> = (codes.bitcast::<i8x32<S>>() >> 7).bitcast();
        (magnitudes ^ negative) - negative
    }

    #[inline(always)]
    fn to_floats(self, integers: u32x8<S>) -> f32x8<S> {
        integers.cast_signed().to_float()
    }

    #[inline(always)]
    fn dot<const BITS: u32>(self, sums: Sums<Self>, weights: u32x8<S>, x: u32x8<S>) -> Sums<Self> {
        Sums {
            wide: self.0.dot_bytes(sums.wide.bitcast(), weights.bitcast(), x.bitcast()).bitcast(),
            ..sums
        }
    }

    #[inline(always)]
    fn dot_halves(self, sums: u32x8<S>, a: i16x16<S>, b: i16x16<S>) -> u32x8<S> {
        self.0.dot_halves(sums.bitcast(), a, b).bitcast()
    }
}
