//! The index of a sharded model, which says which file holds each tensor. It can list hundreds of
//! thousands, so it is never held as a tree.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use crate::Result;
use crate::error::{Context, ensure};
use crate::json::{for_each_member, parse};
use crate::read::store::{Store, read_text};

const MOST_MEGABYTES: u64 = 128;
const TOTAL_SIZE: &str = "total_size";

/// What a converted model's index takes over from the old one.
#[derive(Clone)]
pub struct IndexHead {
    pub name: String,
    metadata: Map<String, Value>,
}

pub struct Index {
    pub head: IndexHead,
    pub shards: Vec<String>,
    folder: PathBuf,
    /// As it was written.
    weight_map: String,
}

impl Index {
    pub fn read(store: &dyn Store, folder: &Path, name: &str) -> Result<Self> {
        let parse_text = |text: String| {
            let (mut metadata, mut weight_map) = (None, "{}");
            for_each_member("it", &text, |key, value| {
                match key.as_str() {
                    "metadata" => metadata = parse("its metadata", value)?,
                    "weight_map" => weight_map = value,
                    _ => {}
                }
                Ok(())
            })?;
            let mut shards = BTreeSet::new();
            for_each_entry(weight_map, |_, shard| {
                ensure!(
                    stays_inside(&shard),
                    Malformed,
                    "its shard `{shard}` is outside the folder"
                );
                shards.insert(shard);
                Ok(())
            })?;
            ensure!(!shards.is_empty(), Malformed, "it lists no tensor");
            Ok(Self {
                head: IndexHead { name: name.to_owned(), metadata: metadata.unwrap_or_default() },
                shards: shards.into_iter().collect(),
                folder: folder.to_owned(),
                weight_map: weight_map.to_owned(),
            })
        };
        let path = folder.join(name);
        read_text(store, &path, MOST_MEGABYTES).and_then(parse_text).reading(&path)
    }

    /// Fails if the index lists a tensor that no shard has.
    pub fn check(&self, is_stored: impl Fn(&str) -> bool) -> Result<()> {
        for_each_entry(&self.weight_map, |tensor, shard| {
            ensure!(
                is_stored(&tensor),
                Malformed,
                "tensor {tensor} is missing from {}, though {} lists it",
                self.folder.join(shard).display(),
                self.head.name
            );
            Ok(())
        })
    }
}

fn for_each_entry(
    weight_map: &str,
    mut visit: impl FnMut(String, String) -> Result<()>,
) -> Result<()> {
    for_each_member("its weight_map", weight_map, |tensor, shard| {
        let shard = parse(format_args!("the shard of tensor {tensor}"), shard)?;
        visit(tensor, shard)
    })
}

impl IndexHead {
    /// Writes the index of these tensors and their shards.
    pub fn write<'a>(
        &self,
        mut out: impl Write,
        total_bytes: u64,
        weight_map: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    ) -> io::Result<()> {
        #[derive(Serialize)]
        #[serde(bound = "Entries: Iterator<Item = (Name, Name)> + Clone, Name: Serialize")]
        struct Whole<'a, Name, Entries: Iterator<Item = (Name, Name)>> {
            metadata: &'a Map<String, Value>,
            #[serde(serialize_with = "as_map")]
            weight_map: Entries,
        }
        fn as_map<Name: Serialize, S: Serializer>(
            entries: &(impl Iterator<Item = (Name, Name)> + Clone),
            serializer: S,
        ) -> Result<S::Ok, S::Error> {
            serializer.collect_map(entries.clone())
        }
        let mut metadata = self.metadata.clone();
        metadata.insert(TOTAL_SIZE.to_owned(), total_bytes.into());
        serde_json::to_writer_pretty(&mut out, &Whole { metadata: &metadata, weight_map })?;
        writeln!(out)
    }
}

/// Whether a relative path stays in its folder, going by its text. Links may lead anywhere, as those
/// of the Hugging Face cache do.
pub fn stays_inside(path: &str) -> bool {
    let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    Path::new(path).file_name().is_some() && Path::new(path).components().all(is_inside)
}
