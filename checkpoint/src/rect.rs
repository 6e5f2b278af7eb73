//! Rectangles of a matrix, and the bytes that they take.

use mxcast::{FloatType, Layout, Scheme};

use crate::Result;
use crate::values::ValueVec;

#[derive(Clone, Copy, Debug)]
pub struct Rect {
    pub top: usize,
    pub rows: usize,
    pub left: usize,
    pub cols: usize,
}

/// Evenly spaced runs of bytes in a stored tensor.
#[derive(Clone, Copy, Debug)]
pub struct Runs {
    pub start: u64,
    pub len: usize,
    pub stride: usize,
    pub count: usize,
}

impl Runs {
    pub fn one(start: u64, len: usize) -> Self {
        Self { start, len, stride: len, count: 1 }
    }
}

impl Rect {
    pub fn whole(rows: usize, cols: usize) -> Self {
        Self { top: 0, rows, left: 0, cols }
    }

    pub fn elements(&self) -> usize {
        self.rows * self.cols
    }

    /// Cuts it wherever a multiple of `height` rows ends. Each band comes with the number of the run of
    /// `height` rows that it lies in, and its top counts from that run's.
    pub fn bands(self, height: usize) -> impl Iterator<Item = (usize, Self)> {
        let bottom = self.top + self.rows;
        (self.top / height..bottom.div_ceil(height)).map(move |index| {
            let top = self.top.max(index * height);
            let rows = bottom.min((index + 1) * height) - top;
            (index, Self { top: top % height, rows, ..self })
        })
    }

    /// Its bytes in a matrix with rows of `width` items of `item_bytes` each.
    pub fn runs(&self, width: usize, item_bytes: usize) -> Runs {
        let [left, len, stride] = [self.left, self.cols, width].map(|items| items * item_bytes);
        let start = (self.top * stride + left) as u64;
        match len == stride {
            true => Runs::one(start, self.rows * len),
            false => Runs { start, len, stride, count: self.rows },
        }
    }

    /// Its codes in a matrix of this width. It must start where a block does.
    pub fn code_runs(&self, scheme: Scheme, width: usize) -> Result<Runs> {
        let bytes = |cols| Layout::new(scheme, 1, cols).map(|row| row.code_bytes());
        Ok(Self { left: bytes(self.left)?, cols: bytes(self.cols)?, ..*self }
            .runs(bytes(width)?, 1))
    }

    /// Its rectangle in the matrix of scales, given the row of scales that each row uses. It must start
    /// where a block does.
    pub fn of_scales(&self, scheme: Scheme, scale_row: impl Fn(usize) -> usize) -> Self {
        let (top, last) = (scale_row(self.top), scale_row(self.top + self.rows - 1));
        let left = scheme.block_shape().1.map_or(0, |block| self.left / block);
        Self { top, rows: last + 1 - top, left, cols: scales_in_row(scheme, self.cols) }
    }
}

pub fn scales_in_row(scheme: Scheme, cols: usize) -> usize {
    scheme.block_shape().1.map_or(1, |block| cols.div_ceil(block))
}

/// A rectangle of a stack of matrices of this height and width, where `read` gives any rectangle of the
/// stack of their transposes.
pub fn read_transposed(
    rect: Rect,
    (height, width): (usize, usize),
    dtype: FloatType,
    read: impl Fn(Rect) -> Result<ValueVec>,
) -> Result<ValueVec> {
    let mut values = ValueVec::zeroed(dtype, rect.elements());
    let mut rest = values.bytes_mut();
    for (matrix, Rect { top, rows, left, cols }) in rect.bands(height) {
        let mirrored =
            read(Rect { top: matrix * width + left, rows: cols, left: top, cols: rows })?;
        let (from, out) = (mirrored.all().bytes(), take(&mut rest, rows * cols * dtype.size()));
        match dtype.size() {
            2 => transpose::<u16>(from, rows, out),
            _ => transpose::<u32>(from, rows, out),
        }
    }
    Ok(values)
}

/// Takes the first bytes of an output, which must have so many.
pub fn take<'a>(rest: &mut &'a mut [u8], len: usize) -> &'a mut [u8] {
    rest.split_off_mut(..len).expect("the output has room for every band")
}

/// Writes the columns of a matrix as rows.
fn transpose<T: bytemuck::Pod>(matrix: &[u8], cols: usize, out: &mut [u8]) {
    /// The rows that stay in the first-level cache while their columns are gathered.
    const BAND: usize = 32;
    let (matrix, out): (&[T], &mut [T]) =
        (bytemuck::cast_slice(matrix), bytemuck::cast_slice_mut(out));
    let rows = matrix.len() / cols;
    for (index, band) in matrix.chunks(BAND * cols).enumerate() {
        for (col, line) in out.chunks_mut(rows).enumerate() {
            for (value, row) in line[index * BAND..].iter_mut().zip(band.chunks_exact(cols)) {
                *value = row[col];
            }
        }
    }
}
