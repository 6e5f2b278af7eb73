//! Opening what the user names: a file, a folder, or a model on the Hub.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use mxcast_checkpoint::{Checkpoint, Tensor};

use crate::progress::Terminal;
use crate::report::{cannot_read, warn};

/// The id and revision of the model on the Hub that a name stands for, if it is not a path here. A
/// folder with the owner's name makes it a mistyped path, unless it has a revision.
fn hub_id(name: &Path) -> Option<(&str, &str)> {
    let is_local = |path: &Path| path.symlink_metadata().is_ok();
    let is_word = |word: &str| {
        word.starts_with(|first: char| first.is_ascii_alphanumeric())
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
            && !word.ends_with(".safetensors")
    };
    let text = name.to_str()?;
    let (id, revision) = text.split_once('@').unwrap_or((text, "main"));
    let (owner, model) = id.split_once('/')?;
    let is_id = [owner, model].into_iter().chain(revision.split('/')).all(is_word);
    let is_path = is_local(if id == text { owner.as_ref() } else { name });
    (is_id && !is_path).then_some((id, revision))
}

/// Names GGUF's quantized types among these tensors, and says what becomes of them.
pub fn warn_of_undecodable<'a>(tensors: impl Iterator<Item = Tensor<'a>>, consequence: &str) {
    let types = tensors.map(|tensor| tensor.dtype()).filter(|dtype| dtype.is_ggml_block());
    let types = Vec::from_iter(types.map(|dtype| dtype.to_string()).collect::<BTreeSet<_>>());
    if !types.is_empty() {
        warn(format_args!(
            "mxcast cannot decode {}, so such tensors {consequence}",
            types.join(", ")
        ));
    }
}

/// Reads the headers. The rest of a model on the Hub is fetched once it is needed.
pub fn open(name: &Path) -> Result<Checkpoint> {
    open_with(name, Need::Weights)
}

/// Opens a model that is to be converted, which also takes the other files that loaders read.
pub fn open_whole(name: &Path) -> Result<Checkpoint> {
    open_with(name, Need::WholeModel)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Weights,
    WholeModel,
}

#[cfg_attr(not(feature = "hub"), expect(unused_variables))]
fn open_with(name: &Path, need: Need) -> Result<Checkpoint> {
    let observer = &Terminal::new("opening");
    let with_revision = PathBuf::from(format!("{}@main", name.display()));
    match hub_id(name) {
        #[cfg(feature = "hub")]
        Some((id, revision)) => crate::hub::open(id, revision, need, observer),
        #[cfg(not(feature = "hub"))]
        Some((id, _)) => bail!("there is no {id} here, and this mxcast was built without `hub`"),
        None if name.symlink_metadata().is_err() && hub_id(&with_revision).is_some() => bail!(
            "{}: No such file or directory; for the model on the Hub, write {}",
            cannot_read(name),
            with_revision.display()
        ),
        None => Ok(Checkpoint::open_observed(name, observer)?),
    }
}
