//! The library's formats and codecs, made from names and numbers.

use std::str::FromStr;

use mxcast::{CodecError, Rounding, Seed, UnknownName, with_default_float_mode};
use pyo3::prelude::*;
use pyo3::types::PyInt;

use crate::error::{Result, value_error};

pub fn parse<T: FromStr<Err = UnknownName>>(name: &str) -> Result<T> {
    name.parse().map_err(|error| value_error(format!("{name:?}: {error}")))
}

pub fn choose<T: Copy>(kind: &str, name: &str, choices: &[(&str, T)]) -> Result<T> {
    choices.iter().find(|choice| choice.0 == name).map(|choice| choice.1).ok_or_else(|| {
        let names = Vec::from_iter(choices.iter().map(|choice| choice.0)).join(", ");
        value_error(format!("{name:?}: unknown {kind}; expected one of {names}"))
    })
}

/// A rounding's name, a seed, and a position in its stream.
#[derive(FromPyObject)]
pub struct RoundingOptions(Option<String>, Option<u64>, u64);

impl RoundingOptions {
    /// `None` leaves the default. A seed alone asks for stochastic rounding.
    pub fn rounding(&self) -> Result<Option<Rounding>> {
        let &Self(ref name, seed, offset) = self;
        let choices = [
            ("rne", Rounding::NearestEven),
            ("zero", Rounding::TowardZero),
            ("up", Rounding::Up),
            ("sr", Rounding::Stochastic(Seed::new(seed.unwrap_or(0)).skip(offset))),
        ];
        let name = name.as_deref().or(seed.map(|_| "sr"));
        if name != Some("sr") && (seed.is_some() || offset > 0) {
            return Err(value_error("seed and seed_offset need stochastic rounding, \"sr\""));
        }
        name.map(|name| choose("rounding", name, &choices)).transpose()
    }
}

#[pyclass(frozen, module = "mxcast._native")]
pub struct Format(pub mxcast::Format);

#[pymethods]
impl Format {
    #[new]
    pub fn new(name: &str) -> Result<Self> {
        parse(name).map(Self)
    }

    #[getter]
    fn name(&self) -> &'static str {
        self.0.name()
    }

    #[getter]
    fn storage_bits(&self) -> u32 {
        self.0.storage_bits()
    }

    #[getter]
    fn is_narrow(&self) -> bool {
        self.0.is_narrow()
    }

    #[getter]
    fn is_float(&self) -> bool {
        self.0.is_float()
    }

    fn packed_len(&self, len: usize) -> Result<usize> {
        Ok(mxcast::packed_len(self.0, len)?)
    }
}

#[pyclass(frozen, module = "mxcast._native")]
pub struct Codec(pub mxcast::Codec);

#[pymethods]
impl Codec {
    #[new]
    fn new(
        format: &Format,
        scale_exp: i8,
        overflow: Option<&str>,
        rounding: RoundingOptions,
    ) -> Result<Self> {
        let codec = mxcast::Codec::new(format.0).scale_exponent(scale_exp);
        let codec = overflow.map(parse).transpose()?.map_or(codec, |each| codec.overflow(each));
        Ok(Self(rounding.rounding()?.map_or(Ok(codec), |rounding| codec.rounding(rounding))?))
    }

    fn encode(&self, value: f64) -> Result<u64> {
        Ok(with_default_float_mode(|| self.0.try_encode(value))?)
    }

    fn encode_text(&self, text: &str) -> Result<u64> {
        Ok(with_default_float_mode(|| self.0.try_encode_text(text))?)
    }

    fn decode(&self, code: &Bound<'_, PyInt>) -> Result<f64> {
        let code = code.extract().map_err(|_| CodecError::CodeTooWide(self.0.format()))?;
        Ok(self.0.try_decode(code)?)
    }
}
