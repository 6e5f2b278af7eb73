//! The library's descriptions of a request, made from names and numbers.

use std::str::FromStr;

use mxcast::{
    CodecError, Orientation, Overflow, Rounding, ScaleLayout, Seed, UnknownName,
    with_default_float_mode,
};
use pyo3::prelude::*;
use pyo3::types::PyInt;

use crate::error::{Result, value_error};

const SCALE_LAYOUTS: [(&str, ScaleLayout); 2] =
    [("linear", ScaleLayout::Linear), ("swizzled", ScaleLayout::Swizzled)];
const ORIENTATIONS: [(&str, Orientation); 2] =
    [("rows", Orientation::Rows), ("columns", Orientation::Columns)];

fn parse<T: FromStr<Err = UnknownName>>(name: &str) -> Result<T> {
    name.parse().map_err(|error| value_error(format!("{name:?}: {error}")))
}

fn choose<T: Copy>(kind: &str, name: &str, choices: &[(&str, T)]) -> Result<T> {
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
    fn rounding(&self) -> Result<Option<Rounding>> {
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
        // Inf stays Inf in a wide format, as in any language's cast.
        let default = if format.0.is_narrow() { Overflow::Saturate } else { Overflow::NonFinite };
        let overflow = overflow.map_or(Ok(default), parse)?;
        let codec = mxcast::Codec::new(format.0).scale_exponent(scale_exp).overflow(overflow);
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

#[pyclass(frozen, module = "mxcast._native")]
pub struct Recipe(pub mxcast::Recipe);

#[pymethods]
impl Recipe {
    #[new]
    fn new(
        scheme: &str,
        scale_rule: Option<&str>,
        rounding: RoundingOptions,
        global_scale: Option<f64>,
        global_amax: Option<f64>,
        scale_layout: &str,
        orientation: &str,
    ) -> Result<Self> {
        let mut recipe = mxcast::Recipe::new(parse(scheme)?)
            .scale_layout(choose("scale layout", scale_layout, &SCALE_LAYOUTS)?)
            .orientation(choose("orientation", orientation, &ORIENTATIONS)?);
        if let Some(name) = scale_rule {
            recipe = recipe.scale_rule(parse(name)?);
        }
        // PyO3 would round an `f32` argument in the caller's floating-point mode.
        let nearest = |value: f64| with_default_float_mode(|| value as f32);
        if let Some(scale) = global_scale {
            recipe = recipe.global_scale(nearest(scale));
        } else if let Some(amax) = global_amax {
            recipe = recipe.global_scale_for(nearest(amax));
        }
        match rounding.rounding()? {
            None | Some(Rounding::NearestEven) => Ok(Self(recipe)),
            Some(Rounding::Stochastic(seed)) => Ok(Self(recipe.stochastic(seed))),
            Some(_) => Err(value_error("a scheme's elements round by \"rne\" or \"sr\"")),
        }
    }

    fn layout(&self, rows: usize, cols: usize) -> Result<Layout> {
        Ok(Layout(self.0.layout(rows, cols)?))
    }
}

#[pyclass(frozen, module = "mxcast._native")]
pub struct Layout(pub mxcast::Layout);

#[pymethods]
impl Layout {
    #[new]
    fn new(scheme: &str, rows: usize, cols: usize, scale_layout: &str) -> Result<Self> {
        let scale_layout = choose("scale layout", scale_layout, &SCALE_LAYOUTS)?;
        Ok(Self(mxcast::Layout::new(parse(scheme)?, rows, cols)?.with_scale_layout(scale_layout)?))
    }

    #[getter]
    fn scheme(&self) -> &'static str {
        self.0.scheme().name()
    }

    #[getter]
    fn element_format(&self) -> Option<&'static str> {
        self.0.scheme().element_format().map(mxcast::Format::name)
    }

    #[getter]
    fn scale_format(&self) -> &'static str {
        self.0.scheme().scale_format().name()
    }

    #[getter]
    fn has_global_scale(&self) -> bool {
        self.0.scheme().has_global_scale()
    }

    /// The shapes of the codes and the scales, for a tensor with these axes before its last.
    fn shapes(&self, leading: Vec<usize>) -> (Vec<usize>, Vec<usize>) {
        let by_rows = |last| [&leading[..], &[last]].concat();
        let (scale_rows, scale_cols) = self.0.scale_shape();
        let scales = match self.0.scheme().block_shape().0 {
            _ if self.0.scale_layout() == ScaleLayout::Swizzled => vec![self.0.scale_bytes()],
            Some(1) => by_rows(scale_cols),
            Some(_) => vec![scale_rows, scale_cols],
            None => vec![1],
        };
        (by_rows(self.0.code_bytes_per_row()), scales)
    }
}
