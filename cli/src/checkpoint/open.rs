//! Opening a checkpoint: its headers, and which stored tensors make up each of the user's.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use mxcast::Scheme;

use super::header::{Entry, Header};
use super::{CODES, Form, Origin, Tensor, foreign, manifest};
use crate::model::Folder;
use crate::report::{cannot_read, warn};

/// One safetensors file, or the shards of a model folder.
pub struct Checkpoint {
    pub path: PathBuf,
    pub folder: Option<Folder>,
    pub tensors: BTreeMap<String, Tensor>,
    pub(super) shards: Vec<Shard>,
    pub(super) parts: HashMap<String, Vec<Part>>,
}

pub(super) struct Shard {
    pub file: File,
    pub path: PathBuf,
    pub bytes: u64,
    /// The header's metadata, without mxcast's own.
    pub metadata: BTreeMap<String, String>,
}

/// A stored tensor, and which shard has it.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub shard: usize,
    pub entry: Entry,
}

impl Shard {
    fn open(path: &Path) -> Result<(Self, Vec<Entry>)> {
        let status = fs::metadata(path)?;
        // Opening a pipe would wait for a writer.
        ensure!(status.is_file(), "it is not a regular file");
        let (file, bytes) = (File::open(path)?, status.len());
        let Header { metadata, entries } = Header::read(&file, bytes)?;
        Ok((Self { file, path: path.to_owned(), bytes, metadata }, entries))
    }
}

impl Checkpoint {
    /// Opens a file, a folder, or a model on the Hugging Face Hub.
    pub fn open(name: &Path) -> Result<Self> {
        let path = crate::model::locate(name)?;
        let folder = path.is_dir().then(|| Folder::open(&path)).transpose()?;
        let paths = match &folder {
            Some(folder) => folder.shards.iter().map(|name| path.join(name)).collect(),
            None => vec![path.clone()],
        };
        let (tensors, shards, parts) = Default::default();
        let mut checkpoint = Self { path, folder, tensors, shards, parts };

        let mut unclaimed = BTreeMap::new();
        for path in &paths {
            checkpoint.add_shard(path, &mut unclaimed).with_context(|| cannot_read(path))?;
        }
        if let Some(folder) = &checkpoint.folder {
            folder.check_index(|name| unclaimed.contains_key(name))?;
        }
        for (shard, path) in paths.iter().enumerate() {
            checkpoint.claim_recorded(shard, &mut unclaimed).with_context(|| cannot_read(path))?;
        }
        let names: Vec<_> =
            unclaimed.iter().map(|(name, part)| (name.clone(), part.shard)).collect();
        let config = checkpoint.folder.as_ref().and_then(|folder| folder.config.as_ref());
        let hints = foreign::Hints::of(config);
        for (name, shard) in &names {
            let found = foreign::claim(name, &mut unclaimed, &hints);
            found
                .and_then(|found| found.map_or(Ok(()), |found| checkpoint.add(found)))
                .with_context(|| cannot_read(&paths[*shard]))?;
        }
        for (name, part) in unclaimed {
            let (stored, path) = (&part.entry.stored, &paths[part.shard]);
            let plain = Tensor { shape: stored.shape.clone(), form: Form::Plain(stored.dtype) };
            checkpoint.add((name, plain, vec![part])).with_context(|| cannot_read(path))?;
        }
        checkpoint.warn_of_unnamed_fp6();
        Ok(checkpoint)
    }

    /// The two FP6 formats have the same names, types and shapes.
    fn warn_of_unnamed_fp6(&self) {
        let is_guess = |Tensor { form, .. }: &Tensor| {
            form.scheme() == Some(Scheme::Mxfp6E2m3)
                && form.origin() == Some(Origin::CompressedTensors)
        };
        if self.folder.is_none() && self.tensors.values().any(is_guess) {
            warn(format_args!(
                "{} does not say which FP6 it holds; reading it as E2M3, which is wrong if it is mxfp6_e3m2 that has lost its metadata",
                self.path.display()
            ));
        }
    }

    fn add_shard(&mut self, path: &Path, unclaimed: &mut BTreeMap<String, Part>) -> Result<()> {
        let (shard, entries) = Shard::open(path)?;
        self.shards.push(shard);
        for entry in entries {
            let part = Part { shard: self.shards.len() - 1, entry };
            if let Some(Part { shard, entry }) =
                unclaimed.insert(part.entry.stored.name.clone(), part)
            {
                let (name, other) = (entry.stored.name, self.shards[shard].path.display());
                bail!("tensor {name} is there twice: {other} already has one");
            }
        }
        Ok(())
    }

    /// Takes the tensors that mxcast's record in a shard's header lists.
    fn claim_recorded(
        &mut self,
        shard: usize,
        unclaimed: &mut BTreeMap<String, Part>,
    ) -> Result<()> {
        for (name, tensor) in manifest::take(&mut self.shards[shard].metadata)? {
            let mut parts = Vec::new();
            for expected in tensor.stored(&name).with_context(|| format!("tensor {name}"))? {
                let part = unclaimed
                    .remove(&expected.name)
                    .with_context(|| format!("tensor {} is missing", expected.name))?;
                let found = &part.entry.stored;
                ensure!(
                    *found == expected,
                    "tensor {} is {} {:?}, but the metadata calls for {} {:?}",
                    found.name,
                    found.dtype,
                    found.shape,
                    expected.dtype,
                    expected.shape,
                );
                parts.push(part);
            }
            self.add((name, tensor, parts))?;
        }
        Ok(())
    }

    fn add(&mut self, (name, tensor, parts): foreign::Found) -> Result<()> {
        ensure!(
            self.tensors.insert(name.clone(), tensor).is_none(),
            "tensor {name} is there both plain and quantized"
        );
        self.parts.insert(name, parts);
        Ok(())
    }

    /// The file that holds a tensor's values or codes.
    pub fn file_of(&self, name: &str) -> &Path {
        &self.shards[self.parts[name][CODES].shard].path
    }

    /// The safetensors files, and their sizes.
    pub fn files(&self) -> impl Iterator<Item = (&Path, u64)> {
        self.shards.iter().map(|shard| (shard.path.as_path(), shard.bytes))
    }

    /// The bytes that a tensor's stored parts take.
    pub fn bytes_of(&self, name: &str) -> u64 {
        self.parts[name].iter().map(|part| part.entry.bytes).sum()
    }

    /// The share of those bytes that some of its elements take, for a progress bar.
    pub fn bytes_of_elements(&self, name: &str, elements: usize) -> u64 {
        (elements as f64 / self.tensors[name].elements() as f64 * self.bytes_of(name) as f64) as u64
    }

    /// Sorting by this reads each file from its start to its end.
    pub fn position_of(&self, name: &str) -> (usize, u64) {
        let Part { shard, entry } = &self.parts[name][CODES];
        (*shard, entry.start)
    }

    /// The first quantized tensor whose origin passes a test.
    pub fn find_quantized(&self, test: impl Fn(Origin) -> bool) -> Option<(&String, &Tensor)> {
        self.tensors.iter().find(|(_, tensor)| tensor.form.origin().is_some_and(&test))
    }

    /// The first tensor that looks like part of a quantized one in a format that mxcast does not read.
    pub fn find_undecodable(&self) -> Option<&String> {
        let is_undecodable = |(name, tensor): &(&String, &Tensor)| match tensor.form {
            // Outside a model, bare FP8 values are data like any other.
            Form::Plain(dtype) => {
                foreign::is_quantized_name(name)
                    || self.folder.is_some() && foreign::is_narrow_float(dtype)
            }
            Form::Quantized { .. } => false,
        };
        self.tensors.iter().find(is_undecodable).map(|(name, _)| name)
    }
}
