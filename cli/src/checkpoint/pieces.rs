//! Cuts a matrix into pieces that are converted one at a time, so that memory stays small.

use anyhow::Result;
use mxcast::{Layout, Scheme};

/// A multiple of every block size, and large enough to keep several threads busy.
const PIECE_ELEMENTS: usize = 1 << 21;
/// No scheme pads a row by more than this.
const MAX_PADDING: usize = 32;

/// Whole rows, or whole blocks of one row, so that its values, codes and scales are each contiguous.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub rows: usize,
    pub cols: usize,
    first_row: usize,
    first_col: usize,
    matrix_cols: usize,
}

/// Pieces that hold whole blocks of each scheme, except that they share a scale of the whole matrix.
/// A matrix with no elements has none.
pub fn pieces(
    (rows, cols): (usize, usize),
    schemes: &[Option<Scheme>],
) -> impl Iterator<Item = Piece> + use<> {
    let blocks = schemes.iter().flatten().map(|scheme| scheme.block_shape());
    let row_unit = blocks.clone().filter_map(|(rows, _)| rows).max().unwrap_or(1);
    let whole_rows = row_unit > 1 || blocks.clone().any(|block| block == (Some(1), None));
    let cols_at_once = if whole_rows { cols.max(1) } else { PIECE_ELEMENTS };
    let rows_at_once = (PIECE_ELEMENTS / cols.max(MAX_PADDING) / row_unit).max(1) * row_unit;
    (0..if cols == 0 { 0 } else { rows }).step_by(rows_at_once).flat_map(move |first_row| {
        (0..cols).step_by(cols_at_once).map(move |first_col| Piece {
            rows: rows_at_once.min(rows - first_row),
            cols: cols_at_once.min(cols - first_col),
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
        let scales = match scheme.block_shape() {
            (None, _) => 0,
            (_, None) => above.scale_bytes(),
            _ => above.scale_bytes() + left.scale_bytes(),
        };
        Ok([above.code_bytes() + left.code_bytes(), scales].map(|bytes| bytes as u64))
    }
}
