//! A call's arguments, by name, and the names and numbers that they hold.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use mxcast::{FloatType, Format, UnknownName};
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyFloat, PyInt, PyString};
use smallvec::SmallVec;

use crate::error::{Result, refuse};
use crate::helpers::{self, Object};

/// Whatever a call does not take is refused, so no argument is ever ignored.
pub struct Arguments<'py> {
    function: &'py str,
    untaken: RefCell<SmallVec<[(PyBackedStr, Object<'py>); 8]>>,
}

impl<'py> Arguments<'py> {
    pub fn new(function: &'py str, given: &Bound<'py, PyDict>) -> Result<Self> {
        let mut untaken = SmallVec::with_capacity(given.len());
        for (key, value) in given {
            untaken.push((key.cast_into::<PyString>().map_err(PyErr::from)?.try_into()?, value));
        }
        Ok(Self { function, untaken: RefCell::new(untaken) })
    }

    /// Python's `None` counts as absent.
    pub fn take(&self, key: &str) -> Option<Object<'py>> {
        let mut untaken = self.untaken.borrow_mut();
        let place = untaken.iter().position(|(name, _)| name == key)?;
        Some(untaken.swap_remove(place).1).filter(|value| !value.is_none())
    }

    /// An argument that is left to be taken.
    pub fn peek_at(&self, key: &str) -> Option<Object<'py>> {
        let untaken = self.untaken.borrow();
        untaken
            .iter()
            .find(|(name, value)| name == key && !value.is_none())
            .map(|(_, value)| value.clone())
    }

    pub fn needed(&self, key: &str) -> Result<Object<'py>> {
        self.take(key).map_or_else(|| refuse!(TypeError, "{key} must not be None"), Ok)
    }

    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.take(key).map_or(Ok(false), |value| value.is_truthy())?)
    }

    pub fn text(&self, key: &str) -> Result<Option<PyBackedStr>> {
        self.take(key).map(|value| text(&value, key)).transpose()
    }

    pub fn parsed<T: FromStr<Err = UnknownName>>(&self, key: &str) -> Result<Option<T>> {
        self.text(key)?.map(|name| parse(&name)).transpose()
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.text(key)?.map(|name| choose(key, &name, choices)).transpose()
    }

    pub fn finish(&self) -> Result<()> {
        let Some((key, _)) = self.untaken.borrow_mut().pop() else { return Ok(()) };
        refuse!(TypeError, "{}() got an unexpected keyword argument '{key}'", self.function)
    }
}

pub fn text(value: &Object<'_>, what: &str) -> Result<PyBackedStr> {
    value.extract().or_else(|_| wrong_type(value, what, "a str"))
}

pub fn wrong_type<T>(value: &Object<'_>, what: &str, expected: impl Display) -> Result<T> {
    refuse!(TypeError, "{what} must be {expected}, not {}", value.get_type().name()?)
}

pub fn parse<T: FromStr<Err = UnknownName>>(name: &str) -> Result<T> {
    match name.parse() {
        Ok(value) => Ok(value),
        Err(error) => refuse!(ValueError, "{name:?}: {error}"),
    }
}

pub fn choose<T: Copy>(key: &str, name: &str, choices: &[(&str, T)]) -> Result<T> {
    if let Some(&(_, chosen)) = choices.iter().find(|choice| choice.0 == name) {
        return Ok(chosen);
    }
    let names = Vec::from_iter(choices.iter().map(|choice| choice.0)).join(", ");
    refuse!(ValueError, "{name:?}: unknown {}; expected one of {names}", key.replace('_', " "))
}

pub fn integer<T>(value: &Object<'_>, what: &str, range: RangeInclusive<T>) -> Result<T>
where
    T: Display + for<'a, 'py> FromPyObject<'a, 'py, Error = PyErr>,
{
    if !value.is_exact_instance_of::<PyInt>() {
        helpers::CHECK_UNMASKED.get(value.py())?.call1((value, what))?;
    }
    match value.extract::<T>() {
        Err(error) if error.is_instance_of::<PyOverflowError>(value.py()) => {
            refuse!(OverflowError, "{what} must be from {} to {}", range.start(), range.end())
        }
        other => Ok(other?),
    }
}

pub fn number(value: &Object<'_>, what: &str) -> Result<f64> {
    match value.cast::<PyFloat>() {
        Ok(float) => Ok(float.value()),
        Err(_) => Ok(helpers::NUMBER.get(value.py())?.call1((value, what))?.extract()?),
    }
}

/// The name in a string, a library's dtype, or a scalar class such as `numpy.float32`.
pub fn name_of(kind: &Object<'_>) -> Result<PyBackedStr> {
    match kind.is_instance_of::<PyString>() {
        true => Ok(kind.extract()?),
        false => Ok(helpers::NAME_OF.remembered(kind, kind)?.extract()?),
    }
}

pub fn format_of(kind: &Object<'_>) -> Result<Format> {
    let name = name_of(kind)?;
    let is_other_number = ["int", "uint", "bool", "complex"].iter().any(|it| name.starts_with(it));
    match parse(&name) {
        Err(_) if is_other_number => refuse!(TypeError, "{name} is not a float format"),
        parsed => parsed,
    }
}

/// The array libraries' name for each type that values may have.
pub const VALUE_DTYPES: [(&str, FloatType); 3] =
    [("float32", FloatType::F32), ("float16", FloatType::F16), ("bfloat16", FloatType::Bf16)];

pub fn value_type(name: &str) -> Result<FloatType> {
    let by_format = || name.parse::<Format>().ok()?.name().parse().ok();
    match VALUE_DTYPES.iter().find(|each| each.0 == name).map(|each| each.1).or_else(by_format) {
        Some(dtype) => Ok(dtype),
        None => refuse!(TypeError, "values must be float32, float16 or bfloat16, not {name}"),
    }
}

pub fn dtype_name(dtype: FloatType) -> &'static str {
    VALUE_DTYPES.iter().find(|each| each.1 == dtype).expect("each type has a name").0
}

/// The array libraries' name for one of the three types that values may have.
#[pyfunction]
pub fn value_dtype(kind: &Object<'_>) -> Result<&'static str> {
    value_type(&name_of(kind)?).map(dtype_name)
}
