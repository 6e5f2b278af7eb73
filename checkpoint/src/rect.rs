//! Rectangles of a matrix, and the bytes that they take.

use mxcast::{Layout, Scheme};

use crate::Result;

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
pub fn read_transposed<T: Copy + Default>(
    rect: Rect,
    (height, width): (usize, usize),
    read: impl Fn(Rect) -> Result<Vec<T>>,
) -> Result<Vec<T>> {
    let mut values = Vec::with_capacity(rect.elements());
    for (matrix, Rect { top, rows, left, cols }) in rect.bands(height) {
        let mirrored = Rect { top: matrix * width + left, rows: cols, left: top, cols: rows };
        append_transposed(&read(mirrored)?, rows, &mut values);
    }
    Ok(values)
}

/// Appends the columns of a matrix as rows.
fn append_transposed<T: Copy + Default>(matrix: &[T], cols: usize, out: &mut Vec<T>) {
    /// So many rows stay in the first-level cache while their columns are gathered.
    const BAND: usize = 32;
    let (start, rows) = (out.len(), matrix.len() / cols);
    out.resize(start + matrix.len(), T::default());
    for (index, band) in matrix.chunks(BAND * cols).enumerate() {
        for (col, line) in out[start..].chunks_mut(rows).enumerate() {
            for (value, row) in line[index * BAND..].iter_mut().zip(band.chunks_exact(cols)) {
                *value = row[col];
            }
        }
    }
}
