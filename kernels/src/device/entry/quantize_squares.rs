//! The kernel for square blocks, by rows, by columns or both: MX's and NVFP4's, whose rows each store
//! the square's scale, and FP8's of 128x128.

use crate::abi::{CODES_ALIGN, Constants, QuantizeArgs};
use crate::device::isa::thread;
use crate::device::lane::octet::Octet;
use crate::device::lane::operand::Operand;
use crate::device::partition::tile;
use crate::device::partition::window::{Place, Places, Window};
use crate::device::stage::scale_memory::{self, ScaleWindow};
use crate::device::stage::{encode, load, select, squares, transform, transpose};
use crate::device::unroll::{SLOTS, in_turn, unrolled};
use crate::scaler::Method;

/// A thread block holds a tile in its registers, and for columns also keeps it in shared memory.
///
/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`] for the kernel of squares.
pub unsafe fn tiles(constants: &Constants, args: QuantizeArgs) {
    let Constants { values: kind, format, is_irregular, .. } = *constants;
    // SAFETY: by the launch's contract. All threads make the same turns. One barrier separates the reads of
    // the squares' words from the stores of the tile, which overwrites them. Another separates those stores
    // from the loads.
    unsafe {
        let Some(args) = select::to_quantize(constants, args) else { return };
        let (rest, places) = (tile::rest(&args.values), tile::neighbouring_rows(tile::team()));
        let spans = Window::of_values(&args.values, kind, rest).spans(places, is_irregular);
        let mut octets: [_; SLOTS] = load::octets(kind, spans);
        let global = scale_memory::global(constants, &args);
        let [mut amax_bits, of_columns] =
            squares::amax_bits(constants, transform::apply(constants, octets).amax_bits);
        let has_columns = args.by_columns.codes != 0;
        if has_columns {
            thread::barrier();
            unrolled::<(), SLOTS>(|slot| {
                transpose::keep(places.of_slot(slot as u32), octets[slot])
            });
        }
        let (mut plane, mut output, mut is_transposed) = (args.by_rows, rest, false);
        loop {
            if plane.codes != 0 {
                let scaler = constants.scaler(args.carry);
                let scale = scaler.default_scale_on(constants, amax_bits, global);
                store_scale(
                    constants,
                    ScaleWindow::of_tile(constants, &plane, output),
                    places,
                    scale,
                );
                let halves = match constants.is_stochastic {
                    true => {
                        transpose::make_halves(constants, &args, rest.corner, places, is_transposed)
                    }
                    false => Default::default(),
                };
                let operand = Operand::new(constants, scale, global);
                let codes =
                    Window::of_codes(&plane, format.bits, output.padded(constants.row_padding()));
                let is_misaligned = is_irregular & !plane.codes.is_multiple_of(CODES_ALIGN);
                let slots: [_; SLOTS] = unrolled(|slot| (octets[slot].words, halves[slot]));
                in_turn(slots, |slot, (words, halves)| {
                    let input = transform::apply(constants, [Octet { kind, words }]);
                    let encoded = encode::slot(constants, &input, 0, operand, || halves);
                    encode::store_slot(constants, encoded, codes, places, slot, is_misaligned);
                    (words, halves)
                });
            }
            if is_transposed || !has_columns {
                return;
            }
            thread::barrier();
            octets = transpose::load(kind, places);
            (plane, output, amax_bits, is_transposed) =
                (args.by_columns, rest.transposed(), of_columns, true);
        }
    }
}

/// A block's lanes share out its rows.
///
/// # Safety
/// The plane must be writable, and its corner exist.
unsafe fn store_scale(constants: &Constants, scales: ScaleWindow, places: Places, scale: u32) {
    let lanes = constants.block.lanes();
    let own = |more: u32| -> Place { places.of_slot((thread::lane() & (lanes - 1)) + more) };
    // SAFETY: by the caller's promise.
    unsafe {
        if constants.method == Method::Float {
            let stores = thread::thread_in_block() == 0;
            return scale_memory::store(Method::Float, scales.address, scale, stores);
        }
        scales.store(own(0), scale, true);
        scales.store(own(2), scale, lanes == 2);
    }
}
