//! Cuts a matrix into pieces that are converted one at a time, so that memory stays small.

use mxcast::Scheme;

use crate::form::Units;
use crate::rect::Rect;

/// A piece of this size stays in a core's cache from its read to its write.
const USUAL_ELEMENTS: usize = 1 << 17;
/// Rows are cut only to stay under this. A 128th of it is a multiple of every block's width.
const MAX_ELEMENTS: usize = 1 << 20;
/// No scheme pads a row by more than this.
const MAX_PADDING: usize = 32;
/// Each column of a transposed piece is a read of its own, which should not be short.
const TRANSPOSED_ROWS: usize = 256;

/// Pieces that hold whole blocks of `scheme`, except that they may share a scale of the whole
/// matrix, or of a very long row. A matrix with no elements has none.
pub fn pieces(
    (rows, cols): (usize, usize),
    scheme: Option<Scheme>,
    is_transposed: bool,
) -> impl Iterator<Item = Rect> + Send + use<> {
    let block_rows = scheme.and_then(|scheme| scheme.block_shape().0).unwrap_or(1);
    let width = cols.max(MAX_PADDING);
    let least_rows = if is_transposed { TRANSPOSED_ROWS.min(2 * MAX_ELEMENTS / width) } else { 1 };
    let rows_at_once = ((USUAL_ELEMENTS / width).max(least_rows) / block_rows).max(1) * block_rows;
    let cols_at_once = MAX_ELEMENTS / block_rows;
    let tops = 0..if cols == 0 { 0 } else { rows };
    tops.step_by(rows_at_once).flat_map(move |top| {
        (0..cols).step_by(cols_at_once).map(move |left| Rect {
            top,
            rows: rows_at_once.min(rows - top),
            left,
            cols: cols_at_once.min(cols - left),
        })
    })
}

/// The pieces of one unit. Where tiles start again with each matrix of a stack, a piece is a part of
/// one matrix, or several whole ones.
pub fn pieces_of_unit(units: Units, scheme: Scheme) -> impl Iterator<Item = Rect> + Send + use<> {
    let Units { rows, cols, tile_period, transposed_rows, .. } = units;
    let whole_at_once = USUAL_ELEMENTS / cols.max(MAX_PADDING) / tile_period;
    let band = tile_period * whole_at_once.max(1);
    (0..rows).step_by(band).flat_map(move |top| {
        let rows = band.min(rows - top);
        let whole = (whole_at_once > 0).then(|| Rect::whole(rows, cols));
        let parts =
            whole.is_none().then(|| pieces((rows, cols), Some(scheme), transposed_rows.is_some()));
        let pieces = whole.into_iter().chain(parts.into_iter().flatten());
        pieces.map(move |piece| Rect { top: top + piece.top, ..piece })
    })
}
