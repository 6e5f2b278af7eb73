//! The flags that make a codec.

use clap::error::ErrorKind;
use mxcast::{Codec, Format, Overflow, Rounding, Seed};

#[derive(clap::Args)]
pub struct ScaleOption {
    /// Encoding divides by 2^N, and decoding multiplies; -128 is the NaN scale
    #[arg(long, value_name = "N", default_value = "0", allow_negative_numbers = true, value_parser = |text: &str| text.trim().parse::<i8>())]
    scale_exp: i8,
}

impl ScaleOption {
    pub fn codec(&self, format: Format) -> Codec {
        Codec::new(format).scale_exponent(self.scale_exp)
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum RoundingName {
    /// To nearest, ties to even
    Rne,
    /// Toward zero; for e8m0fnu and e5m3fnu
    Zero,
    /// Away from zero; for e8m0fnu and e5m3fnu
    Up,
    /// Stochastic
    Sr,
}

#[derive(clap::Args)]
pub struct EncodeOptions {
    #[command(flatten)]
    pub scale: ScaleOption,
    /// What overflow and Inf give: saturate or non-finite [default: saturate, but non-finite into f16, bf16, f32 and f64]
    #[arg(long, value_name = "POLICY")]
    overflow: Option<Overflow>,
    /// How to round [default: rne, but up for e8m0fnu]
    #[arg(long, ignore_case = true)]
    rounding: Option<RoundingName>,
    /// The seed for --rounding sr [default: a new one from the system]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

/// Flags that parse, but do not go together. It gives exit status 2.
pub fn usage_error(message: impl std::fmt::Display) -> anyhow::Error {
    clap::Error::raw(ErrorKind::ArgumentConflict, format!("{message}\n")).into()
}

impl EncodeOptions {
    pub fn codec(&self, format: Format) -> anyhow::Result<Codec> {
        if self.seed.is_some() && self.rounding != Some(RoundingName::Sr) {
            return Err(usage_error("--seed needs --rounding sr"));
        }
        let codec = self.scale.codec(format);
        let codec = self.overflow.map_or(codec, |overflow| codec.overflow(overflow));
        let rounding = match self.rounding {
            None => return Ok(codec),
            Some(RoundingName::Rne) => Rounding::NearestEven,
            Some(RoundingName::Zero) => Rounding::TowardZero,
            Some(RoundingName::Up) => Rounding::Up,
            Some(RoundingName::Sr) => {
                Rounding::Stochastic(Seed::new(self.seed.map_or_else(getrandom::u64, Ok)?))
            }
        };
        codec.rounding(rounding).map_err(usage_error)
    }

    /// Refuses the flags that decoding cannot honour.
    pub fn decoder(&self, format: Format) -> anyhow::Result<Codec> {
        let rounds_otherwise =
            self.rounding.is_some_and(|name| name != RoundingName::Rne) || self.seed.is_some();
        if rounds_otherwise || self.overflow == Some(Overflow::Saturate) {
            return Err(usage_error(
                "decoding always rounds to nearest even, and overflows to Inf",
            ));
        }
        Ok(self.scale.codec(format))
    }
}
