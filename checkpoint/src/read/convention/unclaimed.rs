//! The stored tensors that no quantized tensor has claimed as its parts.

use super::{Located, Part, Shard};
use crate::Result;
use crate::error::bail;
use crate::form::Form;
use crate::read::container::Entry;

pub struct Stored {
    pub entry: Entry,
    pub shard: usize,
}

impl Stored {
    pub fn part(&self) -> Part {
        let Entry { dtype, start, bytes, .. } = self.entry;
        Part { shard: self.shard, dtype, start, bytes }
    }
}

pub struct Unclaimed {
    /// All of them, in the order of their names.
    stored: Vec<Stored>,
    is_claimed: Vec<bool>,
}

impl Unclaimed {
    /// Takes each shard's entries.
    pub fn new(entries: Vec<Vec<Entry>>, shards: &[Shard]) -> Result<Self> {
        let mut stored = Vec::with_capacity(entries.iter().map(Vec::len).sum());
        for (shard, entries) in entries.into_iter().enumerate() {
            stored.extend(entries.into_iter().map(|entry| Stored { entry, shard }));
        }
        stored.sort_unstable_by(|a, b| (&a.entry.name, a.shard).cmp(&(&b.entry.name, b.shard)));
        if let Some([a, b]) = stored.array_windows().find(|[a, b]| a.entry.name == b.entry.name) {
            let [first, second] = [a, b].map(|stored| shards[stored.shard].path.display());
            let name = &a.entry.name;
            bail!(
                Malformed,
                "cannot read {second}: tensor {name} is there twice: {first} already has one"
            );
        }
        Ok(Self { is_claimed: vec![false; stored.len()], stored })
    }

    fn find(&self, name: &str) -> Option<usize> {
        let found = self.stored.binary_search_by(|stored| (*stored.entry.name).cmp(name));
        found.ok().filter(|&index| !self.is_claimed[index])
    }

    pub fn get(&self, name: &str) -> Option<&Stored> {
        self.find(name).map(|index| &self.stored[index])
    }

    pub fn claim(&mut self, name: &str) -> Option<&Stored> {
        let index = self.find(name)?;
        self.is_claimed[index] = true;
        Some(&self.stored[index])
    }

    /// In the order of their names.
    pub fn starting_with<'a>(&'a self, start: &'a str) -> impl Iterator<Item = &'a Stored> {
        let first = self.stored.partition_point(|stored| *stored.entry.name < *start);
        let rest = self.stored[first..].iter().zip(&self.is_claimed[first..]);
        rest.take_while(move |(stored, _)| stored.entry.name.starts_with(start))
            .filter_map(|(stored, is_claimed)| (!is_claimed).then_some(stored))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Stored> {
        self.starting_with("")
    }

    pub fn into_plain(self) -> impl Iterator<Item = Located> {
        let all = self.stored.into_iter().zip(self.is_claimed);
        all.filter(|(_, is_claimed)| !is_claimed).map(|(stored, _)| Located {
            parts: [stored.part()].into(),
            form: Form::Plain(stored.entry.dtype),
            name: stored.entry.name,
            shape: stored.entry.shape,
        })
    }
}
