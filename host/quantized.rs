//! A quantized matrix, wherever its bytes live.

use crate::error::{check_length, zeroed_vec};
use crate::{Error, Layout, Recipe, Result};

/// Codes and scales, with the [`Layout`] that says how to read them.
///
/// `B` holds the bytes: owned or borrowed, on the host or on a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quantized<B = Vec<u8>> {
    pub(crate) layout: Layout,
    pub(crate) codes: B,
    pub(crate) scales: B,
}

impl Quantized {
    /// A matrix of zeros in host memory, to pass to `quantize_into`.
    pub fn zeroed(layout: Layout) -> Result<Self> {
        Self::from_parts(
            layout,
            zeroed_vec(layout.code_bytes())?,
            zeroed_vec(layout.scale_bytes())?,
        )
    }
}

impl<B: Storage> Quantized<B> {
    /// Takes existing buffers, to decode or to fill. Fails unless their lengths are the layout's.
    pub fn from_parts(layout: Layout, codes: B, scales: B) -> Result<Self> {
        check_length("the codes", layout.code_bytes(), codes.byte_len())?;
        check_length("the scales", layout.scale_bytes(), scales.byte_len())?;
        Ok(Self { layout, codes, scales })
    }

    /// The scheme and shape.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The packed codes.
    pub fn codes(&self) -> &B {
        &self.codes
    }

    /// The scales.
    pub fn scales(&self) -> &B {
        &self.scales
    }

    /// Gives up the codes and the scales, in that order.
    pub fn into_buffers(self) -> (B, B) {
        (self.codes, self.scales)
    }

    /// Checks that this can hold what `recipe` makes of a matrix.
    pub(crate) fn check_holds(&self, recipe: &Recipe, rows: usize, cols: usize) -> Result<()> {
        match recipe.layout(rows, cols)? {
            expected if expected == self.layout => Ok(()),
            expected => Err(Error::LayoutMismatch { expected, given: self.layout }),
        }
    }

    /// Checks that `len` values can hold this when it is decoded.
    pub(crate) fn check_fills(&self, len: usize) -> Result<()> {
        check_length("the output", self.layout.elements(), len)
    }
}

/// A buffer that a [`Quantized`] can hold: `Vec<u8>`, `&[u8]`, `&mut [u8]`, or with the `cuda`
/// feature any device buffer or view of `u8`.
pub trait Storage: ByteLen {}

impl<B: ByteLen> Storage for B {}

/// Seals [`Storage`] to types whose length cannot change behind a shared reference.
pub trait ByteLen {
    fn byte_len(&self) -> usize;
}

macro_rules! byte_len {
    ($($type:ty),+) => {$(
        impl $crate::quantized::ByteLen for $type {
            fn byte_len(&self) -> usize {
                self.len()
            }
        }
    )+};
}
#[cfg(feature = "cuda")]
pub(crate) use byte_len;

byte_len!(Vec<u8>, &[u8], &mut [u8]);
