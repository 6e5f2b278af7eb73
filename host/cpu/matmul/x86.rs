//! The product's instructions in AVX2, and in AVX-512 with VNNI. Both take the weights as unsigned.

use std::arch::x86_64::*;

use bytemuck::{cast, pod_read_unaligned};
use fearless_simd::{Avx2, Avx512, f32x8, f32x16, prelude::*, u32x8, u32x16};

use super::isa::{Column, Isa, table};

/// The least offset that leaves no integer negative.
const fn unsigned_offset(bits: u32) -> i32 {
    match bits {
        4 => 12,
        6 => 60,
        _ => 128,
    }
}

#[inline(always)]
fn read<T: bytemuck::Pod>(bytes: &[u8], at: usize) -> T {
    pod_read_unaligned(&bytes[at..at + size_of::<T>()])
}

/// Transposes the 4x4 words that four vectors have in each 16 bytes.
macro_rules! transposed {
    ($vectors:expr, $low32:ident, $high32:ident, $low64:ident, $high64:ident) => {{
        let [a, b, c, d] = $vectors;
        let (ab, cd) = ([$low32(a, b), $high32(a, b)], [$low32(c, d), $high32(c, d)]);
        [$low64(ab[0], cd[0]), $high64(ab[0], cd[0]), $low64(ab[1], cd[1]), $high64(ab[1], cd[1])]
    }};
}

/// Groups `first` and `first + 4`, which the transposition leaves in lanes of those numbers.
#[inline(always)]
fn two_groups(row: &[u8], pitch: usize, at: usize, first: usize) -> [__m128i; 2] {
    [read(row, first * pitch + at), read(row, (first + 4) * pitch + at)]
}

impl Isa for Avx2 {
    type Simd = Self;
    type Floats = f32x8<Self>;

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    /// With an offset, two products of MXINT8's would saturate the 16 bits that hold them.
    fn offset(bits: u32) -> i32 {
        if bits == 8 { 0 } else { unsigned_offset(bits) }
    }

    #[inline(always)]
    fn columns(self, [row, _]: [&[u8]; 2], pitch: usize, at: usize) -> [u32x8<Self>; 4] {
        // SAFETY: `self` proves that the CPU has these instructions, and they touch no memory.
        let [a, b, c, d] = unsafe {
            let mut pairs = [_mm256_setzero_si256(); 4];
            for (first, pair) in pairs.iter_mut().enumerate() {
                let [low, high] = two_groups(row, pitch, at, first);
                *pair = _mm256_set_m128i(high, low);
            }
            transposed!(
                pairs,
                _mm256_unpacklo_epi32,
                _mm256_unpackhi_epi32,
                _mm256_unpacklo_epi64,
                _mm256_unpackhi_epi64
            )
        };
        [a.simd_into(self), b.simd_into(self), c.simd_into(self), d.simd_into(self)]
    }

    #[inline(always)]
    fn scale_bytes(self, [row, _]: [&[u8]; 2], per_group: usize) -> u32x8<Self> {
        // SAFETY: `self` proves that the CPU has these instructions, and they touch no memory.
        unsafe {
            match per_group {
                1 => _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read(row, 0))),
                _ => _mm256_cvtepu16_epi32(read(row, 0)),
            }
        }
        .simd_into(self)
    }

    #[inline(always)]
    fn integers<const BITS: u32>(self, codes: u32x8<Self>) -> u32x8<Self> {
        // SAFETY: `self` proves that the CPU has these instructions, and they touch no memory.
        unsafe {
            let nibbles = (codes & 0x0f0f_0f0f).into();
            match BITS {
                4 => _mm256_shuffle_epi8(cast(const { table::<32>(4, 12) }), nibbles),
                6 => {
                    // A shuffle picks from 16 bytes, and a blend by a byte's top bit picks between two.
                    let tables: [__m128i; 4] = cast(const { table::<64>(6, 60) });
                    let mut picked = [nibbles; 4];
                    for (picked, table) in picked.iter_mut().zip(tables) {
                        *picked = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(table), nibbles);
                    }
                    let (fifth_bit, sign) = ((codes << 3).into(), (codes << 2).into());
                    let positive = _mm256_blendv_epi8(picked[0], picked[1], fifth_bit);
                    let negative = _mm256_blendv_epi8(picked[2], picked[3], fifth_bit);
                    _mm256_blendv_epi8(positive, negative, sign)
                }
                _ => codes.into(),
            }
        }
        .simd_into(self)
    }

    #[inline(always)]
    fn repeat(self, column: &Column) -> u32x8<Self> {
        u32x8::load_array_ref(self, column)
    }

    #[inline(always)]
    fn dot<const BITS: u32>(
        self,
        sums: u32x8<Self>,
        weights: &[u32x8<Self>],
        x: &[Column],
    ) -> u32x8<Self> {
        // Two products of FP4's are within ±2 · 24 · 127, so 16 bits hold four such sums.
        let together = if BITS == 4 { 4 } else { 1 };
        // SAFETY: `self` proves that the CPU has these instructions, and they touch no memory.
        unsafe {
            let (mut sums, mut pairs) = (sums.into(), _mm256_setzero_si256());
            for (index, (&weights, &x)) in weights.iter().zip(x).enumerate() {
                let (weights, x) = (weights.into(), cast(x));
                let products = match BITS {
                    8 => {
                        _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(x, weights))
                    }
                    _ => _mm256_maddubs_epi16(weights, x),
                };
                pairs = _mm256_add_epi16(pairs, products);
                if index % together == together - 1 {
                    sums = _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
                    pairs = _mm256_setzero_si256();
                }
            }
            sums
        }
        .simd_into(self)
    }
}

impl Isa for Avx512 {
    type Simd = Self;
    type Floats = f32x16<Self>;

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    fn offset(bits: u32) -> i32 {
        unsigned_offset(bits)
    }

    #[inline(always)]
    fn columns(self, rows: [&[u8]; 2], pitch: usize, at: usize) -> [u32x16<Self>; 4] {
        // SAFETY: `self` proves that the CPU has these instructions, and they touch no memory.
        let [a, b, c, d] = unsafe {
            let mut vectors = [_mm512_setzero_si512(); 4];
            if pitch == 16 {
                // A row is two whole vectors. Each pick takes two of its columns, one to a half.
                const PICKS: [[u32; 16]; 2] = [
                    [0, 4, 8, 12, 16, 20, 24, 28, 1, 5, 9, 13, 17, 21, 25, 29],
                    [2, 6, 10, 14, 18, 22, 26, 30, 3, 7, 11, 15, 19, 23, 27, 31],
                ];
                for (pair, pick) in vectors.as_chunks_mut().0.iter_mut().zip(PICKS) {
                    let [upper, lower] = rows;
                    let upper =
                        _mm512_permutex2var_epi32(read(upper, 0), cast(pick), read(upper, 64));
                    let lower =
                        _mm512_permutex2var_epi32(read(lower, 0), cast(pick), read(lower, 64));
                    *pair = [
                        _mm512_shuffle_i64x2::<0x44>(upper, lower),
                        _mm512_shuffle_i64x2::<0xee>(upper, lower),
                    ];
                }
                vectors
            } else {
                for (first, vector) in vectors.iter_mut().enumerate() {
                    let [a, b] = two_groups(rows[0], pitch, at, first);
                    let [c, d] = two_groups(rows[1], pitch, at, first);
                    let upper = _mm512_castsi256_si512(_mm256_set_m128i(b, a));
                    *vector = _mm512_inserti64x4::<1>(upper, _mm256_set_m128i(d, c));
                }
                transposed!(
                    vectors,
                    _mm512_unpacklo_epi32,
                    _mm512_unpackhi_epi32,
                    _mm512_unpacklo_epi64,
                    _mm512_unpackhi_epi64
                )
            }
        };
        [a.simd_into(self), b.simd_into(self), c.simd_into(self), d.simd_into(self)]
    }

    #[inline(always)]
    fn scale_bytes(self, [upper, lower]: [&[u8]; 2], per_group: usize) -> u32x16<Self> {
        // SAFETY: `self` proves that the CPU has these instructions, and they touch no memory.
        unsafe {
            match per_group {
                1 => _mm512_cvtepu8_epi32(_mm_set_epi64x(read(lower, 0), read(upper, 0))),
                _ => _mm512_cvtepu16_epi32(_mm256_set_m128i(read(lower, 0), read(upper, 0))),
            }
        }
        .simd_into(self)
    }

    #[inline(always)]
    fn integers<const BITS: u32>(self, codes: u32x16<Self>) -> u32x16<Self> {
        if BITS == 8 {
            return codes ^ 0x8080_8080;
        }
        let table = cast(const { table::<64>(BITS, unsigned_offset(BITS)) });
        // SAFETY: `self` proves that the CPU has this instruction, and it touches no memory.
        unsafe { _mm512_permutexvar_epi8(codes.into(), table) }.simd_into(self)
    }

    #[inline(always)]
    fn repeat(self, column: &Column) -> u32x16<Self> {
        // SAFETY: `self` proves that the CPU has this instruction, and it touches no memory.
        unsafe { _mm512_broadcast_i64x4(cast(*column)) }.simd_into(self)
    }

    #[inline(always)]
    fn dot<const BITS: u32>(
        self,
        mut sums: u32x16<Self>,
        weights: &[u32x16<Self>],
        x: &[Column],
    ) -> u32x16<Self> {
        for (&weights, x) in weights.iter().zip(x) {
            // SAFETY: `self` proves that the CPU has this instruction, and it touches no memory.
            sums =
                unsafe { _mm512_dpbusd_epi32(sums.into(), weights.into(), self.repeat(x).into()) }
                    .simd_into(self);
        }
        sums
    }
}
