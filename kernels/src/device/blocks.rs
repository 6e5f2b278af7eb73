//! The general kernels that quantize: any scheme, option, shape and alignment.
//!
//! A lane holds eight elements, and `LANES` neighbouring lanes hold one block.

use super::general::{Place, global_scale};
use super::group::{Group, is_fp4, pack};
use super::stochastic::{self, Words};
use super::wide::Wide;
use super::{GROUP, codes, ptx, unrolled};
use crate::internal::{BLOCK_THREADS, Method, Plane, QuantizeArgs, Scaler, TILE};

type Floats = [f32; GROUP];

/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`].
#[inline(always)]
pub unsafe fn by_rows<W: Wide, const LANES: u32>(args: QuantizeArgs, scaler: Scaler) {
    let place = Place::of(ptx::thread_index(), &args.values);
    let words = (args.is_stochastic != 0).then(
        #[inline(always)]
        || stochastic::any_words(args.seed, place.row * args.values.cols + place.col),
    );
    // SAFETY: by the launch's contract; no lane has left.
    unsafe {
        quantize::<LANES>(&scaler, &args.by_rows, place, place.load::<W>(&args.values), words)
    }
}

/// A thread block reads a tile once, quantizing its rows if they are wanted, and keeps it in shared
/// memory. It then quantizes the columns as the rows of the transpose.
///
/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`], and have the tile's shared memory.
#[inline(always)]
pub unsafe fn by_columns<W: Wide, const LANES: u32>(args: QuantizeArgs, scaler: Scaler) {
    const SIDE: u32 = TILE as u32;
    const LANES_PER_LINE: u32 = SIDE / GROUP as u32;
    let thread = ptx::thread_index();
    let (tile, thread) = (thread / u64::from(BLOCK_THREADS), thread as u32 % BLOCK_THREADS);
    let tile_row = tile / args.values.per_row.max(1);
    let mut corner =
        Place { row: tile_row * TILE, col: (tile - tile_row * args.values.per_row) * TILE };
    // Lanes that read one column are eight rows apart, so moving each band's vectors spreads the banks.
    let shared = |row: u32, col: u32| 4 * (row * SIDE + (col ^ (row / 8 % 8 * 4)));

    let (mut plane, mut transposed) = (args.by_rows, false);
    let (mut line, along) = (thread / LANES_PER_LINE, thread % LANES_PER_LINE * GROUP as u32);
    loop {
        let place = Place { row: corner.row + u64::from(line), col: corner.col + u64::from(along) };
        // SAFETY: by the launch's contract. Each shared word is written by one thread, and read only
        // after the barrier, which every thread reaches in the same turn of this loop.
        unsafe {
            let values: Floats = if transposed {
                unrolled(|index| {
                    f32::from_bits(ptx::load_shared(shared(along + index as u32, line)))
                })
            } else {
                let values = place.load::<W>(&args.values);
                ptx::store_shared(shared(line, along), unrolled(|index| values[index].to_bits()));
                ptx::store_shared(
                    shared(line, along + 4),
                    unrolled(|index| values[index + 4].to_bits()),
                );
                values
            };
            if plane.codes != 0 {
                let cols = args.values.cols;
                let words = (args.is_stochastic != 0).then(
                    #[inline(always)]
                    || match transposed {
                        false => stochastic::any_words(args.seed, place.row * cols + place.col),
                        true => {
                            stochastic::strided_words(args.seed, place.col * cols + place.row, cols)
                        }
                    },
                );
                quantize::<LANES>(&scaler, &plane, place, values, words);
            }
            line += BLOCK_THREADS / LANES_PER_LINE;
            if line >= SIDE {
                if transposed {
                    return;
                }
                ptx::barrier();
                (plane, transposed, line) = (args.by_columns, true, line - SIDE);
                corner = Place { row: corner.col, col: corner.row };
            }
        }
    }
}

/// Combines a value across a block's lanes, adjacent ones first. Each gets the result.
///
/// # Safety
/// The whole warp must call this.
#[inline(always)]
pub unsafe fn across<const LANES: u32>(mut value: u32, combine: impl Fn(u32, u32) -> u32) -> u32 {
    // SAFETY: by the caller's promise.
    unsafe {
        value = combine(value, ptx::lane_xor::<1>(value));
        if LANES > 2 {
            value = combine(value, ptx::lane_xor::<2>(value));
        }
        if LANES > 4 {
            value = combine(value, ptx::lane_xor::<4>(value));
            value = combine(value, ptx::lane_xor::<8>(value));
        }
    }
    value
}

#[inline(always)]
pub fn scaled(scaler: &Scaler, values: Floats, operand: f32) -> Floats {
    if scaler.divides() {
        unrolled(|index| values[index] / operand)
    } else {
        unrolled(|index| values[index] * operand)
    }
}

/// Writes a lane's codes, and its block's scale if it is the block's first. Padding gets zeros.
///
/// # Safety
/// The whole warp must call this, and the plane must be writable.
#[inline(always)]
unsafe fn quantize<const LANES: u32>(
    scaler: &Scaler,
    plane: &Plane,
    place: Place,
    values: Floats,
    words: Option<Words>,
) {
    let (format, geometry, is_float) =
        (scaler.format, plane.geometry, scaler.method == Method::Float);
    let exists = place.row < geometry.rows && place.col < geometry.cols;
    let scale_address =
        plane.scales + geometry.scale_index_of(place.row, place.col) * if is_float { 4 } else { 1 };
    // SAFETY: all lanes take the same branch, and a scale is touched only if it is in the plane.
    let operand = unsafe {
        let global = global_scale(plane);
        if is_float && !geometry.has_short_blocks() {
            f32::from_bits(ptx::load32(scale_address, exists)[0])
        } else {
            let default = scaler.default_scale(
                Floats::amax_bits(across::<LANES>(values.peak(), Floats::merge)),
                global,
            );
            let scale =
                if is_float { default } else { search::<LANES>(scaler, values, default, global) };
            let is_first = place.col.is_multiple_of(u64::from(LANES) * GROUP as u64);
            let in_plane = place.row < geometry.scale_rows
                && place.col >> geometry.col_shift < geometry.scale_cols;
            let store = if is_float { ptx::store32 } else { ptx::store8 };
            store(scale_address, [if exists { scale } else { 0 }], is_first & in_plane);
            scaler.operand(scale, global)
        }
    };

    let scaled = scaled(scaler, values, operand);
    // Only under a scale that the caller gave can a finite operand meet such a value.
    let or_nan = |index: usize, code: u32| {
        if is_float && !values[index].is_finite() { format.nan_code() as u32 } else { code }
    };
    let packed = match words {
        Some(words) => pack(
            format,
            #[inline(always)]
            |index| {
                or_nan(index, stochastic::round(format, scaled[index], format.max(), words[index]))
            },
        ),
        None if LANES == 2 && is_fp4(format) => scaled.encode(format, 1.0),
        None => pack(
            format,
            #[inline(always)]
            |index| or_nan(index, format.round(scaled[index], format.max())),
        ),
    };
    let (offset, address) = place.codes(plane, format.bits);
    let room =
        if place.row < geometry.rows { geometry.code_row_bytes.saturating_sub(offset) } else { 0 };
    // SAFETY: these bytes are in the row.
    unsafe {
        codes::store_bytes(
            address,
            if operand.is_nan() { 0 } else { packed },
            room.min(format.bits.into()) as u32,
        )
    }
}

/// The candidate with the least error, or the default if there is no search.
///
/// # Safety
/// The whole warp must call this.
#[inline(always)]
unsafe fn search<const LANES: u32>(
    scaler: &Scaler,
    values: Floats,
    default: u32,
    global: f32,
) -> u32 {
    let (mut best, mut least) = (default, f32::INFINITY);
    let by_default = scaled(scaler, values, scaler.operand(default, global));
    for turn in 0..scaler.candidates {
        let (scale, exists, ratio) = scaler.candidate(default, turn);
        let (by_candidate, step) =
            (scaled(scaler, values, scaler.operand(scale, global)), scaler.step(scale, global));
        let errors: Floats = unrolled(
            #[inline(always)]
            |index| scaler.squared_error(by_default[index], by_candidate[index], ratio, step),
        );
        let [a, b, c, d]: [f32; 4] = unrolled(|pair| errors[2 * pair] + errors[2 * pair + 1]);
        let add = |a: u32, b: u32| (f32::from_bits(a) + f32::from_bits(b)).to_bits();
        // SAFETY: every lane takes every turn.
        let error = f32::from_bits(unsafe { across::<LANES>(((a + b) + (c + d)).to_bits(), add) });
        if exists && error < least {
            (best, least) = (scale, error);
        }
    }
    best
}
