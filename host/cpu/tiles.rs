//! Cuts a matrix into tiles that stay in the cache, and shares them among threads.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::Geometry;

use super::Cpu;
use super::buffers::{Shared, Stage};
use super::threads;
use crate::request::tensor::Shape;
use crate::{Hadamard, Layout};

/// The side of a square tile.
pub const SIDE: usize = 128;
pub const TILE_ELEMENTS: usize = SIDE * SIDE;
/// The width of a panel of 128x128 scales. Its rows are long enough to stream, and it and the next fit
/// in one core's share of the last cache.
pub const PANEL_COLS: usize = 2048;
/// The width of a panel that is quantized by columns, and the bytes of codes in each of its columns.
/// Each run of the input or the output costs a miss in the TLB, so both are as long as leaves the
/// panel's codes in the second cache.
pub const COLUMN_PANEL_COLS: usize = 1024;
const COLUMN_PANEL_BYTES: usize = 256;
/// The shortest row for which a call to a loop costs less than copying the row.
pub const LONG_ROW: usize = 256;
/// About 50 microseconds of work, several times what waking a thread costs.
pub const MIN_ELEMENTS_PER_THREAD: usize = 1 << 18;
/// Enough to even out threads that start late, and few enough that each streams a long way.
const SPANS_PER_THREAD: usize = 16;
/// The elements that a round trip converts at a time. They stay in the second cache.
const RUN_ELEMENTS: usize = 2 * TILE_ELEMENTS;

/// Part of a matrix. The SIMD loops see it as rows of `width` elements, padded with zeros.
#[derive(Clone)]
pub struct Tile {
    pub rows: Range<usize>,
    pub cols: Range<usize>,
    pub width: usize,
    /// What `width` is a multiple of.
    pub unit: usize,
    /// The row and column at which the work that follows starts. They may be outside the matrix.
    pub next: [usize; 2],
}

impl Tile {
    fn new(rows: Range<usize>, cols: Range<usize>, unit: usize, next: [usize; 2]) -> Self {
        Self { width: cols.len().next_multiple_of(unit), rows, cols, unit, next }
    }

    /// Cuts a panel into tiles. Each is followed by the same part of the next panel.
    pub fn tiles(&self, shape: Shape) -> impl Iterator<Item = Self> {
        let width = self.width.min(TILE_ELEMENTS);
        // Long rows with gaps between them are read in place, one at a time, rather than copied.
        let has_gaps = self.cols.len() == self.width && self.width < shape.stride;
        let height = if has_gaps && width >= LONG_ROW { 1 } else { TILE_ELEMENTS / width };
        chunks(self.rows.clone(), height).flat_map(move |rows| {
            chunks(self.cols.clone(), width).map(move |cols| {
                let [down, across] = [rows.start - self.rows.start, cols.start - self.cols.start];
                let next = [self.next[0] + down, self.next[1] + across];
                Self::new(rows.clone(), cols, self.unit, next)
            })
        })
    }

    /// Cuts a panel into tiles of its own width. Each is followed by the one below it.
    pub fn strips(&self, height: usize) -> impl Iterator<Item = Self> {
        chunks(self.rows.clone(), height).map(|rows| {
            let next =
                if rows.end < self.rows.end { [rows.end, self.cols.start] } else { self.next };
            Self { rows, next, ..self.clone() }
        })
    }

    /// The columns that make whole blocks, and the rest. Either may be empty.
    pub fn split_ragged(&self) -> [Self; 2] {
        let middle = self.cols.end - self.cols.len() % MX_BLOCK;
        [self.cols.start..middle, middle..self.cols.end]
            .map(|cols| Self::new(self.rows.clone(), cols, MX_BLOCK, self.next))
    }

    /// This tile's columns, `rows` further down. That may be outside the matrix.
    pub fn below(&self, rows: usize) -> Self {
        Self { rows: self.rows.start + rows..self.rows.end + rows, ..self.clone() }
    }

    /// This tile, with a width that is a multiple of `unit`.
    pub fn padded_to(self, unit: usize) -> Self {
        Self::new(self.rows, self.cols, unit, self.next)
    }

    pub fn transposed(&self) -> Self {
        Self::new(self.cols.clone(), self.rows.clone(), self.unit, self.next)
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
        let row_bytes = layout.code_bytes_per_row();
        self.area(layout.scheme().element_bits() as usize, row_bytes, row_bytes)
    }

    /// The scales that each row of the padded tile falls under.
    pub fn scales_per_row(&self, geometry: &Geometry) -> usize {
        (self.width as u64 >> geometry.col_shift).max(1) as usize
    }

    /// Calls `visit` with each run of its scales: its place among the padded tile's, and among the
    /// matrix's.
    pub fn scale_runs(&self, geometry: &Geometry, mut visit: impl FnMut(Range<usize>, usize)) {
        let per_row = self.scales_per_row(geometry);
        let first_col = self.cols.start as u64 >> geometry.col_shift;
        let count = ((self.cols.len() as u64 - 1) >> geometry.col_shift) as usize + 1;
        let is_one_run =
            self.cols.len() as u64 == geometry.cols && count == per_row && geometry.row_shift == 0;
        if is_one_run
            && geometry.swizzled == 0
            && geometry.column_pitch == 0
            && geometry.scale_cols == count as u64
        {
            return visit(
                0..self.rows.len() * count,
                geometry.scale_index(self.rows.start as u64, 0) as usize,
            );
        }
        let together = match (geometry.swizzled, geometry.column_pitch) {
            (0, 0) => count,
            (0, _) => 1,
            _ => 4,
        };
        for row in 0..self.rows.len() {
            let scale_row = (self.rows.start + row) as u64 >> geometry.row_shift;
            for run in chunks(0..count, together) {
                let index = geometry.scale_index(scale_row, first_col + run.start as u64);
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
    pub fn in_place(&self) -> Option<Range<usize>> {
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

    pub fn prefetch(&self, array: &Shared<'_>) {
        self.rows().for_each(|[_, range]| array.prefetch(range));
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
        // SAFETY: by the caller's promise.
        unsafe { self.copy_from(staged, array) };
    }

    /// Writes a padded tile to the array.
    ///
    /// # Safety
    /// As for [`Self::write`].
    pub unsafe fn copy_from(&self, staged: &[u8], array: &Shared<'_>) {
        for [padded, range] in self.rows() {
            // SAFETY: by the caller's promise.
            unsafe { array.part(range) }.copy_from_slice(&staged[padded]);
        }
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

    /// Square tiles.
    pub fn squares(shape: Shape) -> Self {
        Self { shape, height: SIDE, width: SIDE, unit: MX_BLOCK }
    }

    /// Tiles of this many elements, for a matrix of one row.
    pub fn along_one_row(shape: Shape, width: usize) -> Self {
        Self { shape, height: 1, width, unit: MX_BLOCK }
    }

    /// Panels of consecutive elements: of whole rows, and a multiple of `height` of them, or parts of
    /// the one row if the matrix `is_joined`.
    pub fn runs(shape: Shape, height: usize, is_joined: bool) -> Self {
        let width = if is_joined { RUN_ELEMENTS } else { shape.cols.max(1) };
        Self {
            shape,
            height: RUN_ELEMENTS.div_ceil(width).next_multiple_of(height),
            width,
            unit: 1,
        }
    }

    /// Tiles whose rows hold whole blocks and rotations of a layout, and so do their columns if it is
    /// `transposed`.
    pub fn of(shape: Shape, layout: &Layout, transposed: bool) -> Self {
        let unit = layout.scheme().block_shape().1.unwrap_or(0).max(MX_BLOCK);
        let unit = layout.rotation().map_or(unit, |rotation| rotation.size().max(unit));
        if transposed {
            Self { shape, height: SIDE, width: SIDE, unit }
        } else {
            Self::wide(shape, unit)
        }
    }

    /// This tiling with a unit that holds another output's rotations too.
    pub fn holding(self, rotation: Option<Hadamard>) -> Self {
        Self { unit: rotation.map_or(self.unit, |rotation| rotation.size().max(self.unit)), ..self }
    }

    /// Panels for [`super::columns`].
    pub fn column_panels(shape: Shape, layout: &Layout) -> Self {
        let height = COLUMN_PANEL_BYTES * (8 / layout.scheme().element_bits() as usize);
        Self { height, width: COLUMN_PANEL_COLS, ..Self::of(shape, layout, true) }
    }

    /// Panels, larger than tiles, that hold whole scales of a layout, if one thread's work can.
    pub fn panels(shape: Shape, layout: &Layout) -> Option<Self> {
        match layout.scheme().block_shape() {
            (Some(height), Some(unit)) => Some(Self { shape, height, width: PANEL_COLS, unit }),
            (Some(height), None) if (1..2 * MIN_ELEMENTS_PER_THREAD).contains(&shape.cols) => {
                Some(Self { shape, height, width: shape.cols, unit: MX_BLOCK })
            }
            _ => None,
        }
    }

    /// Calls `work` once with each tile, and with scratch memory of its thread's own.
    pub fn for_each<Scratch: Default>(self, cpu: &Cpu, work: impl Fn(&mut Scratch, Tile) + Sync) {
        let Self { shape: Shape { rows, cols, .. }, height, width, unit } = self;
        let per_row = cols.div_ceil(width);
        let tiles = rows.div_ceil(height) * per_row;
        let span = |scratch: &mut Scratch, tiles: Range<usize>| {
            for (row, col) in tiles.map(|tile| (tile / per_row * height, tile % per_row * width)) {
                let next = if col + width < cols { [row, col + width] } else { [row + height, 0] };
                let (rows, cols) = (row..rows.min(row + height), col..cols.min(col + width));
                work(scratch, Tile::new(rows, cols, unit, next));
            }
        };
        let Some(count) = threads::count(cpu, rows * cols / MIN_ELEMENTS_PER_THREAD) else {
            return span(&mut Scratch::default(), 0..tiles);
        };
        let (len, taken) = (tiles.div_ceil(count * SPANS_PER_THREAD), AtomicUsize::new(0));
        threads::run(count, || {
            let mut scratch = Scratch::default();
            let firsts = std::iter::repeat_with(|| taken.fetch_add(len, Ordering::Relaxed));
            for first in firsts.take_while(|&first| first < tiles) {
                span(&mut scratch, first..tiles.min(first + len));
            }
        });
    }
}

fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}
