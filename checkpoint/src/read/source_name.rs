//! Opening what a user names: a file, a folder, or a model on the Hub.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Checkpoint;
use crate::{Canceller, Error, ErrorKind, Observer, Result};

/// How much of a model on the Hub will be wanted.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// Its config and its tensors.
    Weights,
    /// The other files that loaders read too, as for a conversion.
    WholeModel,
}

/// Opens checkpoints by name. One from the Hub keeps it, since its files are fetched as they are needed.
#[derive(Clone)]
pub struct Opener {
    /// What hears of warnings and downloads.
    pub observer: Arc<dyn Observer + Send>,
    /// What stops a download.
    pub canceller: Canceller,
}

impl Opener {
    /// Reads the headers.
    #[cfg_attr(not(feature = "hub"), expect(unused_variables))]
    pub fn open(&self, name: &Path, need: Need) -> Result<Checkpoint> {
        let with_revision = PathBuf::from(format!("{}@main", name.display()));
        let missing = |message| Err(Error::new(ErrorKind::Io(io::ErrorKind::NotFound), message));
        match hub_id(name) {
            #[cfg(feature = "hub")]
            Some((id, revision)) => super::hub::open(id, revision, need, self),
            #[cfg(not(feature = "hub"))]
            Some((id, _)) => {
                missing(format!("there is no {id} here, and this mxcast was built without `hub`"))
            }
            None if name.symlink_metadata().is_err() && hub_id(&with_revision).is_some() => {
                missing(format!(
                    "cannot read {}: No such file or directory; for the model on the Hub, write {}",
                    name.display(),
                    with_revision.display()
                ))
            }
            None => Checkpoint::open_observed(name, &*self.observer),
        }
    }
}

/// The id and revision of the model on the Hub that a name stands for, if it is not a path here. A
/// folder with the owner's name makes it a mistyped path, unless it has a revision.
pub fn hub_id(name: &Path) -> Option<(&str, &str)> {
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

/// The id, commit and subfolder of a folder that is in the Hub's cache, as `models--OWNER--NAME/snapshots/COMMIT`.
pub fn snapshot_of(folder: &Path) -> Option<(String, String, String)> {
    let folder = std::path::absolute(folder).ok()?;
    let names = Vec::from_iter(folder.iter().map(|name| name.to_string_lossy()));
    let start = names
        .array_windows()
        .rposition(|[model, kind, _]| model.starts_with("models--") && kind == "snapshots")?;
    let id = names[start]["models--".len()..].replacen("--", "/", 1);
    Some((id, names[start + 2].to_string(), names[start + 3..].join("/")))
}
