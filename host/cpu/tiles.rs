//! Cuts a matrix into tiles that stay in the cache, and shares them among threads.

use std::marker::PhantomData;
use std::ops::Range;

use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::Geometry;
use rayon::prelude::*;

use super::Cpu;
use crate::Layout;
use crate::matrix::Shape;

/// The side of a square tile.
const SIDE: usize = 128;
pub const TILE_ELEMENTS: usize = SIDE * SIDE;
/// About 50 microseconds of work, several times what waking a thread costs.
const MIN_ELEMENTS_PER_THREAD: usize = 1 << 18;

/// Part of a matrix. The SIMD loops see it as rows of `width` elements, padded with zeros.
#[derive(Clone)]
pub struct Tile {
    pub rows: Range<usize>,
    pub cols: Range<usize>,
    pub width: usize,
    /// What `width` is a multiple of.
    unit: usize,
}

impl Tile {
    fn new(rows: Range<usize>, cols: Range<usize>, unit: usize) -> Self {
        Self { width: cols.len().next_multiple_of(unit), rows, cols, unit }
    }

    pub fn transposed(&self) -> Self {
        Self::new(self.cols.clone(), self.rows.clone(), self.unit)
    }

    pub fn padded_len(&self) -> usize {
        self.rows.len() * self.width
    }

    /// Where the tile lies in an array of `bits` for each element and `pitch` bytes for each row.
    /// `row_bytes` of each row exist.
    pub fn area(&self, bits: usize, row_bytes: usize, pitch: usize) -> Area {
        let (start, padded) = (self.cols.start / 8 * bits, self.width / 8 * bits);
        Area {
            first: self.rows.start * pitch + start,
            pitch,
            rows: self.rows.len(),
            len: padded.min(row_bytes - start),
            padded,
        }
    }

    pub fn values(&self, shape: Shape, size: usize) -> Area {
        self.area(8 * size, shape.cols * size, shape.stride * size)
    }

    pub fn codes(&self, layout: &Layout) -> Area {
        self.area(
            layout.scheme().element_bits() as usize,
            layout.code_bytes_per_row(),
            layout.code_bytes_per_row(),
        )
    }

    /// The rows and columns of scales in the padded tile.
    pub fn scale_shape(&self, geometry: &Geometry) -> (usize, usize) {
        let shrunk = |len: usize, shift: u32| (len as u64 >> shift).max(1) as usize;
        (shrunk(self.rows.len(), geometry.row_shift), shrunk(self.width, geometry.col_shift))
    }

    /// Calls `visit` with each run of scales: its place among the padded tile's, and among the matrix's.
    pub fn scale_runs(&self, geometry: &Geometry, mut visit: impl FnMut(Range<usize>, usize)) {
        let (rows, per_row) = self.scale_shape(geometry);
        let (first_row, first_col) = (
            self.rows.start as u64 >> geometry.row_shift,
            self.cols.start as u64 >> geometry.col_shift,
        );
        let count = ((self.cols.len() as u64 - 1) >> geometry.col_shift) as usize + 1;
        for row in 0..rows {
            for run in chunks(0..count, if geometry.swizzled == 0 { count } else { 4 }) {
                let index =
                    geometry.scale_index(first_row + row as u64, first_col + run.start as u64);
                visit(row * per_row + run.start..row * per_row + run.end, index as usize);
            }
        }
    }
}

/// A tile's bytes in some array.
pub struct Area {
    first: usize,
    pitch: usize,
    rows: usize,
    len: usize,
    padded: usize,
}

impl Area {
    /// For each row: its bytes in a padded copy, and in the array.
    fn rows(&self) -> impl Iterator<Item = [Range<usize>; 2]> {
        (0..self.rows).map(|row| {
            [row * self.padded, self.first + row * self.pitch].map(|start| start..start + self.len)
        })
    }

    /// The bytes, if the array already holds them as the padded tile would.
    fn in_place(&self) -> Option<Range<usize>> {
        let fits = self.len == self.padded && (self.rows == 1 || self.pitch == self.len);
        fits.then(|| self.first..self.first + self.rows * self.len)
    }

    /// The padded tile, from the array itself or from a copy in `stage`.
    pub fn read<'a>(&self, array: &'a [u8], stage: &'a mut Stage) -> &'a [u8] {
        if let Some(range) = self.in_place() {
            return &array[range];
        }
        let staged = stage.bytes(self.rows * self.padded);
        if self.len < self.padded {
            staged.fill(0);
        }
        self.rows().for_each(|[padded, range]| staged[padded].copy_from_slice(&array[range]));
        staged
    }

    /// Has `fill` write the padded tile, into the array itself or by way of `stage`.
    ///
    /// # Safety
    /// No other thread may use these bytes of the array.
    pub unsafe fn write(
        &self,
        array: &Shared<'_>,
        stage: &mut Stage,
        fill: impl FnOnce(&mut [u8]),
    ) {
        if let Some(range) = self.in_place() {
            // SAFETY: by the caller's promise.
            return fill(unsafe { array.part(range) });
        }
        let staged = stage.bytes(self.rows * self.padded);
        fill(staged);
        for [padded, range] in self.rows() {
            // SAFETY: by the caller's promise.
            unsafe { array.part(range) }.copy_from_slice(&staged[padded]);
        }
    }
}

/// Scratch memory for one tile, aligned for any value type. It is allocated only if it is used.
#[derive(Default)]
pub struct Stage(Vec<u32>);

impl Stage {
    pub fn bytes(&mut self, len: usize) -> &mut [u8] {
        self.0.resize(self.0.len().max(len.div_ceil(4)), 0);
        &mut bytemuck::cast_slice_mut(&mut self.0)[..len]
    }

    pub fn items<T: bytemuck::Pod>(&mut self, len: usize) -> &mut [T] {
        bytemuck::cast_slice_mut(self.bytes(len * size_of::<T>()))
    }
}

/// An output that several threads write at once. Tiles interleave in it, so it cannot be split.
pub struct Shared<'a>(*mut [u8], PhantomData<&'a mut [u8]>);

// SAFETY: it stands for an exclusive borrow, and `part` leaves it to callers to keep apart.
unsafe impl Sync for Shared<'_> {}

impl<'a> Shared<'a> {
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self(bytes, PhantomData)
    }

    /// # Safety
    /// While the result lives, nothing else may use these bytes.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn part(&self, range: Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= self.0.len());
        // SAFETY: the range is within the borrow, and is the caller's alone.
        unsafe { std::slice::from_raw_parts_mut(self.0.cast::<u8>().add(range.start), range.len()) }
    }
}

/// How a matrix is cut. No two tiles share an element, a byte of codes, or a scale that they write.
#[derive(Clone, Copy)]
pub struct Tiling {
    shape: Shape,
    height: usize,
    width: usize,
    unit: usize,
}

impl Tiling {
    /// Tiles that are as wide as they can be, in runs of `unit` elements, which must divide 128.
    pub fn wide(shape: Shape, unit: usize) -> Self {
        let width = shape.cols.clamp(1, TILE_ELEMENTS).next_multiple_of(unit);
        Self { shape, height: TILE_ELEMENTS / width, width, unit }
    }

    /// Tiles that hold whole scales of a layout, and of its transpose if that is wanted.
    pub fn of(shape: Shape, layout: &Layout, transposes: bool) -> Self {
        let (block_rows, block_cols) = layout.scheme().block_shape();
        let unit = block_cols.unwrap_or(0).max(MX_BLOCK);
        if transposes || block_rows == Some(SIDE) {
            Self { shape, height: SIDE, width: SIDE, unit }
        } else {
            Self::wide(shape, unit)
        }
    }

    /// Calls `work` once with each tile, and with scratch memory of its thread's own.
    pub fn for_each<Scratch: Default>(self, cpu: &Cpu, work: impl Fn(&mut Scratch, Tile) + Sync) {
        let Self { shape: Shape { rows, cols, .. }, height, width, unit } = self;
        let per_row = cols.div_ceil(width);
        let tiles = rows.div_ceil(height) * per_row;
        let span = |tiles: Range<usize>| {
            let mut scratch = Scratch::default();
            for (row, col) in tiles.map(|tile| (tile / per_row * height, tile % per_row * width)) {
                work(
                    &mut scratch,
                    Tile::new(row..rows.min(row + height), col..cols.min(col + width), unit),
                );
            }
        };
        match cpu.threads.get().min(rows * cols / MIN_ELEMENTS_PER_THREAD) {
            0 | 1 => span(0..tiles),
            wanted => {
                let spans: Vec<_> =
                    chunks(0..tiles, tiles.div_ceil(wanted.min(rayon::current_num_threads())))
                        .collect();
                spans.into_par_iter().for_each(span);
            }
        }
    }
}

fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}
