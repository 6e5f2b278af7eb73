//! The dense and tile kernels that quantize.

use crate::abi::{Constants, OCTET, QuantizeArgs, WARP};
use crate::device::isa::thread;
use crate::device::lane::operand::Operand;
use crate::device::lane::random::{self, Halves};
use crate::device::partition::run::Run;
use crate::device::partition::tile;
use crate::device::partition::window::Window;
use crate::device::stage::rotate::Rotation;
use crate::device::stage::scale_memory::{self, ScaleWindow};
use crate::device::stage::{encode, load, scale, select, store, transform, transpose};
use crate::device::unroll::{SLOTS, unrolled};

/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`] for a dense kernel.
pub unsafe fn dense(constants: &Constants, args: QuantizeArgs) {
    let Constants { values: kind, format, method, block, .. } = *constants;
    // SAFETY: by the launch's contract.
    let Some(args) = (unsafe { select::to_quantize(constants, args) }) else { return };
    let (run, plane, lanes) = (Run::of_thread(args.values.cols), args.by_rows, block.lanes());
    // SAFETY: by the launch's contract. No lane leaves, and all of a run's blocks exist.
    unsafe {
        let octets = load::octets(kind, run.spans(args.values.address, kind));
        let global = scale_memory::global(constants, &args);
        let input = transform::apply(constants, octets);
        let operands = if block.is_short() {
            scale::of_short_blocks(constants, &input, global, |slot, amax_bits| {
                let scale =
                    constants.scaler(args.carry).default_scale_on(constants, amax_bits, global);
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
            let (first, is_loose) =
                (run.octet_number(slot) * OCTET, encode::has_loose_seed(constants, &args));
            let halves = || random::halves_from(args.seed, first, is_loose);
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
    let Constants { values: kind, format, is_irregular, .. } = *constants;
    // SAFETY: by the launch's contract.
    let Some(args) = (unsafe { select::to_quantize(constants, args) }) else { return };
    let (rest, has_columns) = (tile::rest(&args.values), args.by_columns.codes != 0);
    let (values, keeps_words) =
        (Window::of_values(&args.values, kind, rest), constants.keeps_random_words());
    let (mut plane, mut output, mut is_transposed) = (args.by_rows, rest, false);
    // SAFETY: by the launch's contract. Each shared word is written by one thread, and read only
    // after the barrier. All threads make the same turns of both loops.
    unsafe {
        let mut global = scale_memory::global(constants, &args);
        loop {
            let rotation = Rotation::new(constants, args.signs, is_transposed);
            let codes =
                Window::of_codes(&plane, format.bits, output.padded(constants.row_padding()));
            let (scales, mut first_task) = (ScaleWindow::of_tile(constants, &plane, output), 0);
            while first_task < tile::TASKS {
                let task = first_task + tile::team();
                first_task += tile::teams();
                let (places, octets, mut halves): (_, _, [Halves; SLOTS]);
                if is_transposed {
                    places = tile::neighbouring_rows(task);
                    octets = transpose::load(kind, places);
                    halves = if keeps_words {
                        transpose::load_halves(places)
                    } else {
                        Default::default()
                    };
                } else {
                    places = tile::by_rows(task);
                    octets = load::octets(kind, values.spans(places, is_irregular));
                    halves = match keeps_words {
                        true => {
                            transpose::make_halves(constants, &args, rest.corner, places, false)
                        }
                        false => Default::default(),
                    };
                    if has_columns {
                        unrolled::<(), SLOTS>(|slot| {
                            transpose::keep(places.of_slot(slot as u32), octets[slot]);
                            if keeps_words {
                                transpose::keep_halves(places.of_slot(slot as u32), halves[slot]);
                            }
                        });
                    }
                }
                if plane.codes == 0 {
                    continue;
                }
                let input = transform::apply(constants, rotation.apply(constants, octets));
                let operands =
                    scale::of_short_blocks(constants, &input, global, |slot, amax_bits| {
                        let scaler = constants.scaler(args.carry);
                        let choose = || scaler.default_scale_on(constants, amax_bits, global);
                        let stores = scale::is_first_owner(constants);
                        scales.settle(global, places.of_slot(slot), stores, choose)
                    });
                if constants.is_stochastic & !keeps_words {
                    halves = transpose::make_halves(
                        constants,
                        &args,
                        rest.corner,
                        places,
                        is_transposed,
                    );
                }
                encode::and_store(constants, &input, &operands, |slot| halves[slot], codes, places);
            }
            if is_transposed || !has_columns {
                return;
            }
            thread::barrier();
            global = scale_memory::global_of_columns(constants, &args, global);
            (plane, output, is_transposed) = (args.by_columns, rest.transposed(), true);
        }
    }
}
