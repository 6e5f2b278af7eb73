//! Cuts a matrix into pieces that are converted one at a time, so that memory stays small.

use anyhow::Result;
use mxcast::{Layout, Scheme};

/// A multiple of every block size, and large enough to keep several threads busy.
const PIECE_ELEMENTS: usize = 1 << 21;
/// No scheme pads a row by more than this.
const MAX_BLOCK: usize = 32;

/// Whole rows, or whole blocks of one row, so that its values, codes and scales are each contiguous.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub rows: usize,
    pub cols: usize,
    first_row: usize,
    first_col: usize,
    matrix_cols: usize,
}

pub fn pieces((rows, cols): (usize, usize)) -> impl Iterator<Item = Piece> {
    let rows = if cols == 0 { 0 } else { rows };
    let rows_at_once = (PIECE_ELEMENTS / cols.max(MAX_BLOCK)).max(1);
    (0..rows).step_by(rows_at_once).flat_map(move |first_row| {
        (0..cols).step_by(PIECE_ELEMENTS).map(move |first_col| Piece {
            rows: rows_at_once.min(rows - first_row),
            cols: PIECE_ELEMENTS.min(cols - first_col),
            first_row,
            first_col,
            matrix_cols: cols,
        })
    })
}

impl Piece {
    pub(super) fn value_offset<T>(&self) -> u64 {
        ((self.first_row * self.matrix_cols + self.first_col) * size_of::<T>()) as u64
    }

    /// Where the piece starts in the matrix's codes, and in its scales.
    pub(super) fn quantized_offsets(&self, scheme: Scheme) -> Result<[u64; 2]> {
        let above = Layout::new(scheme, self.first_row, self.matrix_cols)?;
        let left = Layout::new(scheme, 1, self.first_col)?;
        Ok([above.code_bytes() + left.code_bytes(), above.scale_bytes() + left.scale_bytes()]
            .map(|bytes| bytes as u64))
    }
}
