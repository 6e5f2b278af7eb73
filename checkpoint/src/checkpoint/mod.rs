//! A checkpoint that has been opened, and its tensors.

mod gguf;
mod open;
mod read;

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mxcast::{Quantized, ScaleRule, Scheme};

use crate::container::gguf::Metadata;
use crate::convention::{Declared, Located, Shard};
use crate::convert::Backend;
use crate::error::{bail, ensure, error};
use crate::form::{self, Encoding, Form, Stacking};
use crate::model::Folder;
use crate::rect::Rect;
use crate::store::Store;
use crate::{Convention, Dtype, Result};

/// One safetensors file, the shards of a model folder or the parts of a GGUF file, of which only the
/// headers have been read.
///
/// Tensors are read when they are asked for, from any number of threads. It keeps at most 16 files
/// open. A file that has changed since it was opened gives an error, never a mix of old and new.
pub struct Checkpoint {
    pub(crate) path: PathBuf,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) folder: Option<Folder>,
    /// The metadata, if it is a GGUF file.
    pub(crate) gguf: Option<Metadata>,
    pub(crate) declared: Declared,
    pub(crate) shards: Vec<Shard>,
    /// In the order of their names.
    pub(crate) tensors: Vec<Located>,
    unknown: Option<String>,
}

impl Checkpoint {
    /// The file or folder that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it is a model's folder rather than a lone file.
    pub fn is_model(&self) -> bool {
        self.folder.is_some()
    }

    /// Whether it is a GGUF file, as all that is converted from it will then be.
    pub fn is_gguf(&self) -> bool {
        self.gguf.is_some()
    }

    /// The files that hold its tensors, and their sizes.
    pub fn files(&self) -> impl Iterator<Item = (&Path, u64)> {
        self.shards.iter().map(|shard| (shard.path.as_path(), shard.bytes))
    }

    /// The tensors, in the order of their names. The codes and scales of a quantized one count as one,
    /// and so do experts that mxcast has split from a stack.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = Tensor<'_>> + Clone {
        self.tensors.iter().map(|located| Tensor { checkpoint: self, located })
    }

    /// The tensor of this name.
    pub fn tensor(&self, name: &str) -> Result<Tensor<'_>> {
        let missing = || error!(NoSuchTensor, "{} has no tensor {name}", self.path.display());
        Ok(Tensor { checkpoint: self, located: self.find(name).ok_or_else(missing)? })
    }

    /// Reads a quantized matrix. Its layout names the scheme that decodes it rightly, whichever tool
    /// wrote it, and its scales are linear.
    ///
    /// The name is a tensor's, or that of one expert's projection as loaders know it, such as
    /// `model.layers.0.mlp.experts.3.up_proj.weight`. The leading axes of a tensor with more than two
    /// become rows, unless it is a [stack](Tensor::stacked_matrices).
    pub fn quantized(&self, name: &str) -> Result<Quantized> {
        let tensor = match self.tensor(name) {
            Ok(tensor) => tensor,
            Err(missing) => {
                let found = self.tensors().find_map(|stack| Some((stack, stack.unit_named(name)?)));
                return found.map_or(Err(missing), |(stack, unit)| stack.stacked_matrix(unit));
            }
        };
        ensure!(
            tensor.stacked_matrices().is_none(),
            InvalidRequest,
            "tensor {name} is a stack, whose matrices are read one at a time"
        );
        let (rows, cols) = form::rows_and_cols(tensor.shape());
        tensor.read_whole(|| self.read_unit(tensor.located, 0, Rect::whole(rows, cols)))
    }

    /// Fails if there is any sign of a way of quantizing that mxcast does not know. Its tensors are then
    /// listed as they are stored, and no values are read from it.
    pub fn check_decodable(&self) -> Result<()> {
        self.unknown.as_ref().map_or(Ok(()), |why| Err(error!(UnknownConvention, "{why}")))
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Located> {
        let found = self.tensors.binary_search_by(|located| (*located.name).cmp(name));
        found.ok().map(|index| &self.tensors[index])
    }

    /// The file that holds a tensor's values, or its first codes.
    pub(crate) fn file_of(&self, tensor: &Located) -> &Path {
        &self.shards[tensor.parts[0].shard].path
    }

    /// Whether another tool quantized any of it.
    pub(crate) fn has_foreign_tensors(&self) -> bool {
        self.tensors().any(|tensor| tensor.convention().is_some_and(|by| by != Convention::Mxcast))
    }

    /// The names of the quantized types that it has and mxcast cannot decode.
    pub(crate) fn undecodable_types(&self) -> Vec<String> {
        let types =
            self.tensors().map(|tensor| tensor.dtype()).filter(|dtype| dtype.is_ggml_block());
        types.map(|dtype| dtype.to_string()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub(crate) fn shard_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.shards.iter().map(|shard| shard.path.clone())
    }

    pub(crate) fn check_unchanged(&self) -> Result<()> {
        self.shards.iter().try_for_each(|shard| self.store.check_unchanged(&shard.path))
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint").field("path", &self.path).finish_non_exhaustive()
    }
}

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
            Form::Quantized(encoding) => encoding.original.dtype(),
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
        let (Some(encoding), Some(count)) =
            (self.encoding(), self.stacked_matrices().filter(|&count| index < count))
        else {
            bail!(
                InvalidRequest,
                "tensor {} is no quantized stack with a matrix {index}",
                self.name()
            );
        };
        let units = encoding.units(self.shape());
        let (per_unit, rows) = (count / units.count, units.rows / (count / units.count));
        let rect = Rect { top: index % per_unit * rows, ..Rect::whole(rows, units.cols) };
        self.read_whole(|| self.checkpoint.read_unit(self.located, index / per_unit, rect))
    }

    /// Reads its values in row-major order, if it is quantized, f32, f16 or bf16.
    pub fn to_f32(&self) -> Result<Vec<f32>> {
        let (rows, cols) = form::rows_and_cols(self.shape());
        let whole = Rect::whole(rows, cols);
        self.read_whole(|| self.checkpoint.read_f32(self.located, whole, &Backend::default()))
    }

    /// Reads the little-endian bytes of a tensor that is not quantized.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let (Form::Plain(_), [part]) = (&self.located.form, &*self.located.parts) else {
            bail!(InvalidRequest, "tensor {} is quantized, so it is stored in parts", self.name());
        };
        let all = crate::rect::Runs::one(0, part.bytes as usize);
        let bytes = self.checkpoint.read_runs(self.located, 0, all)?;
        self.check_unchanged().map(|()| bytes)
    }

    fn encoding(&self) -> Option<&'a Encoding> {
        self.located.form.encoding()
    }

    fn unit_named(&self, name: &str) -> Option<usize> {
        let encoding = self.encoding()?;
        let Stacking::Experts(experts) = &encoding.stacking else { return None };
        let mut units = 0..encoding.units(self.shape()).count;
        name.starts_with(&experts.module)
            .then(|| units.find(|&unit| encoding.unit_name(self.name(), unit) == name))?
    }

    fn read_whole<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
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
