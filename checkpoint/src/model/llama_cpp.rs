//! Which tensors of a GGUF file llama.cpp runs in FP4, and what its metadata must then say.
//! `tests/models/llama_cpp_check.py` checks these rules against llama.cpp's own programs.

use std::collections::BTreeMap;

use mxcast::Scheme;

use super::{Engine, Kept, Verdict, Weight, is_number};
use crate::FloatType;
use crate::checkpoint::Checkpoint;
use crate::container::gguf::Metadata;
use crate::convention::ggml;
use crate::convert::{Activations, Choice};
use crate::error::{Result, ensure};
use crate::form::{Form, Stacking};
use crate::observer::{Observer, warning};

/// The layers of a block for which llama.cpp loads a global scale.
const SCALED: [&str; 20] = [
    "attn_q",
    "attn_k",
    "attn_v",
    "attn_qkv",
    "attn_output",
    "attn_gate",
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
/// Latent attention's linear layers, for which it does not.
const UNSCALED: [&str; 4] = ["attn_q_a", "attn_q_b", "attn_kv_a_mqa", "attn_kv_b"];
/// Architectures whose graphs pass over the global scale that was loaded, and how those layers' names
/// start.
const IGNORING: [(&str, &[&str]); 9] = [
    ("bailingmoe3", &["attn_", "ssm_beta"]),
    ("clef", &["attn_", "ffn_"]),
    ("glm5-next", &["attn_output", "ssm_beta"]),
    ("graniteswitch", &["attn_qkv"]),
    ("hy_v4", &["attn_gate"]),
    ("kimi-k3", KIMI),
    ("kimi-k31", KIMI),
    ("kimi-linear", &["attn_", "ssm_beta"]),
    ("minimax-01", &["attn_gate"]),
];
const KIMI: &[&str] = &[
    "attn_",
    "ssm_beta",
    "ffn_gate.",
    "ffn_up.",
    "ffn_down.",
    "ffn_gate_shexp",
    "ffn_up_shexp",
    "ffn_down_shexp",
];
/// The architectures that build 9222 is known to run in NVFP4. Later sources apply a global scale in
/// every product, and that build only where an architecture's graph asks for it.
const RUN_BY_OLDER: [&str; 3] = ["llama", "qwen3", "qwen3moe"];

const FILE_TYPE: &str = "general.file_type";
const QUANTIZATION_VERSION: &str = "general.quantization_version";
/// Arrays of one length: tensors' names, and whether each may take 4-bit activations.
const EXTRA: &str = "general.tensor_extra.";
const EXTRA_NAMES: &str = "general.tensor_extra.name";
const EXTRA_A4: &str = "general.tensor_extra.prec_a4";

pub fn check_storable(scheme: Scheme) -> Result<()> {
    ensure!(
        scheme == Scheme::Mxfp4 || scheme.has_global_scale(),
        InvalidRequest,
        "a GGUF file takes nvfp4 and mxfp4, not {scheme}"
    );
    Ok(())
}

/// Narrows the decisions that a lone file would get.
pub fn select(
    source: &Checkpoint,
    metadata: &Metadata,
    weights: &mut [Weight<'_>],
    observer: &dyn Observer,
) -> Verdict {
    let architecture = metadata.string("general.architecture").unwrap_or("unnamed");
    for weight in weights.iter_mut() {
        let is_asked_for = matches!(weight.choice, Choice::Matrix(_));
        let role = role(weight.name).filter(|&role| !is_asked_for || !is_table(role));
        weight.decision = role.map_or(weight.decision, Err);
        let Some(scheme) = weight.scheme() else { continue };
        let cols = weight.shape[weight.shape.len() - 1];
        if !is_run(source, architecture, weight, scheme) {
            weight.decision = Err(Kept::NotInLlamaCpp);
        } else if !cols.is_multiple_of(ggml::dtype_of(scheme).block().0) {
            weight.decision = Err(Kept::Ragged);
        } else if scheme.has_global_scale() && weight.shape.len() == 3 {
            weight.stacking = Stacking::Scaled;
        }
    }
    let mut schemes = weights.iter().filter_map(Weight::scheme);
    let is_misread =
        !RUN_BY_OLDER.contains(&architecture) && schemes.any(|scheme| scheme.has_global_scale());
    let refusal = is_misread.then(|| {
        format!(
            "the architecture {architecture} needs a recent llama.cpp: build 9222 ignores NVFP4's \
             global scales in most architectures, and then writes nonsense; mxfp4 runs in any"
        )
    });
    refusal.iter().for_each(|reason| warning!(observer, EngineRefuses, "{reason}"));
    Verdict::new(Engine::LlamaCpp, refusal)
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

fn is_run(source: &Checkpoint, architecture: &str, weight: &Weight<'_>, scheme: Scheme) -> bool {
    let words: Vec<_> = weight.name.split('.').collect();
    let (block, layer) = match words[..] {
        ["blk", block, layer, "weight"] if is_number(block) => (block, layer),
        _ => return role(weight.name).is_some() && !scheme.has_global_scale(),
    };
    if weight.shape.len() != if layer.ends_with("_exps") { 3 } else { 2 } {
        return false;
    } else if !scheme.has_global_scale() {
        return SCALED.contains(&layer) || UNSCALED.contains(&layer);
    }
    let has = |rest: &str| source.find(&format!("blk.{block}.{rest}")).is_some();
    // Gemma 4 and BitNet have scales of their own under this name.
    let is_name_taken = has(&format!("{layer}.scale"));
    // Latent attention multiplies by its query weights directly.
    let is_latent = layer == "attn_q" && has("attn_kv_a_mqa.weight");
    let mut starts =
        IGNORING.iter().filter(|(name, _)| *name == architecture).flat_map(|row| row.1);
    let is_ignored = starts.any(|start| format!("{layer}.").starts_with(start));
    SCALED.contains(&layer) && !is_name_taken && !is_latent && !is_ignored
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
