//! A matrix to quantize, as its tiles see it.

use super::buffers::Stage;
use super::prefetch::Ahead;
use super::tiles::Tile;
use crate::matrix::Shape;
use crate::value::ValueKind;
use crate::{Matrix, Value};

/// A matrix of any value type.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub bytes: &'a [u8],
    pub kind: ValueKind,
    pub shape: Shape,
}

impl<'a> Input<'a> {
    pub fn new<T: Value>(matrix: Matrix<'a, T>) -> Self {
        Self { bytes: bytemuck::cast_slice(matrix.values), kind: T::KIND, shape: matrix.shape }
    }

    /// A padded tile's values, in place or by way of `stage`.
    pub fn read<'b>(&'b self, tile: &Tile, stage: &'b mut Stage) -> &'b [u8] {
        tile.values(self.shape, self.kind.size()).read(self.bytes, stage)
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
