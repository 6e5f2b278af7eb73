//! A checkpoint whose tensors are in memory. They are read as if they lay one after another in a file.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use bytes::Bytes;

use super::Checkpoint;
use super::convention::{Declared, Located, Part, Shard};
use super::store::{Node, Store};
use crate::error::{ensure, error};
use crate::{Dtype, Result};

/// What messages call it.
const NAME: &str = "the model";

/// Runs of bytes, by where each starts. A tensor's need be here only while it is read.
#[derive(Default)]
pub struct InMemory(RwLock<BTreeMap<u64, Bytes>>);

impl InMemory {
    /// Gives a part its bytes, as runs that follow one another.
    pub fn fill(&self, name: &str, part: Part, runs: Vec<Bytes>) -> Result<()> {
        let (needed, given) = (part.bytes, runs.iter().map(Bytes::len).sum::<usize>());
        ensure!(given as u64 == needed, InvalidRequest, "{name} needs {needed} bytes, not {given}");
        let (mut all, mut start) =
            (self.0.write().unwrap_or_else(PoisonError::into_inner), part.start);
        for run in runs.into_iter().filter(|run| !run.is_empty()) {
            let end = start + run.len() as u64;
            all.insert(std::mem::replace(&mut start, end), run);
        }
        Ok(())
    }

    pub fn clear(&self) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

impl Store for InMemory {
    fn list(&self, _: &Path) -> Result<Vec<(PathBuf, Node)>> {
        Err(io::Error::from(io::ErrorKind::NotADirectory).into())
    }

    fn size(&self, _: &Path) -> Result<u64> {
        Err(io::Error::from(io::ErrorKind::NotFound).into())
    }

    fn read(&self, _: &Path, mut offset: u64, mut bytes: &mut [u8]) -> Result<()> {
        let all = self.0.read().unwrap_or_else(PoisonError::into_inner);
        while !bytes.is_empty() {
            let found = all
                .range(..=offset)
                .next_back()
                .and_then(|(start, run)| run.get((offset - start) as usize..));
            let rest = found
                .filter(|rest| !rest.is_empty())
                .ok_or_else(|| error!(Truncated, "its values were not given"))?;
            let (front, back) = bytes.split_at_mut(rest.len().min(bytes.len()));
            front.copy_from_slice(&rest[..front.len()]);
            (offset, bytes) = (offset + front.len() as u64, back);
        }
        Ok(())
    }
}

/// Gathers the tensors of a checkpoint in memory.
#[derive(Default)]
pub struct Assembly {
    pub store: Arc<InMemory>,
    pub tensors: Vec<Located>,
    end: u64,
}

impl Assembly {
    /// A place for a stored tensor, which is yet to be filled.
    pub fn place(&mut self, dtype: Dtype, bytes: u64) -> Part {
        self.end += bytes;
        Part { shard: 0, dtype, start: self.end - bytes, bytes }
    }

    pub fn finish(mut self, metadata: BTreeMap<String, String>) -> Checkpoint {
        self.tensors.sort_by(|a, b| a.name.cmp(&b.name));
        Checkpoint {
            path: NAME.into(),
            store: self.store,
            folder: None,
            gguf: None,
            declared: Declared::of(None),
            shards: vec![Shard { path: NAME.into(), bytes: self.end, metadata }],
            tensors: self.tensors,
            unknown: None,
        }
    }
}
