//! Which stored tensors make up each of the user's. mxcast's own are listed in a record; other tools'
//! are known by their names, types and shapes. docs/files.md describes both.

mod comfyui;
mod declared;
pub mod ggml;
mod namings;
pub mod record;
mod signs;
mod unclaimed;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use self::declared::Declared;
pub use self::signs::{Leftover, leftover};
pub use self::unclaimed::Unclaimed;
use crate::error::{Context, bail};
use crate::form::Form;
use crate::read::store::Store;
use crate::{Dtype, Result};

/// Keys of a header's metadata in which other tools describe their quantized tensors.
pub const FOREIGN_METADATA: [&str; 2] = [comfyui::METADATA_KEY, MODELOPT_METADATA_KEY];
const MODELOPT_METADATA_KEY: &str = "quantization_config";

/// One file of a checkpoint.
pub struct Shard {
    pub path: PathBuf,
    pub bytes: u64,
    /// The header's metadata. Recognizing the tensors takes mxcast's record out of it.
    pub metadata: BTreeMap<String, String>,
}

/// Where a stored tensor is.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub shard: usize,
    pub dtype: Dtype,
    pub start: u64,
    pub bytes: u64,
}

/// A tensor as a user thinks of it, and where its bytes are.
#[derive(Debug)]
pub struct Located {
    pub name: Box<str>,
    pub shape: Box<[usize]>,
    pub form: Form,
    /// The plain tensor, or each unit's codes, scales and global scale; but see [`ggml`].
    pub parts: Box<[Part]>,
}

pub struct Recognized {
    /// In the order of their names.
    pub tensors: Vec<Located>,
    /// Why no value can be trusted, if there is a sign of a convention that mxcast does not know.
    pub unknown: Option<String>,
}

pub fn recognize(
    store: &dyn Store,
    shards: &mut [Shard],
    mut unclaimed: Unclaimed,
    declared: &Declared,
) -> Result<Recognized> {
    let (mut tensors, mut last_record) = (Vec::new(), String::new());
    for Shard { path, metadata, .. } in shards.iter_mut() {
        record::claim(metadata, &mut last_record, &mut unclaimed, &mut tensors).reading(path)?;
    }
    let recorded = tensors.len();

    let markers = comfyui::Markers::read(store, shards, &unclaimed)?;
    let unknown = declared.unknown.clone().or_else(|| markers.unknown.clone()).or_else(|| {
        let clues = namings::Clues { declared, markers: &markers, shards };
        let misfit = namings::claim(&clues, &mut unclaimed, &mut tensors);
        // The most telling explanation first.
        signs::of_a_tool(&unclaimed, declared, shards)
            .or(misfit)
            .or_else(|| signs::of_any_kind(&unclaimed, &tensors[recorded..], declared, shards))
    });

    tensors.extend(unclaimed.into_plain());
    tensors.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    if let Some([twice, _]) = tensors.array_windows().find(|[a, b]| a.name == b.name) {
        let (name, path) = (&twice.name, shards[twice.parts[0].shard].path.display());
        bail!(Malformed, "cannot read {path}: tensor {name} is there both plain and quantized");
    }
    Ok(Recognized { tensors, unknown })
}

/// The start of every message about a tensor that mxcast cannot decode.
fn undecodable(name: &str, shard: &Shard) -> String {
    format!(
        "tensor {name} of {} is quantized in a way that mxcast cannot decode, or a part of it is missing",
        shard.path.display()
    )
}

impl Located {
    /// The bytes that all its parts take.
    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.bytes).sum()
    }

    /// Its shard and its offset there, by which tensors sort into the order of the files.
    pub fn place(&self) -> (usize, u64) {
        (self.parts[0].shard, self.parts[0].start)
    }

    /// The share of those bytes that some of its elements take, for reporting progress.
    pub fn bytes_of_elements(&self, some: usize) -> u64 {
        (some as f64 / crate::form::elements(&self.shape) as f64 * self.bytes() as f64) as u64
    }
}
