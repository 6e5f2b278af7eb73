//! The files of a model other than its weights and its config. A model's folder is often a trainer's
//! too, with its data and logs, so a file is carried over only if something is known to need it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::folder::{PYTORCH_ENDINGS, SAFETENSORS, read_config};
use super::side_names::{self, LISTS_OF_PARTS, READ_FOLDERS, TOKENIZER_CONFIG, is_named_in};
use super::{CONFIG, Folder, is_hidden};
use crate::error::Result;
use crate::read::Checkpoint;
use crate::read::container::Header;
use crate::read::store::{Node, read_text};

/// Subfolders that hold the model again, for another runtime.
const COPY_FOLDERS: [&str; 6] = ["original", "metal", "onnx", "openvino", "coreml", "gguf"];
/// How the names begin of safetensors files that hold the model in another layout, or a trainer's state.
const COPY_STEMS: [&str; 3] = ["consolidated", "optimizer", "pytorch_model"];
/// Of a file that may name others.
const MOST_MEGABYTES: u64 = 64;

/// Names are those within the model.
#[derive(Default)]
pub struct SideFiles {
    pub carried: Vec<PathBuf>,
    /// A subfolder of which nothing is carried stands for all its files, and ends in a slash.
    pub left_out: Vec<PathBuf>,
    /// The modules that have matrices in carried files beside the model's own, where vLLM finds them.
    pub matrices: Vec<String>,
}

impl SideFiles {
    pub fn of(source: &Checkpoint) -> Result<Self> {
        let Some(folder) = &source.folder else { return Ok(Self::default()) };
        // Joined to the folder, since an index may write `./name`.
        let rewritten = folder.weight_files().chain([CONFIG]).map(|name| folder.path.join(name));
        let mut search =
            Search { source, folder, rewritten: rewritten.collect(), found: Self::default() };
        search.sort_folder(Path::new(""))?;
        let mut found = search.found;
        found.carried.sort();
        found.left_out.sort();
        Ok(found)
    }
}

struct Search<'a> {
    source: &'a Checkpoint,
    folder: &'a Folder,
    rewritten: HashSet<PathBuf>,
    found: SideFiles,
}

impl Search<'_> {
    /// Sorts the entries of the model's folder, or of one of its parts.
    fn sort_folder(&mut self, part: &Path) -> Result<()> {
        let (store, model) = (&*self.source.store, &self.folder.path);
        let (mut wanted, mut others) = (Vec::new(), Vec::new());
        for (leaf, node) in store.list(&model.join(part))? {
            let name = part.join(&leaf);
            if !is_hidden(&leaf) && !self.rewritten.contains(&model.join(&name)) {
                let is_wanted = self.is_wanted(&name, node);
                if is_wanted { &mut wanted } else { &mut others }.push((name, node));
            }
        }
        // Remote code is named by a config, and may name more.
        let mut readers: Vec<_> = wanted.iter().map(|(name, _)| name.clone()).collect();
        readers.push(part.join(CONFIG));
        while let Some(reader) = readers.pop() {
            let has_code = others.iter().any(|(name, _)| leaf_of(name).ends_with(".py"));
            let leaf = leaf_of(&reader);
            if leaf.ends_with(".py")
                || LISTS_OF_PARTS.contains(&leaf)
                || has_code && leaf.ends_with("config.json")
            {
                let text =
                    read_text(store, &model.join(&reader), MOST_MEGABYTES).unwrap_or_default();
                for named in
                    others.extract_if(.., |(name, _)| is_named_in(leaf, &text, leaf_of(name)))
                {
                    readers.push(named.0.clone());
                    wanted.push(named);
                }
            }
        }

        for (name, node) in wanted {
            match store.check_within(model, &name) {
                // Without it the model would not be whole, so leaving it out is no answer.
                Err(error) if !side_names::is_notice(leaf_of(&name)) => return Err(error),
                Ok(()) if node == Node::File => self.found.carried.push(name),
                Ok(()) if node == Node::Folder => self.sort_folder(&name)?,
                // Links to folders could lead round in a circle, were they followed at any depth.
                Ok(()) if node == Node::LinkedFolder && part == "" => self.sort_folder(&name)?,
                _ => others.push((name, node)),
            }
        }
        let shown = |(name, node): (PathBuf, Node)| match node {
            Node::Folder | Node::LinkedFolder => name.join(""),
            _ => name,
        };
        self.found.left_out.extend(others.into_iter().map(shown));
        Ok(())
    }

    /// Whether its name or its content shows that a file or a subfolder belongs to the model.
    fn is_wanted(&mut self, name: &Path, node: Node) -> bool {
        let (leaf, part) = (leaf_of(name), name.parent().map_or("", leaf_of));
        let is_at_top = name.parent() == Some(Path::new(""));
        match node {
            Node::File if leaf.ends_with(SAFETENSORS) => !is_at_top || self.has_other_weights(name),
            Node::File => {
                side_names::is_read(leaf)
                    || side_names::is_notice(leaf)
                    || READ_FOLDERS.contains(&part)
                    || !is_at_top && (leaf == "pytorch_model.bin" || leaf.ends_with(".index.json"))
            }
            Node::Folder => READ_FOLDERS.contains(&leaf) || self.is_part(name),
            _ => false,
        }
    }

    /// Whether a safetensors file beside the model's own is neither a copy of those nor a calibration file.
    /// If so, this notes its matrices.
    fn has_other_weights(&mut self, name: &Path) -> bool {
        let source = self.source;
        if COPY_STEMS.iter().any(|stem| leaf_of(name).starts_with(stem))
            || source.store.check_within(&source.path, name).is_err()
        {
            return false;
        }
        // One that cannot be read is not known to be a copy.
        let Ok(header) = Header::read(&*source.store, &source.path.join(name)) else { return true };
        if header.metadata.contains_key(super::calibration::VERSION_KEY) {
            return false;
        }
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
        self.found.matrices.extend(
            matrices.filter_map(|entry| Some(entry.name.strip_suffix(".weight")?.to_owned())),
        );
        !is_copy
    }

    /// Whether a subfolder holds shards of this model, a tokenizer, or another model such as a codec.
    /// A copy of this one, in another format or at another step of its training, is no part.
    fn is_part(&self, name: &Path) -> bool {
        let (store, path, leaf) = (&*self.source.store, self.folder.path.join(name), leaf_of(name));
        if self.rewritten.iter().any(|shard| shard.starts_with(&path)) {
            return true;
        }
        let entries = store.list(&path).unwrap_or_default();
        let has = |wanted: &str| entries.iter().any(|(file, _)| file == wanted);
        let has_weights = entries.iter().any(|(file, _)| {
            PYTORCH_ENDINGS.iter().chain([&SAFETENSORS]).any(|end| leaf_of(file).ends_with(end))
        });
        let is_other_model = || {
            let (other, own) = (read_config(store, &path.join(CONFIG)), &self.folder.config);
            other.is_ok_and(|other| own.as_ref().is_none_or(|own| !own.has_same_model(&other)))
        };
        !COPY_FOLDERS.contains(&leaf)
            && !leaf.strip_prefix("checkpoint-").is_some_and(crate::names::is_number)
            && match has_weights {
                true => has(CONFIG) && is_other_model(),
                false => has(TOKENIZER_CONFIG) && !has(CONFIG),
            }
    }
}

/// A name that is not UTF-8 is no loader's.
fn leaf_of(name: &Path) -> &str {
    name.file_name().and_then(|leaf| leaf.to_str()).unwrap_or_default()
}
