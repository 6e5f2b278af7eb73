//! The index of a sharded model, which says which file holds each tensor.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use crate::report::cannot_read;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const TOTAL_SIZE: &str = "total_size";

#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    #[serde(default)]
    metadata: Map<String, Value>,
    pub(super) weight_map: BTreeMap<String, String>,
}

impl Index {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let parse = |text: String| {
            let index: Self = serde_json::from_str(&text).context("it is malformed")?;
            ensure!(!index.weight_map.is_empty(), "it lists no tensor");
            for shard in index.weight_map.values() {
                ensure!(stays_inside(shard), "its shard `{shard}` is outside the folder");
            }
            Ok(index)
        };
        super::read_text(path).and_then(parse).with_context(|| cannot_read(path))
    }

    pub(super) fn shards(&self) -> Vec<String> {
        self.weight_map.values().collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    pub fn add(&mut self, tensor: String, shard: &str, bytes: u64) {
        let total = self.metadata.entry(TOTAL_SIZE).or_insert(0.into());
        *total = total.as_u64().unwrap_or(0).saturating_add(bytes).into();
        self.weight_map.insert(tensor, shard.to_owned());
    }

    /// The text of this index, with whatever else the old one's metadata had.
    pub fn replacing(mut self, old: &Self) -> Result<String> {
        for (key, value) in &old.metadata {
            self.metadata.entry(key).or_insert_with(|| value.clone());
        }
        Ok(serde_json::to_string_pretty(&self)? + "\n")
    }
}

/// Whether a relative path stays in its folder, going by its text. Links may lead anywhere, as those
/// of the Hugging Face cache do.
pub(super) fn stays_inside(path: &str) -> bool {
    let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    Path::new(path).file_name().is_some() && Path::new(path).components().all(is_inside)
}
