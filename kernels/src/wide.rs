//! The types that packed routines and number types convert from and to.

use crate::abi::FloatType;

/// `f32`, and with the `half` feature `half::f16` and `half::bf16`.
pub trait Wide: Sealed {}

impl<T: Sealed> Wide for T {}

/// Seals [`Wide`].
pub trait Sealed: Copy + Default + Into<f32> {
    /// Which type this is.
    const FLOAT_TYPE: FloatType;

    /// Its bits, at the low end.
    fn to_word(self) -> u32;

    /// The value with the low bits of `word`.
    fn from_word(word: u32) -> Self;

    /// Rounds to nearest even the `f32` with these bits, which if it is NaN must be the canonical one.
    fn narrow(bits: u32) -> Self;
}

impl Sealed for f32 {
    const FLOAT_TYPE: FloatType = FloatType::F32;

    #[inline(always)]
    fn to_word(self) -> u32 {
        self.to_bits()
    }

    #[inline(always)]
    fn from_word(word: u32) -> Self {
        Self::from_bits(word)
    }

    #[inline(always)]
    fn narrow(bits: u32) -> Self {
        Self::from_bits(bits)
    }
}

#[cfg(feature = "half")]
macro_rules! half {
    ($($type:ty: $kind:ident),+) => {$(
        impl Sealed for $type {
            const FLOAT_TYPE: FloatType = FloatType::$kind;

            #[inline(always)]
            fn to_word(self) -> u32 {
                self.to_bits().into()
            }

            #[inline(always)]
            fn from_word(word: u32) -> Self {
                Self::from_bits(word as u16)
            }

            #[inline(always)]
            fn narrow(bits: u32) -> Self {
                if bits == crate::f32_bits::NAN { Self::from_bits(0x7fff) } else { Self::from_f32(f32::from_bits(bits)) }
            }
        }
    )+};
}

#[cfg(feature = "half")]
half!(half::f16: F16, half::bf16: Bf16);
