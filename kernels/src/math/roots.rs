//! Square roots. They are correctly rounded, so an instruction and libm's software agree.

#[cfg(not(mxcast_ptx))]
pub use libm::{sqrt as sqrt_f64, sqrtf as sqrt_f32};

#[cfg(mxcast_ptx)]
pub use crate::device::{sqrt_f32, sqrt_f64};

/// The hypotenuse for two numbers of at most 11 significant bits, such that rounding it to their
/// format is rounding once.
///
/// If one is under 2^-7 of the other, the result is within 2^-15 of the larger, far from any tie.
/// Otherwise the sum of squares has at most 38 bits, and is exact. The square of a tie then equals it,
/// or differs by more than 2^-39 of it, which the root's 53 bits show.
#[inline(always)]
pub fn hypot(x: f64, y: f64) -> f64 {
    if x.is_infinite() || y.is_infinite() { f64::INFINITY } else { sqrt_f64(x * x + y * y) }
}
