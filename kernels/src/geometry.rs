//! Where an element's code and scale lie.

/// The shape of a quantized matrix, as the constants that a loop or a kernel needs.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Geometry {
    /// The rows of elements.
    pub rows: u64,
    /// The elements in a row, without padding.
    pub cols: u64,
    /// The bytes of a row's codes, with padding.
    pub code_row_bytes: u64,
    /// The rows of scales, with padding.
    pub scale_rows: u64,
    /// The scales in a row, with padding.
    pub scale_cols: u64,
    /// The scales from one column to the next if they are column-major, or else zero.
    pub column_pitch: u64,
    /// An element's row, shifted right by this, is its scale's. [`Self::ALL`] gives zero.
    pub row_shift: u32,
    /// The shift from an element's column to that of its scale.
    pub col_shift: u32,
    /// 1 if scales are in cuBLAS's order, which keeps each 128 rows of 4 together, or 0.
    pub swizzled: u32,
}

impl Geometry {
    /// The shift of an axis along which all elements share a scale.
    pub const ALL: u32 = 63;

    /// The position of a scale among the scales.
    #[inline(always)]
    pub const fn scale_index(&self, row: u64, col: u64) -> u64 {
        if self.column_pitch != 0 {
            return col * self.column_pitch + row;
        } else if self.swizzled == 0 {
            return row * self.scale_cols + col;
        }
        Self::swizzled_index(row, col, self.scale_cols / 4)
    }

    /// A scale's index in cuBLAS's order, for rows that have so many `fours` of scales.
    #[inline(always)]
    pub(crate) const fn swizzled_index(row: u64, col: u64, fours: u64) -> u64 {
        (row / 128 * fours + col / 4) * 512 + row % 32 * 16 + row % 128 / 32 * 4 + col % 4
    }

    /// The position of the scale of an element.
    #[inline(always)]
    pub const fn scale_index_of(&self, row: u64, col: u64) -> u64 {
        self.scale_index(row >> self.row_shift, col >> self.col_shift)
    }

    /// Whether scales are in row-major order.
    #[inline(always)]
    pub const fn is_row_major(&self) -> bool {
        self.swizzled == 0 && self.column_pitch == 0
    }

    /// Whether a scale's elements are a short run of one row, so that it is found where it is used.
    #[inline(always)]
    pub const fn has_short_blocks(&self) -> bool {
        self.row_shift == 0 && self.col_shift != Self::ALL
    }
}
