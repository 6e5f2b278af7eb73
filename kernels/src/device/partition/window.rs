//! Positions in a matrix, and their addresses.

use crate::abi::{FloatType, LANES_ACROSS, Plane, Values};
use crate::device::isa::thread;
use crate::device::unroll::{OCTET, unrolled};

/// Where the values of a lane's slots lie.
#[derive(Clone, Copy)]
pub enum Spans<const N: usize> {
    /// The addresses of whole octets, each aligned to a vector.
    Whole([u64; N]),
    /// Octets' addresses, each with whether it exists.
    Regular([(u64, bool); N]),
    Any([Span; N]),
}

/// An octet at any address.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub address: u64,
    /// The values from there to the end of the row.
    pub left: u32,
    /// Whether no octet of its row comes before it.
    pub starts_row: bool,
}

impl Span {
    /// How many of its values exist.
    pub fn count(self) -> u32 {
        self.left.min(OCTET as u32)
    }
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

    /// The window of this thread block's rectangle. Rectangles too are numbered row by row.
    pub fn of_thread_block(values: &Values, (rows, cols): (u32, u32)) -> Self {
        let (index, per_row) = (thread::block_index(), (values.per_row as u32).max(1));
        let (down, across) = (index / per_row, index % per_row);
        Self { row: u64::from(down) * u64::from(rows), col: u64::from(across) * u64::from(cols) }
    }

    /// The octet that starts here.
    pub fn span(self, values: &Values, kind: FloatType) -> Span {
        Window::of_values(values, kind, self.within(values.rows, values.cols))
            .span(Place::default())
    }

    /// What lies from here on of a matrix of this size.
    pub fn within(self, rows: u64, cols: u64) -> Rest {
        let left = |len: u64, start: u64| len.saturating_sub(start).min(1 << 30) as u32;
        Rest { corner: self, size: Place { row: left(rows, self.row), col: left(cols, self.col) } }
    }
}

/// A matrix from a corner on.
#[derive(Clone, Copy)]
pub struct Rest {
    pub corner: Corner,
    /// Its rows and columns, up to more than any thread block takes.
    pub size: Place,
}

impl Rest {
    pub fn transposed(self) -> Self {
        let Self { corner, size } = self;
        Self {
            corner: Corner { row: corner.col, col: corner.row },
            size: Place { row: size.col, col: size.row },
        }
    }

    /// With rows padded to a multiple of `cols`, a power of two, of which the corner's column is one.
    pub fn padded(self, cols: u32) -> Self {
        Self { size: Place { col: (self.size.col + cols - 1) & !(cols - 1), ..self.size }, ..self }
    }

    pub fn has(self, place: Place) -> bool {
        (place.row < self.size.row) & (place.col < self.size.col)
    }

    /// The elements from a place to the end of its row.
    pub fn left(self, place: Place) -> u32 {
        if place.row < self.size.row { self.size.col.saturating_sub(place.col) } else { 0 }
    }
}

/// The values or the codes of a matrix, from a corner on.
#[derive(Clone, Copy)]
pub struct Window {
    pub rest: Rest,
    address: u64,
    row_bytes: u64,
    /// The bits that an element takes.
    bits: u32,
}

impl Window {
    pub fn of_values(values: &Values, kind: FloatType, rest: Rest) -> Self {
        let (size, Corner { row, col }) = (kind.size() as u64, rest.corner);
        let row_bytes = values.stride * size;
        let address = values.address + row * row_bytes + col * size;
        Self { rest, address, row_bytes, bits: 8 * size as u32 }
    }

    pub fn of_codes(plane: &Plane, bits: u32, rest: Rest) -> Self {
        let (row_bytes, Corner { row, col }) = (plane.geometry.code_row_bytes, rest.corner);
        let address = plane.codes + row * row_bytes + col / 4 * u64::from(bits / 2);
        Self { rest, address, row_bytes, bits }
    }

    /// The address of a place, whose column is a multiple of four.
    pub fn at(self, place: Place) -> u64 {
        let offset = place.col / 4 * (self.bits / 2);
        self.address + u64::from(offset) + u64::from(place.row) * self.row_bytes
    }

    /// The address of a slot. Slots that share a row then share an address register.
    pub fn at_slot(self, places: Places, slot: usize) -> u64 {
        self.at(places.first) + slot as u64 * (self.at(places.apart) - self.address)
    }

    pub fn span(self, place: Place) -> Span {
        let starts_row = (self.rest.corner.col == 0) & (place.col == 0);
        Span { address: self.at(place), left: self.rest.left(place), starts_row }
    }

    pub fn each_span<const N: usize>(self, places: Places) -> [Span; N] {
        unrolled(|slot| Span {
            address: self.at_slot(places, slot),
            ..self.span(places.of_slot(slot as u32))
        })
    }

    pub fn spans<const N: usize>(self, places: Places, is_irregular: bool) -> Spans<N> {
        let (place, at) = (|slot| places.of_slot(slot as u32), |slot| self.at_slot(places, slot));
        match is_irregular {
            true => Spans::Any(self.each_span(places)),
            false => Spans::Regular(unrolled(|slot| (at(slot), self.rest.has(place(slot))))),
        }
    }
}

/// A lane's places in its thread block's rectangle, one for each slot, evenly spaced.
#[derive(Clone, Copy)]
pub struct Places {
    pub first: Place,
    pub apart: Place,
    /// In each aligned set of so many lanes, one lane's place follows the last one's along a row.
    pub neighbours: u32,
}

impl Places {
    /// A team's places, each lane's in one column.
    pub fn down(row: u32, col: u32, rows_apart: u32) -> Self {
        Self {
            first: Place { row, col },
            apart: Place { row: rows_apart, col: 0 },
            neighbours: LANES_ACROSS,
        }
    }

    pub fn of_slot(self, slot: u32) -> Place {
        Place {
            row: self.first.row + slot * self.apart.row,
            col: self.first.col + slot * self.apart.col,
        }
    }
}
