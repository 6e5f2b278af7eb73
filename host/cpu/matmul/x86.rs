//! The product's instructions in AVX2, and in AVX-512 with VNNI. Both take the weights as unsigned.

use std::arch::x86_64::*;

use bytemuck::cast;
use fearless_simd::{
    Avx2, Avx512, f32x8, f32x16, i16x16, i16x32, prelude::*, u8x32, u8x64, u32x8, u32x16,
};
use mxcast_kernels::internal::product::{CHAINS, GROUP};

use super::isa::{Column, Factors, Isa, Sums, table, table_of};

/// The least offset that leaves no integer negative.
const fn unsigned_offset(bits: u32) -> i32 {
    match bits {
        4 => 12,
        6 => 60,
        _ => 128,
    }
}

/// Evaluates intrinsics that touch no memory, as a vector of the level that `$proof` shows the CPU to have.
macro_rules! vector {
    ($proof:ident, $intrinsics:expr) => {
        // SAFETY: the proof is of a level that has these instructions, and they touch no memory.
        unsafe { $intrinsics }.simd_into($proof)
    };
}

/// Defines [`Isa::pin`] for a level. Only a function that enables the feature may name its registers.
macro_rules! pin_method {
    ($feature:literal, $type:ty, $class:ident) => {
        #[inline(always)]
        fn pin(self, words: Self::Words) -> Self::Words {
            #[target_feature(enable = $feature)]
            #[inline]
            fn in_register(mut vector: $type) -> $type {
                // SAFETY: this is no instruction at all.
                unsafe { std::arch::asm!("/* {} */", inout($class) vector, options(nomem, nostack, preserves_flags)) };
                vector
            }
            vector!(self, in_register(words.into()))
        }
    };
}

/// What both levels do to one row's scales, which fill only a column.
macro_rules! scale_methods {
    () => {
        #[inline(always)]
        fn pick(self, bytes: &[u8; 16], picks: &[u8; 32]) -> u32x8<Self> {
            vector!(
                self,
                _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(cast(*bytes)), cast(*picks))
            )
        }

        /// With its fields in an f16's, a code reads as its value over 2^8. Adding one to a magnitude carries
        /// into the exponent's top bit only from NaN's, and setting that bit makes an f16 NaN.
        #[inline(always)]
        fn widen_e4m3(self, halves: u32x8<Self>) -> [f32x8<Self>; 2] {
            let fields = (halves.bitcast::<i16x16<Self>>() >> 1) & !0x4000;
            let (first, last) = (fields | ((fields + 0x0080) & 0x4000)).split();
            [
                vector!(self, _mm256_cvtph_ps(first.into())),
                vector!(self, _mm256_cvtph_ps(last.into())),
            ]
        }
    };
}

impl Isa for Avx2 {
    type Simd = Self;
    type Bytes = u8x32<Self>;
    type Halves = i16x16<Self>;
    type Words = u32x8<Self>;
    type Floats = f32x8<Self>;

    const NARROWS_FP4: bool = true;

    pin_method!("avx", __m256i, ymm_reg);
    scale_methods!();

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    /// With an offset, two products of MXINT8's would saturate the 16 bits that hold them.
    #[inline(always)]
    fn offset(bits: u32) -> i32 {
        if bits == 8 { 0 } else { unsigned_offset(bits) }
    }

    #[inline(always)]
    fn join_quads(self, [first, last]: [&[u8; 16]; 2]) -> u32x8<Self> {
        vector!(self, _mm256_set_m128i(cast(*last), cast(*first)))
    }

    #[inline(always)]
    fn join_columns(self, [column, _]: [u32x8<Self>; 2]) -> u32x8<Self> {
        column
    }

    #[inline(always)]
    fn repeat(self, column: &Column) -> u32x8<Self> {
        u32x8::load_array_ref(self, &column.0)
    }

    #[inline(always)]
    fn unzip(self, a: u32x8<Self>, b: u32x8<Self>) -> [u32x8<Self>; 2] {
        let (a, b) = (f32x8::from_bits(a).into(), f32x8::from_bits(b).into());
        let even: f32x8<Self> = vector!(self, _mm256_shuffle_ps::<0x88>(a, b));
        let odd: f32x8<Self> = vector!(self, _mm256_shuffle_ps::<0xdd>(a, b));
        [even.to_bits(), odd.to_bits()]
    }

    #[inline(always)]
    fn with_signs(self, magnitudes: u8x32<Self>, codes: u8x32<Self>) -> u8x32<Self> {
        vector!(self, _mm256_sign_epi8(magnitudes.into(), codes.into()))
    }

    #[inline(always)]
    fn to_floats(self, integers: u32x8<Self>) -> f32x8<Self> {
        integers.cast_signed().to_float()
    }

    #[inline(always)]
    fn dot<const BITS: u32>(
        self,
        sums: Sums<Self>,
        weights: u32x8<Self>,
        x: u32x8<Self>,
    ) -> Sums<Self> {
        let (weights, x) = (weights.into(), x.into());
        let pairs: i16x16<Self> = match BITS {
            8 => vector!(
                self,
                _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(x, weights))
            ),
            _ => vector!(self, _mm256_maddubs_epi16(weights, x)),
        };
        match BITS {
            // Two products of FP4's are within ±2 · 24 · 127, so 16 bits hold four such sums.
            4 => Sums { narrow: self.pin((sums.narrow + pairs).bitcast()).bitcast(), ..sums },
            _ => Sums { wide: self.pin(self.settle(Sums { narrow: pairs, ..sums })), ..sums },
        }
    }

    #[inline(always)]
    fn settle(self, sums: Sums<Self>) -> u32x8<Self> {
        self.dot_halves(sums.wide, sums.narrow, i16x16::splat(self, 1))
    }

    #[inline(always)]
    fn dot_halves(self, sums: u32x8<Self>, a: i16x16<Self>, b: i16x16<Self>) -> u32x8<Self> {
        vector!(self, _mm256_add_epi32(sums.into(), _mm256_madd_epi16(a.into(), b.into())))
    }
}

impl Isa for Avx512 {
    type Simd = Self;
    type Bytes = u8x64<Self>;
    type Halves = i16x32<Self>;
    type Words = u32x16<Self>;
    type Floats = f32x16<Self>;

    pin_method!("avx512f", __m512i, zmm_reg);
    scale_methods!();

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    #[inline(always)]
    fn offset(bits: u32) -> i32 {
        unsigned_offset(bits)
    }

    #[inline(always)]
    fn join_quads(self, [first, last]: [&[u8; 16]; 2]) -> u32x16<Self> {
        self.join_columns([vector!(self, _mm256_set_m128i(cast(*last), cast(*first))); 2])
    }

    #[inline(always)]
    fn join_columns(self, [first, last]: [u32x8<Self>; 2]) -> u32x16<Self> {
        first.combine(last)
    }

    #[inline(always)]
    fn repeat(self, column: &Column) -> u32x16<Self> {
        vector!(self, _mm512_broadcast_i64x4(cast(column.0)))
    }

    #[inline(always)]
    fn unzip(self, a: u32x16<Self>, b: u32x16<Self>) -> [u32x16<Self>; 2] {
        let (a, b) = (f32x16::from_bits(a).into(), f32x16::from_bits(b).into());
        let even: f32x16<Self> = vector!(self, _mm512_shuffle_ps::<0x88>(a, b));
        let odd: f32x16<Self> = vector!(self, _mm512_shuffle_ps::<0xdd>(a, b));
        [even.to_bits(), odd.to_bits()]
    }

    #[inline(always)]
    fn with_signs(self, magnitudes: u8x64<Self>, codes: u8x64<Self>) -> u8x64<Self> {
        let (magnitudes, codes) = (magnitudes.into(), codes.into());
        vector!(
            self,
            _mm512_mask_sub_epi8(
                magnitudes,
                _mm512_movepi8_mask(codes),
                _mm512_setzero_si512(),
                magnitudes
            )
        )
    }

    #[inline(always)]
    fn to_floats(self, integers: u32x16<Self>) -> f32x16<Self> {
        integers.cast_signed().to_float()
    }

    #[inline(always)]
    fn dot<const BITS: u32>(
        self,
        sums: Sums<Self>,
        weights: u32x16<Self>,
        x: u32x16<Self>,
    ) -> Sums<Self> {
        Sums {
            wide: vector!(self, _mm512_dpbusd_epi32(sums.wide.into(), weights.into(), x.into())),
            ..sums
        }
    }

    #[inline(always)]
    fn dot_halves(self, sums: u32x16<Self>, a: i16x32<Self>, b: i16x32<Self>) -> u32x16<Self> {
        vector!(self, _mm512_dpwssd_epi32(sums.into(), a.into(), b.into()))
    }

    /// The look-up takes six bits, so the table repeats.
    #[inline(always)]
    fn fp4_integers(self, codes: u32x16<Self>) -> u32x16<Self> {
        vector!(
            self,
            _mm512_permutexvar_epi8(
                codes.into(),
                cast(const { table::<64>(4, unsigned_offset(4)) })
            )
        )
    }

    /// One shuffle serves both rows. For FP6 it gives each eight bytes six of codes, and then each byte takes the bits
    /// that start at its own code.
    #[inline(always)]
    fn half_groups(
        self,
        bits: u32,
        [upper, lower]: [&[u8]; 2],
        pair: usize,
        half: usize,
    ) -> u32x16<Self> {
        const FIRST_HALVES: [u8; 64] = table_of!(byte => {
            let (row, group, eight) = (byte / 32, byte / 16 % 2, byte / 8 % 2);
            (64 * row + 24 * group + 6 * eight + byte % 8 % 6) as u8
        });
        let pair_bytes = 2 * GROUP * bits as usize / 8;
        let start = (pair * pair_bytes).min(CHAINS / 2 * pair_bytes - 64);
        let upper = u8x64::from_slice(self, &upper[start..start + 64]).into();
        let lower = u8x64::from_slice(self, &lower[start..start + 64]).into();
        match (bits, half) {
            (8, 0) => vector!(self, _mm512_shuffle_i32x4::<0x88>(upper, lower)),
            (8, _) => vector!(self, _mm512_shuffle_i32x4::<0xdd>(upper, lower)),
            _ => {
                let skipped = pair * pair_bytes - start + half * pair_bytes / 4;
                let picks = (u8x64::load_array(self, FIRST_HALVES) + skipped as u8).into();
                let starts = i64::from_le_bytes([0, 6, 12, 18, 24, 30, 36, 42]);
                vector!(
                    self,
                    _mm512_multishift_epi64_epi8(
                        _mm512_set1_epi64(starts),
                        _mm512_permutex2var_epi8(upper, picks, lower)
                    )
                )
            }
        }
    }

    #[inline(always)]
    fn fp6_integers(self, codes: u32x16<Self>) -> u32x16<Self> {
        vector!(
            self,
            _mm512_permutexvar_epi8(
                codes.into(),
                cast(const { table::<64>(6, unsigned_offset(6)) })
            )
        )
    }

    /// One look-up takes a magnitude's seven bits. The other takes the sign and the exponent's field, which are five.
    #[inline(always)]
    fn e4m3_factors(self, codes: u8x64<Self>) -> ([Factors<Self>; 2], u8x64<Self>) {
        const SIGNIFICANDS: [u8; 128] = table_of!(magnitude => match magnitude as u8 {
            kept @ (..8 | 0x7f) => kept,
            normal => 8 + normal % 8,
        });
        const SIGNED_POWERS: [i16; 32] =
            table_of!(top => (1 - 2 * (top / 16) as i16) << (top % 16).saturating_sub(1));
        let ([low, high], powers) = (cast::<_, [__m512i; 2]>(SIGNIFICANDS), cast(SIGNED_POWERS));
        let significands: i16x32<Self> =
            vector!(self, _mm512_permutex2var_epi8(low, codes.into(), high));
        let pairs: i16x32<Self> = codes.bitcast();
        let even = vector!(self, _mm512_permutexvar_epi16((pairs >> 3).into(), powers));
        let odd = vector!(self, _mm512_permutexvar_epi16((pairs >> 11).into(), powers));
        (
            [[(significands & 0xff).bitcast(), even], [(significands >> 8).bitcast(), odd]],
            significands.bitcast(),
        )
    }
}
