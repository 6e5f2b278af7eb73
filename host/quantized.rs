//! A quantized matrix, wherever its bytes live.

use crate::error::{check_length, zeroed_vec};
use crate::matrix::Shape;
use crate::{Error, Layout, Recipe, Result};

/// Codes and scales, with the [`Layout`] that says how to read them.
///
/// `B` holds the bytes: owned or borrowed, on the host or on a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quantized<B = Vec<u8>> {
    pub(crate) layout: Layout,
    pub(crate) codes: B,
    pub(crate) scales: B,
    pub(crate) global_scale: Option<B>,
}

impl Quantized {
    /// Zeroed buffers in host memory, to pass to `quantize_into`.
    pub fn zeroed(layout: Layout) -> Result<Self> {
        Self::make(layout, zeroed_vec)
    }
}

impl<B: Storage + AsRef<[u8]>> Quantized<B> {
    /// NVFP4's global scale.
    pub fn global_scale(&self) -> Option<f32> {
        self.global_scale.as_ref()?.as_ref().try_into().ok().map(f32::from_le_bytes)
    }
}

impl<B: Storage> Quantized<B> {
    /// Takes existing buffers, to decode or to fill. Fails unless their lengths are the layout's.
    /// NVFP4 needs [`from_nvfp4_parts`](Self::from_nvfp4_parts).
    ///
    /// ```
    /// use mxcast::{Layout, Quantized, Scheme, cpu};
    ///
    /// let (codes, scales) = ([0x72_u8; 16], [128_u8]);
    /// let q = Quantized::from_parts(Layout::new(Scheme::Mxfp4, 1, 32)?, &codes[..], &scales[..])?;
    /// assert_eq!(cpu::dequantize::<f32>(&q)?[..2], [2.0, 12.0]);
    /// # Ok::<(), mxcast::Error>(())
    /// ```
    pub fn from_parts(layout: Layout, codes: B, scales: B) -> Result<Self> {
        Self { layout, codes, scales, global_scale: None }.checked()
    }

    /// [`from_parts`](Self::from_parts), with four bytes that hold a little-endian global scale.
    pub fn from_nvfp4_parts(layout: Layout, codes: B, scales: B, global_scale: B) -> Result<Self> {
        Self { layout, codes, scales, global_scale: Some(global_scale) }.checked()
    }

    fn checked(self) -> Result<Self> {
        check_length("the codes", self.layout.code_bytes(), self.codes.byte_len())?;
        check_length("the scales", self.layout.scale_bytes(), self.scales.byte_len())?;
        match (self.layout.scheme(), &self.global_scale) {
            (scheme, global) if scheme.has_global_scale() => {
                check_length("the global scale", 4, global.as_ref().map_or(0, B::byte_len))?
            }
            (scheme, Some(_)) => {
                return Err(Error::Unsupported {
                    scheme,
                    option: "a separate global scale".to_owned(),
                });
            }
            (_, None) => {}
        }
        Ok(self)
    }

    /// Makes each buffer from its length.
    pub(crate) fn make(layout: Layout, buffer: impl Fn(usize) -> Result<B>) -> Result<Self> {
        let (codes, scales) = (buffer(layout.code_bytes())?, buffer(layout.scale_bytes())?);
        Ok(Self {
            layout,
            codes,
            scales,
            global_scale: layout.scheme().has_global_scale().then(|| buffer(4)).transpose()?,
        })
    }

    /// The same bytes in other buffers.
    pub(crate) fn map<'a, C>(&'a self, each: impl Fn(&'a B) -> C) -> Quantized<C> {
        let (codes, scales) = (each(&self.codes), each(&self.scales));
        Quantized {
            layout: self.layout,
            codes,
            scales,
            global_scale: self.global_scale.as_ref().map(each),
        }
    }

    pub(crate) fn as_mut(&mut self) -> Quantized<&mut [u8]>
    where
        B: AsMut<[u8]>,
    {
        let global_scale = self.global_scale.as_mut().map(B::as_mut);
        Quantized {
            layout: self.layout,
            codes: self.codes.as_mut(),
            scales: self.scales.as_mut(),
            global_scale,
        }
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

    /// The buffer that holds NVFP4's global scale.
    pub fn global_scale_buffer(&self) -> Option<&B> {
        self.global_scale.as_ref()
    }

    /// Gives up the codes, the scales and the global scale, in that order.
    pub fn into_buffers(self) -> (B, B, Option<B>) {
        (self.codes, self.scales, self.global_scale)
    }

    /// Checks that this can hold what `recipe` makes of a matrix.
    pub(crate) fn check_holds(&self, recipe: &Recipe, shape: Shape) -> Result<()> {
        match recipe.layout(shape.rows, shape.cols)? {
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
