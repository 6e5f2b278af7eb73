//! ComfyUI's markers. Its NVFP4 and MXFP8 have ModelOpt's names and shapes, but the scales are swizzled
//! and the first FP4 code of a byte is the high nibble. Only a marker tells the two apart.

use std::collections::HashMap;

use serde_json::Value;

use super::{MODELOPT_METADATA_KEY, Shard, Unclaimed};
use crate::Result;
use crate::error::Context;
use crate::names::endings;
use crate::read::store::Store;

/// One marker is a tensor with this name in the layer's module, which holds JSON.
pub const MARKER_TENSOR: &str = "comfy_quant";
/// ComfyUI's other marker is this key of the header's metadata, whose `layers` has the same JSON for each module.
pub const METADATA_KEY: &str = "_quantization_metadata";
const MOST_MARKER_BYTES: u64 = 1 << 16;

const FORMATS: [&str; 4] = ["nvfp4", "mxfp8", "float8_e4m3fn", "float8_e5m2"];
/// Settings that do not change what the weights are. Others do, such as `convrot`, a rotation.
const HARMLESS_KEYS: [&str; 5] =
    ["format", "full_precision_matrix_mult", "group_size", "orig_dtype", "orig_shape"];

#[derive(Default)]
pub struct Markers {
    /// By module.
    formats: HashMap<String, &'static str>,
    /// What the first marker that mxcast does not understand says.
    pub unknown: Option<String>,
}

impl Markers {
    pub fn read(store: &dyn Store, shards: &[Shard], unclaimed: &Unclaimed) -> Result<Self> {
        let mut markers = Self::default();
        // ModelOpt can write the same key, beside one of its own, without changing its order of nibbles.
        for shard in
            shards.iter().filter(|shard| !shard.metadata.contains_key(MODELOPT_METADATA_KEY))
        {
            let Some(text) = shard.metadata.get(METADATA_KEY) else { continue };
            match text.parse::<Value>().unwrap_or_default()["layers"].as_object() {
                Some(layers) => {
                    layers.iter().for_each(|(module, marker)| markers.add(shard, module, marker))
                }
                None => markers.add(shard, METADATA_KEY, &Value::Null),
            }
        }
        for stored in unclaimed.iter() {
            let Some(module) = stored.entry.name.strip_suffix(MARKER_TENSOR) else { continue };
            let shard = &shards[stored.shard];
            let mut text = vec![0; stored.entry.bytes.min(MOST_MARKER_BYTES) as usize];
            store.read(&shard.path, stored.entry.start, &mut text).reading(&shard.path)?;
            let marker = serde_json::from_slice(&text).unwrap_or_default();
            markers.add(shard, module.trim_end_matches('.'), &marker);
        }
        Ok(markers)
    }

    fn add(&mut self, shard: &Shard, module: &str, marker: &Value) {
        let mut settings = marker.as_object().into_iter().flatten();
        let setting = settings.find(|(key, value)| {
            !HARMLESS_KEYS.contains(&key.as_str()) && **value != Value::Bool(false)
        });
        let problem = match (marker["format"].as_str().or(marker.as_str()), setting) {
            (None, _) => "a marker that names no format".to_owned(),
            (Some(format), Some((key, _))) => format!("the format `{format}` with `{key}`"),
            (Some(format), None) => match FORMATS.into_iter().find(|known| *known == format) {
                Some(format) => {
                    self.formats.insert(module.to_owned(), format);
                    return;
                }
                None => format!("the format `{format}`"),
            },
        };
        let path = shard.path.display();
        self.unknown.get_or_insert_with(|| {
            format!("{path} is ComfyUI's, and {module} has {problem}, which mxcast cannot decode")
        });
    }

    pub fn is_empty(&self) -> bool {
        self.formats.is_empty()
    }

    /// The format of a weight's module. The header's list may leave out a prefix that all names have.
    pub fn format_of(&self, weight: &str) -> Option<&'static str> {
        let module = weight.strip_suffix("weight")?.trim_end_matches('.');
        endings(module).rev().find_map(|ending| self.formats.get(ending).copied())
    }
}
