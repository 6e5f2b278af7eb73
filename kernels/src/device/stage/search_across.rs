//! The `search` rule, for a lane that holds one octet of a block.

use super::reduce::across;
use super::weights::Weights;
use crate::abi::Constants;
use crate::device::lane::operand::Operand;
use crate::device::unroll::{OCTET, unrolled};

/// The candidate with the least error, or the default if there is no search.
///
/// # Safety
/// The whole warp must call this.
pub unsafe fn best_scale(
    constants: &Constants,
    values: [f32; OCTET],
    weights: &Weights<1>,
    default: u32,
    global: f32,
) -> u32 {
    let scaler = constants.scaler(0);
    let scaled_by = |scale| Operand::new(constants, scale, global).apply(constants, values);
    let (mut best, mut least, by_default) = (default, f32::INFINITY, scaled_by(default));
    for turn in 0..scaler.candidates {
        let (scale, exists, ratio) = scaler.candidate(default, turn);
        let (by_candidate, step) = (scaled_by(scale), scaler.step_on(constants, scale, global));
        let errors: [f32; OCTET] = unrolled(|index| {
            scaler.squared_error(by_default[index], by_candidate[index], ratio, step)
        });
        let errors = weights.apply(0, errors);
        let [a, b, c, d]: [f32; 4] = unrolled(|pair| errors[2 * pair] + errors[2 * pair + 1]);
        let add = |a: u32, b: u32| (f32::from_bits(a) + f32::from_bits(b)).to_bits();
        let of_lane = ((a + b) + (c + d)).to_bits();
        // SAFETY: every lane takes every turn.
        let error = f32::from_bits(unsafe { across(of_lane, 1, constants.block.lanes(), add) });
        if exists && error < least {
            (best, least) = (scale, error);
        }
    }
    best
}
