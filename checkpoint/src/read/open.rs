//! Opening a checkpoint: reading its headers, and checking that its files belong together.

use std::path::Path;
use std::sync::Arc;

use super::Checkpoint;
use super::{CONFIG, Folder, Index};
use crate::error::{Context, bail};
use crate::read::container::{Header, gguf};
use crate::read::convention::{self, Declared, Recognized, Shard, Unclaimed};
use crate::read::store::{Disk, Node, Store};
use crate::{Convention, Observer, Result};

impl Checkpoint {
    /// Opens a safetensors file, a model folder or a GGUF file, of mxcast's or of another tool's. Any
    /// part of a split GGUF file stands for them all.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_observed(path, &())
    }

    /// Does what [`Checkpoint::open`] does, and tells the observer of anything that can be read in two ways.
    pub fn open_observed(path: impl AsRef<Path>, observer: &dyn Observer) -> Result<Self> {
        let node = if path.as_ref().is_dir() { Node::Folder } else { Node::File };
        Self::open_in(Arc::new(Disk::default()), path.as_ref(), node, observer)
    }

    /// Opens the safetensors files that a loader has chosen from a model's folder. This is not public API.
    #[doc(hidden)]
    pub fn open_shards(folder: &Path, shards: Vec<String>) -> Result<Self> {
        let store = Arc::new(Disk::default());
        let chosen = Folder::of_shards(&*store, folder, shards)?;
        Self::open_safetensors(store, folder, Some(chosen), None)
    }

    pub(super) fn open_in(
        store: Arc<dyn Store>,
        path: &Path,
        node: Node,
        observer: &dyn Observer,
    ) -> Result<Self> {
        let (folder, index) = match node {
            Node::File if gguf::is_gguf(&*store, path).reading(path)? => {
                return Self::open_gguf(store, path);
            }
            Node::File => (None, None),
            _ => Folder::open(&*store, path, observer)
                .map(|(folder, index)| (Some(folder), index))?,
        };
        Self::open_safetensors(store, path, folder, index)
    }

    fn open_safetensors(
        store: Arc<dyn Store>,
        path: &Path,
        folder: Option<Folder>,
        index: Option<Index>,
    ) -> Result<Self> {
        let paths = match &folder {
            Some(folder) => folder.shards.iter().map(|name| path.join(name)).collect(),
            None => vec![path.to_owned()],
        };
        store.expect_headers(&paths)?;
        let (mut shards, mut entries) = (Vec::new(), Vec::new());
        for path in paths {
            let header = Header::read(&*store, &path).reading(&path)?;
            let bytes = store.size(&path).reading(&path)?;
            shards.push(Shard { path, bytes, metadata: header.metadata });
            entries.push(header.entries);
        }
        let unclaimed = Unclaimed::new(entries, &shards)?;
        if let Some(index) = index {
            index.check(|name| unclaimed.get(name).is_some())?;
        }

        let declared = Declared::of(folder.as_ref());
        let Recognized { tensors, unknown } =
            convention::recognize(&*store, &mut shards, unclaimed, &declared)?;
        let path = path.to_owned();
        let checkpoint =
            Self { path, store, folder, gguf: None, declared, shards, tensors, unknown };
        checkpoint.check_unchanged()?;
        checkpoint.check_one_run_wrote_it()?;
        Ok(checkpoint)
    }

    /// mxcast marks a folder while it replaces its files, but the mark can be lost in a copy, and the
    /// first release left none. What remains is that the config goes first and comes last.
    fn check_one_run_wrote_it(&self) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        for tensor in
            self.tensors().filter(|tensor| tensor.convention() == Some(Convention::Mxcast))
        {
            let problem = match tensor.scheme() {
                _ if folder.config.is_none() && folder.index.is_some() => "is missing".to_owned(),
                Some(scheme) if !self.declared.admits(scheme, scheme.block_shape().0) => {
                    format!("does not declare the {scheme} of tensor {}", tensor.name())
                }
                _ => continue,
            };
            bail!(
                Unfinished,
                "{} is unfinished, and may mix two conversions: its {CONFIG} {problem}; convert the model again",
                self.path.display()
            );
        }
        Ok(())
    }
}
