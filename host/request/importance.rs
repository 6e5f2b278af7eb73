//! The importance of each column, by which a search weighs its errors.

use super::parts::Parts;
use crate::{Error, Recipe, Result, ScaleRule};

/// Checks that there is a weight for each column: of all the parts together, or of each.
pub(crate) fn check_len(given: usize, cols: usize, parts: Parts) -> Result<()> {
    let of_each = cols.saturating_mul(parts.count());
    if given == cols || given == of_each {
        return Ok(());
    }
    let expected = if given > cols { of_each.max(cols) } else { cols };
    Err(Error::Length { what: "the importance", expected, given })
}

/// Checks that each is finite and not negative. It compares bits, since in another floating-point mode a
/// negative subnormal may equal zero.
pub(crate) fn check_values(importance: &[f32]) -> Result<()> {
    let is_allowed = |bits| bits < f32::INFINITY.to_bits() || bits == (-0_f32).to_bits();
    match importance.iter().position(|weight| !is_allowed(weight.to_bits())) {
        Some(index) => Err(Error::Importance { index, given: importance[index] }),
        None => Ok(()),
    }
}

/// The weights of one matrix or row group, from a slice whose length has been checked.
pub(crate) fn of_part(importance: &[f32], cols: usize, part: usize) -> &[f32] {
    if importance.len() == cols { importance } else { &importance[part * cols..][..cols] }
}

impl Recipe {
    /// Only a search weighs errors, and only if each element of a block has a column of its own.
    pub(crate) fn check_takes_importance(&self) -> Result<()> {
        let option = if self.scale_rule != ScaleRule::Search {
            format!("importance with the scale rule {}: it needs search", self.scale_rule)
        } else if self.is_by_columns() {
            "importance with column-wise output".to_owned()
        } else if self.rotation.is_some() {
            "importance with a rotation, which mixes the columns".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::Unsupported { scheme: self.scheme, option })
    }
}
