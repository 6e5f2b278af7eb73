//! The types that packed routines and number types convert from and to.

/// `f32`, and with the `half` feature `half::f16` and `half::bf16`.
pub trait Wide: Sealed {}

impl<T: Sealed> Wide for T {}

/// Seals [`Wide`].
pub trait Sealed: Copy + Default + Into<f32> {
    /// Rounds to nearest even the `f32` with these bits, which if it is NaN must be the canonical one.
    fn narrow(bits: u32) -> Self;
}

impl Sealed for f32 {
    #[inline(always)]
    fn narrow(bits: u32) -> Self {
        Self::from_bits(bits)
    }
}

#[cfg(feature = "half")]
macro_rules! half {
    ($($type:ty),+) => {$(
        impl Sealed for $type {
            #[inline(always)]
            fn narrow(bits: u32) -> Self {
                if bits == crate::f32_bits::NAN { Self::from_bits(0x7fff) } else { Self::from_f32(f32::from_bits(bits)) }
            }
        }
    )+};
}

#[cfg(feature = "half")]
half!(half::f16, half::bf16);
