//! Which tensors of a GGUF file llama.cpp runs in FP4, and what its metadata must then say.
//! `tests/models/llama_cpp_check.py` checks these rules against llama.cpp's own programs.

use std::collections::BTreeMap;

use mxcast::Scheme;

use super::{Engine, Kept, Verdict, Weight, is_number};
use crate::FloatType;
use crate::container::gguf::Metadata;
use crate::convention::ggml;
use crate::convert::{Activations, Choice, TensorRecipe};
use crate::error::{Result, ensure};
use crate::form::Form;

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

const FILE_TYPE: &str = "general.file_type";
const QUANTIZATION_VERSION: &str = "general.quantization_version";
/// Arrays of one length: tensors' names, and whether each may take 4-bit activations.
const EXTRA: &str = "general.tensor_extra.";
const EXTRA_NAMES: &str = "general.tensor_extra.name";
const EXTRA_A4: &str = "general.tensor_extra.prec_a4";

pub fn check_storable(recipe: &TensorRecipe) -> Result<()> {
    ensure!(
        recipe.scheme() == Scheme::Mxfp4 || recipe.is_family(),
        InvalidRequest,
        "a GGUF file takes nvfp4, which gets no global scale there, and mxfp4, not {}",
        recipe.scheme()
    );
    Ok(())
}

/// Narrows the decisions that a lone file would get.
pub fn select(weights: &mut [Weight<'_>]) -> Verdict {
    for weight in weights.iter_mut() {
        let is_asked_for = matches!(weight.choice, Choice::Matrix(_));
        let role = role(weight.name).filter(|&role| !is_asked_for || !is_table(role));
        weight.decision = role.map_or(weight.decision, Err);
        let Some(scheme) = weight.scheme() else { continue };
        let cols = weight.shape[weight.shape.len() - 1];
        if !is_run(weight) {
            weight.decision = Err(Kept::NotInLlamaCpp);
        } else if !cols.is_multiple_of(ggml::dtype_of(scheme).block().0) {
            weight.decision = Err(Kept::Ragged);
        }
    }
    Verdict::runs(Engine::LlamaCpp)
}

fn is_table(role: Kept) -> bool {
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

/// The metadata of a file that is to hold these tensors, each with its number of elements.
pub fn metadata_for<'a>(
    source: &Metadata,
    tensors: impl Iterator<Item = (&'a str, usize, &'a Form)> + Clone,
    activations: Activations,
) -> Metadata {
    let mut metadata = source.clone();
    let mut by_type = BTreeMap::<_, u128>::new();
    for (_, elements, form) in tensors.clone() {
        *by_type.entry(file_type(form)).or_default() += elements as u128;
    }
    // Any FP4 names the file, as in llama.cpp's own converter. Otherwise the commonest type does.
    let is_fp4 = |number: &Option<u32>| matches!(number, Some(38 | 39));
    let main = by_type.into_iter().max_by_key(|(number, elements)| (is_fp4(number), *elements));
    if let Some((Some(number), _)) = main {
        metadata.set_u32(FILE_TYPE, number);
    }
    ggml::record_sources(&mut metadata, tensors.clone().map(|(name, _, form)| (name, form)));

    let quantized = tensors.filter(|(.., form)| form.scheme().is_some());
    let quantized: Vec<_> = quantized.map(|(name, ..)| name).collect();
    if !quantized.is_empty() && metadata.number(QUANTIZATION_VERSION).is_none() {
        metadata.set_u32(QUANTIZATION_VERSION, 2);
    }
    // Another array would no longer line up with the names.
    if source.keys().all(|key| !key.starts_with(EXTRA) || [EXTRA_NAMES, EXTRA_A4].contains(&key)) {
        metadata.remove(EXTRA_NAMES);
        metadata.remove(EXTRA_A4);
        if !quantized.is_empty() && activations != Activations::Dynamic {
            metadata.set_strings(EXTRA_NAMES, &quantized);
            metadata.set_bools(EXTRA_A4, &vec![false; quantized.len()]);
        }
    }
    metadata
}

/// llama.cpp's number for a file that is mostly of this form.
fn file_type(form: &Form) -> Option<u32> {
    Some(match (form.scheme(), form.float()?) {
        (Some(Scheme::Mxfp4), _) => 38,
        (Some(_), _) => 39,
        (None, FloatType::F32) => 0,
        (None, FloatType::F16) => 1,
        (None, FloatType::Bf16) => 32,
    })
}
