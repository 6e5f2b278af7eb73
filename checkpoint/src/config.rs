//! A model's `config.json`. Members that mxcast does not change keep their order and their text.

use std::fmt;

use serde_json::Value;

use crate::FloatType;
use crate::Result;
use crate::json::{for_each_member, parse};

const QUANTIZATION: &str = "quantization_config";
/// The second is the older name in compressed-tensors, and the third is MLX's.
const QUANTIZATION_KEYS: [&str; 3] = [QUANTIZATION, "compression_config", "quantization"];
/// The member in which the `quantization_config` of a model that only mxcast loads keeps the one that it came with.
pub const EARLIER_QUANTIZATION: &str = "earlier_quantization_config";
const DTYPE_KEYS: [&str; 2] = ["dtype", "torch_dtype"];
/// Where a model of several parts keeps its language model's config.
const TEXT_CONFIG: &str = "text_config";

type Members = Vec<(String, String)>;

#[derive(Clone)]
pub struct Config {
    members: Members,
    value: Value,
}

impl Config {
    pub fn parse(text: &str) -> Result<Self> {
        let (strict, mut members) = (with_finite_numbers(text), Vec::new());
        let value = parse("it", &strict)?;
        for_each_member("it", &strict, |key, value| {
            let as_written = &text[value.as_ptr().addr() - strict.as_ptr().addr()..][..value.len()];
            members.push((key, as_written.to_owned()));
            Ok(())
        })?;
        Ok(Self { members, value })
    }

    /// A setting of the model, or else of its language model.
    pub fn get(&self, key: &str) -> Option<&Value> {
        [&self.value[key], &self.value[TEXT_CONFIG][key]].into_iter().find(|value| !value.is_null())
    }

    /// The model's type, and then those of its parts.
    pub fn model_types(&self) -> Vec<&str> {
        let (mut types, mut configs) = (Vec::new(), vec![&self.value]);
        while let Some(config) = configs.pop() {
            types.extend(config["model_type"].as_str().filter(|name| !name.is_empty()));
            configs.extend(config.as_object().into_iter().flat_map(|members| members.values()));
        }
        types
    }

    /// Whether the two describe the same model, quantized or not.
    pub fn has_same_model(&self, other: &Self) -> bool {
        let keys = ["model_type", "hidden_size", "num_hidden_layers", "vocab_size"];
        self.get(keys[0]).is_some() && keys.iter().all(|key| self.get(key) == other.get(key))
    }

    pub fn dtype(&self) -> Option<FloatType> {
        DTYPE_KEYS.iter().find_map(|key| self.get(key))?.as_str()?.parse().ok()
    }

    pub fn quantization(&self) -> Option<&Value> {
        let mut keys = QUANTIZATION_KEYS.iter();
        keys.find_map(|key| self.get(key).filter(|value| is_quantization(key, value)))
    }

    /// This config with the members of the model, and of its language model, changed.
    fn edited(&self, edit: &impl Fn(&mut Members)) -> Result<Self> {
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

    /// This config with another type for loaders to use, if it names one.
    pub fn with_dtype(&self, float: FloatType) -> Result<Self> {
        let name = match float {
            FloatType::F32 => "float32",
            FloatType::F16 => "float16",
            FloatType::Bf16 => "bfloat16",
        };
        self.edited(&|members| {
            let types = members.iter_mut().filter(|(key, _)| DTYPE_KEYS.contains(&key.as_str()));
            types.for_each(|(_, text)| *text = format!("\"{name}\""));
        })
    }

    /// This config with another `quantization_config`, or with none.
    pub fn with_quantization(&self, quantization: Option<&Value>) -> Result<Self> {
        let mut new = self.edited(&|members| {
            members.retain(|(key, text)| !is_quantization(key, &text.parse().unwrap_or_default()));
        })?;
        if let Some(quantization) = quantization {
            let text = format!("{quantization:#}").replace('\n', "\n  ");
            new.members.push((QUANTIZATION.to_owned(), text));
        }
        Self::parse(&new.to_string())
    }
}

/// MLX's key is a word that a model might use for something else.
fn is_quantization(key: &str, value: &Value) -> bool {
    QUANTIZATION_KEYS[..2].contains(&key) || key == QUANTIZATION_KEYS[2] && value["bits"].is_u64()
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
