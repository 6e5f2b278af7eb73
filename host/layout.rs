//! Where a quantized matrix keeps its codes and scales.

use std::fmt;

use mxcast_kernels::MX_BLOCK;

use crate::{Error, Result, Scheme};

/// The scheme and shape of a quantized matrix, which together fix its bytes.
///
/// Codes and scales are two row-major arrays. Each row is padded with zero codes to whole blocks,
/// and code `i` of width `w` takes bits `w * i ..` of the row's little-endian bit stream.
///
/// ```
/// use mxcast::{Layout, Scheme};
///
/// let layout = Layout::new(Scheme::Mxfp6E2m3, 10, 33)?;
/// assert_eq!((layout.code_bytes_per_row(), layout.scales_per_row()), (48, 2));
/// # Ok::<(), mxcast::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    scheme: Scheme,
    rows: usize,
    cols: usize,
}

impl Layout {
    /// Fails if the padded matrix has more elements than can be addressed.
    pub fn new(scheme: Scheme, rows: usize, cols: usize) -> Result<Self> {
        let padded =
            cols.checked_next_multiple_of(MX_BLOCK).and_then(|cols| cols.checked_mul(rows));
        match padded.map(isize::try_from) {
            Some(Ok(_)) => Ok(Self { scheme, rows, cols }),
            _ => Err(Error::ShapeOverflow { rows, cols }),
        }
    }

    /// The scheme.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of elements in a row, without padding.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The number of elements, without padding.
    pub fn elements(&self) -> usize {
        self.rows * self.cols
    }

    /// The bytes of codes in a row, with padding.
    pub fn code_bytes_per_row(&self) -> usize {
        self.scales_per_row() * self.code_bytes_per_block()
    }

    /// The number of scales in a row.
    pub fn scales_per_row(&self) -> usize {
        self.cols.div_ceil(MX_BLOCK)
    }

    /// The bytes of all codes.
    pub fn code_bytes(&self) -> usize {
        self.rows * self.code_bytes_per_row()
    }

    /// The bytes of all scales.
    pub fn scale_bytes(&self) -> usize {
        self.blocks()
    }

    pub(crate) fn blocks(&self) -> usize {
        self.rows * self.scales_per_row()
    }

    pub(crate) fn code_bytes_per_block(&self) -> usize {
        MX_BLOCK * self.scheme.element_bits() as usize / 8
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{} {}", self.rows, self.cols, self.scheme)
    }
}
