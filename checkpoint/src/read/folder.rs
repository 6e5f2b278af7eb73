//! Which of a folder's files are the weights.

use std::io;
use std::path::{Path, PathBuf};

use super::{Config, Index, IndexHead};
use crate::error::{Context, ErrorKind, Result, bail, ensure};
use crate::observer::{Observer, warning};
use crate::output::UNFINISHED;
use crate::prose::list;
use crate::read::container::{GGUF, PYTORCH};
use crate::read::store::{Node, Store, read_text};

pub const CONFIG: &str = "config.json";
const MODELOPT_CONFIG: &str = "hf_quant_config.json";
/// The files other than the config that tell a loader what a folder's weights are.
pub const ENTRY_POINTS: [&str; 5] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.safetensors.index.json",
    MODELOPT_CONFIG,
];
const MOST_CONFIG_MEGABYTES: u64 = 64;
pub const SAFETENSORS: &str = ".safetensors";
const INDEX_ENDING: &str = ".safetensors.index.json";
pub const PYTORCH_ENDINGS: [&str; 4] = [".bin", ".pt", ".pth", ".ckpt"];
/// What transformers and diffusers call a model's weights.
const STEMS: [&str; 2] = ["model", "diffusion_pytorch_model"];
/// Marks a diffusers pipeline, which has a model in each of several subfolders.
const PIPELINE: &str = "model_index.json";

pub struct Folder {
    pub path: PathBuf,
    pub config: Option<Config>,
    pub index: Option<IndexHead>,
    pub shards: Vec<String>,
    pub has_modelopt_config: bool,
}

impl Folder {
    /// Opens a model's folder, and returns the whole index, which is too large to keep, for checking the
    /// shards against.
    pub fn open(
        store: &dyn Store,
        path: &Path,
        observer: &dyn Observer,
    ) -> Result<(Self, Option<Index>)> {
        let entries = store.list(path)?;
        check_finished(path, &entries)?;
        let mut names: Vec<_> = entries.iter().filter_map(|(name, _)| name.to_str()).collect();
        names.retain(|name| !is_hidden(name.as_ref()));
        names.sort_unstable();
        if names.contains(&PIPELINE) && !names.contains(&CONFIG) {
            refuse_pipeline(store, path, &entries)?;
        }
        let is_read_here = |name: &&&str| **name == CONFIG || name.contains(".safetensors.index.");
        let check_within = |name: &str| store.check_within(path, name.as_ref());
        names.iter().filter(is_read_here).try_for_each(|name| check_within(name))?;
        let (index, shards) = find_weights(store, path, &names, observer)?;
        shards.iter().try_for_each(|name| check_within(name))?;
        if let Some(index) = &index {
            for shard in shards.iter().map(|name| path.join(name)) {
                let is_missing = store
                    .size(&shard)
                    .is_err_and(|error| error.kind() == ErrorKind::Io(io::ErrorKind::NotFound));
                ensure!(
                    !is_missing,
                    Truncated,
                    "the shard {} is missing, though {} lists it",
                    shard.display(),
                    index.head.name
                );
            }
        }
        let config = names.contains(&CONFIG).then(|| read_config(store, &path.join(CONFIG)));
        let folder = Self {
            path: path.to_owned(),
            config: config.transpose()?,
            index: index.as_ref().map(|index| index.head.clone()),
            shards,
            has_modelopt_config: names.contains(&MODELOPT_CONFIG),
        };
        Ok((folder, index))
    }

    /// A folder on a disk, whose weights are known to be these.
    pub fn of_shards(store: &dyn Store, path: &Path, shards: Vec<String>) -> Result<Self> {
        check_finished(path, &store.list(path)?)?;
        let config = Some(path.join(CONFIG)).filter(|file| file.exists());
        Ok(Self {
            path: path.to_owned(),
            config: config.map(|file| read_config(store, &file)).transpose()?,
            index: None,
            shards,
            has_modelopt_config: path.join(MODELOPT_CONFIG).exists(),
        })
    }

    /// The shards and their index.
    pub fn weight_files(&self) -> impl Iterator<Item = &str> {
        self.shards.iter().chain(self.index.as_ref().map(|index| &index.name)).map(String::as_str)
    }
}

fn check_finished(path: &Path, entries: &[(PathBuf, Node)]) -> Result<()> {
    ensure!(
        entries.iter().all(|(name, _)| name != UNFINISHED),
        Unfinished,
        "{} is half of one model and half of another, because writing it was cut off; \
         write it again",
        path.display()
    );
    Ok(())
}

pub fn is_hidden(path: &Path) -> bool {
    path.iter().any(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// Fails, naming the pipeline's models, if it has any.
fn refuse_pipeline(store: &dyn Store, path: &Path, entries: &[(PathBuf, Node)]) -> Result<()> {
    let mut models = Vec::new();
    for (name, node) in entries {
        if matches!(node, Node::Folder | Node::LinkedFolder) {
            let files = store.list(&path.join(name))?;
            if files.iter().any(|(file, _)| file.to_string_lossy().ends_with(SAFETENSORS)) {
                models.push(path.join(name).display().to_string());
            }
        }
    }
    models.sort();
    ensure!(
        models.is_empty(),
        InvalidRequest,
        "{} is a diffusers pipeline of several models; name one of them: {}",
        path.display(),
        list(&models)
    );
    Ok(())
}

/// The index, if there is one, and the shards, given the names at the top of a model.
fn find_weights(
    store: &dyn Store,
    model: &Path,
    names: &[&str],
    observer: &dyn Observer,
) -> Result<(Option<Index>, Vec<String>)> {
    let ending_in = |ending: &str| -> Vec<&str> {
        names.iter().copied().filter(|name| name.ends_with(ending)).collect()
    };
    let standard = |ending: &str| {
        names.iter().copied().find(|name| name.strip_suffix(ending).is_some_and(is_stem))
    };
    let single = standard(SAFETENSORS);
    // A variant's index is `model.safetensors.index.fp16.json`.
    let is_index = |name: &&str| name.contains(".safetensors.index.") && name.ends_with(".json");
    let index = match names.iter().copied().filter(is_index).collect::<Vec<_>>()[..] {
        _ if standard(INDEX_ENDING).is_some() => standard(INDEX_ENDING),
        [only] if single.is_none() => Some(only),
        _ => None,
    };
    if let Some(name) = index {
        let mut index = Index::read(store, model, name)?;
        let shards = std::mem::take(&mut index.shards);
        match single.filter(|file| !shards.iter().any(|shard| Path::new(shard).ends_with(file))) {
            None => return Ok((Some(index), shards)),
            Some(file) => warning!(
                observer,
                Ambiguous,
                "{name} does not list {file}; reading that alone, as loaders do"
            ),
        }
    }
    let model = model.display();
    let shard = match (single, &ending_in(SAFETENSORS)[..]) {
        (Some(single), _) => single,
        (_, [only]) if !only.contains("-of-") => only,
        (_, []) => {
            let pickles = PYTORCH_ENDINGS.iter().flat_map(|ending| ending_in(ending));
            let gguf = ending_in(".gguf").into_iter().map(|name| (name, GGUF));
            if let Some((name, what)) = pickles.map(|name| (name, PYTORCH)).chain(gguf).next() {
                bail!(OtherFormat, "{model} has no safetensors file, and {name} is {what}");
            }
            bail!(OtherFormat, "{model} has no safetensors file");
        }
        (_, files) => match files.iter().find(|name| name.contains("-of-")) {
            Some(shard) => bail!(
                Truncated,
                "{model} has shards, such as {shard}, but model{INDEX_ENDING} is missing"
            ),
            None => bail!(
                InvalidRequest,
                "{model} has {}, and no model{INDEX_ENDING} to make them one model; name one",
                list(files)
            ),
        },
    };
    Ok((None, vec![shard.to_owned()]))
}

fn is_stem(text: &str) -> bool {
    STEMS.contains(&text)
}

pub fn read_config(store: &dyn Store, path: &Path) -> Result<Config> {
    read_text(store, path, MOST_CONFIG_MEGABYTES)
        .and_then(|text| Config::parse(&text))
        .reading(path)
}
