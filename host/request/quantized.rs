//! A quantized matrix, wherever its bytes live.

use std::ops::Range;

use super::error::{check_length, zeroed_vec};
use super::memory::{Memory, MemoryMut, Role, Storage, replaced};
use super::parts::{Parts, check_ends};
use super::tensor::GROUP_ENDS;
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

/// The buffers of a [`Quantized`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Buffers<B> {
    /// The packed codes.
    pub codes: B,
    /// The scales.
    pub scales: B,
    /// Under NVFP4, a little-endian `f32` for each matrix or row group.
    pub global_scale: Option<B>,
    /// In a [grouped](Layout::grouped) layout, a little-endian `i32` for each group. Quantizing fills it.
    pub group_ends: Option<B>,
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

    /// Takes the buffers of any layout, such as [`into_buffers`](Self::into_buffers) gave.
    pub fn from_buffers(layout: Layout, buffers: Buffers<B>) -> Result<Self> {
        let Buffers { codes, scales, global_scale, group_ends } = buffers;
        Self { group_ends, ..Self::assemble(layout, codes, scales, global_scale) }.checked()
    }

    /// This matrix, with scales that `reorder_scales` has put in another order.
    pub fn with_scales(self, scale_layout: ScaleLayout, scales: B) -> Result<Self> {
        Self { layout: self.layout.with_scale_layout(scale_layout)?, scales, ..self }.checked()
    }

    /// Whether these are [some rows](Self::rows_mut) of a matrix that has one scale for all its rows.
    pub fn shares_global_scale(&self) -> bool {
        self.shares_global_scale
    }

    /// Says that other rows use this matrix's global scale too, as [`rows_mut`](Self::rows_mut) does. The
    /// matrices of a stack, and row groups, own theirs. This is not public API.
    #[doc(hidden)]
    #[must_use]
    pub fn sharing_global_scale(self) -> Self {
        let has_one = Recipe::new(self.layout.scheme()).has_one_scale();
        Self { shares_global_scale: has_one && self.layout.parts == Parts::One, ..self }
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

    /// Borrows its buffers, for an [`Op`](crate::call::Op).
    pub fn lend(&self) -> Quantized<Memory<'_>> {
        self.map(B::lend)
    }

    /// Borrows its buffers in host memory, for an [`Output`](crate::call::Output).
    pub fn lend_mut(&mut self) -> Quantized<MemoryMut<'_>>
    where
        B: AsMut<[u8]>,
    {
        self.map_mut(|bytes| MemoryMut::Host(bytes.as_mut()))
    }

    /// This matrix in other buffers, each of which must be as long as the one that it replaces.
    pub fn try_map<'a, C: Storage>(
        &'a self,
        mut each: impl FnMut(Role, &'a B) -> Result<C>,
    ) -> Result<Quantized<C>> {
        self.map(|buffer| buffer).convert(|role, buffer| replaced(role, buffer, &mut each))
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

    /// Gives up every buffer.
    pub fn into_buffers(self) -> Buffers<B> {
        let Self { codes, scales, global_scale, group_ends, .. } = self;
        Buffers { codes, scales, global_scale, group_ends }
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

    /// This matrix's bytes in other buffers.
    pub(crate) fn map<'a, C>(&'a self, each: impl Fn(&'a B) -> C) -> Quantized<C> {
        Quantized {
            layout: self.layout,
            codes: each(&self.codes),
            scales: each(&self.scales),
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

    /// Each new buffer must be as long as the old.
    pub(crate) fn convert<C>(
        self,
        mut each: impl FnMut(Role, B) -> Result<C>,
    ) -> Result<Quantized<C>> {
        let global = Role::stored("the global scale", 4);
        Ok(Quantized {
            layout: self.layout,
            codes: each(Role::stored("the codes", 1), self.codes)?,
            scales: each(Role::stored("the scales", self.layout.bytes_per_scale()), self.scales)?,
            global_scale: self.global_scale.map(|scale| each(global, scale)).transpose()?,
            group_ends: self.group_ends.map(|ends| each(GROUP_ENDS, ends)).transpose()?,
            shares_global_scale: self.shares_global_scale,
            origin: self.origin,
        })
    }
}
