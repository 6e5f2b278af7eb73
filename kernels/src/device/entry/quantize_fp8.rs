//! The kernels in which a thread block has all the elements of an FP8 scale that is not a short block's,
//! so that no pass need come first.

use crate::abi::{Constants, Cut, OCTET, PatchShape, QuantizeArgs};
use crate::device::isa::thread;
use crate::device::lane::operand::Operand;
use crate::device::partition::window::{Corner, Places, Rest, Window};
use crate::device::partition::{band, patch};
use crate::device::stage::scale_memory::{self, ScaleWindow};
use crate::device::stage::transform::{self, Input};
use crate::device::stage::{encode, load, reduce, select};
use crate::device::unroll::SLOTS;

/// A thread block holds one row or square.
///
/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`] for a patch kernel.
pub unsafe fn patches(constants: &Constants, args: QuantizeArgs) {
    // SAFETY: by the launch's contract.
    let Some(args) = (unsafe { select::to_quantize(constants, args) }) else { return };
    let (rest, places) = patch::of_thread(constants.patch, &args.values, OCTET as u32);
    if constants.cut == Cut::Groups && rest.size.row == 0 {
        return;
    }
    // SAFETY: by the launch's contract; no thread leaves, and the corner has a scale.
    unsafe {
        let input = load(constants, &args, rest, places);
        let amax_bits = reduce::thread_block_max(input.amax_bits);
        let operand = scale(constants, &args, rest, amax_bits, thread::thread_in_block() == 0);
        encode_and_store(constants, &args, rest, places, &input, operand);
    }
}

/// Some lanes of one warp hold each row.
///
/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`] for a band kernel.
pub unsafe fn bands(constants: &Constants, args: QuantizeArgs) {
    // SAFETY: by the launch's contract.
    let Some(args) = (unsafe { select::to_quantize(constants, args) }) else { return };
    let (rest, places) = band::of_thread(&args.values);
    // SAFETY: by the launch's contract; no lane leaves, and a row that exists has a scale.
    unsafe {
        let input = load(constants, &args, rest, places);
        let amax_bits = reduce::across(input.amax_bits, 1, places.neighbours, u32::max);
        let stores = (places.first.col == 0) & rest.has(places.first);
        let operand = scale(constants, &args, rest, amax_bits, stores);
        encode_and_store(constants, &args, rest, places, &input, operand);
    }
}

/// A thread block reads one row twice, a patch at a time. The second read goes backwards, so that it
/// starts with what is most likely still in the cache.
///
/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`] for long rows.
pub unsafe fn long_rows(constants: &Constants, args: QuantizeArgs) {
    // SAFETY: by the launch's contract.
    let Some(args) = (unsafe { select::to_quantize(constants, args) }) else { return };
    let (row, cols) = (thread::block_index().into(), args.values.cols);
    if constants.cut == Cut::Groups && row >= args.values.rows {
        return;
    }
    let places = patch::places(PatchShape::Row, OCTET as u32);
    let width = u64::from(PatchShape::Row.size(thread::block_threads(), OCTET as u32).1);
    let from = |col: u64| Corner { row, col }.within(row + 1, cols);
    let (mut col, mut largest) = (0, 0);
    // SAFETY: by the launch's contract. All threads make the same turns, and the row has a scale.
    unsafe {
        while col < cols {
            largest = load(constants, &args, from(col), places).amax_bits.max(largest);
            col += width;
        }
        let amax_bits = reduce::thread_block_max(largest);
        let operand = scale(constants, &args, from(0), amax_bits, thread::thread_in_block() == 0);
        while col > 0 {
            col -= width;
            let input = load(constants, &args, from(col), places);
            encode_and_store(constants, &args, from(col), places, &input, operand);
        }
    }
}

/// # Safety
/// The values must be readable, and regular unless the constants say otherwise.
unsafe fn load(
    constants: &Constants,
    args: &QuantizeArgs,
    rest: Rest,
    places: Places,
) -> Input<SLOTS> {
    let spans = Window::of_values(&args.values, constants.values, rest)
        .spans(places, constants.is_irregular);
    // SAFETY: the spans are of values that exist.
    transform::apply(constants, unsafe { load::octets(constants.values, spans) })
}

/// The operand for a largest magnitude. The lane that `stores` writes the scale.
///
/// # Safety
/// For that lane, the corner must have a writable scale.
unsafe fn scale(
    constants: &Constants,
    args: &QuantizeArgs,
    rest: Rest,
    amax_bits: u32,
    stores: bool,
) -> Operand {
    let scale = constants.scaler(args.carry).float_scale(amax_bits);
    let address = ScaleWindow::new(constants, &args.by_rows, rest).address;
    // SAFETY: by the caller's promise.
    unsafe { scale_memory::store(constants.method, address, scale, stores) };
    Operand::new(constants, scale, 0.0)
}

/// # Safety
/// As for [`encode::and_store`].
unsafe fn encode_and_store(
    constants: &Constants,
    args: &QuantizeArgs,
    rest: Rest,
    places: Places,
    input: &Input<SLOTS>,
    operand: Operand,
) {
    let halves =
        |slot| encode::halves_at(constants, args, rest.corner, places.of_slot(slot as u32));
    let codes = Window::of_codes(&args.by_rows, constants.format.bits, rest);
    // SAFETY: by the caller's promise.
    unsafe { encode::and_store(constants, input, &[operand; SLOTS], halves, codes, places) };
}
