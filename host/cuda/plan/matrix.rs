//! What a matrix's shape and alignment allow.

use mxcast_kernels::internal::{
    FloatType, Geometry, MAX_UNITS, OCTET, PatchShape, SQUARE_THREADS, UNIT, VECTOR_BYTES, Values,
    WARP,
};

use super::Planner;
use super::launch::Patch;

/// With fewer rows or columns, nearly all the lanes of a tile or a stack would be idle.
pub const FEWEST_TILED: u64 = 16;

/// The patch that is one block of 128 by 128.
pub const SQUARE: Patch = Patch { shape: PatchShape::Stack, threads: SQUARE_THREADS };

/// Whether every row is of whole octets, and starts aligned.
pub fn has_whole_octets(values: &Values, kind: FloatType) -> bool {
    let row_bytes = values.stride * kind.size() as u64;
    (values.address | row_bytes).is_multiple_of(VECTOR_BYTES) && values.cols.is_multiple_of(OCTET)
}

/// Whether a dense kernel can take the whole units among so many elements.
pub fn fits_dense(len: u64) -> bool {
    (WARP.into()..=MAX_UNITS).contains(&(len / UNIT))
}

impl Planner {
    /// Makes the rows one long row, if their values, codes and scales are the same bytes that way.
    pub(super) fn join_rows(&self, values: &mut Values, geometry: &mut Geometry) {
        let whole_blocks =
            geometry.has_short_blocks() && geometry.cols.is_multiple_of(1 << geometry.col_shift);
        let has_one_scale = geometry.row_shift == Geometry::ALL;
        if self.has_even_parts()
            && values.stride == values.cols
            && geometry.is_row_major()
            && (whole_blocks || has_one_scale)
        {
            *values = Values::row(values.address, values.rows * values.cols);
            *geometry = Geometry {
                rows: 1,
                cols: values.cols,
                code_row_bytes: geometry.rows * geometry.code_row_bytes,
                scale_rows: 1,
                scale_cols: geometry.scale_rows * geometry.scale_cols,
                ..*geometry
            };
        }
    }
}

/// Whether the values and their scales suit a dense kernel.
pub fn is_dense(values: &Values, geometry: &Geometry) -> bool {
    let has_scales_in_order = match geometry.has_short_blocks() {
        true => geometry.is_row_major() && values.cols.is_multiple_of(1 << geometry.col_shift),
        false => geometry.row_shift == Geometry::ALL,
    };
    let has_whole_units = values.cols.is_multiple_of(UNIT) && fits_dense(values.cols);
    values.rows == 1
        && values.address.is_multiple_of(VECTOR_BYTES)
        && has_whole_units
        && has_scales_in_order
}

/// The fewest whole warps that hold a row, up to `most` threads.
pub fn row_patch(cols: u64, per_thread: u64, most: u32) -> Patch {
    let threads = cols.div_ceil(per_thread).clamp(1, most.into()) as u32;
    Patch { shape: PatchShape::Row, threads: threads.next_multiple_of(WARP) }
}

/// The patch that leaves few lanes idle, where either shape would do.
pub fn any_patch(values: &Values, per_thread: u64, threads: u32) -> Patch {
    match values.rows < FEWEST_TILED {
        true => row_patch(values.cols, per_thread, threads),
        false => Patch { shape: PatchShape::Stack, threads },
    }
}
