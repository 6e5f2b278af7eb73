//! Why a tensor is not quantized.

use std::fmt;

use serde::Serialize;

/// Why a tensor is not quantized. It serializes to its name in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kept {
    /// The tensor is an embedding.
    Embedding,
    /// The tensor is an output head.
    OutputHead,
    /// The tensor is a router, which chooses among a layer's experts.
    Router,
    /// The tensor belongs to GPT-2's `Conv1D`, which holds its weight transposed.
    Conv1d,
    /// Its rows are not whole blocks, which loaders need.
    Ragged,
    /// Its shape does not suit the engines' kernels for 128x128 tiles.
    PartialTiles,
    /// An engine reorders its rows as it loads them, which would part them from their tiles' scales.
    ReorderedRows,
    /// An engine has no quantized form of its layer.
    BuiltPlain,
    /// The tensor belongs to a language model's tower for images or sound, which vLLM often builds plain.
    Tower,
    /// Engines join it with another that is kept.
    JoinedToKept,
    /// The tensor is not the weight of a linear layer.
    NotLinear,
    /// The tensor belongs to a normalization.
    Norm,
    /// The tensor is a bias.
    Bias,
    /// The tensor has fewer than two axes.
    NotAMatrix,
    /// The tensor is not `f32`, `f16` or `bf16`.
    OtherType,
    /// The tensor has no elements.
    Empty,
    /// The caller chose to keep it.
    NotSelected,
    /// The tensor is quantized already.
    AlreadyQuantized,
    /// In a GGUF file, llama.cpp is not known to run its layer quantized.
    NotInLlamaCpp,
}

impl fmt::Display for Kept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Embedding => "embedding",
            Self::OutputHead => "output head",
            Self::Router => "MoE router",
            Self::Conv1d => "transposed Conv1D, which loaders do not quantize",
            Self::Ragged => "ragged: rows are not whole blocks",
            Self::PartialTiles => "not whole 128x128 tiles, which engines need",
            Self::ReorderedRows => "vLLM reorders its rows, which tiles do not allow",
            Self::BuiltPlain => "engines build this layer plain",
            Self::Tower => "vision or audio tower",
            Self::JoinedToKept => "engines join it with a kept one",
            Self::NotLinear => "not a linear layer's weight",
            Self::Norm => "norm",
            Self::Bias => "bias",
            Self::NotAMatrix => "fewer than two axes",
            Self::OtherType => "not f32, f16 or bf16",
            Self::Empty => "empty",
            Self::NotSelected => "left out on request",
            Self::AlreadyQuantized => "already quantized",
            Self::NotInLlamaCpp => "llama.cpp is not known to run it quantized",
        })
    }
}
