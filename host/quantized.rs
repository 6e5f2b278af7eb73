//! A quantized matrix, wherever its bytes live.

use std::ops::Range;
use std::sync::Arc;

use crate::error::{check_length, zeroed_vec};
use crate::matrix::Form;
use crate::parts::check_ends;
use crate::{Error, Layout, Recipe, Result, ScaleLayout};

/// Codes and scales, with the [`Layout`] that says how to read them.
///
/// `B` holds the bytes: owned or borrowed, on the host or on a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quantized<B = Vec<u8>> {
    pub(crate) layout: Layout,
    pub(crate) codes: B,
    pub(crate) scales: B,
    pub(crate) global_scale: Option<B>,
    pub(crate) group_ends: Option<B>,
    /// Whether these are some rows of a matrix that has one scale for all of them.
    pub(crate) shares_global_scale: bool,
    pub(crate) origin: ScaleOrigin,
}

/// Where a matrix's one scale came from. It is no part of the value, so any two are equal.
#[derive(Clone, Copy, Debug, Eq)]
pub(crate) enum ScaleOrigin {
    Caller,
    Computed,
}

impl PartialEq for ScaleOrigin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Quantized {
    /// Zeroed buffers in host memory, to pass to `quantize_into`.
    pub fn zeroed(layout: Layout) -> Result<Self> {
        Self::make(layout, zeroed_vec)
    }
}

impl<B: Storage + AsRef<[u8]>> Quantized<B> {
    /// NVFP4's global scale, unless there are several matrices or row groups.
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
        Self::assemble(layout, codes, scales, None).checked()
    }

    /// [`from_parts`](Self::from_parts), with a little-endian `f32` global scale for each matrix.
    ///
    /// Quantizing into the result writes that scale. For some rows of a larger matrix, use
    /// [`rows_mut`](Self::rows_mut).
    pub fn from_nvfp4_parts(layout: Layout, codes: B, scales: B, global_scale: B) -> Result<Self> {
        Self::assemble(layout, codes, scales, Some(global_scale)).checked()
    }

    /// The same for a [grouped](Layout::grouped) layout. Each group has a little-endian `i32` in
    /// `group_ends`, which quantizing fills, and under NVFP4 a global scale.
    pub fn from_grouped_parts(
        layout: Layout,
        codes: B,
        scales: B,
        global_scales: Option<B>,
        group_ends: B,
    ) -> Result<Self> {
        let group_ends = Some(group_ends);
        Self { group_ends, ..Self::assemble(layout, codes, scales, global_scales) }.checked()
    }

    /// The same codes, with scales that `reorder_scales` has put in another order.
    pub fn with_scales(self, scale_layout: ScaleLayout, scales: B) -> Result<Self> {
        Self { layout: self.layout.with_scale_layout(scale_layout)?, scales, ..self }.checked()
    }

    /// Whether these are [some rows](Self::rows_mut) of a matrix that has one scale for all its rows.
    pub fn shares_global_scale(&self) -> bool {
        self.shares_global_scale
    }

    /// Says that other rows use this value's global scale too, as [`rows_mut`](Self::rows_mut) does. This
    /// is not public API.
    #[doc(hidden)]
    #[must_use]
    pub fn sharing_global_scale(self) -> Self {
        Self { shares_global_scale: Recipe::new(self.layout.scheme()).has_one_scale(), ..self }
    }

    /// Says that its global scale was computed from its values, so that no rows are written under it.
    /// This is not public API.
    #[doc(hidden)]
    #[must_use]
    pub fn with_computed_scale(self) -> Self {
        Self { origin: ScaleOrigin::Computed, ..self }
    }

    fn checked(self) -> Result<Self> {
        check_length("the codes", self.layout.code_bytes(), self.codes.byte_len())?;
        check_length("the scales", self.layout.scale_bytes(), self.scales.byte_len())?;
        match (self.layout.scheme(), &self.global_scale) {
            (scheme, global) if scheme.has_global_scale() => {
                let given = global.as_ref().map_or(0, B::byte_len);
                check_length("the global scale", self.layout.global_scale_bytes(), given)?
            }
            (scheme, Some(_)) => {
                return Err(Error::Unsupported {
                    scheme,
                    option: "a separate global scale".to_owned(),
                });
            }
            (_, None) => {}
        }
        let ends = self.group_ends.as_ref().map_or(0, B::byte_len);
        check_length("the groups' ends", 4 * self.layout.groups().unwrap_or(0), ends)?;
        Ok(self)
    }

    /// Makes each buffer from its length.
    pub(crate) fn make(layout: Layout, mut buffer: impl FnMut(usize) -> Result<B>) -> Result<Self> {
        let (codes, scales) = (buffer(layout.code_bytes())?, buffer(layout.scale_bytes())?);
        let has_globals = layout.scheme().has_global_scale();
        let globals = has_globals.then(|| buffer(layout.global_scale_bytes())).transpose()?;
        let group_ends = layout.groups().map(|count| buffer(4 * count)).transpose()?;
        Ok(Self { group_ends, ..Self::assemble(layout, codes, scales, globals) })
    }

    /// The same bytes in other buffers.
    pub(crate) fn map<'a, C>(&'a self, each: impl Fn(&'a B) -> C) -> Quantized<C> {
        let (codes, scales) = (each(&self.codes), each(&self.scales));
        Quantized {
            layout: self.layout,
            codes,
            scales,
            global_scale: self.global_scale.as_ref().map(&each),
            group_ends: self.group_ends.as_ref().map(each),
            shares_global_scale: self.shares_global_scale,
            origin: self.origin,
        }
    }

    pub(crate) fn map_mut<'a, C>(&'a mut self, each: impl Fn(&'a mut B) -> C) -> Quantized<C> {
        Quantized {
            layout: self.layout,
            codes: each(&mut self.codes),
            scales: each(&mut self.scales),
            global_scale: self.global_scale.as_mut().map(&each),
            group_ends: self.group_ends.as_mut().map(each),
            shares_global_scale: self.shares_global_scale,
            origin: self.origin,
        }
    }

    pub(crate) fn as_mut(&mut self) -> Quantized<&mut [u8]>
    where
        B: AsMut<[u8]>,
    {
        self.map_mut(B::as_mut)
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

    /// The buffer that holds the ends of row groups.
    pub fn group_ends_buffer(&self) -> Option<&B> {
        self.group_ends.as_ref()
    }

    /// Gives up the codes, the scales and the global scale, in that order.
    pub fn into_buffers(self) -> (B, B, Option<B>) {
        (self.codes, self.scales, self.global_scale)
    }
}

impl<'a> Quantized<&'a [u8]> {
    /// The rows of each matrix or group. Fails if a group's end is out of order or range.
    pub(crate) fn rows_of_parts(
        &self,
    ) -> Result<impl Iterator<Item = Range<usize>> + Clone + Send + use<'a>> {
        let (ends, rows) = (self.group_ends.unwrap_or_default(), self.layout.rows());
        check_ends(ends, rows).map(|()| self.layout.parts.rows(rows, ends))
    }
}

impl<B> Quantized<B> {
    /// The buffers must have the layout's lengths.
    pub(crate) fn assemble(layout: Layout, codes: B, scales: B, global_scale: Option<B>) -> Self {
        let (group_ends, shares_global_scale, origin) = (None, false, ScaleOrigin::Caller);
        Self { layout, codes, scales, global_scale, group_ends, shares_global_scale, origin }
    }

    /// Records whether the scale that quantizing is about to store is the caller's.
    pub(crate) fn note_scale(&mut self, is_given: bool) {
        if !self.shares_global_scale {
            self.origin = if is_given { ScaleOrigin::Caller } else { ScaleOrigin::Computed };
        }
    }

    /// Checks that this can hold what `recipe` makes of a matrix.
    pub(crate) fn check_holds(&self, recipe: &Recipe, input: Form) -> Result<()> {
        match recipe.layout_of(input)? {
            expected if expected == self.layout => Ok(()),
            expected => Err(Error::LayoutMismatch { expected, given: self.layout }),
        }
    }

    /// Checks that `len` values can hold this when it is decoded.
    pub(crate) fn check_fills(&self, len: usize) -> Result<()> {
        check_length("the output", self.layout.elements(), len)
    }
}

/// A buffer that a [`Quantized`] can hold: `Vec<u8>`, `&[u8]`, `&mut [u8]`, `Box<[u8]>`, `Arc<[u8]>`, or with
/// the `cuda` feature any device buffer or view of `u8`.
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

byte_len!(Vec<u8>, &[u8], &mut [u8], Box<[u8]>, Arc<[u8]>);
