//! The files of a model other than its weights and its config. All are carried over, but for other
//! copies of the same weights, and what only training uses.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::folder::{PYTORCH_ENDINGS, SAFETENSORS, STEMS};
use super::{CONFIG, Config, Folder, MODELOPT_CONFIG, is_hidden};
use crate::checkpoint::Checkpoint;
use crate::container::Header;
use crate::error::Result;
use crate::store::{Node, Store, read_text};

/// Formats that only ever hold a whole model, exported for another runtime.
const EXPORT_ENDINGS: [&str; 8] =
    [".gguf", ".onnx", ".onnx_data", ".h5", ".msgpack", ".ot", ".tflite", ".mlmodel"];
/// How the names begin of the model's weights in other formats, and of a trainer's state.
const COPY_STEMS: [&str; 8] = [
    "pytorch_model",
    "consolidated",
    "openvino_model",
    "optimizer",
    "scheduler",
    "scaler",
    "rng_state",
    "training_args",
];
const COPY_FOLDERS: [&str; 6] = ["original", "metal", "onnx", "openvino", "coreml", "gguf"];
/// Lists the subfolders that are parts of a sentence-transformers model.
const MODULES: &str = "modules.json";

#[derive(Default)]
pub struct SideFiles {
    pub carried: Vec<PathBuf>,
    pub left_out: Vec<PathBuf>,
    /// The modules that have matrices in carried files beside the model's own, where vLLM finds them.
    pub matrices: Vec<String>,
}

impl SideFiles {
    pub fn of(source: &Checkpoint) -> Result<Self> {
        let Some(folder) = &source.folder else { return Ok(Self::default()) };
        let (store, mut found) = (&*source.store, Self::default());
        let mut entries = store.list(&folder.path)?;
        let parts = match entries.iter().any(|(name, _)| name == MODULES) {
            true => part_folders(store, &folder.path.join(MODULES)),
            false => Vec::new(),
        };
        // Joined to the folder, since an index may write `./name`.
        let rewritten: HashSet<_> =
            folder.weight_files().chain([CONFIG]).map(|name| folder.path.join(name)).collect();
        let is_rewritten = |name: &Path| rewritten.contains(&folder.path.join(name));
        entries.retain(|(name, _)| !is_hidden(name) && !is_rewritten(name));
        for (name, node) in entries {
            let is_part = parts.iter().any(|part| part.starts_with(&name));
            match node {
                Node::File if name == *MODELOPT_CONFIG || found.is_copy(source, &name) => {
                    found.left_out.push(name)
                }
                Node::File => found.carried.push(name),
                Node::Folder | Node::LinkedFolder if node == Node::Folder || is_part => {
                    let mut files = files_under(store, &folder.path, &name, &mut found.left_out)?;
                    files.retain(|file| !is_rewritten(file));
                    let is_copy = !is_part && is_copy_folder(store, folder, &name, &files);
                    if is_copy { &mut found.left_out } else { &mut found.carried }.extend(files);
                }
                _ => found.left_out.push(name),
            }
        }
        found.carried.sort();
        found.left_out.sort();
        Ok(found)
    }

    /// Whether a file at the top of the model is a copy of its weights, or a trainer's. If it holds
    /// other matrices, this notes them.
    fn is_copy(&mut self, source: &Checkpoint, name: &Path) -> bool {
        let text = name.to_string_lossy();
        let is_pickle = PYTORCH_ENDINGS.iter().any(|ending| text.ends_with(ending));
        let is_index = text.contains(".index.") && text.ends_with(".json");
        let stem = text.split(['.', '-']).next().unwrap_or_default();
        let is_other_copy = COPY_STEMS.iter().any(|copy| stem.starts_with(copy));
        if !text.ends_with(SAFETENSORS) {
            return is_export(name)
                || (is_pickle || is_index) && (is_other_copy || STEMS.contains(&stem));
        }
        if is_other_copy {
            return true;
        }
        // One that cannot be read is not known to be a copy.
        let Ok(header) = Header::read(&*source.store, &source.path.join(name)) else {
            return false;
        };
        let is_known = |name: &str| {
            let unsuffixed = |suffix| source.find(name.strip_suffix(suffix)?);
            source
                .find(name)
                .or_else(|| ["_packed", "_scale", "_global_scale"].into_iter().find_map(unsuffixed))
                .is_some()
        };
        let known = header.entries.iter().filter(|entry| is_known(&entry.name)).count();
        let is_copy = known > 0 && 2 * known >= header.entries.len();
        let matrices = header.entries.iter().filter(|entry| !is_copy && entry.shape.len() == 2);
        self.matrices.extend(
            matrices.filter_map(|entry| Some(entry.name.strip_suffix(".weight")?.to_owned())),
        );
        is_copy
    }
}

/// The files that a conversion copies, by their names within the model.
pub fn side_files(source: &Checkpoint) -> Result<Vec<PathBuf>> {
    Ok(SideFiles::of(source)?.carried)
}

fn is_export(file: &Path) -> bool {
    EXPORT_ENDINGS.iter().any(|ending| file.to_string_lossy().ends_with(ending))
}

/// A list that cannot be read names none; it is carried over all the same.
fn part_folders(store: &dyn Store, list: &Path) -> Vec<PathBuf> {
    let text = read_text(store, list, 1).unwrap_or_default();
    let modules: Vec<BTreeMap<String, serde_json::Value>> =
        serde_json::from_str(&text).unwrap_or_default();
    modules.iter().filter_map(|module| Some(module.get("path")?.as_str()?.into())).collect()
}

/// The files in a subfolder, by their names within the model. What is neither file nor folder goes to
/// `left_out`, as do links to folders, which may lead anywhere.
fn files_under(
    store: &dyn Store,
    model: &Path,
    top: &Path,
    left_out: &mut Vec<PathBuf>,
) -> Result<Vec<PathBuf>> {
    let (mut files, mut folders) = (Vec::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        for (name, node) in store.list(&model.join(&folder))? {
            let list = match node {
                _ if is_hidden(&name) => continue,
                Node::File => &mut files,
                Node::Folder => &mut folders,
                _ => &mut *left_out,
            };
            list.push(folder.join(name));
        }
    }
    Ok(files)
}

/// Whether a subfolder holds this model again: in another format, or at another step of its training.
fn is_copy_folder(store: &dyn Store, model: &Folder, name: &Path, files: &[PathBuf]) -> bool {
    let is_native = |file: &PathBuf| {
        PYTORCH_ENDINGS
            .iter()
            .chain([&SAFETENSORS])
            .any(|ending| file.to_string_lossy().ends_with(ending))
    };
    let (has_native, text) = (files.iter().any(is_native), name.to_string_lossy());
    if !has_native {
        return files.iter().any(|file| is_export(file));
    }
    let is_same_model = || {
        let other = Config::read(store, &model.path.join(name).join(CONFIG));
        other.is_ok_and(|other| {
            model.config.as_ref().is_some_and(|config| config.has_same_model(&other))
        })
    };
    COPY_FOLDERS.contains(&&*text)
        || text.strip_prefix("checkpoint-").is_some_and(super::is_number)
        || files.contains(&name.join(CONFIG)) && is_same_model()
}
