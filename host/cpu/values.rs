//! Thirty-two wide values to `f32` vectors and back.

use fearless_simd::{f32x16, prelude::*, u16x32, u32x16};
use half::{bf16, f16};
use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::Narrowing;

use super::bits::{EXPONENT, MANTISSA_BITS};
use super::prefetch::prefetch;

/// One block. Each level lowers these to as many of its own vectors as it needs.
pub type Block<S> = [f32x16<S>; 2];

pub trait SimdValue: bytemuck::Pod + Narrowing {
    fn load<S: Simd>(simd: S, values: &[Self; MX_BLOCK]) -> Block<S>;
    /// The bits of the largest magnitude as an `f32`. Magnitudes order as their bits do, with NaN
    /// above Inf.
    fn amax_bits<S: Simd>(simd: S, blocks: &[[Self; MX_BLOCK]]) -> u32;
    fn any_non_finite<S: Simd>(simd: S, values: &[Self; MX_BLOCK]) -> bool;
    /// Rounds to nearest even. No value may be NaN.
    fn store<S: Simd>(simd: S, block: Block<S>, values: &mut [Self; MX_BLOCK]);
}

/// Evaluates an expression with `$type` as the type that a `FloatType` names.
macro_rules! with_value {
    ($kind:expr, $type:ident => $body:expr) => {
        match $kind {
            FloatType::F32 => {
                type $type = f32;
                $body
            }
            FloatType::F16 => {
                type $type = half::f16;
                $body
            }
            FloatType::Bf16 => {
                type $type = half::bf16;
                $body
            }
        }
    };
}
pub(super) use with_value;

/// The whole blocks in some values' bytes.
pub fn blocks<W: SimdValue>(values: &[u8]) -> &[[W; MX_BLOCK]] {
    bytemuck::cast_slice(values).as_chunks().0
}

impl SimdValue for f32 {
    #[inline(always)]
    fn any_non_finite<S: Simd>(simd: S, values: &[Self; MX_BLOCK]) -> bool {
        let [low, high] = Self::load(simd, values);
        let (low, high) = low.abs().to_bits().max(high.abs().to_bits()).cast_signed().split();
        low.max(high).simd_gt(EXPONENT - 1).any_true()
    }

    #[inline(always)]
    fn amax_bits<S: Simd>(simd: S, blocks: &[[Self; MX_BLOCK]]) -> u32 {
        let mut largest = u32x16::splat(simd, 0);
        for values in blocks {
            prefetch(values);
            let [low, high] = Self::load(simd, values);
            largest = largest.max(low.abs().to_bits().max(high.abs().to_bits()));
        }
        largest.reduce_max()
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[Self; MX_BLOCK]) -> Block<S> {
        [f32x16::from_slice(simd, &values[..16]), f32x16::from_slice(simd, &values[16..])]
    }

    #[inline(always)]
    fn store<S: Simd>(_: S, [low, high]: Block<S>, values: &mut [Self; MX_BLOCK]) {
        low.store_slice(&mut values[..16]);
        high.store_slice(&mut values[16..]);
    }
}

impl SimdValue for bf16 {
    #[inline(always)]
    fn any_non_finite<S: Simd>(simd: S, values: &[Self; MX_BLOCK]) -> bool {
        any_above(simd, bytemuck::cast_slice(values), Self::MAX.to_bits())
    }

    #[inline(always)]
    fn amax_bits<S: Simd>(simd: S, blocks: &[[Self; MX_BLOCK]]) -> u32 {
        u32::from(amax_of_halves(simd, bytemuck::cast_slice(blocks))) << 16
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[Self; MX_BLOCK]) -> Block<S> {
        let (low, high) = u16x32::from_slice(simd, bytemuck::cast_slice(values)).widen();
        [(low << 16).bitcast(), (high << 16).bitcast()]
    }

    #[inline(always)]
    fn store<S: Simd>(_: S, [low, high]: Block<S>, values: &mut [Self; MX_BLOCK]) {
        let halves = shift_to_nearest(low.bitcast(), 16)
            .relaxed_narrow(shift_to_nearest(high.bitcast(), 16));
        halves.store_slice(bytemuck::cast_slice_mut(values));
    }
}

impl SimdValue for f16 {
    #[inline(always)]
    fn any_non_finite<S: Simd>(simd: S, values: &[Self; MX_BLOCK]) -> bool {
        any_above(simd, bytemuck::cast_slice(values), Self::MAX.to_bits())
    }

    #[inline(always)]
    fn amax_bits<S: Simd>(simd: S, blocks: &[[Self; MX_BLOCK]]) -> u32 {
        Self::from_bits(amax_of_halves(simd, bytemuck::cast_slice(blocks))).to_f32_const().to_bits()
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[Self; MX_BLOCK]) -> Block<S> {
        let halves = u16x32::from_slice(simd, bytemuck::cast_slice(values));
        if let Some(block) = widen_f16_in_hardware(halves) {
            return block;
        }
        let (low, high) = halves.widen();
        [widen_f16(low), widen_f16(high)]
    }

    #[inline(always)]
    fn store<S: Simd>(_simd: S, block: Block<S>, values: &mut [Self; MX_BLOCK]) {
        #[cfg(target_arch = "x86_64")]
        if let Some(halves) = x86::narrow(_simd, block) {
            return halves.store_slice(bytemuck::cast_slice_mut(values));
        }
        narrow_f16(block[0])
            .relaxed_narrow(narrow_f16(block[1]))
            .store_slice(bytemuck::cast_slice_mut(values));
    }
}

#[inline(always)]
fn any_above<S: Simd>(simd: S, halves: &[u16], magnitude: u16) -> bool {
    let (low, high) = (u16x32::from_slice(simd, halves) & 0x7fff).cast_signed().split();
    low.max(high).simd_gt(magnitude as i16).any_true()
}

#[inline(always)]
fn amax_of_halves<S: Simd>(simd: S, blocks: &[[u16; MX_BLOCK]]) -> u16 {
    let mut largest = u16x32::splat(simd, 0);
    for halves in blocks {
        prefetch(halves);
        largest = largest.max(u16x32::from_slice(simd, halves) & 0x7fff);
    }
    largest.reduce_max()
}

/// `bits >> shift` to nearest even: just under half a step carries everything above a tie, and the
/// kept part's last bit carries the tie itself when that part is odd.
#[inline(always)]
fn shift_to_nearest<S: Simd>(bits: u32x16<S>, shift: u32) -> u32x16<S> {
    (bits + ((bits >> shift) & 1) + ((1 << (shift - 1)) - 1)) >> shift
}

/// The difference between the exponent fields of an `f32` and an `f16` of the same value.
const F16_REBIAS: u32 = (127 - 15) << MANTISSA_BITS;
const F16_MIN_NORMAL: f32 = f16::MIN_POSITIVE.to_f32_const();

/// `None` at a level that has no instruction for it.
#[inline(always)]
pub fn widen_f16_in_hardware<S: Simd>(_halves: u16x32<S>) -> Option<Block<S>> {
    #[cfg(target_arch = "x86_64")]
    return x86::widen(_halves.token(), _halves);
    #[cfg(not(target_arch = "x86_64"))]
    None
}

#[inline(always)]
fn widen_f16<S: Simd>(halves: u32x16<S>) -> f32x16<S> {
    let fields = (halves & 0x7fff) << 13;
    let finite = with_subnormals((fields + F16_REBIAS).bitcast(), F16_MIN_NORMAL);
    let magnitude = fields.simd_ge(0x7c00 << 13).select(fields | EXPONENT as u32, finite.bitcast());
    (magnitude | ((halves & 0x8000) << 16)).bitcast()
}

#[inline(always)]
fn narrow_f16<S: Simd>(values: f32x16<S>) -> u32x16<S> {
    // 2^16 is where Inf's code falls.
    let magnitude = values.abs().min(65536.0);
    let normal = shift_to_nearest(magnitude.to_bits() - F16_REBIAS, 13);
    // The last bit of 0.5 is worth f16's smallest subnormal, so the addition rounds to those.
    let subnormal = (magnitude + 0.5).to_bits() - 0.5_f32.to_bits();
    magnitude.simd_lt(F16_MIN_NORMAL).select(subnormal, normal)
        | ((values.to_bits() >> 16) & 0x8000)
}

/// Corrects magnitudes whose fields were all read as if normal, with no subnormal arithmetic, which
/// some CPUs take a hundred cycles over. A subnormal `m * min_normal` has read as
/// `(1 + m) * min_normal / 2`, so it is twice that less `min_normal`; for a normal value the same
/// formula gives no less than the value, so the minimum picks the right one.
#[inline(always)]
pub fn with_subnormals<S: Simd>(as_if_normal: f32x16<S>, min_normal: f32) -> f32x16<S> {
    as_if_normal.min(as_if_normal + as_if_normal - min_normal)
}

/// The hardware's own f16 conversions, where the level has them.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;
    use fearless_simd::{f32x16, kernel, prelude::*, u16x32};

    use super::Block;

    #[inline(always)]
    pub fn widen<S: Simd>(simd: S, halves: u16x32<S>) -> Option<Block<S>> {
        let [low, high] = match simd.level().as_avx512() {
            Some(avx512) => widen_avx512(avx512, *halves),
            None => widen_avx2(simd.level().as_avx2()?, *halves),
        };
        Some([f32x16::load_array(simd, low), f32x16::load_array(simd, high)])
    }

    #[inline(always)]
    pub fn narrow<S: Simd>(simd: S, [low, high]: Block<S>) -> Option<u16x32<S>> {
        let halves = match simd.level().as_avx512() {
            Some(avx512) => narrow_avx512(avx512, [*low, *high]),
            None => narrow_avx2(simd.level().as_avx2()?, [*low, *high]),
        };
        Some(u16x32::load_array(simd, halves))
    }

    kernel! {
        #[inline(always)]
        fn widen_avx512(_avx512: Avx512, halves: [u16; 32]) -> [[f32; 16]; 2] {
            let [a, b]: [__m256i; 2] = cast(halves);
            cast([_mm512_cvtph_ps(a), _mm512_cvtph_ps(b)])
        }
    }
    kernel! {
        #[inline(always)]
        fn widen_avx2(_avx2: Avx2, halves: [u16; 32]) -> [[f32; 16]; 2] {
            let [a, b, c, d]: [__m128i; 4] = cast(halves);
            cast([_mm256_cvtph_ps(a), _mm256_cvtph_ps(b), _mm256_cvtph_ps(c), _mm256_cvtph_ps(d)])
        }
    }
    kernel! {
        #[inline(always)]
        fn narrow_avx512(_avx512: Avx512, values: [[f32; 16]; 2]) -> [u16; 32] {
            let [a, b]: [__m512; 2] = cast(values);
            let narrow = |vector| _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector);
            cast([narrow(a), narrow(b)])
        }
    }
    kernel! {
        #[inline(always)]
        fn narrow_avx2(_avx2: Avx2, values: [[f32; 16]; 2]) -> [u16; 32] {
            let [a, b, c, d]: [__m256; 4] = cast(values);
            let narrow = |vector| _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector);
            cast([narrow(a), narrow(b), narrow(c), narrow(d)])
        }
    }
}
