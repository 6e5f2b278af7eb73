//! Which of a folder's files are the weights, and which go along with them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{CONFIG, Config, INDEX, Index, MODELOPT_CONFIG, WEIGHTS};
use crate::checkpoint::{GGUF, PYTORCH};
use crate::report::{cannot_read, warn};

const INDEX_ENDING: &str = ".safetensors.index.json";
const PYTORCH_ENDINGS: [&str; 4] = [".bin", ".pt", ".pth", ".ckpt"];
const OTHER_WEIGHT_ENDINGS: [&str; 10] = [
    ".safetensors",
    ".index.json",
    ".gguf",
    ".onnx",
    ".onnx_data",
    ".h5",
    ".msgpack",
    ".ot",
    ".tflite",
    ".mlmodel",
];

pub struct Folder {
    pub path: PathBuf,
    pub config: Option<Config>,
    /// With its file's name.
    pub index: Option<(String, Index)>,
    pub shards: Vec<String>,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let names = entries(path)?;
        let names: Vec<_> = names.iter().filter_map(|name| name.to_str()).collect();
        let (index, shards) = find_weights(&names, |name| Ok(path.join(name)), path)?;
        if let Some((index, _)) = &index
            && let Some(shard) = shards.iter().map(|name| path.join(name)).find(|at| !at.exists())
        {
            bail!("the shard {} is missing, though {index} lists it", shard.display());
        }
        let config = names.contains(&CONFIG).then(|| Config::read(&path.join(CONFIG)));
        Ok(Self { path: path.to_owned(), config: config.transpose()?, index, shards })
    }

    /// Fails if the index lists a tensor that no shard has.
    pub fn check_index(&self, is_stored: impl Fn(&str) -> bool) -> Result<()> {
        let Some((name, index)) = &self.index else { return Ok(()) };
        match index.weight_map.iter().find(|(tensor, _)| !is_stored(tensor)) {
            Some((tensor, shard)) => bail!(
                "tensor {tensor} is missing from {}, though {name} lists it",
                self.path.join(shard).display()
            ),
            None => Ok(()),
        }
    }

    /// The shards and their index.
    pub fn weight_files(&self) -> impl Iterator<Item = &str> {
        self.shards.iter().chain(self.index.as_ref().map(|(name, _)| name)).map(String::as_str)
    }

    /// The side files that a converted model takes along, and the files that it does not.
    pub fn other_files(&self) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
        let (mut files, mut left_out, mut folders) = (Vec::new(), Vec::new(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            for name in entries(&self.path.join(&folder))? {
                let (name, path) = (folder.join(&name), self.path.join(&folder).join(name));
                if path.is_dir() && !path.is_symlink() {
                    folders.push(name);
                } else if path.exists() && !path.is_file() {
                    left_out.push(name);
                } else {
                    files.push(name);
                }
            }
        }
        let (mut side_files, others) = split_side_files(files);
        left_out.extend(others);
        let is_rewritten = |name: &PathBuf| {
            name == CONFIG
                || self.weight_files().any(|file| self.path.join(file) == self.path.join(name))
        };
        left_out.extend(side_files.extract_if(.., |name| name == MODELOPT_CONFIG));
        for names in [&mut side_files, &mut left_out] {
            names.retain(|name| !is_rewritten(name));
            names.sort();
        }
        Ok((side_files, left_out))
    }
}

/// The names in a folder, but for hidden ones.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let read = || fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().into())).collect();
    let mut names: Vec<PathBuf> = std::io::Result::with_context(read(), || cannot_read(folder))?;
    names.retain(|name| !is_hidden(name));
    names.sort();
    Ok(names)
}

pub(super) fn is_hidden(path: &Path) -> bool {
    path.iter().any(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// The index, if there is one, and the shards, given the names at the top of a model. `fetch` gives the
/// path of a file.
#[expect(clippy::type_complexity)]
pub(super) fn find_weights(
    names: &[&str],
    fetch: impl Fn(&str) -> Result<PathBuf>,
    model: &Path,
) -> Result<(Option<(String, Index)>, Vec<String>)> {
    let ending_in = |ending: &str| -> Vec<&str> {
        names.iter().copied().filter(|name| name.ends_with(ending)).collect()
    };
    let has_weights = names.contains(&WEIGHTS);
    let index = match ending_in(INDEX_ENDING)[..] {
        _ if names.contains(&INDEX) => Some(INDEX),
        [only] if !has_weights => Some(only),
        _ => None,
    };
    if let Some(name) = index {
        let index = Index::read(&fetch(name)?)?;
        let shards = index.shards();
        if !has_weights || shards.iter().any(|shard| Path::new(shard).ends_with(WEIGHTS)) {
            return Ok((Some((name.to_owned(), index)), shards));
        }
        warn(format_args!("{name} does not list {WEIGHTS}; reading that alone, as loaders do"));
    }
    let shard = match ending_in(".safetensors")[..] {
        _ if has_weights => WEIGHTS,
        [only] if !only.contains("-of-") => only,
        [] => {
            let pickles = PYTORCH_ENDINGS.iter().flat_map(|ending| ending_in(ending));
            let gguf = ending_in(".gguf").into_iter().map(|name| (name, GGUF));
            if let Some((name, what)) = pickles.map(|name| (name, PYTORCH)).chain(gguf).next() {
                bail!("{} has no safetensors file, and {name} is {what}", model.display());
            }
            bail!("{} has no safetensors file", model.display());
        }
        [first, ..] => {
            bail!("{} has shards, such as {first}, but {INDEX} is missing", model.display())
        }
    };
    Ok((None, vec![shard.to_owned()]))
}

/// Parts the side files from weights in any format, and from subfolders that hold such, which are
/// other models.
pub(super) fn split_side_files(files: Vec<PathBuf>) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let is_weights = |path: &Path| {
        let mut endings = PYTORCH_ENDINGS.iter().chain(&OTHER_WEIGHT_ENDINGS);
        endings.any(|ending| path.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes()))
    };
    let top = |path: &Path| path.iter().next().map(OsStr::to_owned);
    let with_weights: BTreeSet<_> =
        files.iter().filter(|path| is_weights(path)).map(|path| top(path)).collect();
    files.into_iter().partition(|path| !with_weights.contains(&top(path)))
}
