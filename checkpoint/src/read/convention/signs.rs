//! Stored tensors that only a quantized checkpoint has, among those that no naming has claimed.

use super::unclaimed::Stored;
use super::{Declared, Located, Shard, Unclaimed, comfyui, undecodable};
use crate::read::container::Entry;

/// Endings that no plain tensor has, and whose they are, where that is one tool's.
const ENDINGS: [(&str, Option<&str>); 9] = [
    ("qweight", Some("GPTQ's or AWQ's")),
    ("weight_g_idx", Some("GPTQ's")),
    ("pre_quant_scale", Some("ModelOpt's AWQ's or SmoothQuant's")),
    ("weight.absmax", Some("bitsandbytes'")),
    (".bitmask", Some("that of compressed-tensors' sparse weights")),
    ("weight_packed", None),
    ("weight_scale", None),
    ("weight_scale_inv", None),
    ("proj_blocks", None),
];

/// A module's integer tensor, the tensor beside it that shows it to hold codes, and whose pair that is.
/// Each alone could be a plain model's.
const PAIRS: [(&str, &str, &str); 8] = [
    ("weight", "SCB", "bitsandbytes'"),
    ("weight", "biases", "that of MLX's affine mode"),
    ("W_q", "scale", "HQQ's"),
    ("q_weight", "q_scale", "EXL2's"),
    ("trellis", "suh", "EXL3's"),
    ("codes", "codebooks", "AQLM's"),
    ("_data", "_scale", "Quanto's"),
    ("_weight_qdata", "_weight_scale", "torchao's"),
];

/// Beside a weight that a naming has claimed, a tensor with one of these in its name would change it.
const CORRECTIONS: [&str; 8] =
    ["scale", "quant", "smooth", "zero", "svd", "rot", "hadamard", "perm"];

/// Says what the first sign is that shows which tool's it is.
pub fn of_a_tool(unclaimed: &Unclaimed, declared: &Declared, shards: &[Shard]) -> Option<String> {
    unclaimed.iter().find_map(|stored| {
        let whose = sign(stored, unclaimed, declared)??;
        let what = undecodable(&stored.entry.name, &shards[stored.shard]);
        Some(format!("{what}: the name is {whose}"))
    })
}

/// Says what the first sign is. `foreign` are the tensors that namings have claimed.
pub fn of_any_kind(
    unclaimed: &Unclaimed,
    foreign: &[Located],
    declared: &Declared,
    shards: &[Shard],
) -> Option<String> {
    let alone = unclaimed.iter().find(|stored| sign(stored, unclaimed, declared).is_some());
    let Stored { entry, shard } =
        alone.or_else(|| foreign.iter().find_map(|tensor| correction(tensor, unclaimed)))?;
    Some(undecodable(&entry.name, &shards[*shard]))
}

/// A name's module with its dot, and the rest.
fn split(name: &str) -> (&str, &str) {
    name.split_at(name.rfind('.').map_or(0, |dot| dot + 1))
}

/// `Some` for a sign, with whose it is if that is known.
fn sign(
    stored: &Stored,
    unclaimed: &Unclaimed,
    declared: &Declared,
) -> Option<Option<&'static str>> {
    let Entry { name, dtype, shape, .. } = &stored.entry;
    if let Some((_, whose)) = ENDINGS.iter().find(|(ending, _)| name.ends_with(ending)) {
        return Some(*whose);
    }
    let (module, leaf) = split(name);
    let has = |sibling: &str| unclaimed.get(&format!("{module}{sibling}")).is_some();
    let pair =
        PAIRS.iter().find(|(codes, other, _)| dtype.is_integer() && leaf == *codes && has(other));
    if let Some((.., whose)) = pair {
        return Some(Some(whose));
    }
    let is_codes = match dtype.is_narrow_float() {
        true => leftover(name, declared).is_none(),
        false => dtype.is_integer() && shape.len() >= 2 && ["weight", "blocks"].contains(&leaf),
    };
    let is_scales =
        |other: &Stored| other.entry.name != *name && split(&other.entry.name).1.contains("scale");
    // Outside a model, bare FP8 values or integers are data like any other.
    let is_sign = is_codes
        && (declared.is_quantized
            || declared.is_model && dtype.is_narrow_float()
            || unclaimed.starting_with(name).take(NEAR).any(is_scales)
            || leaf == "weight" && unclaimed.starting_with(module).take(NEAR).any(is_scales)
            || has("scales")
            || has(comfyui::MARKER_TENSOR));
    is_sign.then_some(None)
}

/// A layer has fewer tensors than this. The limit keeps the search linear whatever the names are.
const NEAR: usize = 16;

fn correction<'a>(tensor: &'a Located, unclaimed: &'a Unclaimed) -> Option<&'a Stored> {
    let module = tensor.name.strip_suffix("weight").filter(|module| module.ends_with('.'))?;
    unclaimed.starting_with(module).take(NEAR).find(|stored| {
        let leaf = &stored.entry.name[module.len()..];
        !leaf.contains('.')
            && classify(leaf).is_none()
            && CORRECTIONS.iter().any(|word| leaf.contains(word))
    })
}

/// A tensor of another tool's that means nothing in a plain model, and that its loader would not expect.
#[derive(Clone, Copy, PartialEq)]
pub enum Leftover {
    /// The tensor serves to quantize activations, or only marks the file.
    Unused,
    /// The tensor serves to quantize the KV cache. A plain model may have a tensor of the same name.
    OfCache,
    /// The tensor belongs to the tensor whose name it has before this suffix.
    Beside(&'static str),
    /// A zero point, named as in `Beside`, which shifts its tensor's values unless it is zero.
    ZeroPoint(&'static str),
}

pub fn leftover(name: &str, declared: &Declared) -> Option<Leftover> {
    classify(split(name).1).filter(|&kind| kind != Leftover::OfCache || declared.quantizes_cache)
}

fn classify(leaf: &str) -> Option<Leftover> {
    match leaf {
        "input_scale"
        | "input_global_scale"
        | "input_zero_point"
        | "input_scale_ub"
        | "activation_scale"
        | "output_scale"
        | "output_zero_point"
        | "prob_output_scale"
        | "qscale_act"
        | "scale_input"
        | "scaled_fp8"
        | comfyui::MARKER_TENSOR => Some(Leftover::Unused),
        "q_scale" | "k_scale" | "v_scale" | "kv_scale" | "k_zero_point" | "v_zero_point" => {
            Some(Leftover::OfCache)
        }
        _ if leaf.ends_with("_zero_point") => Some(Leftover::ZeroPoint("_zero_point")),
        _ if leaf.ends_with("_shape") => Some(Leftover::Beside("_shape")),
        _ => None,
    }
}
