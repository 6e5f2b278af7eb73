//! Which elements of a matrix a lane takes.
//!
//! A thread block finds its corner once, in 64 bits. All else is measured from there, in 32.

use super::group::Group;
use super::stochastic::Halves;
use super::wide::{Raw, Wide, load_any};
use super::{GROUP, ROUNDS, ptx, unrolled};
use crate::internal::{PATCH_LANES, PatchShape, Plane, QuantizeArgs, Values};

/// An element's position in a matrix. It may be outside.
#[derive(Clone, Copy, Default)]
pub struct Corner {
    pub row: u64,
    pub col: u64,
}

/// An element's position, from a corner.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub row: u32,
    pub col: u32,
}

impl Corner {
    /// This thread's group, in a general kernel.
    pub fn of_thread(values: &Values) -> Self {
        let (thread, per_row) = (ptx::thread_index(), values.per_row.max(1));
        let row = thread / per_row;
        Self { row, col: (thread - row * per_row) * GROUP as u64 }
    }

    /// This thread block's rectangle.
    pub fn of_block(values: &Values, (rows, cols): (u32, u32)) -> Self {
        let (block, per_row) = (ptx::block_index(), (values.per_row as u32).max(1));
        let (down, across) = (block / per_row, block % per_row);
        Self { row: u64::from(down) * u64::from(rows), col: u64::from(across) * u64::from(cols) }
    }

    pub fn transposed(self) -> Self {
        Self { row: self.col, col: self.row }
    }

    /// The group that starts here, padded with zeros.
    ///
    /// # Safety
    /// The matrix must be readable.
    pub unsafe fn load<W: Wide>(self, values: &Values) -> [f32; GROUP] {
        let span = Window::of_values::<W>(values, self).values::<W>(Place::default());
        // SAFETY: the span is of values that exist.
        W::group(unsafe { load_any::<W, 1>([span]) }[0]).widen()
    }

    /// The random halves of a group. The stream's offset and the rows must be whole groups.
    pub fn halves(self, args: &QuantizeArgs, place: Place) -> Halves {
        let cols = args.values.cols;
        let seed = args.seed.skip(self.row * cols + self.col);
        seed.halves(u64::from(place.row) * cols + u64::from(place.col))
    }
}

/// How many of `len` lie from `start` on, up to more than any thread block takes.
pub fn remaining(len: u64, start: u64) -> u32 {
    len.saturating_sub(start).min(1 << 30) as u32
}

/// A matrix of values or of codes, from a corner on.
#[derive(Clone, Copy)]
pub struct Window {
    address: u64,
    row_bytes: u64,
    rows: u32,
    /// The bytes that are left of each row.
    bytes: u32,
    /// The bytes that four elements take.
    quad_bytes: u32,
}

impl Window {
    pub fn of_values<W: Wide>(values: &Values, corner: Corner) -> Self {
        let row_bytes = values.stride * W::BYTES;
        Self {
            address: values.address + corner.row * row_bytes + corner.col * W::BYTES,
            row_bytes,
            rows: remaining(values.rows, corner.row),
            bytes: remaining(values.cols * W::BYTES, corner.col * W::BYTES),
            quad_bytes: 4 * W::BYTES as u32,
        }
    }

    pub fn of_codes(plane: &Plane, corner: Corner, bits: u32) -> Self {
        let (row_bytes, quad_bytes) = (plane.geometry.code_row_bytes, bits / 2);
        let offset = corner.col / 4 * u64::from(quad_bytes);
        Self {
            address: plane.codes + corner.row * row_bytes + offset,
            row_bytes,
            rows: remaining(plane.geometry.rows, corner.row),
            bytes: remaining(row_bytes, offset),
            quad_bytes,
        }
    }

    /// The address of a place, whose column is a multiple of four, and the bytes to its row's end.
    pub fn at(self, place: Place) -> (u64, u32) {
        let offset = place.col / 4 * self.quad_bytes;
        let address = self.address + u64::from(offset) + u64::from(place.row) * self.row_bytes;
        (address, if place.row < self.rows { self.bytes.saturating_sub(offset) } else { 0 })
    }

    /// The address of a group of values, and how many of them exist.
    pub fn values<W: Wide>(self, place: Place) -> (u64, u32) {
        let count = (self.bytes / W::BYTES as u32).saturating_sub(place.col);
        (self.at(place).0, if place.row < self.rows { count.min(GROUP as u32) } else { 0 })
    }
}

/// A lane's places in its thread block's rectangle, one for each round.
#[derive(Clone, Copy)]
pub struct Patch {
    pub first: Place,
    pub apart: Place,
}

impl Patch {
    /// The corner and places of a thread that takes `per_round` elements at a time: see [`PatchShape`].
    pub fn of_thread(values: &Values, per_round: u32) -> (Corner, Self) {
        let (thread, threads) = (ptx::thread_in_block(), ptx::block_threads());
        let (row, lane, apart) = match values.patch {
            PatchShape::Line => (0, thread, Place { row: 0, col: threads * per_round }),
            PatchShape::Stack => (
                thread / PATCH_LANES,
                thread % PATCH_LANES,
                Place { row: threads / PATCH_LANES, col: 0 },
            ),
        };
        let corner = Corner::of_block(values, values.patch.size(threads, per_round));
        (corner, Self { first: Place { row, col: lane * per_round }, apart })
    }

    /// Places in one column.
    pub fn down(row: u32, col: u32, rows_apart: u32) -> Self {
        Self { first: Place { row, col }, apart: Place { row: rows_apart, col: 0 } }
    }

    pub fn place(self, round: u32) -> Place {
        Place {
            row: self.first.row + round * self.apart.row,
            col: self.first.col + round * self.apart.col,
        }
    }

    /// The groups, padded with zeros.
    ///
    /// # Safety
    /// The values must be readable.
    pub unsafe fn load<W: Wide>(self, values: Window) -> [Raw; ROUNDS] {
        // SAFETY: each span is of values that exist.
        unsafe {
            load_any::<W, ROUNDS>(unrolled(|round| values.values::<W>(self.place(round as u32))))
        }
    }
}
