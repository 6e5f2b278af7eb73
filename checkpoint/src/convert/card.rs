//! A model card: a README whose YAML front matter the Hugging Face Hub reads.

use std::io;
use std::path::Path;

use crate::error::{Context, ErrorKind, Result};
use crate::read::store::{Disk, Store, read_text};

pub const CARD: &str = "README.md";
const MOST_MEGABYTES: u64 = 64;
const FENCE: &str = "---";
const KEYS: [&str; 2] = ["base_model", "base_model_relation"];

/// The card in a folder, which need have none, made that of a quantization of the model with this id.
pub fn model_card(folder: &Path, base: &str) -> Result<String> {
    card_in(&Disk::default(), folder, base)
}

pub(super) fn card_in(store: &dyn Store, folder: &Path, base: &str) -> Result<String> {
    let path = folder.join(CARD);
    let old = match read_text(store, &path, MOST_MEGABYTES) {
        Err(error) if error.kind() == ErrorKind::Io(io::ErrorKind::NotFound) => {
            format!("[{base}](https://huggingface.co/{base}), quantized by mxcast.\n")
        }
        read => read.reading(&path)?,
    };
    let (settings, body) = split(&old).unwrap_or(("", &old));
    let is_key = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    let first = settings.lines().find(is_key).unwrap_or_default();
    let indent = &first[..first.len() - first.trim_start().len()];
    let (others, [model, relation]) = (without_base(settings, indent), KEYS);
    Ok(format!(
        "{FENCE}\n{others}{indent}{model}: {base}\n{indent}{relation}: quantized\n{FENCE}\n{body}"
    ))
}

/// The front matter and the rest, if the first is a mapping that takes one more line for one more key.
fn split(card: &str) -> Option<(&str, &str)> {
    let (first, rest) = card.trim_start().split_once('\n')?;
    let lines = rest.split_inclusive('\n');
    let length = lines.take_while(|line| line.trim_end() != FENCE).map(str::len).sum();
    let (settings, rest) = rest.split_at(length);
    let is_mapping = !settings.trim_start().starts_with('{');
    let body = rest.split_once('\n').map_or("", |(_, body)| body);
    // Three dots end a YAML document.
    let settings =
        settings.strip_suffix("...\n").filter(|kept| kept.ends_with('\n')).unwrap_or(settings);
    (first.trim_end() == FENCE && !rest.is_empty() && is_mapping).then_some((settings, body))
}

/// The other keys keep their text, with their comments. A key's value goes on until a line starts another key.
fn without_base(settings: &str, indent: &str) -> String {
    let mut is_kept = true;
    let lines = settings.split_inclusive('\n').filter(|line| {
        let line = line.strip_prefix(indent).unwrap_or(line);
        if !line.starts_with([' ', '\t', '-', '#', ']', '\n']) {
            let key = line.split(':').next().unwrap_or(line);
            is_kept = !KEYS.contains(&key.trim_matches(['"', '\'', ' ']));
        }
        is_kept
    });
    lines.collect()
}
