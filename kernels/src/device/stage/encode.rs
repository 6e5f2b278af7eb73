//! From a slot's values and its block's operand to its codes.

use super::transform::Input;
use crate::abi::{BlockShape, Constants};
use crate::device::lane::octet::Octet;
use crate::device::lane::operand::Operand;
use crate::device::lane::pack::with_nans;
use crate::device::lane::random::Halves;
use crate::device::lane::{encode, stochastic};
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
