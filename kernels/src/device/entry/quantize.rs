//! The dense, tile and patch kernels that quantize.

use crate::abi::{Constants, QuantizeArgs, WARP};
use crate::device::isa::thread;
use crate::device::lane::operand::Operand;
use crate::device::lane::random::{self, Halves};
use crate::device::partition::run::Run;
use crate::device::partition::window::{Places, Window};
use crate::device::partition::{patch, tile};
use crate::device::stage::scale_memory::{self, ScaleWindow};
use crate::device::stage::transform::{self, Input};
use crate::device::stage::{encode, load, reduce, scale, store, transpose};
use crate::device::unroll::{OCTET, SLOTS, unrolled};

/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`] for a dense kernel.
pub unsafe fn dense(constants: &Constants, args: QuantizeArgs) {
    let Constants { generation, values: kind, format, method, block, .. } = *constants;
    let (run, plane, lanes) = (Run::of_thread(args.values.cols), args.by_rows, block.lanes());
    // SAFETY: by the launch's contract. No lane leaves, and all of a run's blocks exist.
    unsafe {
        let octets = load::octets(kind, run.spans(args.values.address, kind));
        let global = scale_memory::global(constants, &args);
        let input = transform::apply(constants, octets);
        let operands = if block.is_short() {
            scale::of_short_blocks(constants, &input, global, |slot, amax_bits| {
                let scale =
                    constants.scaler(args.carry).default_scale_on(generation, amax_bits, global);
                // A unit is four lanes' octets, so it has several blocks or is part of one.
                let first = if lanes == 2 {
                    run.start(2)
                } else {
                    run.start(1) >> (lanes / 4).trailing_zeros()
                };
                let index = first + u64::from((slot * WARP + thread::lane()) / lanes);
                let address = scale_memory::address(method, plane.scales, index);
                scale_memory::store(method, address, scale, scale::is_first_owner(constants));
                scale
            })
        } else {
            [Operand::new(constants, global.to_bits(), global); SLOTS]
        };
        unrolled::<(), SLOTS>(|slot| {
            let halves = || random::aligned_halves(args.seed, run.octet_number(slot));
            let codes = encode::slot(constants, &input, slot, operands[slot], halves);
            store::codes(run.octet_in(plane.codes, format.bits, slot), format.bits, codes, true);
        });
    }
}

/// By rows, by columns or both, with any stride and scale layout. A thread block reads its tile once. To
/// quantize columns, it keeps the tile in shared memory, and then takes the rows of the transpose.
///
/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`] for a tile kernel.
pub unsafe fn tiles(constants: &Constants, args: QuantizeArgs) {
    let Constants { generation, values: kind, format, .. } = *constants;
    let (corner, has_columns) = (tile::corner(&args.values), args.by_columns.codes != 0);
    let values = Window::of_values(&args.values, kind, corner);
    let (mut plane, mut output_corner, mut is_transposed) = (args.by_rows, corner, false);
    // SAFETY: by the launch's contract. Each shared word is written by one thread, and read only
    // after the barrier. All threads make the same turns of both loops.
    unsafe {
        let global = scale_memory::global(constants, &args);
        loop {
            let codes = Window::of_codes(&plane, format.bits, output_corner);
            let (scales, mut first_task) = (ScaleWindow::new(constants, &plane, output_corner), 0);
            while first_task < tile::TASKS {
                let task = first_task + tile::team();
                first_task += tile::teams();
                let (places, octets) = if is_transposed {
                    (tile::by_columns(task), transpose::load(kind, tile::by_columns(task)))
                } else {
                    let places = tile::by_rows(task);
                    let octets = load::octets(kind, values.spans(places));
                    if has_columns {
                        unrolled::<(), SLOTS>(|slot| {
                            transpose::keep(places.of_slot(slot as u32), octets[slot])
                        });
                    }
                    (places, octets)
                };
                if plane.codes == 0 {
                    continue;
                }
                let input = transform::apply(constants, octets);
                let operands =
                    scale::of_short_blocks(constants, &input, global, |slot, amax_bits| {
                        let scaler = constants.scaler(args.carry);
                        let choose = || scaler.default_scale_on(generation, amax_bits, global);
                        scales.settle(
                            global,
                            places.of_slot(slot),
                            scale::is_first_owner(constants),
                            choose,
                        )
                    });
                let halves = match constants.is_stochastic {
                    true => transpose::halves(&args, corner, places, is_transposed),
                    false => Default::default(),
                };
                encode_and_store(constants, &input, &operands, |slot| halves[slot], codes, places);
            }
            if is_transposed || !has_columns {
                return;
            }
            thread::barrier();
            (plane, output_corner, is_transposed) = (args.by_columns, corner.transposed(), true);
        }
    }
}

/// A thread block holds all the elements of one FP8 scale, so it reads them only once.
///
/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`] for a patch kernel.
pub unsafe fn patches(constants: &Constants, args: QuantizeArgs) {
    let (Constants { values: kind, format, method, .. }, plane) = (*constants, args.by_rows);
    let (corner, places) = patch::of_thread(constants.patch, &args.values, OCTET as u32);
    // SAFETY: by the launch's contract; no thread leaves, and the corner has a scale.
    unsafe {
        let octets =
            load::octets(kind, Window::of_values(&args.values, kind, corner).spans(places));
        let input = transform::apply(constants, octets);
        let scale = constants.scaler(0).float_scale(reduce::thread_block_max(input.amax_bits));
        let address = ScaleWindow::new(constants, &plane, corner).address;
        scale_memory::store(method, address, scale, thread::thread_in_block() == 0);
        let operands = [Operand::new(constants, scale, 0.0); SLOTS];
        let halves = |slot| transpose::halves_at(&args, corner, places.of_slot(slot as u32));
        let codes = Window::of_codes(&plane, format.bits, corner);
        encode_and_store(constants, &input, &operands, halves, codes, places);
    }
}

/// Encodes a lane's slots, and stores those that are in the window.
///
/// # Safety
/// The whole warp must call this, with consecutive octets in each quad. The rows of codes
/// must be writable, and aligned to 8 bytes.
unsafe fn encode_and_store(
    constants: &Constants,
    input: &Input<SLOTS>,
    operands: &[Operand; SLOTS],
    halves: impl Fn(usize) -> Halves,
    window: Window,
    places: Places,
) {
    unrolled::<(), SLOTS>(|slot| {
        let codes = encode::slot(constants, input, slot, operands[slot], || halves(slot));
        let (address, room) = window.at(places.of_slot(slot as u32));
        // SAFETY: by the caller's promise. Rows hold whole octets, and FP6's whole quads.
        unsafe { store::codes(address, constants.format.bits, codes, room > 0) };
    });
}
