//! The kernel in which a lane takes whole blocks, so that a search needs no shuffle and prepares each
//! candidate once.

use crate::abi::{Constants, OCTET, QuantizeArgs, SLOTS};
use crate::device::isa::arithmetic::opaque;
use crate::device::lane::operand::Operand;
use crate::device::partition::patch;
use crate::device::partition::window::{Place, Places, Window};
use crate::device::stage::candidates::Candidates;
use crate::device::stage::scale_memory::{self, ScaleWindow};
use crate::device::stage::transform::{self, Input};
use crate::device::stage::weights::Weights;
use crate::device::stage::{encode, load, search, select, store};
use crate::device::unroll::unrolled;

/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`] for the kernel of whole blocks.
pub unsafe fn blocks(constants: &Constants, args: QuantizeArgs) {
    // SAFETY: by the launch's contract.
    let Some(args) = (unsafe { select::to_quantize(constants, args) }) else { return };
    // SAFETY: by the launch's contract. No thread has left, and a default scale has no sign.
    unsafe {
        let global = scale_memory::global(constants, &args);
        if constants.method.is_nvfp4() {
            let candidates = Candidates::fill(constants, global);
            each_block::<2>(constants, &args, global, |input, weights, default| {
                search::best_nvfp4(constants, input, weights, candidates, default, global)
            });
        } else {
            each_block::<4>(constants, &args, global, |input, weights, default| {
                let scale = search::best_mx(constants, input, weights, default);
                (scale, Operand::new(constants, scale, global))
            });
        }
    }
}

/// Quantizes each of a lane's blocks of `N` octets in turn, with the scale that `choose` makes of the
/// default.
///
/// # Safety
/// As for [`blocks`].
unsafe fn each_block<const N: usize>(
    constants: &Constants,
    args: &QuantizeArgs,
    global: f32,
    choose: impl Fn(&Input<N>, &Weights<N>, u32) -> (u32, Operand),
) {
    let Constants { values: kind, format, is_irregular, .. } = *constants;
    let (rest, blocks) = patch::of_thread(constants.patch, &args.values, N as u32 * OCTET as u32);
    let values = Window::of_values(&args.values, kind, rest);
    let codes = Window::of_codes(&args.by_rows, format.bits, rest);
    let scales = ScaleWindow::new(constants, &args.by_rows, rest);
    // A count that LLVM cannot see keeps it from copying so large a body.
    for slot in 0..opaque(SLOTS) {
        let (first, mut scale) = (blocks.of_slot(slot), 0);
        let octets = Places { first, apart: Place { row: 0, col: OCTET as u32 }, neighbours: 1 };
        // SAFETY: by the launch's contract. A block that exists has all its codes, padding included.
        unsafe {
            if rest.has(first) {
                let input = transform::apply(
                    constants,
                    load::octets(kind, values.spans(octets, is_irregular)),
                );
                let weights =
                    Weights::load(constants, args, (rest, first), is_irregular, |own| own);
                let amax_bits = weights.amax_bits(input.amax_bits);
                let default = constants.scaler(0).default_scale_on(constants, amax_bits, global);
                let operand;
                (scale, operand) = choose(&input, &weights, default);
                let encoded: [u64; N] = unrolled(|octet| {
                    encode::slot(constants, &input, octet, operand, Default::default)
                });
                store::block_codes(codes.at(first), format.bits, encoded);
            }
            scales.store(first, scale, true);
        }
    }
}
