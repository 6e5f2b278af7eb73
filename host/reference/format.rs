//! A format as the list of its values.

use crate::{Format, Overflow, Rounding};

pub struct Table {
    /// The bits that a code takes in a slice, and how many of those are zeros below it.
    pub width: usize,
    padding: u32,
    pub mantissa_bits: i32,
    /// The finite magnitudes in the order of their codes, and then the one that would come next.
    magnitudes: Vec<f64>,
    sign: Sign,
    nan: Option<u32>,
    has_infinity: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Sign {
    Bit,
    BitExceptOnZero,
    Dropped,
    TwosComplement,
    NegativeIsZero,
}

pub fn two_to(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// For a positive normal `f64`, which every positive `f32` is under any scale.
pub fn floor_log2(value: f64) -> i32 {
    (value.to_bits() >> 52) as i32 - 1023
}

impl Table {
    pub fn mxint8() -> Self {
        Self::new(8, 6, 0, 127.0 / 64.0, Sign::TwosComplement, None)
    }

    pub fn of(format: Format) -> Self {
        match format {
            Format::E4m3fn => Self::new(8, 3, -6, 448.0, Sign::Bit, Some(0x7f)),
            Format::E5m2 => {
                Self { has_infinity: true, ..Self::new(8, 2, -14, 57344.0, Sign::Bit, Some(0x7f)) }
            }
            Format::E4m3fnuz => Self::new(8, 3, -7, 240.0, Sign::BitExceptOnZero, Some(0x80)),
            Format::E5m2fnuz => Self::new(8, 2, -15, 57344.0, Sign::BitExceptOnZero, Some(0x80)),
            Format::E2m3 => Self::new(6, 3, 0, 7.5, Sign::Bit, None),
            Format::E3m2 => Self::new(6, 2, -2, 28.0, Sign::Bit, None),
            Format::E2m1 => Self::new(4, 1, 0, 6.0, Sign::Bit, None),
            Format::E8m0fnu => Self {
                magnitudes: (-127..=128).map(two_to).collect(),
                ..Self::new(8, 0, 0, 0.0, Sign::Dropped, Some(0xff))
            },
            Format::E5m3fnu => Self::new(8, 3, -14, 114_688.0, Sign::Dropped, Some(0xff)),
            Format::Int4 => Self::new(4, 3, 3, 7.0, Sign::TwosComplement, None),
            Format::Uint4 => Self::new(4, 3, 3, 15.0, Sign::NegativeIsZero, None),
            Format::Tf32 => {
                let max = two_to(128) - two_to(117);
                Self {
                    padding: 13,
                    has_infinity: true,
                    ..Self::new(32, 10, -126, max, Sign::Bit, Some(0x3ffff))
                }
            }
            _ => unreachable!(
                "callers check that the format is narrow, and the tests run all of those"
            ),
        }
    }

    fn new(
        width: usize,
        mantissa_bits: i32,
        min_exponent: i32,
        max: f64,
        sign: Sign,
        nan: Option<u32>,
    ) -> Self {
        let next = |&value: &f64| {
            let step = two_to(floor_log2(value.max(two_to(min_exponent))) - mantissa_bits);
            (value <= max).then_some(value + step)
        };
        let magnitudes = std::iter::successors(Some(0.0), next).collect();
        Self { width, padding: 0, mantissa_bits, magnitudes, sign, nan, has_infinity: false }
    }

    fn largest(&self) -> usize {
        self.magnitudes.len() - 2
    }

    pub fn max(&self) -> f64 {
        self.magnitudes[self.largest()]
    }

    fn sign_bit(&self) -> u32 {
        1 << (self.width as u32 - self.padding - 1)
    }

    /// The code of a value that is already scaled. It is element number `element` of its input.
    pub fn encode(
        &self,
        value: f64,
        rounding: Rounding,
        overflow: Overflow,
        element: usize,
    ) -> u32 {
        let (largest, negative) = (self.largest() as u32, value.is_sign_negative());
        let index = self.choose(value.abs(), rounding, element) as u32;
        let limited =
            index.min(largest + u32::from(overflow == Overflow::NonFinite && self.nan.is_some()));
        let code = match self.sign {
            Sign::TwosComplement | Sign::NegativeIsZero if value.is_nan() => 0,
            _ if value.is_nan() => self.nan.unwrap_or(largest),
            Sign::Bit if negative => limited | self.sign_bit(),
            Sign::BitExceptOnZero if negative && limited > 0 => limited | self.sign_bit(),
            Sign::TwosComplement if negative => {
                (2 * self.sign_bit() - index) % (2 * self.sign_bit())
            }
            Sign::NegativeIsZero if negative => 0,
            _ => limited,
        };
        code << self.padding
    }

    /// The index of the magnitude that rounding gives; the last one stands for all that overflow.
    fn choose(&self, magnitude: f64, rounding: Rounding, element: usize) -> usize {
        let Some(below) =
            self.magnitudes.partition_point(|&listed| listed <= magnitude).checked_sub(1)
        else {
            return 0;
        };
        let Some(higher) = self.magnitudes.get(below + 1) else {
            return if rounding == Rounding::TowardZero && magnitude.is_finite() {
                self.largest()
            } else {
                below
            };
        };
        let (lower, step) = (self.magnitudes[below], higher - self.magnitudes[below]);
        let fraction = (magnitude - lower) / step;
        below
            + usize::from(match rounding {
                Rounding::NearestEven => {
                    fraction > 0.5 || fraction == 0.5 && (lower / step) % 2.0 == 1.0
                }
                Rounding::TowardZero => false,
                Rounding::Up => fraction > 0.0,
                Rounding::Stochastic(seed) => {
                    let word =
                        super::philox::word(seed.key(), seed.offset().wrapping_add(element as u64));
                    (fraction * two_to(32)).floor() + f64::from(word) >= two_to(32)
                }
                _ => unreachable!("the tests run the reference on every rounding"),
            })
    }

    pub fn decode(&self, stored: u32) -> f64 {
        let code = stored >> self.padding;
        let (negative, index) = match self.sign {
            _ if self.nan == Some(code) => return f64::NAN,
            Sign::Dropped | Sign::NegativeIsZero => (false, code as usize),
            Sign::TwosComplement if code >= self.sign_bit() => {
                return -self.magnitudes[(2 * self.sign_bit() - code) as usize];
            }
            _ => (code >= self.sign_bit(), (code % self.sign_bit()) as usize),
        };
        let magnitude = match index.checked_sub(self.largest()) {
            None | Some(0) => self.magnitudes[index],
            Some(1) if self.has_infinity => f64::INFINITY,
            Some(_) => f64::NAN,
        };
        if negative { -magnitude } else { magnitude }
    }
}
