//! Narrowing a block's lanes to bytes, with saturation.
//!
//! AVX2 narrows within each 128 bits, and takes a slow shuffle to restore the order each time. So
//! [`to_words`] and [`to_bytes`] leave their lanes in an order of the level's own, for work that treats
//! every lane alike, and [`in_order`] undoes both at once.

use fearless_simd::{i8x32, i16x32, i32x16, prelude::*, u8x32};

#[inline(always)]
pub fn to_words<S: Simd>(low: i32x16<S>, high: i32x16<S>) -> i16x32<S> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = x86::only_avx2(low.token()) {
        return i16x32::load_array(low.token(), x86::to_words(avx2, [*low, *high]));
    }
    low.saturating_narrow(high)
}

#[inline(always)]
pub fn to_bytes<S: Simd>(words: i16x32<S>) -> i8x32<S> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = x86::only_avx2(words.token()) {
        return i8x32::load_array(words.token(), x86::to_bytes(avx2, *words));
    }
    let (low, high) = words.split();
    low.saturating_narrow(high)
}

/// [`to_bytes`] for words from 0 to 255.
#[inline(always)]
pub fn to_unsigned_bytes<S: Simd>(words: i16x32<S>) -> u8x32<S> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = x86::only_avx2(words.token()) {
        return u8x32::load_array(words.token(), x86::to_unsigned_bytes(avx2, *words));
    }
    let (low, high) = words.cast_unsigned().split();
    low.relaxed_narrow(high)
}

#[inline(always)]
pub fn in_order<S: Simd>(bytes: u8x32<S>) -> u8x32<S> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = x86::only_avx2(bytes.token()) {
        return u8x32::load_array(bytes.token(), x86::in_order(avx2, *bytes));
    }
    bytes
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;
    use fearless_simd::{Avx2, Level, kernel, prelude::*};

    #[inline(always)]
    pub fn only_avx2<S: Simd>(simd: S) -> Option<Avx2> {
        if let Level::Avx2(avx2) = simd.level() { Some(avx2) } else { None }
    }

    kernel! {
        #[inline(always)]
        pub fn to_words(_avx2: Avx2, lanes: [[i32; 16]; 2]) -> [i16; 32] {
            let [a, b, c, d]: [__m256i; 4] = cast(lanes);
            cast([_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d)])
        }
    }
    kernel! {
        #[inline(always)]
        pub fn to_bytes(_avx2: Avx2, words: [i16; 32]) -> [i8; 32] {
            let [a, b]: [__m256i; 2] = cast(words);
            cast(_mm256_packs_epi16(a, b))
        }
    }
    kernel! {
        #[inline(always)]
        pub fn to_unsigned_bytes(_avx2: Avx2, words: [i16; 32]) -> [u8; 32] {
            let [a, b]: [__m256i; 2] = cast(words);
            cast(_mm256_packus_epi16(a, b))
        }
    }
    kernel! {
        /// The low 128 bits hold the first four lanes of each of the four vectors, and the high the rest.
        #[inline(always)]
        pub fn in_order(_avx2: Avx2, bytes: [u8; 32]) -> [u8; 32] {
            cast(_mm256_permutevar8x32_epi32(cast(bytes), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)))
        }
    }
}
