//! Some rows of a quantized matrix: a range that is borrowed, or those that indices pick.

use std::ops::{Bound, Range, RangeBounds};

use super::error::check_length;
use super::layout::TILE_ROWS;
use super::parts::Parts;
use super::quantized::ScaleOrigin;
use super::tensor::{Form, Shape};
use crate::{Error, Layout, Quantized, Recipe, Result, ScaleRule, Storage};

impl<B: Storage + AsRef<[u8]>> Quantized<B> {
    /// Borrows a range of rows, with no copy.
    ///
    /// Under swizzled scales or 128x128 tiles, it must start at a multiple of 128 rows, and end at one or
    /// at the last row. In a stack it must be whole matrices, or lie within one. Row groups and
    /// column-major scales have no such ranges.
    pub fn rows(&self, range: impl RangeBounds<usize>) -> Result<Quantized<&[u8]>> {
        self.map(AsRef::as_ref).into_rows(range)
    }
}

impl<B: Storage + AsMut<[u8]>> Quantized<B> {
    /// [`rows`](Self::rows), to quantize into. If other rows share their global scale, or per-tensor
    /// FP8's scale, then quantizing uses that and never changes it. Values beyond its range saturate,
    /// so it must be one that the caller chose: writing under a computed one is an error.
    ///
    /// ```
    /// use mxcast::{Matrix, Recipe, Scheme, cpu};
    ///
    /// let recipe = Recipe::new(Scheme::Nvfp4);
    /// let mut cache = cpu::quantize(&recipe.global_scale(0.125), Matrix::new(&[0.0_f32; 32], 2, 16)?)?;
    /// cpu::quantize_into(&recipe, Matrix::new(&[1.5_f32; 16], 1, 16)?, &mut cache.rows_mut(..1)?)?;
    /// cpu::quantize_into(&recipe, Matrix::new(&[48.0_f32; 16], 1, 16)?, &mut cache.rows_mut(1..)?)?;
    /// assert_eq!(cpu::dequantize::<f32>(&cache)?[15..17], [1.5, 48.0]);
    /// # Ok::<(), mxcast::Error>(())
    /// ```
    pub fn rows_mut(&mut self, range: impl RangeBounds<usize>) -> Result<Quantized<&mut [u8]>> {
        self.as_mut().into_rows(range)
    }
}

/// A borrow of bytes that can be cut in two.
pub trait Split: Sized {
    /// Takes the first `len`, which must exist, and leaves the rest.
    fn take_front(&mut self, len: usize) -> Self;
}

impl Split for &[u8] {
    fn take_front(&mut self, len: usize) -> Self {
        let front;
        (front, *self) = self.split_at(len);
        front
    }
}

impl Split for &mut [u8] {
    fn take_front(&mut self, len: usize) -> Self {
        let front;
        (front, *self) = std::mem::take(self).split_at_mut(len);
        front
    }
}

impl<B> Quantized<B> {
    /// Takes the bytes of a first matrix or stack. This value keeps the rest, under a layout that is
    /// no longer theirs.
    pub(crate) fn take_front(&mut self, layout: Layout) -> Self
    where
        B: Split,
    {
        let globals = self.global_scale.as_mut();
        Self {
            layout,
            codes: self.codes.take_front(layout.code_bytes()),
            scales: self.scales.take_front(layout.scale_bytes()),
            global_scale: globals.map(|all| all.take_front(layout.global_scale_bytes())),
            group_ends: None,
            shares_global_scale: self.shares_global_scale,
            origin: self.origin,
        }
    }

    pub(crate) fn into_rows(mut self, range: impl RangeBounds<usize>) -> Result<Self>
    where
        B: Split,
    {
        let (layout, height) = (self.layout, self.layout.height());
        let Range { start, end } = within(range, layout.rows())?;
        if layout.groups().is_some() {
            return Err(layout.refusal("a range of rows in row groups"));
        } else if (start, end) == (0, layout.rows()) {
            return Ok(self);
        } else if layout.matrices().is_some() {
            let (matrix, first) = (layout.alone(height), start / height);
            self.take_front(matrix.stacked(first)?);
            let is_whole = start.is_multiple_of(height) && end.is_multiple_of(height);
            return match (is_whole, end - first * height) {
                (true, _) => Ok(self.take_front(matrix.stacked((end - start) / height)?)),
                (_, end) if end <= height => self.take_front(matrix).into_rows(start % height..end),
                _ => Err(layout.refusal("a range with some rows of several matrices")),
            };
        }

        let is_edge = |row: usize| row.is_multiple_of(TILE_ROWS) || row == height;
        if layout.geometry().column_pitch != 0 {
            return Err(layout.refusal("a range of rows under column-major scales"));
        } else if layout.has_tiles() && !(is_edge(start) && is_edge(end)) {
            let range =
                format_args!("the rows {start}..{end}, which cut the scales' tiles of 128 rows");
            return Err(layout.refusal(range));
        }
        let [before, own] = [start, end - start].map(|rows| layout.alone(rows));
        self.codes.take_front(before.code_bytes());
        self.scales.take_front(if layout.is_per_tensor() { 0 } else { before.scale_bytes() });
        self.shares_global_scale = Recipe::new(layout.scheme()).has_one_scale();
        Ok(self.take_front(own))
    }

    /// Refuses a slice of another matrix's rows as an output of `quantize_both`, which would overwrite that
    /// matrix's global scale.
    pub(crate) fn check_is_only_output(&self, has_both: bool) -> Result<()> {
        match has_both {
            true => {
                Err(self.layout.refusal("both orientations into rows that share a global scale"))
            }
            false => Ok(()),
        }
    }
}

impl Layout {
    /// Checks that indices can pick rows of this.
    pub(crate) fn check_has_rows_to_pick(&self) -> Result<()> {
        if self.parts != Parts::One {
            return Err(self.refusal("picking rows of a stack or of row groups"));
        } else if !self.has_scales_by_row() && !self.is_per_tensor() {
            return Err(self.refusal("picking rows, which share its tiles' scales"));
        }
        Ok(())
    }

    /// Checks that `recipe` can write a matrix's rows where so many indices say.
    pub(crate) fn check_takes_rows(
        &self,
        recipe: &Recipe,
        input: Form,
        indices: usize,
    ) -> Result<()> {
        let Form { shape, parts, .. } = input;
        self.check_has_rows_to_pick()?;
        check_length("the indices", shape.rows, indices)?;
        if parts != Parts::One || recipe.is_square || recipe.is_by_columns() {
            let options = "picking rows for a stack, row groups, square blocks or columns";
            return Err(self.refusal(options));
        }
        let all_rows = Form { shape: Shape { rows: self.rows(), ..shape }, ..input };
        self.check_is(recipe.layout_of(all_rows)?)
    }
}

impl Recipe {
    /// This recipe, for rows that must keep any global scale that they have. Fails if it has another, or
    /// if nobody chose theirs.
    pub(crate) fn keeping_global_scale<B>(
        &self,
        out: &Quantized<B>,
        is_given_apart: bool,
    ) -> Result<Self> {
        if !self.has_one_scale() {
            return Ok(*self);
        } else if self.global_scale.is_some() || is_given_apart {
            let option = "a given global scale for rows that share their matrix's".to_owned();
            return Err(Error::Unsupported { scheme: self.scheme, option });
        } else if let ScaleOrigin::Computed = out.origin {
            return Err(Error::ComputedScale);
        }
        // `rceil` would round it.
        let is_per_tensor = self.scheme.block_shape().0.is_none();
        Ok(if is_per_tensor { self.scale_rule(ScaleRule::Amax) } else { *self })
    }

    /// The recipe under the output's global scale, on the host, where that can be read and checked.
    pub(crate) fn under_global_scale_of(&self, out: &Quantized<&mut [u8]>) -> Result<Self> {
        if !self.has_one_scale() {
            return Ok(*self);
        }
        let stored = bytemuck::pod_read_unaligned(out.global_scale.as_ref().unwrap_or(&out.scales));
        let recipe = self
            .keeping_global_scale(out, false)?
            .global_scale(f32::from_bits(u32::from_le(stored)));
        recipe.check_global_scale().map(|()| recipe)
    }
}

/// A range of at most `len` items. This is not public API.
pub fn within(range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    if start <= end && end <= len { Ok(start..end) } else { Err(Error::Range { start, end, len }) }
}
