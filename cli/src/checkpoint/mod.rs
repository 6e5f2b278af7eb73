//! Safetensors files in which a quantized tensor is stored as its codes and its scales.

mod manifest;
mod pieces;
mod read;
mod write;

use anyhow::{Context, Result};
use mxcast::{Format, Layout, ScaleRule, Scheme};
use safetensors::Dtype;

pub use pieces::{Piece, pieces};
pub use read::Reader;
pub use write::Writer;

use crate::dtype::Wide;

/// A tensor as a user thinks of it, however it is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub shape: Vec<usize>,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Plain(Dtype),
    Quantized { scheme: Scheme, scale_rule: ScaleRule, original: Wide },
}

impl Form {
    pub fn scheme(self) -> Option<Scheme> {
        if let Self::Quantized { scheme, .. } = self { Some(scheme) } else { None }
    }
}

/// An entry of a safetensors header.
#[derive(Debug, PartialEq)]
struct Stored {
    name: String,
    dtype: Dtype,
    shape: Vec<usize>,
}

impl Stored {
    fn bytes(&self) -> Option<u64> {
        let bits = self
            .shape
            .iter()
            .try_fold(self.dtype.bitsize() as u64, |bits, &axis| bits.checked_mul(axis as u64));
        if self.shape.contains(&0) { Some(0) } else { Some(bits? / 8) }
    }
}

impl Tensor {
    /// The tensor as a matrix whose rows are its last axis.
    pub fn rows_and_cols(&self) -> Result<(usize, usize)> {
        let (&cols, leading) = self.shape.split_last().unwrap_or((&1, &[]));
        let rows = leading.iter().try_fold(1_usize, |rows, &axis| rows.checked_mul(axis));
        Ok((rows.with_context(|| format!("the shape {:?} overflows", self.shape))?, cols))
    }

    /// What the file holds for this tensor: itself, or its codes, scales and global scale. Names and
    /// types are those of the compressed-tensors package.
    fn stored(&self, name: &str) -> Result<Vec<Stored>> {
        let scheme = match self.form {
            Form::Plain(dtype) => {
                return Ok(vec![Stored {
                    name: name.to_owned(),
                    dtype,
                    shape: self.shape.clone(),
                }]);
            }
            Form::Quantized { scheme, .. } => scheme,
        };
        let (rows, cols) = self.rows_and_cols()?;
        let layout = Layout::new(scheme, rows, cols)?;
        let part =
            |suffix: &str, dtype, shape| Stored { name: format!("{name}{suffix}"), dtype, shape };
        let ending_in =
            |last: usize| [&self.shape[..self.shape.len().saturating_sub(1)], &[last]].concat();
        let (suffix, code_type) = match scheme.element_format() {
            Some(Format::E4m3fn) => ("", Dtype::F8_E4M3),
            Some(Format::E5m2) => ("", Dtype::F8_E5M2),
            None => ("", Dtype::I8),
            _ => ("_packed", Dtype::U8),
        };
        let scale_type = match scheme.scale_format() {
            Format::E4m3fn => Dtype::F8_E4M3,
            Format::F32 => Dtype::F32,
            _ => Dtype::U8,
        };
        let scale_shape = match (scheme.block_shape().0, layout.scale_shape()) {
            (None, _) => vec![1],
            (Some(1), (_, per_row)) => ending_in(per_row),
            (_, (rows, per_row)) => vec![rows, per_row],
        };
        let mut parts = vec![
            part(suffix, code_type, ending_in(layout.code_bytes_per_row())),
            part("_scale", scale_type, scale_shape),
        ];
        parts.extend(scheme.has_global_scale().then(|| part("_global_scale", Dtype::F32, vec![1])));
        Ok(parts)
    }
}
