//! Cuts a matrix into pieces that are converted one at a time, so that memory stays small.

use anyhow::Result;
use mxcast::{Layout, Scheme};

use super::Tensor;

/// A piece of this size stays in a core's cache from its read to its write.
const USUAL_ELEMENTS: usize = 1 << 17;
/// Rows are cut only to stay under this. A 256th of it is a multiple of every block's width.
const MAX_ELEMENTS: usize = 1 << 20;
/// No scheme pads a row by more than this.
const MAX_PADDING: usize = 32;
/// Each column of a transposed piece is a read of its own, which should not be short.
const TRANSPOSED_ROWS: usize = 256;

/// A rectangle of a matrix.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub rows: usize,
    pub cols: usize,
    pub first_row: usize,
    pub(super) first_col: usize,
    pub(super) matrix_cols: usize,
}

/// Pieces that hold whole blocks of both forms of one tensor, except that they may share a scale of
/// the whole matrix, or of a very long row. A tensor with no elements has none.
pub fn pieces(forms: [&Tensor; 2]) -> impl Iterator<Item = Piece> + Send + use<> {
    let row_unit = |tensor: &Tensor| match tensor.form.scheme() {
        _ if tensor.is_transposed() => TRANSPOSED_ROWS,
        scheme => scheme.and_then(|scheme| scheme.block_shape().0).unwrap_or(1),
    };
    let row_unit = row_unit(forms[0]).max(row_unit(forms[1]));
    let cols = forms[0].shape.last().map_or(1, |&cols| cols.max(1));
    let rows = forms[0].elements() / cols;
    let cols_at_once = MAX_ELEMENTS / row_unit;
    let rows_at_once = (USUAL_ELEMENTS / cols.max(MAX_PADDING) / row_unit).max(1) * row_unit;
    (0..rows).step_by(rows_at_once).flat_map(move |first_row| {
        (0..cols).step_by(cols_at_once).map(move |first_col| Piece {
            rows: rows_at_once.min(rows - first_row),
            cols: cols_at_once.min(cols - first_col),
            first_row,
            first_col,
            matrix_cols: cols,
        })
    })
}

/// Evenly spaced runs of bytes in a stored tensor.
#[derive(Clone, Copy, Debug)]
pub(super) struct Runs {
    pub start: u64,
    pub len: usize,
    pub stride: usize,
    pub count: usize,
}

impl Runs {
    pub fn one(start: u64, len: usize) -> Self {
        Self { start, len, stride: len, count: 1 }
    }

    /// A rectangle of a matrix of bytes, from its corner and its size as (row, column).
    fn rectangle(corner: (usize, usize), (count, len): (usize, usize), stride: usize) -> Self {
        let start = (corner.0 * stride + corner.1) as u64;
        if len == stride {
            Self::one(start, count * len)
        } else {
            Self { start, len, stride, count }
        }
    }
}

impl Piece {
    pub fn elements(&self) -> usize {
        self.rows * self.cols
    }

    pub fn has_whole_rows(&self) -> bool {
        self.cols == self.matrix_cols
    }

    pub(super) fn values<T>(&self) -> Runs {
        let [left, len, stride] =
            [self.first_col, self.cols, self.matrix_cols].map(|cols| cols * size_of::<T>());
        Runs::rectangle((self.first_row, left), (self.rows, len), stride)
    }

    pub(super) fn codes(&self, scheme: Scheme) -> Result<Runs> {
        let bytes = |cols| Layout::new(scheme, 1, cols).map(|row| row.code_bytes());
        let (left, len) = (bytes(self.first_col)?, bytes(self.cols)?);
        Ok(Runs::rectangle((self.first_row, left), (self.rows, len), bytes(self.matrix_cols)?))
    }

    pub(super) fn scales(&self, scheme: Scheme, scale_bytes: usize) -> Result<Runs> {
        let (block_rows, block_cols) = scheme.block_shape();
        let index = |at: usize, block: Option<usize>| block.map_or(0, |block| at / block);
        let corner =
            (index(self.first_row, block_rows), index(self.first_col, block_cols) * scale_bytes);
        let (rows, cols) = Layout::new(scheme, self.rows, self.cols)?.scale_shape();
        let (_, stride) = Layout::new(scheme, 1, self.matrix_cols)?.scale_shape();
        Ok(Runs::rectangle(corner, (rows, cols * scale_bytes), stride * scale_bytes))
    }
}
