//! Where a quantized matrix keeps its codes and scales.

use std::fmt;

use mxcast_kernels::internal::{Geometry, Method};

use crate::matrix::Shape;
use crate::{Error, Result, Scheme};

/// The order of a matrix's scales.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScaleLayout {
    /// Row-major.
    #[default]
    Linear,
    /// For MX and NVFP4: cuBLAS's tiles of 128 rows by 4 scales, padded with zero bytes.
    Swizzled,
}

/// The scheme and shape of a quantized matrix, and the order of its scales, which together fix its bytes.
///
/// Codes are row-major, and code `i` of width `w` takes bits `w * i ..` of its row's little-endian bit
/// stream. MX and NVFP4 rows are padded with zero codes to whole blocks; scaled FP8 rows are not.
///
/// ```
/// use mxcast::{Layout, Scheme};
///
/// let layout = Layout::new(Scheme::Mxfp6E2m3, 10, 33)?;
/// assert_eq!((layout.code_bytes_per_row(), layout.scale_shape()), (48, (10, 2)));
/// assert_eq!(Layout::new(Scheme::Fp8Tile128x128, 576, 2048)?.scale_shape(), (5, 16));
/// # Ok::<(), mxcast::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    scheme: Scheme,
    rows: usize,
    cols: usize,
    scale_layout: ScaleLayout,
}

impl Layout {
    /// A layout with linear scales. Fails if it has more bytes or elements than can be addressed.
    pub fn new(scheme: Scheme, rows: usize, cols: usize) -> Result<Self> {
        Self { scheme, rows, cols, scale_layout: ScaleLayout::Linear }.checked()
    }

    /// The same with its scales in another order, if the scheme has that.
    pub fn with_scale_layout(self, scale_layout: ScaleLayout) -> Result<Self> {
        if scale_layout == ScaleLayout::Swizzled && self.scheme.method() == Method::Float {
            return Err(Error::Unsupported {
                scheme: self.scheme,
                option: "swizzled scales".to_owned(),
            });
        }
        Self { scale_layout, ..self }.checked()
    }

    /// Every size is below the elements that whole tiles would have, and for empty rows the scales.
    fn checked(self) -> Result<Self> {
        let [rows, cols] = [self.rows, self.cols].map(|len| (len as u128).next_multiple_of(128));
        let scales = 4 * self.scale_shape().0 as u128 * self.scale_shape().1.min(1) as u128;
        match rows.checked_mul(cols).map(|elements| isize::try_from(elements.max(cols).max(scales)))
        {
            Some(Ok(_)) => Ok(self),
            _ => Err(Error::ShapeOverflow { rows: self.rows, cols: self.cols }),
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

    /// The order of the scales.
    pub fn scale_layout(&self) -> ScaleLayout {
        self.scale_layout
    }

    /// The number of elements, without padding.
    pub fn elements(&self) -> usize {
        self.rows * self.cols
    }

    /// The bytes of codes in a row, with padding.
    pub fn code_bytes_per_row(&self) -> usize {
        match self.scheme.block_shape() {
            (_, Some(block)) if self.scheme.method() != Method::Float => {
                self.cols.div_ceil(block) * (block * self.scheme.element_bits() as usize / 8)
            }
            _ => self.cols,
        }
    }

    /// The rows of scales and the scales in each, without padding.
    pub fn scale_shape(&self) -> (usize, usize) {
        let count = |len: usize, block: Option<usize>| block.map_or(1, |block| len.div_ceil(block));
        let (block_rows, block_cols) = self.scheme.block_shape();
        (count(self.rows, block_rows), count(self.cols, block_cols))
    }

    /// The bytes of all codes.
    pub fn code_bytes(&self) -> usize {
        self.rows * self.code_bytes_per_row()
    }

    /// The bytes of all scales, with padding. An `f32` scale is little-endian.
    pub fn scale_bytes(&self) -> usize {
        let Geometry { scale_rows, scale_cols, .. } = self.geometry();
        (scale_rows * scale_cols) as usize * self.bytes_per_scale()
    }

    /// The shape of the decoded values.
    pub(crate) fn shape(&self) -> Shape {
        Shape { rows: self.rows, cols: self.cols, stride: self.cols }
    }

    pub(crate) fn bytes_per_scale(&self) -> usize {
        self.scheme.scale_format().bits() as usize / 8
    }

    pub(crate) fn geometry(&self) -> Geometry {
        let swizzled = self.scale_layout == ScaleLayout::Swizzled;
        let padded = |len: usize, tile| if swizzled && self.elements() > 0 { len.next_multiple_of(tile) } else { len } as u64;
        let shift = |block: Option<usize>| block.map_or(Geometry::ALL, usize::ilog2);
        let ((scale_rows, scale_cols), (block_rows, block_cols)) =
            (self.scale_shape(), self.scheme.block_shape());
        Geometry {
            rows: self.rows as u64,
            cols: self.cols as u64,
            code_row_bytes: self.code_bytes_per_row() as u64,
            scale_rows: padded(scale_rows, 128),
            scale_cols: padded(scale_cols, 4),
            row_shift: shift(block_rows),
            col_shift: shift(block_cols),
            swizzled: swizzled.into(),
        }
    }

    /// The same bytes as one long row, if they are that. Rows of values must have no gaps either.
    pub(crate) fn as_one_row(&self) -> Option<Self> {
        let joins = match self.scheme.block_shape() {
            (Some(1), Some(block)) => {
                self.cols.is_multiple_of(block) && self.scale_layout == ScaleLayout::Linear
            }
            (rows, _) => rows.is_none(),
        };
        joins.then_some(Self { rows: 1, cols: self.elements(), ..*self })
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order =
            if self.scale_layout == ScaleLayout::Swizzled { " with swizzled scales" } else { "" };
        write!(f, "{}x{} {}{order}", self.rows, self.cols, self.scheme)
    }
}
