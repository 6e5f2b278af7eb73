//! Telling a model's linear layers from the rest. A checkpoint does not record its modules' classes,
//! so this goes by the names and shapes that the models of transformers have.

use std::collections::BTreeMap;
use std::fmt;

use mxcast::{Format, Scheme};
use serde::Serialize;

use super::Config;
use crate::checkpoint::Tensor;

/// Why a tensor is not quantized.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kept {
    Embedding,
    OutputHead,
    Router,
    Conv1d,
    Ragged,
    NotLinear,
    Norm,
    Bias,
    NotAMatrix,
    OtherType,
    Empty,
    NotSelected,
    AlreadyQuantized,
}

impl fmt::Display for Kept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Embedding => "embedding",
            Self::OutputHead => "output head",
            Self::Router => "MoE router",
            Self::Conv1d => "transposed Conv1D, which loaders do not quantize",
            Self::Ragged => "ragged: rows are not whole blocks",
            Self::NotLinear => "not a linear layer's weight",
            Self::Norm => "norm",
            Self::Bias => "bias",
            Self::NotAMatrix => "fewer than two axes",
            Self::OtherType => "not f32, f16 or bf16",
            Self::Empty => "empty",
            Self::NotSelected => "left out by --include or --exclude",
            Self::AlreadyQuantized => "already quantized",
        })
    }
}

/// Heads that may share the embedding's weight, and so be missing from a checkpoint.
pub(super) const TIED_HEADS: [&str; 7] = [
    "lm_head",
    "embed_out",
    "decoder",
    "proj_out",
    "output_projection",
    "vocab_projector",
    "generator_lm_head",
];
const OTHER_HEADS: [&str; 6] =
    ["head", "output", "output_layer", "score", "classifier", "qa_outputs"];
/// Those whose names do not say `emb`.
const EMBEDDINGS: [&str; 6] =
    ["wte", "wpe", "shared", "codebook", "bias_values", "reference_points"];
const EMBEDDING_ENDINGS: [&str; 5] = ["_bias", "_token", "_tokens", "_encoding", "_resolution"];
const ROUTERS: [&str; 3] = ["gate", "router", "shared_expert_gate"];
const CONV1D_MODELS: [&str; 5] = ["gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp"];
const CONV1D_LAYERS: [&str; 4] = ["c_attn", "q_attn", "c_fc", "c_proj"];

/// Layers that inference engines join into one matrix, which has one global scale.
const FUSED: [&[&str]; 8] = [
    &["q_proj", "k_proj", "v_proj"],
    &["query", "key", "value"],
    &["wq", "wk", "wv"],
    &["gate_proj", "up_proj"],
    &["w1", "w3"],
    &["q_a_proj", "kv_a_proj_with_mqa"],
    &["in_proj_qkv", "in_proj_z"],
    &["in_proj_b", "in_proj_a"],
];

pub struct Layers {
    vocabulary: Option<u64>,
    has_conv1d: bool,
}

impl Layers {
    pub fn new(config: &Config, tensors: &BTreeMap<String, Tensor>) -> Self {
        let model_type = config.get("model_type").and_then(|name| name.as_str());
        // These two widen their input, so a linear layer by that name has more rows than columns.
        let is_transposed = |(name, tensor): (&String, &Tensor)| {
            [".c_attn.weight", ".c_fc.weight"].iter().any(|ending| name.ends_with(ending))
                && matches!(tensor.shape[..], [rows, cols] if rows < cols)
        };
        Self {
            vocabulary: config.get("vocab_size").and_then(|size| size.as_u64()),
            has_conv1d: model_type.is_some_and(|name| CONV1D_MODELS.contains(&name))
                || tensors.iter().any(is_transposed),
        }
    }

    /// Why a loader could not, or should not, take this tensor quantized.
    pub fn reason_to_keep(&self, name: &str, shape: &[usize], scheme: Scheme) -> Option<Kept> {
        let Some(module) = name.strip_suffix(".weight") else {
            return Some(if name.ends_with("bias") { Kept::Bias } else { Kept::NotLinear });
        };
        let is_number = |word: &&str| word.parse::<u64>().is_ok();
        let words: Vec<_> = module.split('.').collect();
        let leaf = words.iter().rev().find(|word| !is_number(word)).unwrap_or(&"").to_lowercase();
        let (leaf, is_in_stack) = (leaf.as_str(), words.iter().any(is_number));
        let (rows, cols) = match *shape {
            _ if leaf.contains("norm") => return Some(Kept::Norm),
            [_] => return Some(Kept::Norm),
            [rows, cols] => (rows, cols),
            _ => return Some(Kept::NotLinear),
        };
        let is_named_head = TIED_HEADS.contains(&leaf) || OTHER_HEADS.contains(&leaf);
        let block = scheme.block_shape().1.filter(|_| scheme.scale_format() != Format::F32);
        if words.contains(&"lm_head") || is_named_head && !is_in_stack {
            Some(Kept::OutputHead)
        } else if leaf.contains("emb")
            || EMBEDDINGS.contains(&leaf)
            || EMBEDDING_ENDINGS.iter().any(|ending| leaf.ends_with(ending))
            || !is_in_stack && self.vocabulary == Some(rows as u64)
        {
            Some(Kept::Embedding)
        } else if words.iter().any(|word| ROUTERS.contains(word)) {
            Some(Kept::Router)
        } else if self.has_conv1d && CONV1D_LAYERS.contains(&leaf) {
            Some(Kept::Conv1d)
        } else {
            block.filter(|block| cols % block != 0).map(|_| Kept::Ragged)
        }
    }
}

/// A name that the weights of one fused group have in common, and that no other weight gets.
pub fn fused_group(name: &str) -> String {
    let group = || {
        let module = name.strip_suffix(".weight")?;
        let leaf = module.rsplit('.').next()?;
        let first = FUSED.iter().find(|group| group.contains(&leaf))?[0];
        Some(format!("{}{first}.weight", module.strip_suffix(leaf)?))
    };
    group().unwrap_or_else(|| name.to_owned())
}
