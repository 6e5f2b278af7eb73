//! The kernel that quantizes and dequantizes, with the codes only in registers.

use crate::abi::{BlockShape, Constants, FakeArgs, OCTET, ValueKind};
use crate::device::lane::octet::Octet;
use crate::device::lane::operand::Operand;
use crate::device::lane::{decode, narrow};
use crate::device::partition::window::Window;
use crate::device::partition::{patch, tile};
use crate::device::stage::rotate::Rotation;
use crate::device::stage::{encode, load, reduce, scale_memory, select, squares, store, transform};
use crate::device::unroll::{SLOTS, unrolled};

/// Each value is read and written by one lane, so the output may be the input.
///
/// # Safety
/// The launch must keep the contract of [`FakeArgs`].
pub unsafe fn patches(constants: &Constants, args: FakeArgs) {
    let Constants { values: kind, block, is_irregular, is_square, .. } = *constants;
    // SAFETY: by the launch's contract; no thread leaves alone.
    unsafe {
        let Some((args, out)) = select::to_fake(constants, args) else { return };
        let (rest, mut places) = patch::of_thread(constants.patch, &args.values, OCTET as u32);
        if is_square {
            places = tile::neighbouring_rows(tile::team());
        }
        let spans = |values| Window::of_values(values, kind, rest).each_span(places);
        let rotation = Rotation::new(constants, args.signs, false);
        let octets = load::written_octets(kind, spans(&args.values), is_irregular);
        let global = scale_memory::global(constants, &args);
        let input = transform::apply(constants, rotation.apply(constants, octets));

        let of_all_slots = match block {
            _ if is_square => squares::amax_bits(constants, input.amax_bits)[0],
            _ if block.is_short() | (block == BlockShape::WHOLE) => 0,
            _ => reduce::thread_block_max(input.amax_bits),
        };
        let (scaler, form) = (constants.scaler(args.carry), input.form);
        unrolled::<(), SLOTS>(|slot| {
            let amax_bits = match block.is_short() & !is_square {
                true => reduce::across(form.amax_bits(input.peaks[slot]), 1, block.lanes(), u32::max),
                false => of_all_slots,
            };
            let scale = match block == BlockShape::WHOLE {
                true => global.to_bits(),
                false => scaler.default_scale_on(constants, amax_bits, global),
            };
            let halves =
                || encode::halves_at(constants, &args, rest.corner, places.of_slot(slot as u32));
            let operand = Operand::new(constants, scale, global);
            let codes = encode::slot(constants, &input, slot, operand, halves);
            let step = scaler.step_on(constants, scale, global);
            store::octet(spans(&out)[slot], decoded(constants, rotation, codes, step), is_irregular);
        });
    }
}

/// # Safety
/// As for [`Rotation::apply`].
unsafe fn decoded(constants: &Constants, rotation: Rotation, codes: u64, step: f32) -> Octet {
    let Constants { generation, values: kind, format, .. } = *constants;
    if rotation.is_some() {
        let rotated = decode::in_software(format, codes).map(|value| value * step);
        // SAFETY: by the caller's promise.
        return narrow::octet(generation, kind, unsafe { rotation.undo(rotated) });
    }
    let first = decode::vector(constants, codes, step);
    if kind != ValueKind::F32 {
        return Octet::of_pairs(kind, first);
    }
    let of_f32 = Constants { values: ValueKind::F32, ..*constants };
    let vectors = [first, decode::vector(&of_f32, codes >> (4 * format.bits), step)];
    Octet { kind, words: unrolled(|word| vectors[word / 4][word % 4]) }
}
