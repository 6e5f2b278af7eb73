//! The arithmetic of the matrix product that the CPU and the GPU share. `docs/matmul.md` defines it.
//!
//! A *group* is 32 elements of a row of x, which are rounded to int8 together. A *chain* is one of the
//! eight running sums of an output, and a *lap* is eight groups: one for each chain.
//!
//! # From a block's sum to its term, in one instruction
//!
//! A block's term is `S · s · 2^32`, for its integer sum `S` and its scale `s`. Integer sums start from
//! [`SUM_START`], the bits of 0.75. The last bit of an `f32` from 0.5 to 1 is worth 2^-24, and `|S|` is
//! below 2^20, so the bits then read as `0.75 + S · 2^-24`. With the scale *lifted* to `w = s · 2^56`,
//!
//! ```text
//! fma(0.75 + S · 2^-24, w, -0.75 · w) = S · s · 2^32
//! ```
//!
//! Nothing is rounded: `0.75 · w` has at most 6 significant bits, and the result at most 20.
//!
//! E4M3's sums have up to 30 bits, so they are converted to `f32` and multiplied instead.

use crate::f32_bits::power_of_two;
use crate::scaler::Method;
use crate::spec::Spec;
use crate::{Format, Scale};

/// The elements of x that share a largest magnitude.
pub const GROUP: usize = 32;
/// The running sums of an output.
pub const CHAINS: usize = 8;
/// The elements that give each chain one group.
pub const LAP: usize = GROUP * CHAINS;
/// What a group's largest magnitude is rounded to.
pub const LARGEST_INTEGER: f32 = 127.0;
/// What an integer sum starts from, as an `f32`.
pub const SUM_START: f32 = 0.75;
/// The exponent by which a scale is lifted.
pub const LIFT: u32 = 56;
/// The least MX scale byte whose lifted value is too large for an `f32`, and is taken as Inf.
pub const LEAST_INFINITE_SCALE: u32 = 255 - LIFT;
/// Added to a value within ±2^22, this leaves the nearest integer in the low bits, in two's complement:
/// the last bit of the sum is worth 1, and the constant's own low 22 bits are zero.
pub const INTEGER_ROUNDER: f32 = 12_582_912.0;

/// Whether weights of this format are E4M3, whose integers do not fit in a byte.
#[inline(always)]
pub fn is_e4m3(format: Spec) -> bool {
    format == Format::E4m3fn.spec()
}

/// How many of an element format's least steps make 1. A weight times this is an integer.
#[inline(always)]
pub fn steps_in_one(format: Spec) -> u32 {
    match format.bits {
        4 => 2,
        6 => 8,
        _ if is_e4m3(format) => 512,
        _ => 64,
    }
}

/// The elements that have one term: a block of NVFP4, and else a group.
#[inline(always)]
pub const fn term_len(method: Method) -> usize {
    if method.is_nvfp4() { GROUP / 2 } else { GROUP }
}

/// The integer that a code of E2M1, E2M3 or MXINT8 stands for. Higher bits are ignored.
#[inline(always)]
pub const fn weight_integer(bits: u32, code: u32) -> i32 {
    if bits == 8 {
        return code as i8 as i32;
    }
    // Subnormals and the first binade count in steps of 1, the next in 2, and the last in 4.
    let (binade, magnitude) = (1 << (bits - 3), (code & ((1 << (bits - 1)) - 1)) as i32);
    let integer = match magnitude / binade {
        0 | 1 => magnitude,
        2 => 2 * (magnitude - binade),
        _ => 4 * (magnitude - 2 * binade),
    };
    if code >> (bits - 1) & 1 == 0 { integer } else { -integer }
}

/// A row of weights and a row of rounded x, wherever they lie.
pub trait Operands {
    /// A byte of the packed codes.
    fn code_byte(&self, index: u64) -> u32;
    /// The bits of a column's scale.
    fn scale(&self, col: u64) -> u32;
    /// A column of x.
    fn integer(&self, col: u64) -> i8;
    /// The largest magnitude in a column's group of x.
    fn amax(&self, col: u64) -> f32;
}

/// What turns the sum of an output's chains into its value.
#[derive(Clone, Copy, Debug)]
pub struct Finish {
    method: Method,
    format: Spec,
    global: f32,
    /// The factor, or NaN if it is not a normal number, so that no result of it is finite.
    factor: f32,
}

impl Finish {
    /// `global` is NVFP4's global scale, and is ignored for other schemes.
    #[inline(always)]
    pub fn new(format: Spec, method: Method, global: f32) -> Self {
        let unit =
            (1.0 / LARGEST_INTEGER) * power_of_two(-32 - steps_in_one(format).ilog2() as i32);
        let factor = match method {
            Method::Multiplier => unit * global,
            Method::Divisor | Method::Reciprocal => unit / global,
            _ => unit,
        };
        let factor = if factor.is_normal() { factor } else { f32::NAN };
        Self { method, format, global, factor }
    }

    /// What the sum is multiplied by. If the product is then not finite, [`Self::in_f64`] decides.
    #[inline(always)]
    pub fn factor(&self) -> f32 {
        self.factor
    }

    /// Whether the `f32` arithmetic gives the output that has this sum.
    #[inline(always)]
    pub fn takes(&self, sum: f32) -> bool {
        sum.is_finite() & !self.factor.is_nan()
    }

    /// The output, where the `f32` arithmetic cannot give it. That is seldom, so this goes an element at a time.
    #[inline(always)]
    pub fn in_f64(&self, row: &impl Operands, cols: u64, bias: f32) -> f32 {
        let (bits, len) = (u64::from(self.format.bits), term_len(self.method) as u64);
        let firsts = || (0..cols.div_ceil(len)).map(|term| term * len);
        // One NaN in x spoils a whole row of y, which should not then take a thousand times as long.
        if firsts().any(|first| row.amax(first).is_nan()) {
            return f32::NAN;
        }
        let e4m3 = |code| f32::from_bits(Format::E4m3fn.spec().decode(code & 0xff, Scale::ONE));
        let product = |col: u64| {
            let pair =
                row.code_byte(col * bits / 8) | row.code_byte(((col + 1) * bits - 1) / 8) << 8;
            let integer = match is_e4m3(self.format) {
                true => e4m3(pair) * steps_in_one(self.format) as f32,
                false => weight_integer(self.format.bits, pair >> (col * bits % 8)) as f32,
            };
            // This is exact, having at most 11 significant bits.
            f64::from(integer * f32::from(row.integer(col)))
        };
        let mut total = 0.0;
        for first in firsts() {
            let (sum, scale): (f64, _) =
                ((first..cols.min(first + len)).map(product).sum(), row.scale(first));
            let scale = match self.method {
                // The least scale is an `f32` subnormal, and the byte 255 is NaN.
                Method::PowerOfTwo => {
                    f32::from_bits(Format::E8m0fnu.spec().decode(scale, Scale::ONE))
                }
                Method::Float => f32::from_bits(scale),
                _ => e4m3(scale),
            };
            total += sum * f64::from(scale) * f64::from(row.amax(first));
        }
        let unscaled = total / f64::from(LARGEST_INTEGER * steps_in_one(self.format) as f32);
        let scaled = match self.method {
            Method::Multiplier => unscaled * f64::from(self.global),
            Method::Divisor | Method::Reciprocal => unscaled / f64::from(self.global),
            _ => unscaled,
        };
        (scaled + f64::from(bias + 0.0)) as f32
    }
}

/// The sum of an output's chains.
#[inline(always)]
pub fn fold_chains([a, b, c, d, e, f, g, h]: [f32; CHAINS]) -> f32 {
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}
