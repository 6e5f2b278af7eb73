//! Safetensors files, alone or as a model's shards, in which a quantized tensor is stored as its codes
//! and its scales.

mod foreign;
mod header;
mod manifest;
mod open;
mod pieces;
mod read;
mod write;

use std::fmt;

use anyhow::{Context, Result};
use mxcast::{Format, Layout, ScaleRule, Scheme};
use safetensors::Dtype;

use self::header::Stored;
pub use self::header::{GGUF, PYTORCH};
pub use self::open::Checkpoint;
pub use self::pieces::{Piece, pieces};
pub use self::read::Chunk;
pub use self::write::{Draft, Writer};
use crate::dtype::Wide;

// The order of a tensor's stored parts. A plain tensor has only the first.
const CODES: usize = 0;
const SCALES: usize = 1;
const GLOBAL_SCALE: usize = 2;

/// A tensor as a user thinks of it, however it is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub shape: Vec<usize>,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Plain(Dtype),
    Quantized { scheme: Scheme, original: Wide, origin: Origin },
}

/// Whose record, or whose names, mark a tensor as quantized.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Mxcast(ScaleRule),
    CompressedTensors,
    ModelOpt,
    DeepSeek,
    GptOss,
}

impl Form {
    pub fn scheme(self) -> Option<Scheme> {
        if let Self::Quantized { scheme, .. } = self { Some(scheme) } else { None }
    }

    pub fn origin(self) -> Option<Origin> {
        if let Self::Quantized { origin, .. } = self { Some(origin) } else { None }
    }

    /// The type of a plain tensor, if it is one that mxcast computes with.
    pub fn wide(self) -> Option<Wide> {
        if let Self::Plain(dtype) = self { Wide::of(dtype) } else { None }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(dtype) => f.pad(&dtype.to_string().to_lowercase()),
            Self::Quantized { scheme, .. } => f.pad(scheme.name()),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Mxcast(_) => "mxcast",
            Self::CompressedTensors => "compressed-tensors",
            Self::ModelOpt => "ModelOpt",
            Self::DeepSeek => "DeepSeek",
            Self::GptOss => "gpt-oss",
        })
    }
}

impl Tensor {
    /// The tensor as a matrix whose rows are its last axis.
    fn rows_and_cols(&self) -> Result<(usize, usize)> {
        let (&cols, leading) = self.shape.split_last().unwrap_or((&1, &[]));
        let rows = leading.iter().try_fold(1_usize, |rows, &axis| rows.checked_mul(axis));
        Ok((rows.with_context(|| format!("the shape {:?} overflows", self.shape))?, cols))
    }

    /// Opening a checkpoint checks that this does not overflow.
    pub fn elements(&self) -> usize {
        if self.shape.contains(&0) { 0 } else { self.shape.iter().product() }
    }

    /// Whether the last two axes are stored the other way round, as for gpt-oss's experts.
    fn is_transposed(&self) -> bool {
        self.form.origin() == Some(Origin::GptOss) && self.shape.len() == 3
    }

    /// What mxcast writes for this tensor: itself, or its codes, scales and global scale. Names and
    /// types are those of the compressed-tensors package.
    fn stored(&self, name: &str) -> Result<Vec<Stored>> {
        let part =
            |suffix: &str, dtype, shape| Stored { name: format!("{name}{suffix}"), dtype, shape };
        let scheme = match self.form {
            Form::Plain(dtype) => return Ok(vec![part("", dtype, self.shape.clone())]),
            Form::Quantized { scheme, .. } => scheme,
        };
        let (rows, cols) = self.rows_and_cols()?;
        let layout = Layout::new(scheme, rows, cols)?;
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
            (Some(1), (_, per_row)) => ending_in(&self.shape, per_row),
            (_, (rows, per_row)) => vec![rows, per_row],
        };
        let mut parts = vec![
            part(suffix, code_type, ending_in(&self.shape, layout.code_bytes_per_row())),
            part("_scale", scale_type, scale_shape),
        ];
        parts.extend(scheme.has_global_scale().then(|| part("_global_scale", Dtype::F32, vec![1])));
        Ok(parts)
    }
}

/// A shape with another last axis.
fn ending_in(shape: &[usize], last: usize) -> Vec<usize> {
    [&shape[..shape.len().saturating_sub(1)], &[last]].concat()
}
