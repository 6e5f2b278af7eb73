//! The kernel that quantizes and dequantizes, with the codes only in registers.

use crate::abi::{BlockShape, Constants, FakeArgs, FloatType, OCTET};
use crate::device::lane::octet::Octet;
use crate::device::lane::operand::Operand;
use crate::device::lane::{decode, narrow};
use crate::device::partition::window::Window;
use crate::device::partition::{patch, tile};
use crate::device::stage::rotate::Rotation;
use crate::device::stage::{encode, load, reduce, scale_memory, select, squares, store, transform};
use crate::device::unroll::{SLOTS, in_turn, unrolled};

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
        let (values, out) =
            (Window::of_values(&args.values, kind, rest), Window::of_values(&out, kind, rest));
        let octets = load::written_octets(kind, values.each_span::<SLOTS>(places), is_irregular);
        let (global, scaler) =
            (scale_memory::global(constants, &args), constants.scaler(args.carry));
        let (rotation, has_own_scale) =
            (Rotation::new(constants, args.signs, false), block.is_short() & !is_square);
        let scale_for = |amax_bits| scaler.default_scale_on(constants, amax_bits, global);

        // Only short blocks are rotated, so this need not be.
        let of_lane = transform::apply(constants, octets).amax_bits;
        let shared_amax = match block {
            _ if is_square => squares::amax_bits(constants, of_lane)[0],
            _ if has_own_scale | (block == BlockShape::WHOLE) => 0,
            _ => reduce::thread_block_max(of_lane),
        };
        let shared_scale =
            if block == BlockShape::WHOLE { global.to_bits() } else { scale_for(shared_amax) };
        in_turn(octets.map(|octet| octet.words), |slot, words| {
            let input =
                transform::apply(constants, rotation.apply(constants, [Octet { kind, words }]));
            let scale = match has_own_scale {
                true => scale_for(reduce::across(input.amax_bits, 1, block.lanes(), u32::max)),
                false => shared_scale,
            };
            let place = places.of_slot(slot);
            let halves = || encode::halves_at(constants, &args, rest.corner, place);
            let codes =
                encode::slot(constants, &input, 0, Operand::new(constants, scale, global), halves);
            let step = scaler.step_on(constants, scale, global);
            store::octet(out.span(place), decoded(constants, rotation, codes, step), is_irregular);
            words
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
    if kind != FloatType::F32 {
        return Octet::of_pairs(kind, first);
    }
    let of_f32 = Constants { values: FloatType::F32, ..*constants };
    let vectors = [first, decode::vector(&of_f32, codes >> (4 * format.bits), step)];
    Octet { kind, words: unrolled(|word| vectors[word / 4][word % 4]) }
}
