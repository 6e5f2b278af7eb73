//! How one launch serves several matrices. Each row of its grid takes one *part*, as if that were all.

/// What the parts of a launch are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum Cut {
    /// There is one part.
    #[default]
    Whole,
    /// Matrices of the argument's shape. In each buffer, one starts where the last one ends.
    Stack,
    /// Up to a tile's rows of one row group. The argument has the shape of a whole tile's rows, and the
    /// grid has a row for each tile's rows of the matrix, and one more for each group.
    Groups,
    /// One row of the values, and the row of the plane that its index picks. The argument has the shape
    /// of one row, but the pitch of the whole plane's scales.
    PickedRows,
}

/// What says where the parts are, for row groups and picked rows. Its entries may have any values.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct PartTable {
    /// The address of each group's end, or of each row's index.
    pub address: u64,
    /// The rows of the whole plane. With groups, there are fewer than 2^31.
    pub rows: u64,
    /// The number of entries.
    pub len: u32,
    /// The size of each: 4, or for an index 4 or 8.
    pub entry_bytes: u32,
}

/// The most rows that a grid can have.
pub const MAX_PARTS: u64 = 65535;
/// The index that picks no row.
pub const NO_ROW: i64 = -1;
