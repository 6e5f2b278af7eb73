//! The header's record of which tensors are quantized. docs/files.md describes it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::{Form, Origin, Tensor};
use crate::dtype::Wide;

const VERSION_KEY: &str = "mxcast.format_version";
const TENSORS_KEY: &str = "mxcast.tensors";
const VERSION: &str = "1";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    scheme: String,
    scale_rule: String,
    shape: Vec<usize>,
    dtype: Wide,
}

/// Adds the record to a header's metadata, unless nothing is quantized.
pub fn put<'a>(
    metadata: &mut BTreeMap<String, String>,
    tensors: impl Iterator<Item = (&'a String, &'a Tensor)>,
) -> Result<()> {
    let mut entries = BTreeMap::new();
    for (name, Tensor { shape, form }) in tensors {
        if let Form::Quantized { scheme, original, origin: Origin::Mxcast(scale_rule) } = *form {
            let (scheme, scale_rule) = (scheme.to_string(), scale_rule.to_string());
            entries
                .insert(name, Entry { scheme, scale_rule, shape: shape.clone(), dtype: original });
        }
    }
    if !entries.is_empty() {
        metadata.insert(VERSION_KEY.to_owned(), VERSION.to_owned());
        metadata.insert(TENSORS_KEY.to_owned(), serde_json::to_string(&entries)?);
    }
    Ok(())
}

/// Takes the record out of a header's metadata, and returns the quantized tensors.
pub fn take(metadata: &mut BTreeMap<String, String>) -> Result<BTreeMap<String, Tensor>> {
    let text = match (metadata.remove(VERSION_KEY), metadata.remove(TENSORS_KEY)) {
        (None, None) => return Ok(BTreeMap::new()),
        (Some(version), _) if version != VERSION => {
            bail!(
                "it has mxcast format version {version}, and this mxcast reads version {VERSION}; a newer mxcast may open it"
            )
        }
        (Some(_), Some(text)) => text,
        _ => bail!("its metadata has only one of {VERSION_KEY} and {TENSORS_KEY}"),
    };
    let entries: BTreeMap<String, Entry> =
        serde_json::from_str(&text).with_context(|| format!("{TENSORS_KEY} is malformed"))?;
    let tensor = |(name, entry): (String, Entry)| {
        let form = Form::Quantized {
            scheme: entry
                .scheme
                .parse()
                .with_context(|| format!("tensor {name} is `{}`", entry.scheme))?,
            origin: Origin::Mxcast(
                entry
                    .scale_rule
                    .parse()
                    .with_context(|| format!("tensor {name} is `{}`", entry.scale_rule))?,
            ),
            original: entry.dtype,
        };
        Ok((name, Tensor { shape: entry.shape, form }))
    };
    entries.into_iter().map(tensor).collect()
}
