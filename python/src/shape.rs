//! The lengths of an array's axes.

use std::fmt;
use std::ops::Deref;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;

use crate::error::{Result, refuse};
use crate::helpers::Object;

#[derive(Clone, Default, PartialEq)]
pub struct Shape(SmallVec<[usize; 4]>);

impl Shape {
    pub fn of(lengths: &Object<'_>) -> Result<Self> {
        let length = |each: PyResult<Object<'_>>| match usize::try_from(each?.extract::<i64>()?) {
            Ok(length) => Ok(length),
            Err(_) => refuse!(ValueError, "the shape {lengths} has a negative length"),
        };
        lengths.try_iter()?.map(length).collect()
    }

    pub fn joined(first: &[usize], second: &[usize]) -> Self {
        first.iter().chain(second).copied().collect()
    }

    /// All the axes but the last so many.
    pub fn before(&self, last: usize) -> &[usize] {
        &self[..self.len().saturating_sub(last)]
    }

    /// The rows and columns. A product that overflows is left for a layout to refuse.
    pub fn as_matrix(&self) -> (usize, usize) {
        (product(self.before(1)), self.last().copied().unwrap_or(1))
    }

    pub fn check_is(&self, expected: &[usize], what: &str) -> Result<()> {
        if **self == *expected {
            return Ok(());
        }
        let expected = Self::joined(expected, &[]);
        refuse!(ValueError, "wrong shape for {what}: expected {expected}, got {self}")
    }

    pub fn to_tuple<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.iter())
    }
}

pub fn product(lengths: &[usize]) -> usize {
    lengths.iter().fold(1, |product, &length| product.saturating_mul(length))
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl FromIterator<usize> for Shape {
    fn from_iter<I: IntoIterator<Item = usize>>(lengths: I) -> Self {
        Self(lengths.into_iter().collect())
    }
}

/// As Python writes a tuple.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lengths = Vec::from_iter(self.iter().map(usize::to_string)).join(", ");
        write!(f, "({lengths}{})", if self.len() == 1 { "," } else { "" })
    }
}
