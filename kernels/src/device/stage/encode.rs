//! From a slot's values and its block's operand to its codes.

use super::store;
use super::transform::Input;
use crate::abi::{BlockShape, Constants, OCTET, QuantizeArgs};
use crate::device::lane::octet::Octet;
use crate::device::lane::operand::Operand;
use crate::device::lane::pack::with_nans;
use crate::device::lane::random::{self, Halves};
use crate::device::lane::{encode, stochastic};
use crate::device::partition::window::{Corner, Place, Places, Window};
use crate::device::unroll::{SLOTS, unrolled};
use crate::f32_bits::EXPONENT;
use crate::scaler::Method;

/// A slot's packed codes. `halves` is called only if rounding is stochastic.
pub fn slot<const N: usize>(
    constants: &Constants,
    input: &Input<N>,
    slot: usize,
    operand: Operand,
    halves: impl FnOnce() -> Halves,
) -> u64 {
    let (Constants { generation, format, method, block, .. }, octet) =
        (*constants, input.octets[slot]);
    let values = octet.widen();
    let mut codes = if constants.is_stochastic {
        stochastic::encode(format, operand.apply(constants, values), format.max(), halves())
    } else if method == Method::PowerOfTwo {
        encode::nearest(generation, format, octet, operand.factor)
    } else {
        encode::nearest(generation, format, Octet::of_f32(operand.apply(constants, values)), 1.0)
    };
    // Only a scale that the caller gave can be finite and yet meet NaN or Inf.
    let may_be_given = (method == Method::Float) & (block == BlockShape::WHOLE);
    if may_be_given && input.form.amax_bits(input.peaks[slot]) >= EXPONENT {
        core::hint::cold_path();
        codes = with_nans(codes, format, |index| !values[index].is_finite());
    }
    core::hint::select_unpredictable(operand.factor.is_nan(), 0, codes)
}

/// Encodes a lane's slots, and stores those that are in the window.
///
/// # Safety
/// The whole warp must call this, with consecutive octets in each quad. The rows of codes must be
/// writable, and aligned to 8 bytes unless they are irregular scaled FP8.
pub unsafe fn and_store(
    constants: &Constants,
    input: &Input<SLOTS>,
    operands: &[Operand; SLOTS],
    halves: impl Fn(usize) -> Halves,
    window: Window,
    places: Places,
) {
    unrolled::<(), SLOTS>(|index| {
        let codes = slot(constants, input, index, operands[index], || halves(index));
        // SAFETY: by the caller's promise.
        unsafe { store_slot(constants, codes, window, places, index as u32, false) }
    });
}

/// # Safety
/// As for [`and_store`], but codes that are said to be misaligned may lie anywhere.
pub unsafe fn store_slot(
    constants: &Constants,
    codes: u64,
    window: Window,
    places: Places,
    slot: u32,
    is_misaligned: bool,
) {
    let (address, place, bits) =
        (window.at_slot(places, slot as usize), places.of_slot(slot), constants.format.bits);
    // SAFETY: by the caller's promise. Other rows hold whole octets, and FP6's whole quads.
    unsafe {
        if constants.is_irregular & (constants.method == Method::Float) {
            let words = [codes as u32, (codes >> 32) as u32];
            store::straddling::<2, 1>(address, words, window.rest.left(place), places.neighbours);
        } else if is_misaligned {
            store::bytes(address, codes, if window.rest.has(place) { bits } else { 0 });
        } else {
            store::codes(address, bits, codes, window.rest.has(place));
        }
    }
}

/// The random halves of the octet at a place in the input.
pub fn halves_at(
    constants: &Constants,
    args: &QuantizeArgs,
    corner: Corner,
    place: Place,
) -> Halves {
    let cols = args.values.cols;
    let seed = args.seed.skip(corner.row * cols + corner.col);
    random::halves_from(
        seed,
        u64::from(place.row) * cols + u64::from(place.col),
        constants.is_irregular | has_loose_seed(constants, args),
    )
}

/// Whether the seed is in memory, and its offset turns out not to be whole octets.
pub fn has_loose_seed(constants: &Constants, args: &QuantizeArgs) -> bool {
    constants.has_seed_in_memory & !args.seed.offset().is_multiple_of(OCTET)
}
