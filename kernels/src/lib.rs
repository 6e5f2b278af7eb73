//! FP8, FP6, FP4 and other narrow formats, one value or one small group at a time.
//!
//! Everything public here is stable Rust with no allocator, so it runs on the host and inside any
//! kernel. The `mxcast` crate converts whole tensors.
//!
//! - [`Codec`] converts one value, in a [`Format`] that may be chosen at run time.
//! - [`Fp4x8`], [`Fp6x32`] and [`Fp8x4`] convert packed groups, for the authors of kernels.
//! - [`block`] finds the scales of NVFP4 and scaled FP8, and encodes under them.
//! - [`number`] has a number type for each format.
//! - `math` (feature `math`) has elementary functions.
//!
//! With the `nvptx` feature, the packed and block routines use the instructions of the GPU that they are
//! compiled for, and give the same bits. That needs unstable inline assembly. On any other target the
//! feature does nothing.
//!
//! ```
//! use mxcast_kernels::number::E2m1;
//! use mxcast_kernels::{Fp4x8, Overflow, ScaleRule};
//!
//! let values = [0.75_f32, -0.4, 0.0, 0.1, 0.2, 0.3, 0.5, 0.6];
//! let scale = ScaleRule::Floor.scale::<E2m1>(0.75).unwrap();
//! assert_eq!(scale.exponent(), -3);
//! let packed = Fp4x8::<E2m1>::encode(values, scale, Overflow::Saturate);
//! assert_eq!(packed.decode::<f32>(scale)[1], -0.375);
//! ```

#![no_std]
// Only mxcast's own PTX build sets `mxcast_ptx`; a crate that depends on this one never does.
#![cfg_attr(mxcast_ptx, feature(abi_ptx, asm_experimental_arch, core_intrinsics, stdarch_nvptx))]
#![cfg_attr(mxcast_ptx, allow(internal_features))]
#![cfg_attr(all(feature = "nvptx", target_arch = "nvptx64"), feature(asm_experimental_arch))]

mod abi;
pub mod block;
mod codec;
mod decimal;
#[cfg(any(mxcast_ptx, all(feature = "nvptx", target_arch = "nvptx64")))]
mod device;
mod element;
mod encoder;
mod exact;
mod float_type;
mod format;
mod geometry;
#[doc(hidden)]
pub mod internal;
#[cfg(feature = "math")]
pub mod math;
mod names;
pub mod number;
mod packed;
#[cfg_attr(all(feature = "nvptx", target_arch = "nvptx64"), allow(dead_code))]
mod portable;
mod product;
mod random;
mod rotation;
mod scale;
mod scaler;
mod scheme;
mod spec;
mod weigher;
mod wide;

// The arithmetic of the packed and block routines.
#[cfg(all(feature = "nvptx", target_arch = "nvptx64"))]
use device::for_users as arithmetic;
#[cfg(not(all(feature = "nvptx", target_arch = "nvptx64")))]
use portable as arithmetic;

pub use codec::{Codec, CodecError, Overflow, Rounding};
pub use float_type::FloatType;
pub use format::Format;
pub use names::UnknownName;
pub use packed::{Fp4x8, Fp6x32, Fp8x4, Packed};
pub use random::Seed;
pub use scale::{Scale, ScaleRule};
pub use scheme::Scheme;
pub use wide::Wide;

/// The number of elements that share one scale in an MX format.
pub const MX_BLOCK: usize = 32;

/// The layout of an `f32`.
mod f32_bits {
    pub const MANTISSA_BITS: u32 = 23;
    pub const BIAS: i32 = 127;
    pub const MANTISSA: u32 = 0x007f_ffff;
    pub const EXPONENT: u32 = 0x7f80_0000;
    pub const SIGN: u32 = 0x8000_0000;
    /// The one NaN that decoding produces.
    pub const NAN: u32 = 0x7fff_ffff;

    /// 2^`exponent`, for -126..=127.
    #[inline(always)]
    pub const fn power_of_two(exponent: i32) -> f32 {
        f32::from_bits(((exponent + BIAS) as u32) << MANTISSA_BITS)
    }
}
