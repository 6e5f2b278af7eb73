//! The general kernels that quantize: any scheme, option, shape and alignment.
//!
//! A lane holds eight elements, and neighbouring lanes hold one block.

use super::group::Group;
use super::operand::Operand;
use super::place::{Corner, Place, Window};
use super::reduce::across;
use super::scales::ScaleWindow;
use super::stochastic::{self, Halves};
use super::tiles::{keep, shared_offset};
use super::wide::{F32, Wide};
use super::{GROUP, codes, ptx, scales, unrolled};
use crate::internal::{BLOCK_THREADS, Method, Plane, QuantizeArgs, Scaler, TILE};

type Floats = [f32; GROUP];

/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`].
pub unsafe fn by_rows<W: Wide>(args: QuantizeArgs, scaler: Scaler) {
    let place = Corner::of_thread(&args.values);
    let halves = (args.is_stochastic != 0)
        .then(|| stochastic::any_halves(args.seed, place.row * args.values.cols + place.col));
    // SAFETY: by the launch's contract; no lane has left.
    unsafe {
        let (values, global) = (place.load::<W>(&args.values), scales::global(&args, &scaler));
        quantize(&scaler, &args.by_rows, global, place, values, halves)
    }
}

/// A thread block reads a tile once, quantizing its rows if they are wanted, and keeps it in shared
/// memory. It then quantizes the columns as the rows of the transpose.
///
/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`], and have the tile's shared memory.
pub unsafe fn by_columns<W: Wide>(args: QuantizeArgs, scaler: Scaler) {
    const SIDE: u32 = TILE as u32;
    const LANES_PER_LINE: u32 = SIDE / GROUP as u32;
    let (thread, mut corner) =
        (ptx::thread_in_block(), Corner::of_block(&args.values, (SIDE, SIDE)));
    // SAFETY: by the launch's contract.
    let global = unsafe { scales::global(&args, &scaler) };

    let (mut plane, mut transposed) = (args.by_rows, false);
    let (mut line, along) = (thread / LANES_PER_LINE, thread % LANES_PER_LINE * GROUP as u32);
    loop {
        let place =
            Corner { row: corner.row + u64::from(line), col: corner.col + u64::from(along) };
        // SAFETY: by the launch's contract. Each shared word is written by one thread, and read only
        // after the barrier, which every thread reaches in the same turn of this loop.
        unsafe {
            let values: Floats = if transposed {
                unrolled(|index| {
                    f32::from_bits(
                        ptx::load_shared32(shared_offset::<F32>(along + index as u32, line))[0],
                    )
                })
            } else {
                let values = place.load::<W>(&args.values);
                keep::<F32>(line, along, values.map(f32::to_bits));
                values
            };
            if plane.codes != 0 {
                let cols = args.values.cols;
                let halves = (args.is_stochastic != 0).then(|| match transposed {
                    false => stochastic::any_halves(args.seed, place.row * cols + place.col),
                    true => {
                        stochastic::strided_halves(args.seed, place.col * cols + place.row, cols)
                    }
                });
                quantize(&scaler, &plane, global, place, values, halves);
            }
            line += BLOCK_THREADS / LANES_PER_LINE;
            if line >= SIDE {
                if transposed {
                    return;
                }
                ptx::barrier();
                (plane, transposed, line) = (args.by_columns, true, line - SIDE);
                corner = corner.transposed();
            }
        }
    }
}

/// Writes a lane's codes, and its block's scale if it is the block's first. Padding gets zeros.
///
/// # Safety
/// The whole warp must call this, and the plane must be writable.
unsafe fn quantize(
    scaler: &Scaler,
    plane: &Plane,
    global: f32,
    place: Corner,
    values: Floats,
    halves: Option<Halves>,
) {
    // SAFETY: by the caller's promise.
    unsafe {
        let amax =
            Floats::amax_bits(across(values.peak(), 1, scales::lanes(scaler), Floats::merge));
        let is_first = ptx::lane().is_multiple_of(scales::lanes(scaler));
        let scale = ScaleWindow::new(scaler, plane, place).settle(
            scaler,
            global,
            Place::default(),
            is_first,
            || match scaler.default_scale(amax, global) {
                default if scaler.method == Method::Float => default,
                default => search(scaler, values, default, global),
            },
        );
        let packed = Operand::new(scaler, scale, global).encode(scaler, values, halves);
        let (address, room) =
            Window::of_codes(plane, place, scaler.format.bits).at(Place::default());
        codes::store_bytes(address, packed, room.min(scaler.format.bits))
    }
}

/// The candidate with the least error, or the default if there is no search.
///
/// # Safety
/// The whole warp must call this.
unsafe fn search(scaler: &Scaler, values: Floats, default: u32, global: f32) -> u32 {
    let (mut best, mut least) = (default, f32::INFINITY);
    let by_default = Operand::new(scaler, default, global).apply(scaler, values);
    for turn in 0..scaler.candidates {
        let (scale, exists, ratio) = scaler.candidate(default, turn);
        let (by_candidate, step) =
            (Operand::new(scaler, scale, global).apply(scaler, values), scaler.step(scale, global));
        let errors: Floats = unrolled(|index| {
            scaler.squared_error(by_default[index], by_candidate[index], ratio, step)
        });
        let [a, b, c, d]: [f32; 4] = unrolled(|pair| errors[2 * pair] + errors[2 * pair + 1]);
        let add = |a: u32, b: u32| (f32::from_bits(a) + f32::from_bits(b)).to_bits();
        // SAFETY: every lane takes every turn.
        let error = f32::from_bits(unsafe {
            across(((a + b) + (c + d)).to_bits(), 1, scales::lanes(scaler), add)
        });
        if exists && error < least {
            (best, least) = (scale, error);
        }
    }
    best
}
