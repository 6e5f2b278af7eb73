//! What llama.cpp calls the layers of a model that is named as Llama is. With this, an imatrix serves a
//! model's folder, and mxcast's calibration file a GGUF file. Only layers whose inputs keep their order
//! in llama.cpp's converter are here.

/// A module of a block, with `#` for an expert's number, and a layer that has its inputs.
const LAYERS: [(&str, &str); 23] = [
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.qkv_proj", "attn_qkv"),
    ("self_attn.o_proj", "attn_output"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.gate_up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
    ("mlp.shared_expert.gate_proj", "ffn_gate_shexp"),
    ("mlp.shared_expert.up_proj", "ffn_up_shexp"),
    ("mlp.shared_expert.down_proj", "ffn_down_shexp"),
    ("mlp.shared_experts.gate_proj", "ffn_gate_shexp"),
    ("mlp.shared_experts.up_proj", "ffn_up_shexp"),
    ("mlp.shared_experts.down_proj", "ffn_down_shexp"),
    ("mlp.experts.#.gate_proj", "ffn_gate_exps"),
    ("mlp.experts.#.up_proj", "ffn_up_exps"),
    ("mlp.experts.#.down_proj", "ffn_down_exps"),
    ("block_sparse_moe.experts.#.w1", "ffn_gate_exps"),
    ("block_sparse_moe.experts.#.w3", "ffn_up_exps"),
    ("block_sparse_moe.experts.#.w2", "ffn_down_exps"),
    ("mlp.experts.gate_up_proj", "ffn_gate_exps"),
    ("mlp.experts.down_proj", "ffn_down_exps"),
];
/// What comes before a block's number. A tower's blocks have the same names after another start.
const BLOCKS: [&str; 3] =
    ["model.layers.", "model.language_model.layers.", "language_model.model.layers."];

/// Layers that have the same inputs. One model has them apart, and another converter merges them.
const SHARING_INPUTS: [&[&str]; 4] = [
    &["attn_q", "attn_k", "attn_v", "attn_qkv"],
    &["ffn_gate", "ffn_up"],
    &["ffn_gate_shexp", "ffn_up_shexp"],
    &["ffn_gate_exps", "ffn_up_exps", "ffn_gate_up_exps"],
];

/// The GGUF tensor that has a weight's inputs, and which of its experts the weight is, if it is one.
pub fn in_llama_cpp(weight: &str) -> Option<(String, Option<usize>)> {
    let (block, module) = in_block(weight)?;
    let module = module.strip_suffix(".weight").unwrap_or(module);
    LAYERS.iter().find_map(|&(pattern, layer)| {
        let expert = match pattern.split_once('#') {
            Some((before, after)) => {
                Some(module.strip_prefix(before)?.strip_suffix(after)?.parse().ok()?)
            }
            None => (module == pattern).then_some(None)?,
        };
        Some((tensor(block, layer), expert))
    })
}

/// A tensor's name, and then those of the GGUF tensors that have the same inputs.
pub fn with_same_inputs(name: &str) -> Vec<String> {
    let others = || {
        let (block, layer) = name.strip_prefix("blk.")?.strip_suffix(".weight")?.split_once('.')?;
        let layers = SHARING_INPUTS.iter().find(|layers| layers.contains(&layer))?;
        Some(layers.iter().map(move |layer| tensor(block, layer)))
    };
    [name.to_owned()].into_iter().chain(others().into_iter().flatten()).collect()
}

/// Whether llama.cpp's converter leaves a tensor's rows as they are. In many architectures it reorders those of
/// queries and keys, and it cuts stacks in two.
pub fn keeps_its_rows(name: &str) -> bool {
    !["attn_q", "attn_k", "_exps"].iter().any(|part| name.contains(part))
}

/// The GGUF tensors that may take this one's output, if it is the norm at the start of a block.
pub fn after_norm(name: &str) -> Option<[String; 3]> {
    let in_gguf = || name.strip_prefix("blk.")?.strip_suffix(".attn_norm.weight");
    let in_folder = in_block(name).filter(|&(_, module)| module == "input_layernorm.weight");
    let block = in_folder.map(|(block, _)| block).or_else(in_gguf)?;
    Some(["attn_q", "attn_qkv", "ssm_in"].map(|layer| tensor(block, layer)))
}

/// The number of the block that a folder's tensor is in, and the rest of its name.
fn in_block(name: &str) -> Option<(&str, &str)> {
    BLOCKS.iter().find_map(|start| name.strip_prefix(start))?.split_once('.')
}

fn tensor(block: &str, layer: &str) -> String {
    format!("blk.{block}.{layer}.weight")
}
