//! The instructions on `f64`. The PTX ISA's `.rn` is IEEE 754's default rounding, as the host's is.

use crate::alu::{Operation, each_lane, extreme};

const SIGN: u64 = 1 << 63;

/// A register for the value. If that is NaN, its sign and payload follow from `seed`.
pub fn register(value: f64, seed: u64) -> u64 {
    if value.is_nan() {
        seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 0x7ff0_0000_0000_0001
    } else {
        value.to_bits()
    }
}

/// The operation for an opcode that ends in `.f64`, less that.
pub fn decode(name: &[&str], inputs: usize) -> Option<Operation> {
    fn of(compute: impl Fn(f64, f64) -> f64 + Send + Sync + 'static) -> Operation {
        each_lane(move |a, b, _| {
            register(compute(f64::from_bits(a), f64::from_bits(b)), a ^ b.rotate_left(1))
        })
    }
    Some(match (name, inputs) {
        (["abs"], 1) => of(|a, _| a.abs()),
        (["neg"], 1) => of(|a, _| -a),
        (["rcp", "rn"], 1) => of(|a, _| 1.0 / a),
        (["sqrt", "rn"], 1) => of(|a, _| a.sqrt()),
        (["add", "rn"], 2) => of(|a, b| a + b),
        (["sub", "rn"], 2) => of(|a, b| a - b),
        (["mul", "rn"], 2) => of(|a, b| a * b),
        (["div", "rn"], 2) => of(|a, b| a / b),
        (["min"], 2) => of(|a, b| extreme(a, b, false, false, false)),
        (["max"], 2) => of(|a, b| extreme(a, b, true, false, false)),
        // The sign is the first operand's.
        (["copysign"], 2) => each_lane(|a, b, _| a & SIGN | b & !SIGN),
        _ => return None,
    })
}
