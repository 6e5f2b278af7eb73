//! The `search` rule, for a lane that holds a whole block.

use super::candidates::Candidates;
use super::transform::Input;
use super::weights::Weights;
use crate::abi::Constants;
use crate::device::isa::arithmetic::opaque;
use crate::device::lane::error::{nearest_values, squares, total};
use crate::device::lane::operand::{Operand, quotient};
use crate::device::unroll::{OCTET, unrolled};
use crate::f32_bits::power_of_two;
use crate::scaler::{Method, Scaler};

/// The best scale so far.
struct Best {
    scale: u32,
    error: f32,
    /// A bit for each turn that may not win.
    barred: u32,
}

impl Best {
    fn new<const N: usize>(
        constants: &Constants,
        input: &Input<N>,
        default: u32,
        global: f32,
    ) -> Self {
        // Rounding at most doubles a value, so few blocks can decode to Inf.
        let safe_below = constants.values.infinite_from().min(f32::MAX) / 4.0;
        let mut barred = 0;
        if input.amax_bits >= safe_below.to_bits() {
            core::hint::cold_path();
            barred = overflowing_turns(constants, input, default, global);
        }
        Self { scale: default, error: f32::INFINITY, barred }
    }

    /// An error of NaN never wins.
    fn offer(&mut self, turn: u32, scale: u32, error: f32) {
        let wins = (error < self.error) & (self.barred >> turn & 1 == 0);
        (self.scale, self.error) =
            core::hint::select_unpredictable(wins, (scale, error), (self.scale, self.error));
    }
}

/// A bit for each turn under whose scale an element would decode to Inf. Scaling and rounding keep
/// order, so if any element does, the highest or the lowest does.
fn overflowing_turns<const N: usize>(
    constants: &Constants,
    input: &Input<N>,
    default: u32,
    global: f32,
) -> u32 {
    let scaler = constants.scaler(0);
    let mut extremes = [f32::from_bits(input.amax_bits); OCTET];
    if constants.format.is_integer() {
        let fold = |pick: fn(f32, f32) -> f32| {
            let each: [f32; N] =
                unrolled(|octet| input.octets[octet].widen().into_iter().fold(0.0, pick));
            each.into_iter().fold(0.0, pick)
        };
        (extremes[0], extremes[1]) = (fold(f32::max), fold(f32::min));
    }
    // From the last turn down, so that each bit moves to its place.
    (0..scaler.candidates).rev().fold(0, |turns, turn| {
        let scale = default.wrapping_add_signed(Scaler::offset(turn));
        let [high, low, ..] = Operand::new(constants, scale, global).apply(constants, extremes);
        let step = scaler.step_on(constants, scale, global);
        let overflows = |scaled| scaler.squared_error(0.0, scaled, 0.0, step) == f32::INFINITY;
        2 * turns + u32::from(overflows(high) | overflows(low))
    })
}

/// MX's best scale. Its ratios are powers of two, so rounding under a candidate and multiplying by its
/// ratio is rounding to the format's values times that ratio.
pub fn best_mx<const N: usize>(
    constants: &Constants,
    input: &Input<N>,
    weights: &Weights<N>,
    default: u32,
) -> u32 {
    let (scaler, factor) = (constants.scaler(0), Operand::new(constants, default, 0.0).factor);
    // Only integers, which reach further below zero than above, need their signs.
    let signed = |value: f32| if constants.format.is_integer() { value } else { value.abs() };
    let scaled = input.octets.map(|octet| octet.widen().map(|value| signed(value) * factor));
    let mut best = Best::new(constants, input, default, 0.0);
    unrolled::<(), { Method::PowerOfTwo.weighted_candidates() as usize }>(|turn| {
        let (turn, offset) = (turn as u32, Scaler::offset(turn as u32));
        if turn >= Method::PowerOfTwo.candidates() && !weights.are_given {
            return;
        }
        let error = total::<N>(|octet| {
            // The default leaves every magnitude below twice the format's largest power of two.
            let nearest =
                nearest_values(constants, scaled[octet], power_of_two(offset), offset <= 0);
            weights.apply(octet, squares(|index| scaled[octet][index] - nearest[index]))
        });
        let (scale, exists, _) = scaler.candidate(default, turn);
        best.offer(turn, scale, if exists { error } else { f32::NAN });
    });
    best.scale
}

/// NVFP4's best scale, and its operand. `default` must be the block's default scale.
///
/// # Safety
/// It must be an E4M3 code with no sign.
pub unsafe fn best_nvfp4<const N: usize>(
    constants: &Constants,
    input: &Input<N>,
    weights: &Weights<N>,
    candidates: Candidates,
    default: u32,
    global: f32,
) -> (u32, Operand) {
    // SAFETY: by the caller's promise, for each code that is tried.
    let get = |code: u32| unsafe { candidates.get(code) };
    let magnitudes: [_; N] = unrolled(|octet| input.octets[octet].widen().map(f32::abs));
    let scaled_by = |operand: Operand, octet: usize| operand.apply(constants, magnitudes[octet]);
    let first = get(default);
    let by_default: [_; N] = unrolled(|octet| scaled_by(first.operand, octet));
    let error_under = |scale: u32, may_saturate: bool, weights: &Weights<N>| {
        let candidate = get(scale);
        let ratio = quotient(candidate.value, first.value, first.inverse);
        total::<N>(|octet| {
            let nearest =
                nearest_values(constants, scaled_by(candidate.operand, octet), 1.0, may_saturate);
            weights.apply(octet, squares(|index| by_default[octet][index] - nearest[index] * ratio))
        })
    };
    let mut best = Best::new(constants, input, default, global);
    if weights.are_given {
        // A count that LLVM cannot see leaves one copy of the body in the template, not sixteen.
        for turn in 0..opaque(constants.method.weighted_candidates()) {
            let scale = default.wrapping_add_signed(Scaler::offset(turn));
            best.offer(turn, scale, error_under(scale, true, weights));
        }
    } else {
        let error = total::<N>(|octet| {
            let nearest = nearest_values(constants, by_default[octet], 1.0, true);
            squares(|index| by_default[octet][index] - nearest[index])
        });
        best.offer(0, default, error);
        unrolled::<(), 8>(|later| {
            let (turn, offset) = (later as u32 + 1, Scaler::offset(later as u32 + 1));
            let scale = default.wrapping_add_signed(offset);
            // The default is the scale that maps the amax to 6, rounded or clamped up. A higher code is not
            // below that scale, so it maps the amax to far less than 7, from which rounding would pass 6.
            best.offer(turn, scale, error_under(scale, offset < 0, &Weights::NONE));
        });
    }
    let operand = get(best.scale).operand;
    let factor = if first.value.is_nan() { f32::NAN } else { operand.factor };
    (best.scale, Operand { factor, ..operand })
}
