//! One value to a code and back, with the format and the options chosen at run time.

use core::fmt;

use crate::exact::{Choice, Exact};
use crate::names::named;
use crate::{Format, Scale, Seed, decimal};

/// What becomes of Inf, and of a value that rounds past the largest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overflow {
    /// The largest finite value, with the sign.
    #[default]
    Saturate,
    /// Inf if the format has it, or else NaN. A format with neither saturates.
    NonFinite,
}

named! { Overflow, "overflow policy",
    Saturate => "saturate",
    NonFinite => "non-finite" | "nonfinite",
}

/// How a magnitude between two codes chooses one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rounding {
    /// The nearer, and on a tie the one whose significand is even.
    NearestEven,
    /// The lower, so that finite input never overflows. Only for the two scale types.
    TowardZero,
    /// The higher. Only for the two scale types.
    Up,
    /// The higher with a chance that is its nearness. Element `i` takes word `i` of the seed's stream.
    Stochastic(Seed),
}

/// Why a strict conversion, or an option, was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CodecError {
    /// The value or the scale is NaN, and the format has no NaN.
    NoNan(Format),
    /// The value is below zero, and the format is unsigned.
    Negative(Format),
    /// The code has a bit set above the format's width.
    CodeTooWide(Format),
    /// The format has no such rounding.
    Rounding(Format),
    /// The text is not a number, or for an integer type not one of its integers.
    Text(Format),
}

impl fmt::Display for CodecError {
    #[inline]
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NoNan(format) => write!(f, "{format} cannot hold NaN"),
            Self::Negative(format) => {
                write!(f, "{format} is unsigned, and cannot hold a negative value")
            }
            Self::CodeTooWide(format) => {
                write!(f, "the code does not fit in {} bits, the width of {format}", format.bits())
            }
            Self::Rounding(format) => {
                write!(f, "only e8m0fnu and e5m3fnu round toward zero or up, not {format}")
            }
            Self::Text(format) => write!(f, "the text is not a valid {format} number"),
        }
    }
}

impl core::error::Error for CodecError {}

/// A format, with a scale and the options for encoding to it. Every conversion rounds once.
///
/// The plain methods give a result for any input; those that start with `try_` refuse input that
/// would lose its meaning.
///
/// ```
/// use mxcast_kernels::{Codec, Format, Overflow};
///
/// let codec = Codec::new("float8_e4m3fn".parse()?);
/// assert_eq!(codec.encode(465.0), 0x7e);
/// assert_eq!(codec.decode(0x7e), 448.0);
/// assert_eq!(codec.overflow(Overflow::NonFinite).encode(465.0), 0x7f);
/// assert_eq!(codec.scale_exponent(3).encode(1.0), 0x20);
/// assert!(Codec::new(Format::E2m1).try_encode(f64::NAN).is_err());
/// # Ok::<(), mxcast_kernels::UnknownName>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Codec {
    pub(crate) format: Format,
    pub(crate) scale: Scale,
    pub(crate) overflow: Overflow,
    pub(crate) rounding: Rounding,
}

impl Codec {
    /// No scale, and rounding to nearest even; e8m0fnu rounds up, as in CUDA and ONNX. A narrow format
    /// saturates. In f16, bf16, f32 and f64, Inf stays Inf and overflow gives it, as in any cast.
    #[inline]
    pub const fn new(format: Format) -> Self {
        let rounding =
            if matches!(format, Format::E8m0fnu) { Rounding::Up } else { Rounding::NearestEven };
        let overflow = if format.is_narrow() { Overflow::Saturate } else { Overflow::NonFinite };
        Self { format, scale: Scale::ONE, overflow, rounding }
    }

    /// Makes encoding divide by 2^`exponent`, and decoding multiply. -128 makes every value NaN.
    #[inline]
    #[must_use]
    pub const fn scale_exponent(self, exponent: i8) -> Self {
        Self { scale: Scale::from_exponent(exponent), ..self }
    }

    /// Sets what encoding does on overflow. Decoding always gives Inf.
    #[inline]
    #[must_use]
    pub const fn overflow(self, overflow: Overflow) -> Self {
        Self { overflow, ..self }
    }

    /// Sets how encoding rounds, if the format has that rounding. Decoding always rounds to nearest.
    #[inline]
    pub const fn rounding(self, rounding: Rounding) -> Result<Self, CodecError> {
        match (rounding, self.format) {
            (Rounding::NearestEven | Rounding::Stochastic(_), _)
            | (_, Format::E8m0fnu | Format::E5m3fnu) => Ok(Self { rounding, ..self }),
            _ => Err(CodecError::Rounding(self.format)),
        }
    }

    /// The codec for the part of an input that starts `elements` later. Only a seed changes.
    #[inline]
    #[must_use]
    pub const fn skip(self, elements: u64) -> Self {
        match self.rounding {
            Rounding::Stochastic(seed) => {
                Self { rounding: Rounding::Stochastic(seed.skip(elements)), ..self }
            }
            _ => self,
        }
    }

    /// The format.
    #[inline]
    pub const fn format(self) -> Format {
        self.format
    }

    /// The code for a value. Stochastic rounding takes the first word of its stream.
    #[inline]
    pub const fn encode(self, value: f64) -> u64 {
        self.encode_from(Format::F64, value.to_bits())
    }

    /// [`encode`](Self::encode) for the value that has these bits in another format.
    #[inline]
    pub const fn encode_from(self, source: Format, bits: u64) -> u64 {
        let choice = match self.rounding {
            Rounding::NearestEven => Choice::NearestEven,
            Rounding::TowardZero => Choice::Lower,
            Rounding::Up => Choice::Higher,
            Rounding::Stochastic(seed) => Choice::Random(seed.word(0)),
        };
        self.encode_exact(Exact::of(source.spec(), bits), choice)
    }

    /// The code for a value, rounded stochastically by a random word of the caller's. With `f` the
    /// fraction of the way to the higher magnitude, that wins if `floor(f * 2^32) + random >= 2^32`.
    #[inline]
    pub const fn encode_stochastic(self, value: f64, random: u32) -> u64 {
        self.encode_exact(Exact::of(Format::F64.spec(), value.to_bits()), Choice::Random(random))
    }

    #[inline(always)]
    const fn encode_exact(self, value: Exact, choice: Choice) -> u64 {
        value.times(self.scale.recip()).encode(self.format.spec(), choice, self.overflow)
    }

    /// [`encode`](Self::encode), but refuses NaN where there is none, and a value below zero where
    /// there is no sign.
    #[inline]
    pub const fn try_encode(self, value: f64) -> Result<u64, CodecError> {
        if (value.is_nan() || self.scale.is_nan()) && !self.format.has_nan() {
            Err(CodecError::NoNan(self.format))
        } else if value < 0.0 && !self.format.is_signed() {
            Err(CodecError::Negative(self.format))
        } else {
            Ok(self.encode(value))
        }
    }

    /// [`try_encode`](Self::try_encode) for decimal text of any length, `inf` or `nan`. For
    /// [`Format::F64`] alone, the text is rounded to an `f64` before it is scaled.
    #[inline]
    pub fn try_encode_text(self, text: &str) -> Result<u64, CodecError> {
        let nearest = text.parse().map_err(|_| CodecError::Text(self.format))?;
        self.try_encode(if self.format == Format::F64 {
            nearest
        } else {
            decimal::to_odd(text, nearest)
        })
    }

    /// The value of a code. Bits above the format's width are ignored.
    #[inline]
    pub const fn decode(self, code: u64) -> f64 {
        f64::from_bits(self.decode_to(Format::F64, code))
    }

    /// [`decode`](Self::decode) to the bits of another format. Every NaN becomes the same one.
    #[inline]
    pub const fn decode_to(self, target: Format, code: u64) -> u64 {
        let value = Exact::of(self.format.spec(), code).times(self.scale);
        value.encode(target.spec(), Choice::NearestEven, Overflow::NonFinite)
    }

    /// [`decode`](Self::decode), but refuses a code that is wider than the format.
    #[inline]
    pub const fn try_decode(self, code: u64) -> Result<f64, CodecError> {
        if code > self.format.spec().code_mask() {
            Err(CodecError::CodeTooWide(self.format))
        } else {
            Ok(self.decode(code))
        }
    }
}
