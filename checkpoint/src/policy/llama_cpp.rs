//! Which tensors of a GGUF file llama.cpp runs in FP4.
//! `tests/models/llama_cpp_check.py` checks these rules against llama.cpp's own programs.

use mxcast::Scheme;

use super::{Choice, TensorRecipe};
use super::{Engine, Kept, Verdict, Weight, is_number};
use crate::Dtype;
use crate::error::{Result, ensure};

/// The layers of a block that llama.cpp uses in matrix products alone, which take any of its types.
const LINEAR: [&str; 24] = [
    "attn_q",
    "attn_k",
    "attn_v",
    "attn_qkv",
    "attn_output",
    "attn_gate",
    "attn_q_a",
    "attn_q_b",
    "attn_kv_a_mqa",
    "attn_kv_b",
    "ffn_gate",
    "ffn_up",
    "ffn_down",
    "ffn_gate_shexp",
    "ffn_up_shexp",
    "ffn_down_shexp",
    "ffn_gate_exps",
    "ffn_up_exps",
    "ffn_down_exps",
    "ffn_gate_up_exps",
    "ssm_in",
    "ssm_out",
    "ssm_alpha",
    "ssm_beta",
];

pub fn check_storable(recipe: &TensorRecipe) -> Result<()> {
    ensure!(
        recipe.scheme() == Scheme::Mxfp4 || recipe.is_family(),
        InvalidRequest,
        "a GGUF file takes nvfp4, which gets no global scale there, and mxfp4, not {}",
        recipe.scheme()
    );
    Ok(())
}

/// Narrows the decisions that a lone file would get, for the weights that are not [in Q8_0](in_q8).
pub fn select(weights: &mut [Weight<'_>]) -> Verdict {
    for weight in weights.iter_mut() {
        let is_asked_for = matches!(weight.choice, Choice::Matrix(_));
        let role = role(weight.name).filter(|&role| !is_asked_for || !is_embedding_or_head(role));
        weight.decision = role.map_or(weight.decision, Err);
        if weight.choice == Choice::Q8_0 && weight.decision == Err(Kept::NotSelected) {
            weight.decision = Err(if is_run(weight) { Kept::Ragged } else { Kept::NotInLlamaCpp });
        }
        let Some(scheme) = weight.scheme() else { continue };
        let cols = weight.shape[weight.shape.len() - 1];
        if !is_run(weight) {
            weight.decision = Err(Kept::NotInLlamaCpp);
        } else if !cols.is_multiple_of(Dtype::in_ggml(scheme).block().0) {
            weight.decision = Err(Kept::Ragged);
        }
    }
    Verdict::runs(Engine::LlamaCpp)
}

/// Whether a weight that is a matrix of floats gets Q8_0, and if so whether it is an embedding or a head.
pub fn in_q8(weight: &Weight<'_>) -> Option<bool> {
    let role = role(weight.name);
    let is_wanted = match weight.choice {
        Choice::Q8_0 => role.is_none_or(is_embedding_or_head),
        Choice::Linear(_) => role.is_some_and(is_embedding_or_head),
        _ => false,
    };
    let has_blocks =
        matches!(weight.shape, [_, .., cols] if cols.is_multiple_of(Dtype::Q8_0.block().0));
    (is_wanted && has_blocks && !weight.shape.contains(&0) && is_run(weight))
        .then_some(role.is_some())
}

fn is_embedding_or_head(role: Kept) -> bool {
    matches!(role, Kept::Embedding | Kept::OutputHead)
}

/// What a tensor is, if its name shows that it is no linear layer of the model's body.
fn role(name: &str) -> Option<Kept> {
    match name.rsplit_once('.')? {
        (_, "bias") => Some(Kept::Bias),
        ("token_embd", "weight") => Some(Kept::Embedding),
        ("output", "weight") => Some(Kept::OutputHead),
        (module, _) if module.contains("norm") => Some(Kept::Norm),
        (module, _) if module.contains("ffn_gate_inp") => Some(Kept::Router),
        _ => None,
    }
}

fn is_run(weight: &Weight<'_>) -> bool {
    match weight.name.split('.').collect::<Vec<_>>()[..] {
        ["blk", block, layer, "weight"] if is_number(block) => {
            LINEAR.contains(&layer)
                && weight.shape.len() == if layer.ends_with("_exps") { 3 } else { 2 }
        }
        _ => role(weight.name).is_some(),
    }
}
