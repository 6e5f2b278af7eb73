//! Block scaling, for the authors of kernels. Scales and codes have the bits that `mxcast` gives a whole
//! matrix.
//!
//! MX's scales come from [`ScaleRule::scale`](crate::ScaleRule::scale), and its codes from
//! [`Packed::encode`]. Under the NaN scale that gives the code for NaN, where `mxcast` stores zeros. Either
//! decodes to NaN.
//!
//! ```
//! use mxcast_kernels::block::{self, Nvfp4Scale};
//! use mxcast_kernels::Scale;
//!
//! let (low, high) = ([3.0_f32, -1.5, 0.25, 0.0, 0.0, 0.0, 0.0, 0.0], [1.0_f32; 8]);
//! let scale = Nvfp4Scale::torchao(block::amax([block::amax(low), block::amax(high)]), 1.0);
//! assert_eq!(scale.to_bits(), 0x30); // 0.5 in e4m3fn
//! assert_eq!(scale.encode(low).decode::<f32>(Scale::ONE)[..3], [6.0, -3.0, 0.5]);
//! ```

use core::marker::PhantomData;

use crate::f32_bits::SIGN;
use crate::geometry::Geometry;
use crate::number::{E2m1, HasNan, Signed};
use crate::scaler::{Method, Scaler};
use crate::{Format, Fp4x8, Packed, Wide, arithmetic};

/// The largest magnitude of up to 32 values, or a NaN if any is one.
///
/// ```
/// use mxcast_kernels::block::amax;
///
/// assert_eq!(amax([1.0_f32, -3.0]), 3.0);
/// assert!(amax([f32::NAN, f32::INFINITY]).is_nan());
/// ```
#[inline(always)]
pub fn amax<T: Wide, const N: usize>(values: [T; N]) -> f32 {
    const { assert!(N <= 32, "take the amax of the amaxes of shorter arrays") };
    f32::from_bits(arithmetic::amax_bits(values))
}

/// The largest of the [`amax`] of each lane in an aligned set of `LANES`, for a block that they hold
/// between them. Each of them gets the result. `LANES` is a power of two, up to 32.
///
/// It exists only on a GPU, with the `nvptx` feature.
///
/// # Safety
/// All 32 lanes of the warp must make the same call.
#[cfg(any(doc, all(feature = "nvptx", target_arch = "nvptx64")))]
#[inline(always)]
pub unsafe fn amax_across<const LANES: u32>(amax: f32) -> f32 {
    const { assert!(LANES.is_power_of_two() && LANES <= 32, "a warp has no such sets of lanes") };
    // SAFETY: by the caller's promise. Magnitudes order as their bits do, with NaN above all.
    f32::from_bits(unsafe { crate::device::across(amax.to_bits(), 1, LANES, u32::max) })
}

/// Where the scale of block number `block` of a row lies among swizzled scales, in a matrix that has
/// `blocks_per_row`. The scales are padded with zeros, to multiples of 128 rows and 4 blocks.
///
/// ```
/// assert_eq!(mxcast_kernels::block::swizzled_index(33, 5, 6), 512 + 16 + 4 + 1);
/// ```
#[inline(always)]
pub const fn swizzled_index(row: usize, block: usize, blocks_per_row: usize) -> usize {
    Geometry::swizzled_index(row as u64, block as u64, blocks_per_row.div_ceil(4) as u64) as usize
}

/// The scale of an NVFP4 block, of 16 values, under the matrix's global scale.
///
/// It is NaN if the block's largest magnitude is not finite, or the global scale is not finite and
/// positive. An extreme global scale is first clamped to the limits that `mxcast` stores.
#[derive(Clone, Copy, Debug)]
pub struct Nvfp4Scale {
    method: Method,
    code: u8,
    global: f32,
}

impl Nvfp4Scale {
    /// By torchao's convention, in which decoding multiplies by the global scale.
    #[inline(always)]
    pub fn torchao(amax: f32, global_scale: f32) -> Self {
        Self::new(Method::Multiplier, amax, global_scale)
    }

    /// By compressed-tensors' convention, in which decoding divides by the global scale.
    #[inline(always)]
    pub fn compressed_tensors(amax: f32, global_scale: f32) -> Self {
        Self::new(Method::Divisor, amax, global_scale)
    }

    #[inline(always)]
    fn new(method: Method, amax: f32, global_scale: f32) -> Self {
        let scaler = scaler(Format::E2m1, method);
        let global = f32::from_bits(scaler.given_scale(global_scale.to_bits()));
        let code = arithmetic::default_scale(&scaler, amax.to_bits() & !SIGN, global);
        Self { method, code: code as u8, global }
    }

    /// The byte to store, which is an e4m3fn code.
    #[inline(always)]
    pub const fn to_bits(self) -> u8 {
        self.code
    }

    /// Encodes half of the block, to nearest even. A NaN scale gives zeros. Under any other, a value that
    /// is not finite cannot be of this block, and its code is unspecified.
    #[inline(always)]
    pub fn encode<T: Wide>(self, values: [T; 8]) -> Fp4x8<E2m1> {
        let is_nan = u64::from(self.code) == Format::E4m3fn.spec().nan_code();
        arithmetic::scaled(
            &scaler(Format::E2m1, self.method),
            self.code.into(),
            self.global,
            values,
        )
        .unless(is_nan)
    }
}

/// The `f32` scale of some values of the FP8 format `F`. Decoding multiplies by it.
///
/// ```
/// use mxcast_kernels::block::Fp8Scale;
/// use mxcast_kernels::number::E4m3fn;
/// use mxcast_kernels::Fp8x4;
///
/// let scale = Fp8Scale::<E4m3fn>::for_amax(896.0);
/// let codes: Fp8x4<_> = scale.encode([896.0_f32, -2.0, 0.0, 1.0]);
/// assert_eq!((scale.to_f32(), codes.codes()), (2.0, [0x7e, 0xb8, 0x00, 0x30]));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Fp8Scale<F> {
    bits: u32,
    /// Whether it may be finite though its values are not.
    is_given: bool,
    format: PhantomData<F>,
}

impl<F: Signed + HasNan> Fp8Scale<F> {
    /// The scale that maps a largest magnitude to the format's largest value. It is NaN if that is not
    /// finite.
    #[inline(always)]
    pub fn for_amax(amax: f32) -> Self {
        let bits = scaler(F::FORMAT, Method::Float).float_scale(amax.to_bits() & !SIGN);
        Self { bits, is_given: false, format: PhantomData }
    }

    /// A scale that is known beforehand, clamped to at least 2^-126. It is NaN unless that is finite and
    /// positive.
    #[inline(always)]
    pub fn given(scale: f32) -> Self {
        let bits = scaler(F::FORMAT, Method::Float).given_scale(scale.to_bits());
        Self { bits, is_given: true, format: PhantomData }
    }

    /// The value to store.
    #[inline(always)]
    pub const fn to_f32(self) -> f32 {
        f32::from_bits(self.bits)
    }

    /// Encodes each value over this scale, to nearest even and with saturation. A NaN scale gives zeros.
    ///
    /// Under a [given](Self::given) scale, a value that is not finite gives NaN. Under a finite scale
    /// [for an amax](Self::for_amax) there can be no such value, and its code is unspecified.
    #[inline(always)]
    pub fn encode<T: Wide, const N: usize, const WORDS: usize>(
        self,
        values: [T; N],
    ) -> Packed<F, N, WORDS> {
        let codes = arithmetic::scaled(&scaler(F::FORMAT, Method::Float), self.bits, 0.0, values);
        let codes = if self.is_given { arithmetic::with_nans(codes, values) } else { codes };
        codes.unless(self.to_f32().is_nan())
    }
}

#[inline(always)]
const fn scaler(format: Format, method: Method) -> Scaler {
    Scaler { format: format.spec(), method, carry: 0, candidates: 0, infinite_from: f32::INFINITY }
}
