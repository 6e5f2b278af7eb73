//! A matrix to quantize, as its tiles see it.

use std::ops::Range;

use super::buffers::Stage;
use super::prefetch::Ahead;
use super::tiles::{LONG_ROW, Tile};
use crate::FloatType;
use crate::request::importance;
use crate::request::parts::Parts;
use crate::request::tensor::{Shape, Tensor};

/// A matrix of any value type.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub bytes: &'a [u8],
    pub kind: FloatType,
    pub shape: Shape,
    pub parts: Parts,
    pub group_ends: &'a [u8],
    pub importance: Option<&'a [f32]>,
}

/// Rows of whole blocks, which may have gaps between them.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    bytes: &'a [u8],
    /// The bytes of a row, and from its start to that of the next.
    len: usize,
    pitch: usize,
}

impl<'a> Rows<'a> {
    pub fn without_gaps(bytes: &'a [u8], row_bytes: usize) -> Self {
        Self { bytes, len: row_bytes, pitch: row_bytes }
    }

    pub fn row_bytes(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn row(self, number: usize) -> &'a [u8] {
        &self.bytes[number * self.pitch..][..self.len]
    }

    pub fn len(self) -> usize {
        self.bytes.len().div_ceil(self.pitch)
    }

    pub fn iter(self) -> impl Iterator<Item = &'a [u8]> {
        self.bytes.chunks(self.pitch).map(move |row| &row[..self.len])
    }

    /// Their bytes, if there are no gaps.
    pub fn joined(self) -> Option<&'a [u8]> {
        (self.len == self.pitch).then_some(self.bytes)
    }

    /// The rows' bytes with no gaps, by way of a copy if they have any.
    pub fn joined_in<'b>(self, stage: &'b mut Stage) -> &'b [u8]
    where
        'a: 'b,
    {
        self.joined().unwrap_or_else(|| {
            let copy = stage.bytes(self.len() * self.len);
            copy.chunks_mut(self.len)
                .zip(self.iter())
                .for_each(|(to, row)| to.copy_from_slice(row));
            copy
        })
    }

    /// Cuts these rows into chunks of `rows`.
    pub fn chunks(self, rows: usize) -> impl Iterator<Item = Self> {
        self.bytes.chunks(rows * self.pitch).map(move |bytes| Self { bytes, ..self })
    }
}

impl<'a> Input<'a> {
    pub fn new(tensor: &Tensor<&'a [u8]>) -> Self {
        Self {
            parts: tensor.parts,
            group_ends: tensor.group_ends.unwrap_or_default(),
            importance: tensor.importance.map(bytemuck::cast_slice),
            ..Self::alone(tensor.values.unwrap_or_default(), tensor.dtype, tensor.shape)
        }
    }

    pub fn alone(bytes: &'a [u8], kind: FloatType, shape: Shape) -> Self {
        Self { bytes, kind, shape, parts: Parts::One, group_ends: &[], importance: None }
    }

    /// A range of its rows, which lie in the part of that number, as a matrix of their own.
    pub fn some_rows(&self, part: usize, rows: Range<usize>) -> Self {
        let bytes = self.bytes.get(rows.start * self.shape.stride * self.kind.size()..);
        let shape = Shape { rows: rows.len(), ..self.shape };
        let importance = self.importance.map(|all| importance::of_part(all, shape.cols, part));
        Self { importance, ..Self::alone(bytes.unwrap_or_default(), self.kind, shape) }
    }

    /// Its values as one row, if they have no gaps and it does not matter which column each is in.
    pub fn as_one_row(&self) -> Option<Shape> {
        self.shape.as_one_row().filter(|_| self.importance.is_none())
    }

    /// A padded tile's values, in place or by way of `stage`.
    pub fn read<'b>(&'b self, tile: &Tile, stage: &'b mut Stage) -> &'b [u8] {
        tile.values(self.shape, self.kind.size()).read(self.bytes, stage)
    }

    /// A padded tile's rows, which are read in place whenever the rows are long and need no padding.
    pub fn rows<'b>(&'b self, tile: &Tile, stage: &'b mut Stage) -> Rows<'b> {
        let size = self.kind.size();
        let (len, pitch) = (tile.width * size, self.shape.stride * size);
        if tile.cols.len() < tile.width || tile.width < LONG_ROW || tile.rows.len() == 1 {
            return Rows { bytes: self.read(tile, stage), len, pitch: len };
        }
        let first = tile.rows.start * pitch + tile.cols.start * size;
        Rows { bytes: &self.bytes[first..][..(tile.rows.len() - 1) * pitch + len], len, pitch }
    }

    /// Whether [`Self::read`] copies this tile.
    pub fn is_staged(&self, tile: &Tile) -> bool {
        tile.values(self.shape, self.kind.size()).in_place().is_none()
    }

    /// The values to ask for while `tile` is encoded, if any follow it.
    pub fn after(&self, tile: &Tile) -> Option<Ahead> {
        let (Shape { rows, stride, .. }, size, [row, col]) =
            (self.shape, self.kind.size(), tile.next);
        let from = (row < rows).then(|| self.bytes.get((row * stride + col) * size..))??;
        Some(Ahead::rows(from, tile.width * size, stride * size))
    }
}
