//! Model folders as Hugging Face lays them out, and what loaders expect of them.

mod config;
mod folder;
#[cfg(feature = "hub")]
mod hub;
mod index;
mod layers;
mod quantization_config;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

pub use self::config::Config;
pub use self::folder::Folder;
pub use self::index::Index;
pub use self::layers::{Kept, Layers, fused_group};
pub use self::quantization_config::{
    Description, Granularity, check_decodable, declared_granularities, is_activation_scale,
};
use crate::report::cannot_read;

pub const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const MODELOPT_CONFIG: &str = "hf_quant_config.json";
/// The files other than the config that tell a loader what a folder's weights are.
pub const ENTRY_POINTS: [&str; 3] = [WEIGHTS, INDEX, MODELOPT_CONFIG];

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

/// The path that a name stands for: itself, or if it is a model's id on the Hub, its folder in the cache.
pub fn locate(name: &Path) -> Result<PathBuf> {
    let with_revision = PathBuf::from(format!("{}@main", name.display()));
    match hub_id(name) {
        #[cfg(feature = "hub")]
        Some((id, revision)) => hub::fetch(id, revision),
        #[cfg(not(feature = "hub"))]
        Some((id, _)) => bail!("there is no {id} here, and this mxcast was built without `hub`"),
        None if name.symlink_metadata().is_err() && hub_id(&with_revision).is_some() => bail!(
            "{}: No such file or directory; for the model on the Hub, write {}",
            cannot_read(name),
            with_revision.display()
        ),
        None => Ok(name.to_owned()),
    }
}

/// A text file's content, without the byte order mark and carriage returns that editors may add.
fn read_text(path: &Path) -> Result<String> {
    anyhow::ensure!(std::fs::metadata(path)?.is_file(), "it is not a regular file");
    let text = std::fs::read_to_string(path)?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}
