//! Conversion between `f32` and the narrow formats of the OCP MX specification.
//!
//! Everything public here is stable Rust with no allocator and no dependencies, so it runs on the
//! host and inside any kernel. The `mxcast` crate converts whole tensors.
//!
//! ```
//! use mxcast_kernels::{Format, Scale, ScaleRule};
//!
//! let scale = ScaleRule::Floor.scale(Format::E2M1, 0.75);
//! assert_eq!(scale, Scale::from_bits(124)); // 2^-3
//! let code = Format::E2M1.encode(-0.4, scale);
//! assert_eq!(Format::E2M1.decode(code, scale), -0.375);
//! ```

#![no_std]
// Only mxcast's own PTX build sets `mxcast_ptx`; a crate that depends on this one never does.
#![cfg_attr(mxcast_ptx, feature(abi_ptx, asm_experimental_arch, stdarch_nvptx))]

#[cfg(mxcast_ptx)]
mod device;
mod element;
mod format;
#[doc(hidden)]
pub mod launch;
mod names;
mod packed;
mod scale;
mod scheme;

pub use format::Format;
pub use names::UnknownName;
pub use packed::{Fp4x8, Fp6x32};
pub use scale::{Scale, ScaleRule};
pub use scheme::Scheme;

/// The number of elements that share one scale in an MX format.
pub const MX_BLOCK: usize = 32;

/// The layout of an `f32`.
mod f32_bits {
    pub const MANTISSA_BITS: u32 = 23;
    pub const BIAS: u32 = 127;
    pub const MANTISSA: u32 = 0x007f_ffff;
    pub const EXPONENT: u32 = 0x7f80_0000;
    pub const SIGN: u32 = 0x8000_0000;
    /// The one NaN that decoding produces.
    pub const NAN: u32 = 0x7fff_ffff;

    /// 2^`exponent`, for -126..=127.
    #[inline(always)]
    pub const fn power_of_two(exponent: i32) -> f32 {
        f32::from_bits(((exponent + BIAS as i32) as u32) << MANTISSA_BITS)
    }
}
