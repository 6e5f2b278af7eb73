//! Safetensors files in which a quantized tensor is stored as its codes and its scales.

mod manifest;
mod pieces;
mod read;
mod write;

use anyhow::{Context, Result};
use mxcast::{Layout, ScaleRule, Scheme};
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

    /// What the file holds for this tensor: itself, or its codes and then its scales. Names and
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
        let part = |suffix: &str, dtype, last: usize| {
            let leading = &self.shape[..self.shape.len().saturating_sub(1)];
            Stored { name: format!("{name}{suffix}"), dtype, shape: [leading, &[last]].concat() }
        };
        let (suffix, dtype) = match scheme {
            Scheme::Mxfp8E4m3 => ("", Dtype::F8_E4M3),
            Scheme::Mxfp8E5m2 => ("", Dtype::F8_E5M2),
            Scheme::Mxint8 => ("", Dtype::I8),
            _ => ("_packed", Dtype::U8),
        };
        Ok(vec![
            part(suffix, dtype, layout.code_bytes_per_row()),
            part("_scale", Dtype::U8, layout.scales_per_row()),
        ])
    }
}
