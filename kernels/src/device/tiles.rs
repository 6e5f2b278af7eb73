//! The tile kernel, which quantizes by rows, by columns or both, with any stride and scale layout.
//!
//! A thread block reads a square once. In each pass, sixteen lanes take four *lines* of it. To
//! quantize columns, it keeps the square in shared memory, and then takes the transpose's rows.

use super::operand::Operand;
use super::place::{Corner, Patch, Window};
use super::quantize::store_rounds;
use super::scales::ScaleWindow;
use super::stochastic::Halves;
use super::wide::{Raw, Wide};
use super::{GROUP, ROUNDS, WARP, ptx, scales, unrolled};
use crate::internal::{PATCH_LANES, QuantizeArgs, Scaler, TILE};

const SIDE: u32 = TILE as u32;
/// How far apart a lane's rows are, which is also what swizzling brings together.
const BAND: u32 = SIDE / ROUNDS as u32;

/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`] for a tile kernel.
pub unsafe fn quantize<W: Wide, const STOCHASTIC: bool>(args: QuantizeArgs, scaler: Scaler) {
    let (corner, thread) = (Corner::of_block(&args.values, (SIDE, SIDE)), ptx::thread_in_block());
    let (values, along) =
        (Window::of_values::<W>(&args.values, corner), thread % PATCH_LANES * GROUP as u32);
    let (has_columns, stores) =
        (args.by_columns.codes != 0, thread % scales::lanes(&scaler) < ROUNDS as u32);
    let (mut plane, mut output_corner, mut transposed) = (args.by_rows, corner, false);
    // SAFETY: by the launch's contract. Each shared word is written by one thread, and read only
    // after the barrier. All threads make the same turns of both loops.
    unsafe {
        let global = scales::global(&args, &scaler);
        loop {
            let codes = Window::of_codes(&plane, output_corner, scaler.format.bits);
            let (scales, mut first_line) = (ScaleWindow::new(&scaler, &plane, output_corner), 0);
            while first_line < BAND {
                let line = first_line + thread / PATCH_LANES;
                first_line += ptx::block_threads() / PATCH_LANES;
                let (patch, raw) = if transposed {
                    let first = line * ROUNDS as u32;
                    (Patch::down(first, along, 1), load_columns::<W>(along, first))
                } else {
                    let patch = Patch::down(line, along, BAND);
                    let raw = patch.load::<W>(values);
                    if has_columns {
                        unrolled::<(), ROUNDS>(|round| {
                            keep::<W>(line + round as u32 * BAND, along, raw[round])
                        });
                    }
                    (patch, raw)
                };
                if plane.codes == 0 {
                    continue;
                }
                let groups = raw.map(W::group);
                let operands = Operand::of_rounds(&scaler, &groups, global, |round, amax_bits| {
                    let choose = || scaler.default_scale(amax_bits, global);
                    scales.settle(&scaler, global, patch.place(round), stores, choose)
                });
                let halves = if STOCHASTIC {
                    Some(random_halves(&args, corner, patch, transposed))
                } else {
                    None
                };
                store_rounds(&scaler, codes, patch, &groups, &operands, |round| {
                    Some(halves?[round])
                });
            }
            if transposed || !has_columns {
                return;
            }
            ptx::barrier();
            (plane, output_corner, transposed) = (args.by_columns, corner.transposed(), true);
        }
    }
}

/// Where an element of the square is kept. Lanes that read one column are eight rows apart, so
/// moving the vectors of each eight rows spreads them over the banks.
pub fn shared_offset<W: Wide>(row: u32, col: u32) -> u32 {
    let bytes = W::BYTES as u32;
    row * SIDE * bytes + ((col * bytes) ^ (row / 8 % 8 * 16))
}

/// # Safety
/// The group must be within the square.
pub unsafe fn keep<W: Wide>(row: u32, col: u32, raw: Raw) {
    // SAFETY: by the caller's promise.
    unsafe {
        ptx::store_shared128(shared_offset::<W>(row, col), unrolled(|word| raw[word]));
        if W::BYTES == 4 {
            ptx::store_shared128(shared_offset::<W>(row, col + 4), unrolled(|word| raw[word + 4]));
        }
    }
}

/// Eight rows of four columns, as a group for each column.
///
/// # Safety
/// They must have been kept, and `row` and `col` be multiples of eight and four.
unsafe fn load_columns<W: Wide>(row: u32, col: u32) -> [Raw; ROUNDS] {
    let offset = |down: usize| shared_offset::<W>(row, col) + down as u32 * SIDE * W::BYTES as u32;
    // SAFETY: by the caller's promise.
    unsafe {
        if W::BYTES == 4 {
            let rows: [_; GROUP] = unrolled(|down| ptx::load_shared128(offset(down)));
            return unrolled(|round| unrolled(|down| rows[down][round]));
        }
        let columns = transpose_halves(unrolled(|down| ptx::load_shared64(offset(down))));
        unrolled(|round| unrolled(|word| if word < 4 { columns[round][word] } else { 0 }))
    }
}

/// Eight rows of four 16-bit values, as four columns of eight.
fn transpose_halves(rows: [[u32; 2]; GROUP]) -> [Halves; ROUNDS] {
    unrolled(|col| {
        let selector = if col % 2 == 0 { 0x5410 } else { 0x7632 };
        unrolled(|pair| {
            ptx::permute(rows[2 * pair][col / 2], rows[2 * pair + 1][col / 2], selector)
        })
    })
}

/// The random halves of a lane's groups. A result of the generator serves eight columns, of which
/// a transposed lane has four and the lane opposite has the rest, so each makes half the rows'.
///
/// # Safety
/// The whole warp must call this.
unsafe fn random_halves(
    args: &QuantizeArgs,
    corner: Corner,
    patch: Patch,
    transposed: bool,
) -> [Halves; ROUNDS] {
    let is_upper = ptx::lane() >= PATCH_LANES;
    let sources = if transposed {
        Patch::down(patch.first.col + if is_upper { 4 } else { 0 }, patch.first.row & !7, 1)
    } else {
        patch
    };
    let made: [Halves; ROUNDS] = unrolled(|round| corner.halves(args, sources.place(round as u32)));
    if !transposed {
        return made;
    }
    // For each row that this lane made, and each word: its own columns', and the opposite lane's.
    let exchanged: [[[u32; 2]; 2]; ROUNDS] = unrolled(|down| {
        unrolled(|word| {
            let (left, right) = (made[down][word], made[down][word + 2]);
            // SAFETY: by the caller's promise.
            let got =
                unsafe { ptx::lane_xor(if is_upper { left } else { right }, PATCH_LANES, WARP) };
            if is_upper { [got, right] } else { [left, got] }
        })
    });
    transpose_halves(unrolled(|down| unrolled(|word| exchanged[down % 4][word][down / 4])))
}
