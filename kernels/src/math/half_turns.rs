//! Trigonometry of angles in half turns, which libm lacks.

use core::f64::consts::PI;

/// Every `f32` from here up is an even integer, and so a whole number of turns.
const WHOLE_TURNS: f32 = (1 << 24) as f32;

/// The sine and cosine of π times `x`, each with a relative error below 2^-44.
#[inline(always)]
pub fn sin_cos(x: f32) -> (f64, f64) {
    if !x.is_finite() {
        return (f64::NAN, f64::NAN);
    }
    let magnitude = if x.abs() < WHOLE_TURNS { f64::from(x.abs()) } else { 0.0 };
    let quarter_turns = (2.0 * magnitude + 0.5) as u32;
    // The difference is exact: it is a multiple of the input's last bit, and no larger than the input.
    let angle = PI * (magnitude - 0.5 * f64::from(quarter_turns));
    let (sin, cos) = (angle * series::<1>(angle * angle), series::<0>(angle * angle));
    // Unlike negation, subtraction leaves an exact zero positive.
    let (sin, cos) = match quarter_turns % 4 {
        0 => (sin, cos),
        1 => (cos, 0.0 - sin),
        2 => (0.0 - sin, -cos),
        _ => (-cos, sin),
    };
    (if x.is_sign_negative() { -sin } else { sin }, cos)
}

/// The tangent of π times `x`.
#[inline(always)]
pub fn tan(x: f32) -> f64 {
    let (sin, cos) = sin_cos(x);
    sin / cos
}

/// Eight terms of the sum of (-`square`)^k / (2k + `FIRST`)!, which is the cosine for 0, and the sine
/// over its angle for 1. Up to π/4, the next term is below 2^-49.
#[inline(always)]
fn series<const FIRST: usize>(square: f64) -> f64 {
    let coefficients = const {
        let (mut coefficients, mut k) = ([1.0; 8], 1);
        while k < coefficients.len() {
            let n = 2 * k + FIRST;
            coefficients[k] = -coefficients[k - 1] / (n * (n - 1)) as f64;
            k += 1;
        }
        coefficients
    };
    let [lower @ .., highest] = coefficients;
    lower.iter().rfold(highest, |sum, coefficient| coefficient + square * sum)
}
