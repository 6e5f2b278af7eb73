//! Where a quantized matrix keeps its codes and scales.

use std::fmt;

use mxcast_kernels::internal::{Geometry, Method, TILE};

use super::parts::Parts;
use super::tensor::Shape;
use crate::{Error, Hadamard, Result, Scheme};

/// The rows to a multiple of which swizzled scales are padded.
pub(crate) const TILE_ROWS: usize = TILE as usize;

/// The order of a matrix's scales. `docs/layouts.md` has the formulas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScaleLayout {
    /// Row-major.
    #[default]
    Linear,
    /// For MX and NVFP4: cuBLAS's tiles of 128 rows by 4 scales, padded with zero bytes.
    Swizzled,
    /// For FP8 1x128, column-major, with columns padded with ones to a multiple of 4. For 128x128, linear.
    DeepGemm,
    /// For PyTorch's `scaled_mm`. FP8 1x128 is column-major. 128x128 is row-major, with rows padded with
    /// ones to a multiple of 4.
    ScaledMm,
}

impl ScaleLayout {
    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::Linear => "linear scales",
            Self::Swizzled => "swizzled scales",
            Self::DeepGemm => "DeepGEMM's scales",
            Self::ScaledMm => "scaled_mm's scales",
        }
    }
}

/// The scheme and shape of a quantized matrix, and the order of its scales, which together fix its bytes.
/// It also records any rotation, and whether the matrix is a stack or has row groups.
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
/// assert_eq!(Layout::new(Scheme::Fp8Tile128x128, 576, 2048)?.stacked(2)?.scale_shape(), (10, 16));
/// # Ok::<(), mxcast::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    scheme: Scheme,
    /// The rows of each matrix of a stack.
    rows: usize,
    cols: usize,
    scale_layout: ScaleLayout,
    rotation: Option<Hadamard>,
    pub(crate) parts: Parts,
}

impl Layout {
    /// A layout with linear scales. Fails if it has more bytes or elements than can be addressed.
    pub fn new(scheme: Scheme, rows: usize, cols: usize) -> Result<Self> {
        let (scale_layout, parts) = (ScaleLayout::Linear, Parts::One);
        Self { scheme, rows, cols, scale_layout, rotation: None, parts }.checked()
    }

    /// This layout with its scales in another order, if the scheme has that.
    pub fn with_scale_layout(self, scale_layout: ScaleLayout) -> Result<Self> {
        Self { scale_layout, ..self }.checked()
    }

    /// This layout for values that were rotated along their rows, which must be whole runs. Only MX and
    /// NVFP4 have this.
    pub fn with_rotation(self, rotation: Option<Hadamard>) -> Result<Self> {
        Self { rotation, ..self }.checked()
    }

    /// The layout of `count` such matrices, one after another in each buffer, and so `count` times the rows. Each
    /// has its own global scale.
    pub fn stacked(self, count: usize) -> Result<Self> {
        self.with_parts(Parts::Stack(count))
    }

    /// This layout with its rows in `count` groups. Each has its own global scale, tiles and padding, and there is
    /// room for them wherever they end.
    pub fn grouped(self, count: usize) -> Result<Self> {
        self.with_parts(Parts::Groups(count))
    }

    pub(crate) fn with_parts(self, parts: Parts) -> Result<Self> {
        match self.parts {
            Parts::One => Self { parts, ..self }.checked(),
            _ => Err(self.refusal("a stack or row groups within a stack or row groups: Layout::stacked repeats one matrix")),
        }
    }

    pub(crate) fn refusal(&self, option: impl fmt::Display) -> Error {
        Error::Unsupported { scheme: self.scheme, option: option.to_string() }
    }

    /// Checks that an output of this layout is what a request makes.
    pub(crate) fn check_is(self, expected: Self) -> Result<()> {
        if self == expected { Ok(()) } else { Err(Error::LayoutMismatch { expected, given: self }) }
    }

    pub(crate) fn checked(self) -> Result<Self> {
        let (is_fp8, is_grouped) = (self.is_scaled_fp8(), self.groups().is_some());
        let order = self.scale_layout.description();
        match self.scale_layout {
            ScaleLayout::Linear => {}
            ScaleLayout::Swizzled if !is_fp8 => {}
            ScaleLayout::Swizzled => return Err(self.refusal(order)),
            _ if !is_fp8 || self.scheme.block_shape().1.is_none() => {
                return Err(self.refusal(order));
            }
            _ if is_grouped => return Err(self.refusal(format_args!("{order} in row groups"))),
            _ => {}
        }
        match self.rotation.map(|rotation| rotation.size()) {
            Some(_) if is_fp8 => return Err(self.refusal("a rotation")),
            Some(size) if !self.cols.is_multiple_of(size) => {
                return Err(Error::RaggedRotation { size, len: self.cols });
            }
            _ => {}
        }

        // Every size is below the elements that whole tiles would have, and for empty rows the scales.
        let [rows, cols] = [self.rows, self.cols].map(|len| (len as u128).next_multiple_of(128));
        let (count, has_row_scales) =
            (self.parts.count() as u128, self.scheme.block_shape().1.is_none());
        let (padded_rows, all_rows) = match self.parts {
            Parts::Groups(_) => (Some(rows + 128 * count), self.rows as u128 + count),
            _ => (rows.checked_mul(count.max(1)), self.rows as u128 * count.max(1)),
        };
        let floats =
            if has_row_scales && self.has_scales_by_row() { all_rows } else { 0 }.max(count);
        let largest = padded_rows.and_then(|rows| rows.checked_mul(cols));
        let largest = largest.map(|elements| elements.max(cols).max(floats.saturating_mul(4)));
        let most_rows = if is_grouped { i32::MAX as u128 } else { usize::MAX as u128 };
        match largest.map(isize::try_from) {
            Some(Ok(_)) if all_rows <= most_rows => Ok(self),
            _ => {
                let rows = all_rows.try_into().unwrap_or(usize::MAX);
                Err(Error::ShapeOverflow { rows, cols: self.cols })
            }
        }
    }

    /// The scheme.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// The number of rows, in all the matrices of a stack.
    pub fn rows(&self) -> usize {
        self.rows * self.matrices().unwrap_or(1)
    }

    /// The number of elements in a row, without padding.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The order of the scales.
    pub fn scale_layout(&self) -> ScaleLayout {
        self.scale_layout
    }

    /// The rotation that came before quantizing, and that decoding undoes.
    pub fn rotation(&self) -> Option<Hadamard> {
        self.rotation
    }

    /// The number of matrices, if this is a stack.
    pub fn matrices(&self) -> Option<usize> {
        if let Parts::Stack(count) = self.parts { Some(count) } else { None }
    }

    /// The number of row groups, if it has them.
    pub fn groups(&self) -> Option<usize> {
        if let Parts::Groups(count) = self.parts { Some(count) } else { None }
    }

    /// The number of elements, without padding.
    pub fn elements(&self) -> usize {
        self.rows() * self.cols
    }

    /// The bytes of codes in a row, with padding.
    pub fn code_bytes_per_row(&self) -> usize {
        match self.scheme.block_shape() {
            (_, Some(block)) if !self.is_scaled_fp8() => {
                self.cols.div_ceil(block) * (block * self.scheme.element_bits() as usize / 8)
            }
            _ => self.cols,
        }
    }

    /// The rows of scales and the scales in each, when they are linear.
    pub fn scale_shape(&self) -> (usize, usize) {
        let count = |len: usize, block: Option<usize>| block.map_or(1, |block| len.div_ceil(block));
        let (block_rows, block_cols) = self.scheme.block_shape();
        let rows = match (self.parts, block_rows) {
            (Parts::Groups(_), Some(1)) => self.rows,
            (Parts::Groups(groups), Some(block)) => self.rows.div_ceil(block) + groups,
            (parts, _) => parts.count() * count(self.rows, block_rows),
        };
        (rows, count(self.cols, block_cols))
    }

    /// The bytes of all codes.
    pub fn code_bytes(&self) -> usize {
        self.rows() * self.code_bytes_per_row()
    }

    /// The bytes of all scales, with padding. An `f32` scale is little-endian.
    pub fn scale_bytes(&self) -> usize {
        let (Geometry { scale_rows, scale_cols, .. }, (rows, cols)) =
            (self.geometry(), self.scale_shape());
        let scales = match (self.parts, self.scale_layout) {
            (_, ScaleLayout::Linear) => rows * cols,
            (Parts::Groups(groups), _) => (rows + TILE_ROWS * groups) * cols.next_multiple_of(4),
            (parts, _) => parts.count() * (scale_rows * scale_cols) as usize,
        };
        scales * self.bytes_per_scale()
    }

    /// The bytes of NVFP4's global scales: four for each matrix or row group. Other schemes have none.
    pub fn global_scale_bytes(&self) -> usize {
        if self.scheme.has_global_scale() { 4 * self.parts.count() } else { 0 }
    }

    /// The shape of the decoded values.
    pub(crate) fn shape(&self) -> Shape {
        Shape { rows: self.rows(), cols: self.cols, stride: self.cols }
    }

    /// The rows of each matrix of a stack, or else all.
    pub(crate) fn height(&self) -> usize {
        self.rows
    }

    /// One matrix of at most as many rows, and otherwise the same.
    pub(crate) fn alone(&self, rows: usize) -> Self {
        Self { rows, parts: Parts::One, ..*self }
    }

    pub(crate) fn is_scaled_fp8(&self) -> bool {
        self.scheme.method() == Method::Float
    }

    /// Whether each row has scales of its own.
    pub(crate) fn has_scales_by_row(&self) -> bool {
        self.scheme.block_shape().0 == Some(1)
    }

    /// Whether its scales lie in tiles of 128 rows, which cannot be cut.
    pub(crate) fn has_tiles(&self) -> bool {
        self.scale_layout == ScaleLayout::Swizzled || self.scheme.block_shape().0 == Some(TILE_ROWS)
    }

    /// Whether its only scale is per-tensor FP8's.
    pub(crate) fn is_per_tensor(&self) -> bool {
        self.scheme.block_shape().0.is_none()
    }

    pub(crate) fn bytes_per_scale(&self) -> usize {
        self.scheme.scale_format().bits() as usize / 8
    }

    /// The word that is repeated where there is no scale: zero bytes, or for scaled FP8 a one.
    pub(crate) fn scale_padding(&self) -> u32 {
        if self.is_scaled_fp8() { 1_f32.to_bits() } else { 0 }
    }

    /// The geometry of one matrix, as if there were no others and no row groups.
    pub(crate) fn geometry(&self) -> Geometry {
        let (rows, cols) = self.alone(self.rows).scale_shape();
        let (scale_rows, scale_cols, is_column_major) = match self.scale_layout {
            _ if self.rows == 0 || self.cols == 0 => (rows, cols, false),
            ScaleLayout::Swizzled => {
                (rows.next_multiple_of(TILE_ROWS), cols.next_multiple_of(4), false)
            }
            ScaleLayout::DeepGemm if self.has_scales_by_row() => {
                (rows.next_multiple_of(4), cols, true)
            }
            ScaleLayout::ScaledMm if self.has_scales_by_row() => (rows, cols, true),
            ScaleLayout::ScaledMm => (rows, cols.next_multiple_of(4), false),
            ScaleLayout::Linear | ScaleLayout::DeepGemm => (rows, cols, false),
        };
        let shift = |block: Option<usize>| block.map_or(Geometry::ALL, usize::ilog2);
        let (block_rows, block_cols) = self.scheme.block_shape();
        Geometry {
            rows: self.rows as u64,
            cols: self.cols as u64,
            code_row_bytes: self.code_bytes_per_row() as u64,
            scale_rows: scale_rows as u64,
            scale_cols: scale_cols as u64,
            column_pitch: if is_column_major { scale_rows as u64 } else { 0 },
            row_shift: shift(block_rows),
            col_shift: shift(block_cols),
            swizzled: (self.scale_layout == ScaleLayout::Swizzled).into(),
        }
    }

    /// The geometry of each part of a launch on a GPU: a matrix, or a tile's rows of a group.
    #[cfg(feature = "gpu")]
    pub(crate) fn part_geometry(&self) -> Geometry {
        self.alone(self.groups().map_or(self.rows, |_| self.rows.min(TILE_ROWS))).geometry()
    }

    #[cfg(feature = "gpu")]
    pub(crate) fn rotation_constants(&self) -> (u32, mxcast_kernels::internal::Signs) {
        Hadamard::constants(self.rotation)
    }

    /// This layout as one long row, if that has the same bytes. Rows of values must have no gaps either.
    pub(crate) fn as_one_row(&self) -> Option<Self> {
        let joins = match self.scheme.block_shape() {
            (Some(1), Some(block)) => {
                self.cols.is_multiple_of(block) && self.scale_layout == ScaleLayout::Linear
            }
            (rows, _) => rows.is_none(),
        };
        (joins && self.parts == Parts::One).then_some(Self {
            rows: 1,
            cols: self.elements(),
            ..*self
        })
    }

    /// One matrix of any shape within this one's, with linear scales.
    pub(crate) fn linear(&self, rows: usize, cols: usize) -> Self {
        Self { cols, scale_layout: ScaleLayout::Linear, ..self.alone(rows) }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(count) = self.matrices() {
            write!(f, "{count}x")?;
        }
        write!(f, "{}x{} {}", self.rows, self.cols, self.scheme)?;
        if let Some(count) = self.groups() {
            write!(f, " in {count} row groups")?;
        }
        if self.scale_layout != ScaleLayout::Linear {
            write!(f, " with {}", self.scale_layout.description())?;
        }
        self.rotation.map_or(Ok(()), |rotation| write!(f, ", rotated by {rotation}"))
    }
}
