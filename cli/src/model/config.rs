//! A model's `config.json`. Members that mxcast does not change keep their order and their text.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::Value;

use crate::dtype::Wide;
use crate::json::members;
use crate::report::cannot_read;

const QUANTIZATION: &str = "quantization_config";
/// The second is the older name in compressed-tensors.
const QUANTIZATION_KEYS: [&str; 2] = [QUANTIZATION, "compression_config"];
const DTYPE_KEYS: [&str; 2] = ["dtype", "torch_dtype"];
/// Where a model of several parts keeps its language model's config.
const TEXT_CONFIG: &str = "text_config";

#[derive(Clone)]
pub struct Config {
    members: Vec<(String, String)>,
    value: Value,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let parse = |text: String| Self::parse(&text).context("it is malformed");
        super::read_text(path).and_then(parse).with_context(|| cannot_read(path))
    }

    fn parse(text: &str) -> Result<Self> {
        let strict = with_finite_numbers(text);
        let as_written = |(key, value): (String, &str)| {
            (key, text[value.as_ptr().addr() - strict.as_ptr().addr()..][..value.len()].to_owned())
        };
        let members = members(&strict)?.into_iter().map(as_written).collect();
        Ok(Self { members, value: serde_json::from_str(&strict)? })
    }

    /// A setting of the model, or else of its language model.
    pub fn get(&self, key: &str) -> Option<&Value> {
        [&self.value[key], &self.value[TEXT_CONFIG][key]].into_iter().find(|value| !value.is_null())
    }

    pub fn dtype(&self) -> Option<Wide> {
        Wide::from_str(DTYPE_KEYS.iter().find_map(|key| self.get(key))?.as_str()?, true).ok()
    }

    pub fn quantization(&self) -> Option<&Value> {
        QUANTIZATION_KEYS.iter().find_map(|key| self.get(key))
    }

    /// The same with the members of the model, and of its language model, changed.
    fn edited(&self, edit: &impl Fn(&mut Vec<(String, String)>)) -> Result<Self> {
        let mut new = self.clone();
        edit(&mut new.members);
        for (_, text) in new.members.iter_mut().filter(|(key, _)| key == TEXT_CONFIG) {
            if let Ok(inner) = Self::parse(text)
                && let edited = inner.edited(edit)?
                && edited.members != inner.members
            {
                *text = edited.to_string().trim_end().to_owned();
            }
        }
        Self::parse(&new.to_string())
    }

    /// The same with another type for loaders to use, if it names one.
    pub fn with_dtype(&self, wide: Wide) -> Result<Self> {
        let name = match wide {
            Wide::F32 => "float32",
            Wide::F16 => "float16",
            Wide::Bf16 => "bfloat16",
        };
        self.edited(&|members| {
            let types = members.iter_mut().filter(|(key, _)| DTYPE_KEYS.contains(&key.as_str()));
            types.for_each(|(_, text)| *text = format!("\"{name}\""));
        })
    }

    /// The same with another `quantization_config`, or with none.
    pub fn with_quantization(&self, quantization: Option<&Value>) -> Result<Self> {
        let mut new = self.edited(&|members| {
            members.retain(|(key, _)| !QUANTIZATION_KEYS.contains(&key.as_str()));
        })?;
        if let Some(quantization) = quantization {
            let text = serde_json::to_string_pretty(quantization)?.replace('\n', "\n  ");
            new.members.push((QUANTIZATION.to_owned(), text));
        }
        Self::parse(&new.to_string())
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = |(key, text): &(String, String)| format!("  {}: {text}", Value::from(&**key));
        writeln!(f, "{{\n{}\n}}", self.members.iter().map(line).collect::<Vec<_>>().join(",\n"))
    }
}

/// Python writes `Infinity` and `NaN`, which JSON lacks; Mamba 2's config has one. Each becomes a zero
/// of the same length, so that every offset holds in both texts.
fn with_finite_numbers(text: &str) -> String {
    let (mut strict, mut in_string, mut escaped) = (text.to_owned(), false, false);
    for (at, character) in text.char_indices() {
        in_string ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
        for (word, zero) in [("Infinity", "0.000000"), ("NaN", "0.0")] {
            if !in_string && text[at..].starts_with(word) {
                strict.replace_range(at..at + word.len(), zero);
            }
        }
    }
    strict
}
