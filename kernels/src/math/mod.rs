//! Elementary functions that give the same bits on the host and in any kernel.
//!
//! [`abs`], [`sqrt`] and [`hypot_f16`] are correctly rounded, and the others are within one ULP. Special
//! values are those of C and IEEE 754, and every NaN result has all bits set but the sign. The signed
//! 4-, 6- and 8-bit [numbers](crate::number) have the same functions as methods.
//!
//! ```
//! use mxcast_kernels::math::{self, Function};
//!
//! assert_eq!(math::exp10(3.0), 1000.0);
//! assert_eq!(math::log(-1.0).to_bits(), 0x7fff_ffff);
//! assert_eq!("cospi".parse::<Function>()?.apply(7.0), -1.0);
//! # Ok::<(), mxcast_kernels::UnknownName>(())
//! ```

mod half_turns;
mod roots;

use core::f64::consts::LN_10;

use half::f16;

use crate::names::named;
use crate::number::{Float, Number, Signed};
use crate::{Codec, Format, Overflow, f32_bits};

/// From one row a function, defines its `f32` form, its [`Function`] and its method on numbers.
macro_rules! functions {
    ($(
        #[doc = $doc:literal]
        $variant:ident $name:ident $text:literal $(| $alias:literal)*, $tolerance:literal, |$x:ident| $body:expr;
    )+) => {
        /// A function of one argument, chosen at run time.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Function {
            $(#[doc = $doc] $variant,)+
        }

        named! { Function, "function", $($variant => $text $(| $alias)*,)+ }

        impl Function {
            /// The function's value at `x`.
            #[inline]
            pub fn apply(self, x: f32) -> f32 {
                match self {
                    $(Self::$variant => $name(x),)+
                }
            }

            /// The error in ULP that the OpenCL C specification allows the `f32` function, except that
            /// `sqrt` is allowed none. Zero means correctly rounded.
            pub const fn opencl_tolerance(self) -> u32 {
                match self {
                    $(Self::$variant => $tolerance,)+
                }
            }
        }

        $(
            #[doc = $doc]
            $(#[doc(alias = $alias)])*
            #[inline]
            pub fn $name($x: f32) -> f32 {
                canonical($body)
            }
        )+

        /// With the `math` feature, the signed 4-, 6- and 8-bit floats have these functions, in which
        /// `x` is the number. Each is correctly rounded.
        ///
        /// ```
        /// use mxcast_kernels::number::{f4e2m1, f8e4m3fn};
        ///
        /// assert_eq!(f8e4m3fn::ONE.exp().to_f32(), 2.75);
        /// assert!(f8e4m3fn::MAX.exp().is_nan()); // it overflows, and has no Inf
        /// assert_eq!(f4e2m1::ZERO.log(), f4e2m1::MIN); // it has neither Inf nor NaN
        /// ```
        impl<F: Float<Bits = u8> + Signed> Number<F> {
            $(method!($name, $doc);)+

            /// The sine and the cosine.
            #[inline]
            #[must_use]
            pub fn sincos(self) -> (Self, Self) {
                let (sin, cos) = sincos(self.to_f32());
                (Self::result_of_f64(sin.into()), Self::result_of_f64(cos.into()))
            }

            /// The square root of the sum of two squares. It is infinite if either number is.
            #[inline]
            #[must_use]
            pub fn hypot(self, other: Self) -> Self {
                Self::result_of_f64(roots::hypot(self.to_f64(), other.to_f64()))
            }
        }
    };
}

/// Rounding the `f32` result again is correct because none lies near a tie without being exactly on it,
/// which the tests show for every code.
macro_rules! method {
    // Numbers have these two without the feature.
    (abs, $doc:literal) => {};
    (sqrt, $doc:literal) => {};
    ($name:ident, $doc:literal) => {
        #[doc = $doc]
        #[inline]
        #[must_use]
        pub fn $name(self) -> Self {
            Self::result_of_f64($name(self.to_f32()).into())
        }
    };
}

// Where libm's `f32` routine errs by more than one ULP, an `f64` result is rounded instead. `exp10`'s
// product is below 105 wherever it matters, so rounding that moves the result by under 2^-45 of itself.
functions! {
    /// The magnitude.
    Abs abs "abs" | "fabs", 0, |x| x.abs();
    /// The square root.
    Sqrt sqrt "sqrt", 0, |x| roots::sqrt_f32(x);
    /// The cube root.
    Cbrt cbrt "cbrt", 2, |x| libm::cbrtf(x);
    /// e to the power `x`.
    Exp exp "exp", 3, |x| libm::expf(x);
    /// 2 to the power `x`.
    Exp2 exp2 "exp2", 3, |x| libm::exp2f(x);
    /// 10 to the power `x`.
    Exp10 exp10 "exp10", 3, |x| libm::exp(f64::from(x) * LN_10) as f32;
    /// e to the power `x`, less one, accurately near zero.
    Expm1 expm1 "expm1" | "exp_m1", 3, |x| libm::expm1f(x);
    /// The natural logarithm.
    Log log "log" | "ln", 3, |x| libm::logf(x);
    /// The logarithm to base 2.
    Log2 log2 "log2", 3, |x| libm::log2f(x);
    /// The logarithm to base 10.
    Log10 log10 "log10", 3, |x| libm::log10f(x);
    /// The natural logarithm of one more than `x`, accurately near zero.
    Log1p log1p "log1p" | "ln_1p", 2, |x| libm::log1pf(x);
    /// The sine of an angle in radians.
    Sin sin "sin", 4, |x| libm::sinf(x);
    /// The cosine of an angle in radians.
    Cos cos "cos", 4, |x| libm::cosf(x);
    /// The tangent of an angle in radians.
    Tan tan "tan", 5, |x| libm::tanf(x);
    /// The sine of π times `x`. At an integer it is a zero with the sign of `x`.
    Sinpi sinpi "sinpi", 4, |x| half_turns::sin_cos(x).0 as f32;
    /// The cosine of π times `x`. Halfway between integers it is +0.
    Cospi cospi "cospi", 4, |x| half_turns::sin_cos(x).1 as f32;
    /// The tangent of π times `x`. Its zeros and infinities have the sign of `sinpi` over `cospi`.
    Tanpi tanpi "tanpi", 6, |x| half_turns::tan(x) as f32;
    /// The inverse sine, in radians.
    Asin asin "asin", 4, |x| libm::asinf(x);
    /// The inverse cosine, in radians.
    Acos acos "acos", 4, |x| libm::acosf(x);
    /// The inverse tangent, in radians.
    Atan atan "atan", 5, |x| libm::atanf(x);
    /// The hyperbolic sine.
    Sinh sinh "sinh", 4, |x| libm::sinh(x.into()) as f32;
    /// The hyperbolic cosine.
    Cosh cosh "cosh", 4, |x| libm::cosh(x.into()) as f32;
    /// The hyperbolic tangent.
    Tanh tanh "tanh", 5, |x| libm::tanh(x.into()) as f32;
    /// The inverse hyperbolic sine.
    Asinh asinh "asinh", 4, |x| libm::asinh(x.into()) as f32;
    /// The inverse hyperbolic cosine.
    Acosh acosh "acosh", 4, |x| acosh_or_nan(x);
    /// The inverse hyperbolic tangent.
    Atanh atanh "atanh", 5, |x| libm::atanh(x.into()) as f32;
    /// The error function.
    Erf erf "erf", 16, |x| libm::erff(x);
}

/// The sine and the cosine of an angle in radians, for little more than the cost of one.
#[doc(alias = "sin_cos")]
#[inline]
pub fn sincos(x: f32) -> (f32, f32) {
    let (sin, cos) = libm::sincosf(x);
    (canonical(sin), canonical(cos))
}

/// The square root of the sum of two squares. It is Inf if either is infinite, even if the other is NaN.
///
/// ```
/// use half::f16;
///
/// let [x, y] = [300.0, 400.0].map(f16::from_f32); // their squares overflow an f16
/// assert_eq!(mxcast_kernels::math::hypot_f16(x, y).to_f32(), 500.0);
/// ```
#[inline]
pub fn hypot_f16(x: f16, y: f16) -> f16 {
    // `f16::from_f64` would round twice.
    const CODEC: Codec = Codec::new(Format::F16).overflow(Overflow::NonFinite);
    f16::from_bits(CODEC.encode(roots::hypot(x.to_f32().into(), y.to_f32().into())) as u16)
}

/// libm ignores the sign in choosing a formula, and so gives a number for some negative inputs.
#[inline(always)]
fn acosh_or_nan(x: f32) -> f32 {
    if x < 1.0 { f32::NAN } else { libm::acosh(x.into()) as f32 }
}

/// Devices differ in the NaN that arithmetic gives.
#[inline(always)]
fn canonical(x: f32) -> f32 {
    f32::from_bits(if x.is_nan() { f32_bits::NAN } else { x.to_bits() })
}
