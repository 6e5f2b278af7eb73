//! A checkpoint that has been opened.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mxcast::Quantized;

use super::container::gguf::Metadata;
use super::convention::{Declared, Located, Shard};
use super::store::Store;
use super::{Config, Folder, Tensor};
use crate::error::error;
use crate::form;
use crate::rect::Rect;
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
    pub(super) unknown: Option<String>,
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
    /// It takes the names that [`window`](Self::window) does, and so reads a layer's experts as one stack.
    /// The leading axes of a tensor with more than two become rows, unless it is a
    /// [stack](Tensor::stacked_matrices).
    pub fn quantized(&self, name: &str) -> Result<Quantized> {
        match self.tensor(name) {
            Ok(tensor) if tensor.stacked_matrices().is_none() => {
                let (rows, cols) = form::rows_and_cols(tensor.shape());
                tensor.read_whole(|| self.read_unit(tensor.located, 0, Rect::whole(rows, cols)))
            }
            _ => self.window(name)?.quantized(),
        }
    }

    /// Fails if there is any sign of a way of quantizing that mxcast does not know. Its tensors are then
    /// listed as they are stored, and no values are read from it.
    pub fn check_decodable(&self) -> Result<()> {
        self.unknown.as_ref().map_or(Ok(()), |why| Err(error!(UnknownConvention, "{why}")))
    }

    /// The text of its config's `quantization_config`, if it has one. This is not public API.
    #[doc(hidden)]
    pub fn quantization_config(&self) -> Option<String> {
        self.config()?.quantization().map(ToString::to_string)
    }

    /// The config, if it is a model that has one.
    pub(crate) fn config(&self) -> Option<&Config> {
        self.folder.as_ref()?.config.as_ref()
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
        let types = self
            .tensors()
            .map(|tensor| tensor.dtype())
            .filter(|&dtype| dtype.is_ggml_block() && dtype != Dtype::Q8_0);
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
