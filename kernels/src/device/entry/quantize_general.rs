//! The general kernels that quantize: any scheme, option, shape and alignment.
//!
//! A lane holds one octet, and neighbouring lanes hold one block.

use crate::abi::{BLOCK_THREADS, Constants, FloatType, LANES_ACROSS, Plane, QuantizeArgs};
use crate::device::isa::{shared, thread};
use crate::device::lane::narrow;
use crate::device::lane::octet::Octet;
use crate::device::lane::operand::Operand;
use crate::device::lane::random::{self, Halves};
use crate::device::partition::tile;
use crate::device::partition::window::{Corner, Place, Spans, Window};
use crate::device::stage::rotate::Rotation;
use crate::device::stage::scale_memory::{self, ScaleWindow};
use crate::device::stage::weights::Weights;
use crate::device::stage::{
    encode, load, reduce, search_across, select, store, transform, transpose,
};
use crate::device::unroll::unrolled;
use crate::geometry::Geometry;
use crate::scaler::Method;

/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`].
pub unsafe fn rows(constants: &Constants, args: QuantizeArgs) {
    // SAFETY: by the launch's contract.
    let Some(args) = (unsafe { select::to_quantize(constants, args) }) else { return };
    let corner = Corner::of_thread(&args.values);
    let halves =
        || random::halves_from(args.seed, corner.row * args.values.cols + corner.col, true);
    // SAFETY: by the launch's contract; no lane has left.
    unsafe {
        let (octet, global) =
            (load_as_f32(constants, &args, corner), scale_memory::global(constants, &args));
        let octet = rotated(constants, &args, false, octet);
        let here = (corner.within(args.values.rows, args.values.cols), Place::default());
        let weights = Weights::load(constants, &args, here, true, |own| {
            reduce::across(own, 1, constants.block.lanes(), u32::max)
        });
        quantize(constants, args.carry, &args.by_rows, global, corner, (octet, weights), halves)
    }
}

/// A thread block reads a tile once, quantizing its rows if they are wanted, and keeps it in shared
/// memory. It then quantizes the columns as the rows of the transpose. Each team takes one row at a time.
///
/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`], and have the tile's shared memory.
pub unsafe fn columns(constants: &Constants, args: QuantizeArgs) {
    // SAFETY: by the launch's contract.
    let Some(args) = (unsafe { select::to_quantize(constants, args) }) else { return };
    let (mut tile_corner, mut place) =
        (tile::rest(&args.values).corner, Place { row: tile::team(), col: tile::first_col() });
    let (mut plane, mut is_transposed) = (args.by_rows, false);
    // SAFETY: by the launch's contract. Each shared word is written by one thread, and read only
    // after the barrier, which every thread reaches in the same turn of this loop.
    unsafe {
        let mut global = scale_memory::global(constants, &args);
        loop {
            let Corner { row, col } = tile_corner;
            let corner =
                Corner { row: row + u64::from(place.row), col: col + u64::from(place.col) };
            let octet = if is_transposed {
                Octet::of_f32(unrolled(|index| {
                    let kept = Place { row: place.col + index as u32, col: place.row };
                    f32::from_bits(shared::load32(transpose::offset(FloatType::F32, kept))[0])
                }))
            } else {
                let octet = load_as_f32(constants, &args, corner);
                transpose::keep(place, octet);
                octet
            };
            if plane.codes != 0 {
                let cols = args.values.cols;
                let halves = || match is_transposed {
                    false => random::halves_from(args.seed, corner.row * cols + corner.col, true),
                    true => random::strided_halves(args.seed, corner.col * cols + corner.row, cols),
                };
                let unweighted = (rotated(constants, &args, is_transposed, octet), Weights::NONE);
                quantize(constants, args.carry, &plane, global, corner, unweighted, halves);
            }
            place.row += BLOCK_THREADS / LANES_ACROSS;
            if place.row >= tile::SIDE {
                if is_transposed {
                    return;
                }
                thread::barrier();
                place.row -= tile::SIDE;
                global = scale_memory::global_of_columns(constants, &args, global);
                (plane, tile_corner, is_transposed) =
                    (args.by_columns, Corner { row: col, col: row }, true);
            }
        }
    }
}

/// The octet that starts at a corner, padded with zeros.
///
/// # Safety
/// The values must be readable.
unsafe fn load_as_f32(constants: &Constants, args: &QuantizeArgs, corner: Corner) -> Octet {
    let spans = Spans::Any([corner.span(&args.values, constants.values)]);
    // SAFETY: the span is of values that exist.
    Octet::of_f32(unsafe { load::octets(constants.values, spans) }[0].widen())
}

/// # Safety
/// As for [`Rotation::apply`].
unsafe fn rotated(
    constants: &Constants,
    args: &QuantizeArgs,
    is_transposed: bool,
    octet: Octet,
) -> Octet {
    let rotation = Rotation::new(constants, args.signs, is_transposed);
    if !rotation.is_some() {
        return octet;
    }
    // A rotation rounds to its octet's type, so that must be the input's again.
    let narrowed = narrow::octet(constants.generation, constants.values, octet.widen());
    // SAFETY: by the caller's promise.
    Octet::of_f32(unsafe { rotation.apply(constants, [narrowed]) }[0].widen())
}

/// Writes a lane's codes, and its block's scale if it is the block's first. Padding gets zeros.
///
/// # Safety
/// The whole warp must call this, and the plane must be writable.
unsafe fn quantize(
    constants: &Constants,
    carry: u32,
    plane: &Plane,
    global: f32,
    corner: Corner,
    (octet, weights): (Octet, Weights<1>),
    halves: impl FnOnce() -> Halves,
) {
    let (input, lanes) = (transform::apply(constants, [octet]), constants.block.lanes());
    let (form, bits) = (input.form, constants.format.bits);
    // SAFETY: by the caller's promise. Whether blocks are short is the same for all lanes.
    unsafe {
        let choose = || {
            let amax_bits =
                form.amax_bits(reduce::across(input.peaks[0], 1, lanes, |a, b| form.merge(a, b)));
            let amax_bits = weights.amax_bits(amax_bits);
            match constants.scaler(carry).default_scale_on(constants, amax_bits, global) {
                default if constants.method == Method::Float => default,
                default => {
                    let values = input.octets[0].widen();
                    search_across::best_scale(constants, values, &weights, default, global)
                }
            }
        };
        let is_first = thread::lane() & (lanes - 1) == 0;
        let (Geometry { rows, cols, .. }, padding) =
            (plane.geometry, u64::from(constants.row_padding()));
        let scale = ScaleWindow::new(constants, plane, corner.within(rows, cols)).settle(
            global,
            Place::default(),
            is_first,
            choose,
        );
        let codes =
            encode::slot(constants, &input, 0, Operand::new(constants, scale, global), halves);
        let padded = corner.within(rows, (cols + padding - 1) & !(padding - 1));
        let span = Window::of_codes(plane, bits, padded).span(Place::default());
        store::bytes(span.address, codes, span.count() * bits / 8)
    }
}
