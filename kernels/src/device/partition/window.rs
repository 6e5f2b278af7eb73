//! Positions in a matrix, and their addresses.

use crate::abi::{Plane, ValueKind, Values};
use crate::device::isa::thread;
use crate::device::unroll::{OCTET, SLOTS, unrolled};

/// Where the values of a lane's slots lie.
#[derive(Clone, Copy)]
pub enum Spans<const N: usize> {
    /// The addresses of whole octets, each aligned to a vector.
    Whole([u64; N]),
    /// Any addresses, each with how many of its octet's values exist.
    Any([(u64, u32); N]),
}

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
    /// This thread's octet, in a general kernel. Threads take a row's octets in order, and then the
    /// next row's. With `per_row` 3:
    ///
    /// ```text
    /// columns   0..8   8..16   16..24
    /// row 0      t0     t1      t2
    /// row 1      t3     t4      t5
    /// ```
    pub fn of_thread(values: &Values) -> Self {
        let (thread, per_row) = (thread::thread_index(), values.per_row.max(1));
        let row = thread / per_row;
        Self { row, col: (thread - row * per_row) * OCTET as u64 }
    }

    /// This thread block's rectangle. They too are numbered row by row.
    pub fn of_thread_block(values: &Values, (rows, cols): (u32, u32)) -> Self {
        let (index, per_row) = (thread::block_index(), (values.per_row as u32).max(1));
        let (down, across) = (index / per_row, index % per_row);
        Self { row: u64::from(down) * u64::from(rows), col: u64::from(across) * u64::from(cols) }
    }

    pub fn transposed(self) -> Self {
        Self { row: self.col, col: self.row }
    }

    /// The address of the octet that starts here, and how many of its values exist.
    pub fn span(self, values: &Values, kind: ValueKind) -> (u64, u32) {
        Window::of_values(values, kind, self).span(Place::default())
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
    /// The bits that an element takes.
    bits: u32,
}

impl Window {
    pub fn of_values(values: &Values, kind: ValueKind, corner: Corner) -> Self {
        let size = kind.size() as u64;
        let row_bytes = values.stride * size;
        Self {
            address: values.address + corner.row * row_bytes + corner.col * size,
            row_bytes,
            rows: remaining(values.rows, corner.row),
            bytes: remaining(values.cols * size, corner.col * size),
            bits: 8 * size as u32,
        }
    }

    pub fn of_codes(plane: &Plane, bits: u32, corner: Corner) -> Self {
        let (row_bytes, offset) =
            (plane.geometry.code_row_bytes, corner.col / 4 * u64::from(bits / 2));
        Self {
            address: plane.codes + corner.row * row_bytes + offset,
            row_bytes,
            rows: remaining(plane.geometry.rows, corner.row),
            bytes: remaining(row_bytes, offset),
            bits,
        }
    }

    /// The address of a place, whose column is a multiple of four, and the bytes to its row's end.
    pub fn at(self, place: Place) -> (u64, u32) {
        let offset = place.col / 4 * (self.bits / 2);
        let address = self.address + u64::from(offset) + u64::from(place.row) * self.row_bytes;
        (address, if place.row < self.rows { self.bytes.saturating_sub(offset) } else { 0 })
    }

    /// The address of an octet of values, and how many of them exist.
    pub fn span(self, place: Place) -> (u64, u32) {
        let count = (self.bytes / (self.bits / 8)).saturating_sub(place.col);
        (self.at(place).0, if place.row < self.rows { count.min(OCTET as u32) } else { 0 })
    }

    pub fn spans(self, places: Places) -> Spans<SLOTS> {
        Spans::Any(unrolled(|slot| self.span(places.of_slot(slot as u32))))
    }
}

/// A lane's places in its thread block's rectangle, one for each slot, evenly spaced.
#[derive(Clone, Copy)]
pub struct Places {
    pub first: Place,
    pub apart: Place,
}

impl Places {
    /// Places in one column.
    pub fn down(row: u32, col: u32, rows_apart: u32) -> Self {
        Self { first: Place { row, col }, apart: Place { row: rows_apart, col: 0 } }
    }

    pub fn of_slot(self, slot: u32) -> Place {
        Place {
            row: self.first.row + slot * self.apart.row,
            col: self.first.col + slot * self.apart.col,
        }
    }
}
