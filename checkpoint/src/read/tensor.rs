//! One tensor of a checkpoint.

use std::path::Path;

use mxcast::{Quantized, ScaleRule, Scheme};

use super::convention::Located;
use super::{Checkpoint, Window};
use crate::error::bail;
use crate::form::{self, Encoding, Form, Stacking};
use crate::rect::{Rect, Runs};
use crate::{Convention, Dtype, Result};

/// A tensor of a [`Checkpoint`] as a user thinks of it, however it is stored.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a> {
    pub(crate) checkpoint: &'a Checkpoint,
    pub(crate) located: &'a Located,
}

impl<'a> Tensor<'a> {
    /// Its name, without the suffixes of its stored parts.
    pub fn name(&self) -> &'a str {
        &self.located.name
    }

    /// The shape of its values.
    pub fn shape(&self) -> &'a [usize] {
        &self.located.shape
    }

    /// The number of its values.
    pub fn elements(&self) -> usize {
        form::elements(self.shape())
    }

    /// The type of its values: for a quantized tensor, the type that it came from. Where no record says
    /// that, it is bf16, or in a GGUF file with no tensor in bf16, f16.
    pub fn dtype(&self) -> Dtype {
        match &self.located.form {
            Form::Plain(dtype) => *dtype,
            Form::Quantized(encoding) => encoding.original.into(),
        }
    }

    /// Its scheme, if it is quantized.
    pub fn scheme(&self) -> Option<Scheme> {
        self.located.form.scheme()
    }

    /// Whose names it has, if it is quantized.
    pub fn convention(&self) -> Option<Convention> {
        self.encoding().map(|encoding| encoding.convention)
    }

    /// How its scales were chosen, if mxcast quantized it.
    pub fn scale_rule(&self) -> Option<ScaleRule> {
        self.encoding()?.scale_rule
    }

    /// The bytes that all its stored parts take.
    pub fn stored_bytes(&self) -> u64 {
        self.located.bytes()
    }

    /// The file that holds its values, or its codes.
    pub fn file(&self) -> &'a Path {
        self.checkpoint.file_of(self.located)
    }

    /// How many matrices it has, if it is a quantized stack whose matrices do not simply lie one under
    /// the other: they are transposed, or have tiles or global scales of their own. An expert that was
    /// split into gate and up counts as two, in that order.
    pub fn stacked_matrices(&self) -> Option<usize> {
        let (encoding, shape) = (self.encoding()?, self.shape());
        match encoding.stacking {
            Stacking::Tall => None,
            Stacking::Experts(_) | Stacking::Scaled => Some(encoding.units(shape).count),
            Stacking::Separate | Stacking::Blocks => {
                Some(shape[..shape.len() - 2].iter().product())
            }
        }
    }

    /// Reads one of the [`stacked_matrices`](Self::stacked_matrices). Its blocks run along its rows, so
    /// an expert that the model holds transposed, as gpt-oss and Llama 4 do, has a row for each output.
    pub fn stacked_matrix(&self, index: usize) -> Result<Quantized> {
        if self.stacked_matrices().is_none_or(|count| index >= count) {
            bail!(
                InvalidRequest,
                "tensor {} is no quantized stack with a matrix {index}",
                self.name()
            );
        }
        Window::of_stacked_matrix(*self, index).quantized()
    }

    /// Reads its values in row-major order, if it is quantized, Q8_0, f32, f16 or bf16.
    pub fn to_f32(&self) -> Result<Vec<f32>> {
        let (rows, cols) = form::rows_and_cols(self.shape());
        let whole = Rect::whole(rows, cols);
        self.read_whole(|| self.checkpoint.read_f32(self.located, whole))
    }

    /// Reads the little-endian bytes of a tensor that is not quantized.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.located.bytes() as usize];
        self.read_bytes_into(&mut bytes).map(|()| bytes)
    }

    /// [`Tensor::to_bytes`], into memory of just that size. This is not public API.
    #[doc(hidden)]
    pub fn read_bytes_into(&self, bytes: &mut [u8]) -> Result<()> {
        let (name, needed) = (self.name(), self.located.bytes());
        let (Form::Plain(_), [_]) = (&self.located.form, &*self.located.parts) else {
            bail!(InvalidRequest, "tensor {name} is quantized, so it is stored in parts");
        };
        if bytes.len() as u64 != needed {
            bail!(InvalidRequest, "tensor {name} has {needed} bytes, not {}", bytes.len());
        }
        self.checkpoint.read_runs_into(self.located, 0, Runs::one(0, bytes.len()), bytes)?;
        self.check_unchanged()
    }

    /// If it is a quantized stack: the [window](Checkpoint::window) of each projection's experts, and
    /// whether the plain tensor holds their transposes. This is not public API.
    #[doc(hidden)]
    pub fn projections(&self) -> Option<(Vec<String>, bool)> {
        let encoding = self.encoding()?;
        let names = match &encoding.stacking {
            Stacking::Tall => return None,
            Stacking::Experts(stack) if stack.projections.len() > 1 => {
                stack.projections.iter().map(|each| format!("{}.{each}", stack.module)).collect()
            }
            _ => vec![self.name().to_owned()],
        };
        Some((names, encoding.is_transposed()))
    }

    pub(super) fn encoding(&self) -> Option<&'a Encoding> {
        self.located.form.encoding()
    }

    pub(super) fn read_whole<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        self.checkpoint.check_decodable()?;
        let whole = read()?;
        self.check_unchanged().map(|()| whole)
    }

    fn check_unchanged(&self) -> Result<()> {
        let Checkpoint { store, shards, .. } = self.checkpoint;
        let mut by_shard = self.located.parts.chunk_by(|a, b| a.shard == b.shard);
        by_shard.try_for_each(|parts| store.check_unchanged(&shards[parts[0].shard].path))
    }
}
