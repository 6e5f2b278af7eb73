//! Taking a tile by columns. It is kept in shared memory as it is loaded by rows, and read back
//! transposed. An element's random word belongs to its position in the input, so those are transposed too.

use super::encode::halves_at;
use crate::abi::{Constants, FloatType, LANES_ACROSS, QuantizeArgs, WARP};
use crate::device::isa::arithmetic::permute;
use crate::device::isa::{shared, thread};
use crate::device::lane::octet::{Octet, Pairs};
use crate::device::lane::random::Halves;
use crate::device::partition::tile::SIDE;
use crate::device::partition::window::{Corner, Place, Places};
use crate::device::unroll::{OCTET, SLOTS, unrolled};

/// Where an element of the tile is kept. Lanes that read one column are eight rows apart, so moving
/// the vectors of each eight rows spreads them over the banks.
pub fn offset(kind: FloatType, Place { row, col }: Place) -> u32 {
    let size = kind.size() as u32;
    row * SIDE * size + ((col * size) ^ (row / 8 % 8 * 16))
}

/// Where the tile's random halves are kept, if they are: as the rows that follow a tile of 16-bit values.
const RANDOM_ROW: u32 = SIDE;

/// # Safety
/// As for [`keep`], with room for the random halves.
pub unsafe fn keep_halves(place: Place, halves: Halves) {
    let place = Place { row: RANDOM_ROW + place.row, ..place };
    // SAFETY: by the caller's promise.
    unsafe { keep(place, Octet::of_pairs(FloatType::F16, halves)) }
}

/// # Safety
/// As for [`load`], after [`keep_halves`].
pub unsafe fn load_halves(mut places: Places) -> [Halves; SLOTS] {
    places.first.col += RANDOM_ROW;
    // SAFETY: by the caller's promise.
    unsafe { load(FloatType::F16, places) }.map(Octet::pairs)
}

/// # Safety
/// The octet must be within the tile, for which there must be shared memory.
pub unsafe fn keep(place: Place, Octet { kind, words }: Octet) {
    // SAFETY: by the caller's promise.
    unsafe {
        shared::store128(offset(kind, place), unrolled(|word| words[word]));
        if kind == FloatType::F32 {
            let rest = Place { col: place.col + 4, ..place };
            shared::store128(offset(kind, rest), unrolled(|word| words[word + 4]));
        }
    }
}

/// The octets at four neighbouring rows of the transpose, which are eight rows of four columns of the tile.
///
/// # Safety
/// They must have been kept, and the places be from `tile::neighbouring_rows`.
pub unsafe fn load(kind: FloatType, places: Places) -> [Octet; SLOTS] {
    let first = Place { row: places.first.col, col: places.first.row };
    let row =
        |kind: FloatType, down: usize| offset(kind, first) + (down * kind.size()) as u32 * SIDE;
    // SAFETY: by the caller's promise.
    let words = unsafe {
        if kind == FloatType::F32 {
            let rows: [_; OCTET] = unrolled(|down| shared::load128(row(FloatType::F32, down)));
            unrolled(|slot| unrolled(|down| rows[down][slot]))
        } else {
            let rows = unrolled(|down| shared::load64(row(FloatType::F16, down)));
            transpose_halves(rows).map(|pairs| Octet::of_pairs(kind, pairs).words)
        }
    };
    words.map(|words| Octet { kind, words })
}

/// Eight rows of four 16-bit values, as four columns of eight.
fn transpose_halves(rows: [[u32; 2]; OCTET]) -> [Pairs; SLOTS] {
    unrolled(|col| {
        let selector = if col % 2 == 0 { 0x5410 } else { 0x7632 };
        unrolled(|pair| permute(rows[2 * pair][col / 2], rows[2 * pair + 1][col / 2], selector))
    })
}

/// The random halves of a lane's slots, whose places are in the transpose if `is_transposed`.
///
/// One result of the generator serves eight columns of one row of the input. Transposed, a lane needs
/// four columns of eight rows, and the lane 16 above it the next four. So each makes four of the eight
/// results, and they swap the parts that are the other's:
///
/// ```text
///               columns 0..4     columns 4..8
/// rows 0..4     lower's own      sent to upper      made by the lower lane
/// rows 4..8     sent to lower    upper's own        made by the upper lane
/// ```
///
/// # Safety
/// The whole warp must call this.
pub unsafe fn make_halves(
    constants: &Constants,
    args: &QuantizeArgs,
    corner: Corner,
    places: Places,
    is_transposed: bool,
) -> [Halves; SLOTS] {
    let is_upper = thread::lane() >= LANES_ACROSS;
    let sources = if is_transposed {
        Places::down(places.first.col + if is_upper { 4 } else { 0 }, places.first.row & !7, 1)
    } else {
        places
    };
    let made: [Halves; SLOTS] =
        unrolled(|slot| halves_at(constants, args, corner, sources.of_slot(slot as u32)));
    if !is_transposed {
        return made;
    }
    // For each of the four rows and each word of this lane's columns: the lower lane's, and the upper's.
    let swapped: [[[u32; 2]; 2]; SLOTS] = unrolled(|down| {
        unrolled(|word| {
            let (left, right) = (made[down][word], made[down][word + 2]);
            // SAFETY: by the caller's promise.
            let got = unsafe {
                thread::lane_xor(if is_upper { left } else { right }, LANES_ACROSS, WARP)
            };
            if is_upper { [got, right] } else { [left, got] }
        })
    });
    transpose_halves(unrolled(|down| unrolled(|word| swapped[down % 4][word][down / 4])))
}
