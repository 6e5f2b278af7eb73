//! Opening a GGUF file, or all the parts of one that is split.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Checkpoint;
use crate::Result;
use crate::error::{Context, ensure, error};
use crate::read::container::gguf::{Header, Metadata};
use crate::read::convention::{Declared, Recognized, Shard, Unclaimed, ggml};
use crate::read::store::Store;

// The keys of each part of a split file. The first counts from zero.
const PART: &str = "split.no";
const PARTS: &str = "split.count";
const TENSORS: &str = "split.tensors.count";

impl Checkpoint {
    pub(super) fn open_gguf(store: Arc<dyn Store>, path: &Path) -> Result<Self> {
        let named = Header::read(&*store, path).reading(path)?;
        let headers = match named.metadata.number(PARTS) {
            None | Some(0 | 1) => vec![(path.to_owned(), named)],
            Some(count) => read_parts(&*store, path, &named.metadata, count)?,
        };
        let (mut shards, mut entries, mut metadata) = (Vec::new(), Vec::new(), None);
        for (path, header) in headers {
            let bytes = store.size(&path).reading(&path)?;
            shards.push(Shard { path, bytes, metadata: Default::default() });
            entries.push(header.entries);
            // Only the first part has the model's.
            metadata.get_or_insert(header.metadata);
        }
        let mut metadata = metadata.expect("a file has at least one part");
        // What is written from it is one file.
        [PART, PARTS, TENSORS].into_iter().for_each(|key| metadata.remove(key));
        let Recognized { tensors, unknown } =
            ggml::recognize(&metadata, &shards, Unclaimed::new(entries, &shards)?)?;
        let (path, gguf, declared) = (path.to_owned(), Some(metadata), Declared::of(None));
        let checkpoint =
            Self { path, store, folder: None, gguf, declared, shards, tensors, unknown };
        checkpoint.check_unchanged().map(|()| checkpoint)
    }
}

/// All the parts, given any one. They are called `NAME-00001-of-00003.gguf`, and so on.
fn read_parts(
    store: &dyn Store,
    named: &Path,
    metadata: &Metadata,
    count: u64,
) -> Result<Vec<(PathBuf, Header)>> {
    let ending = |part: u64| format!("-{:05}-of-{count:05}.gguf", part + 1);
    let (shown, own_ending) = (named.display(), ending(metadata.number(PART).unwrap_or(0)));
    let stem = named.file_name().and_then(|name| name.to_str()?.strip_suffix(&own_ending));
    let stem = stem.ok_or_else(|| {
        error!(
            Malformed,
            "{shown} is one of {count} parts, and the others cannot be found unless its name ends in {own_ending}"
        )
    })?;

    let mut parts = Vec::new();
    for part in 0..count {
        let path = named.with_file_name(format!("{stem}{}", ending(part)));
        let header = Header::read(store, &path)
            .context(|| format!("cannot read {}, a part of {shown}", path.display()))?;
        ensure!(
            [PART, PARTS].map(|key| header.metadata.number(key)) == [Some(part), Some(count)],
            Malformed,
            "{} does not say that it is part {} of {count}",
            path.display(),
            part + 1
        );
        parts.push((path, header));
    }
    let found = parts.iter().map(|(_, header)| header.entries.len() as u64).sum::<u64>();
    let stated = parts[0].1.metadata.number(TENSORS).unwrap_or(found);
    ensure!(
        stated == found,
        Malformed,
        "the parts of {shown} have {found} tensors, but the first says {stated}: they may be of two models"
    );
    Ok(parts)
}
