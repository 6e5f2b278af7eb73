//! Writing a checkpoint: every byte's place is fixed first, so that pieces can come in any order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use mxcast::{Quantized, Scheme, Value};

use super::header::Header;
use super::pieces::Runs;
use super::{CODES, Checkpoint, Chunk, GLOBAL_SCALE, Origin, Piece, SCALES, Tensor, manifest};
use crate::model::{self, Config, Folder};
use crate::output::{Existing, Output, Target};
use crate::report::cannot_read;

enum Content {
    /// A safetensors header, which the tensors follow.
    Shard(Vec<u8>),
    Text(String),
    CopyOf(PathBuf),
}

struct PlannedFile {
    /// Within the folder, if there is one.
    name: PathBuf,
    bytes: u64,
    content: Content,
}

/// The files of a new checkpoint. Their bytes depend on nothing but the source and the tensors.
pub struct Draft<'a> {
    source: &'a Checkpoint,
    files: Vec<PlannedFile>,
    /// The file and offset of each part of each tensor.
    places: HashMap<&'a str, [(usize, u64); 3]>,
    /// The size of the files that this one is made from.
    pub source_bytes: u64,
    /// The source folder's files that are not carried over.
    pub left_out: Vec<PathBuf>,
}

impl<'a> Draft<'a> {
    /// Each tensor stays in its shard. `config` is the new folder's.
    pub fn new(
        source: &'a Checkpoint,
        tensors: &'a BTreeMap<String, Tensor>,
        config: Option<&Config>,
    ) -> Result<Self> {
        let (mut shards, mut owners) = (BTreeMap::<_, Vec<_>>::new(), HashMap::new());
        for (name, tensor) in tensors {
            for part in tensor.stored(name).with_context(|| format!("tensor {name}"))? {
                if let Some(other) = owners.insert(part.name.clone(), name) {
                    bail!(
                        "tensors {other} and {name} of {} would both be stored as {}; --exclude the one that is to be quantized",
                        source.file_of(name).display(),
                        part.name
                    );
                }
            }
            shards.entry(source.position_of(name).0).or_default().push((name, tensor));
        }
        let source_bytes = source.files().map(|(_, bytes)| bytes).sum();
        let (files, places, left_out) = Default::default();
        let mut draft = Self { source, files, places, source_bytes, left_out };
        let mut index = model::Index::default();
        for (shard, tensors) in shards {
            let name = source.folder.as_ref().map_or("", |folder| &folder.shards[shard]);
            for entry in draft.add_shard(shard, name, &tensors)?.entries {
                index.add(entry.stored.name, name, entry.bytes);
            }
        }
        if let Some(folder) = &source.folder {
            draft.add_other_files(folder, index, config)?;
        }
        Ok(draft)
    }

    fn add_shard(
        &mut self,
        shard: usize,
        name: &str,
        tensors: &[(&'a String, &'a Tensor)],
    ) -> Result<Header> {
        let mut parts = Vec::new();
        for &(name, tensor) in tensors {
            let stored = tensor.stored(name)?.into_iter().enumerate();
            parts.extend(stored.map(|(index, part)| ((name, index), part)));
        }
        // Wider types first keep every tensor aligned, for readers that map the file.
        parts.sort_by_key(|(_, part)| Reverse(part.dtype.bitsize().max(8)));
        let (owners, stored): (Vec<_>, _) = parts.into_iter().unzip();

        let mut metadata = self.source.shards[shard].metadata.clone();
        manifest::put(&mut metadata, tensors.iter().copied())?;
        let (header, text) = Header::lay_out(metadata, stored)?;
        for ((name, part), entry) in owners.into_iter().zip(&header.entries) {
            self.places.entry(name).or_default()[part] = (self.files.len(), entry.start);
        }
        let bytes = header.entries.last().map_or(text.len() as u64, |last| last.start + last.bytes);
        self.files.push(PlannedFile { name: name.into(), bytes, content: Content::Shard(text) });
        Ok(header)
    }

    fn add_other_files(
        &mut self,
        folder: &Folder,
        index: model::Index,
        config: Option<&Config>,
    ) -> Result<()> {
        let mut add = |name: &Path, text: Option<String>| -> Result<()> {
            let path = folder.path.join(name);
            let status = fs::metadata(&path).with_context(|| cannot_read(&path))?;
            self.source_bytes += status.len();
            let bytes = text.as_ref().map_or(status.len(), |text| text.len() as u64);
            let content = text.map_or(Content::CopyOf(path), Content::Text);
            self.files.push(PlannedFile { name: name.to_owned(), bytes, content });
            Ok(())
        };
        let (side_files, left_out) = folder.other_files()?;
        side_files.iter().try_for_each(|name| add(name, None))?;
        if let Some((name, old)) = &folder.index {
            add(name.as_ref(), Some(index.replacing(old)?))?;
        }
        // Last, because a folder without it does not look finished.
        if let Some(config) = config {
            add(model::CONFIG.as_ref(), Some(config.to_string()))?;
        }
        self.left_out = left_out;
        Ok(())
    }

    /// The size of all the files.
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    pub fn target(&self, path: &Path, existing: Existing) -> Result<Target> {
        let source = self.source;
        let mut inputs: Vec<_> = source.files().map(|(path, _)| path.to_owned()).collect();
        if source.folder.is_some() {
            let names: Vec<_> = self.files.iter().map(|file| file.name.clone()).collect();
            inputs.extend(names.iter().map(|name| source.path.join(name)));
            inputs.push(source.path.clone());
            Target::folder(path, &names, &inputs, existing, || stale_weights(path, &names))
        } else {
            Target::file(path, &inputs, existing)
        }
    }

    pub fn start(&'a self, target: Target) -> Result<Writer<'a>> {
        let output = Output::create(target)?;
        for (file, planned) in output.files.iter().zip(&self.files) {
            file.reserve(planned.bytes)?;
        }
        Ok(Writer { draft: self, output })
    }
}

/// The files of an earlier output that the new one does not replace, and that a loader would take for
/// its weights. They may go only if mxcast wrote them.
fn stale_weights(path: &Path, names: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let is_stale = |name: &&str| path.join(name).exists() && !names.contains(&name.into());
    let is_ours =
        |old: &Checkpoint| old.find_quantized(|by| matches!(by, Origin::Mxcast(_))).is_some();
    let old = Checkpoint::open(path).ok().filter(is_ours).and_then(|old| old.folder);
    let ours: Vec<_> = old.iter().flat_map(Folder::weight_files).filter(is_stale).collect();
    let mut misleading = model::ENTRY_POINTS.into_iter().filter(is_stale);
    if let Some(name) = misleading.find(|name| !ours.contains(name)) {
        bail!(
            "{} would stay and be loaded with the new files; remove it, or choose another folder",
            path.join(name).display()
        );
    }
    Ok(ours.into_iter().map(PathBuf::from).collect())
}

pub struct Writer<'a> {
    draft: &'a Draft<'a>,
    output: Output,
}

impl Writer<'_> {
    fn write(&self, name: &str, part: usize, runs: Runs, bytes: &[u8]) -> Result<()> {
        let (file, start) = self.draft.places[name][part];
        bytes.chunks(runs.len).enumerate().try_for_each(|(index, run)| {
            self.output.files[file].write_at(start + runs.start + (index * runs.stride) as u64, run)
        })
    }

    pub fn values<T: Value>(&self, name: &str, piece: Piece, values: &[T]) -> Result<()> {
        self.write(name, CODES, piece.values::<T>(), bytemuck::cast_slice(values))
    }

    /// Writes a piece of a tensor that is being quantized to `scheme`.
    pub fn quantized(&self, name: &str, scheme: Scheme, piece: Piece, q: &Quantized) -> Result<()> {
        let scale_bytes = scheme.scale_format().bits() as usize / 8;
        self.write(name, CODES, piece.codes(scheme)?, q.codes())?;
        self.write(name, SCALES, piece.scales(scheme, scale_bytes)?, q.scales())?;
        match q.global_scale_buffer() {
            Some(global) if (piece.first_row, piece.first_col) == (0, 0) => {
                self.write(name, GLOBAL_SCALE, Runs::one(0, 4), global)
            }
            _ => Ok(()),
        }
    }

    /// Copies a chunk of a tensor from the source, and returns its length.
    pub fn copy(&self, name: &str, chunk: Chunk) -> Result<usize> {
        self.write(name, chunk.part, chunk.runs, &self.draft.source.chunk(name, chunk)?)?;
        Ok(chunk.runs.len)
    }

    /// Writes the rest, and makes the checkpoint appear. Until now no shard had a header, so none
    /// could be opened.
    pub fn finish(self) -> Result<()> {
        for (file, planned) in self.output.files.iter().zip(&self.draft.files) {
            match &planned.content {
                Content::Shard(header) => file.write_at(0, header)?,
                Content::Text(text) => file.write_at(0, text.as_bytes())?,
                Content::CopyOf(path) => {
                    let mut from = File::open(path).with_context(|| cannot_read(path))?;
                    file.write(|mut to| io::copy(&mut from, &mut to).map(drop))?;
                }
            }
        }
        self.output.commit()
    }
}
