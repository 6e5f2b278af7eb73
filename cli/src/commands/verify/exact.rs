//! The math functions in `f64`, from the platform's C library. mxcast's own come from the `libm` crate.

use std::f64::consts::PI;

use mxcast::math::Function;

// Rust lacks `erf`, and has formulas of its own for the others.
// SAFETY: these are C99's signatures, and each function takes any `double`.
unsafe extern "C" {
    safe fn asinh(x: f64) -> f64;
    safe fn acosh(x: f64) -> f64;
    safe fn atanh(x: f64) -> f64;
    safe fn erf(x: f64) -> f64;
}

/// `None` for a function that has been given no reference.
pub fn of(function: Function) -> Option<fn(f64) -> f64> {
    Some(match function {
        Function::Abs => f64::abs,
        Function::Sqrt => f64::sqrt,
        // Rust's `cbrt` can be linked from its own copy of the `libm` crate.
        Function::Cbrt => |x| x.abs().powf(1.0 / 3.0).copysign(x),
        Function::Exp => f64::exp,
        Function::Exp2 => f64::exp2,
        Function::Exp10 => |x| 10_f64.powf(x),
        Function::Expm1 => f64::exp_m1,
        Function::Log => f64::ln,
        Function::Log2 => f64::log2,
        Function::Log10 => f64::log10,
        Function::Log1p => f64::ln_1p,
        Function::Sin => f64::sin,
        Function::Cos => f64::cos,
        Function::Tan => f64::tan,
        Function::Sinpi => sinpi,
        Function::Cospi => cospi,
        Function::Tanpi => |x| sinpi(x) / cospi(x),
        Function::Asin => f64::asin,
        Function::Acos => f64::acos,
        Function::Atan => f64::atan,
        Function::Sinh => f64::sinh,
        Function::Cosh => f64::cosh,
        Function::Tanh => f64::tanh,
        Function::Asinh => |x| asinh(x),
        Function::Acosh => |x| acosh(x),
        Function::Atanh => |x| atanh(x),
        Function::Erf => |x| erf(x),
        _ => return None,
    })
}

/// The magnitude of an `f32` less its whole turns, exactly: in `0..2`, or NaN.
fn within_a_turn(x: f64) -> f64 {
    // `%` is slow for large numbers, all of which are even.
    if x.abs() >= f64::from(1 << 24) && x.is_finite() { 0.0 } else { x.abs() % 2.0 }
}

/// Reflection brings every zero of the sine to the origin, where multiplying by π loses nothing.
fn sinpi(x: f64) -> f64 {
    let angle = within_a_turn(x);
    let reflected = match angle {
        ..=0.5 => angle,
        ..=1.5 => 1.0 - angle,
        _ => angle - 2.0,
    };
    (PI * reflected).sin() * x.signum()
}

fn cospi(x: f64) -> f64 {
    (PI * ((within_a_turn(x) - 1.0).abs() - 0.5)).sin()
}

/// The `f32` that rounds to any narrower format as `value` does: `value` itself, or else its odd neighbour.
pub fn to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(toward_zero | 1)
}
