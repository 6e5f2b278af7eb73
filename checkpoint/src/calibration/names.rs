//! What llama.cpp calls the layers of a model that is named as Llama is. With this, an imatrix serves a
//! model's folder, and mxcast's calibration file a GGUF file. Only layers whose inputs keep their order
//! in llama.cpp's converter are here.

/// A module of a block, with `#` for an expert's number, and the layers that have its inputs.
const LAYERS: [(&str, &[&str]); 23] = [
    ("self_attn.q_proj", &["attn_q"]),
    ("self_attn.k_proj", &["attn_k"]),
    ("self_attn.v_proj", &["attn_v"]),
    ("self_attn.qkv_proj", &["attn_qkv"]),
    ("self_attn.o_proj", &["attn_output"]),
    ("mlp.gate_proj", &["ffn_gate"]),
    ("mlp.up_proj", &["ffn_up"]),
    ("mlp.gate_up_proj", &["ffn_up"]),
    ("mlp.down_proj", &["ffn_down"]),
    ("mlp.shared_expert.gate_proj", &["ffn_gate_shexp"]),
    ("mlp.shared_expert.up_proj", &["ffn_up_shexp"]),
    ("mlp.shared_expert.down_proj", &["ffn_down_shexp"]),
    ("mlp.shared_experts.gate_proj", &["ffn_gate_shexp"]),
    ("mlp.shared_experts.up_proj", &["ffn_up_shexp"]),
    ("mlp.shared_experts.down_proj", &["ffn_down_shexp"]),
    ("mlp.experts.#.gate_proj", &["ffn_gate_exps", "ffn_gate_up_exps"]),
    ("mlp.experts.#.up_proj", &["ffn_up_exps"]),
    ("mlp.experts.#.down_proj", &["ffn_down_exps"]),
    ("block_sparse_moe.experts.#.w1", &["ffn_gate_exps"]),
    ("block_sparse_moe.experts.#.w3", &["ffn_up_exps"]),
    ("block_sparse_moe.experts.#.w2", &["ffn_down_exps"]),
    ("mlp.experts.gate_up_proj", &["ffn_gate_exps", "ffn_up_exps", "ffn_gate_up_exps"]),
    ("mlp.experts.down_proj", &["ffn_down_exps"]),
];
/// What comes before a block's number. A tower's blocks have the same names after another start.
const BLOCKS: [&str; 3] =
    ["model.layers.", "model.language_model.layers.", "language_model.model.layers."];

/// The GGUF tensors that have a weight's inputs, and which of their experts it is, if it is one.
pub fn in_llama_cpp(weight: &str) -> Option<(Vec<String>, Option<usize>)> {
    let (block, module) =
        BLOCKS.iter().find_map(|start| weight.strip_prefix(start))?.split_once('.')?;
    let module = module.strip_suffix(".weight").unwrap_or(module);
    LAYERS.iter().find_map(|&(pattern, layers)| {
        let expert = match pattern.split_once('#') {
            Some((before, after)) => {
                Some(module.strip_prefix(before)?.strip_suffix(after)?.parse().ok()?)
            }
            None => (module == pattern).then_some(None)?,
        };
        Some((layers.iter().map(|layer| format!("blk.{block}.{layer}.weight")).collect(), expert))
    })
}

/// The number of the block that a tensor is in, by either kind of name.
pub fn block_of(name: &str) -> Option<&str> {
    BLOCKS.iter().chain(&["blk."]).find_map(|start| name.strip_prefix(start))?.split('.').next()
}
