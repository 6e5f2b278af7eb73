//! Telling a model's linear layers from the rest. A checkpoint does not record its modules' classes,
//! so this goes by names and shapes. The table of architectures lists where those mislead.

use super::{Config, Kept, ends_in, is_number};

/// Heads that may share the embedding's weight, and so be missing from a checkpoint.
pub const TIED_HEADS: [&str; 7] = [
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
/// Embeddings whose names do not say `emb`.
const EMBEDDINGS: [&str; 6] =
    ["wte", "wpe", "shared", "codebook", "bias_values", "reference_points"];
const EMBEDDING_ENDINGS: [&str; 5] = ["_bias", "_token", "_tokens", "_encoding", "_resolution"];
const ROUTERS: [&str; 3] = ["gate", "router", "shared_expert_gate"];
const CONV1D_MODELS: [&str; 5] = ["gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp"];
const CONV1D_LAYERS: [&str; 4] = ["c_attn", "q_attn", "c_fc", "c_proj"];

/// Linear layers that vLLM or SGLang builds with no regard to the config, by how their names end.
const BUILT_PLAIN: [&str; 26] = [
    // Sparse attention's indexer and compressor.
    "indexer.weights_proj",
    "indexer.wk",
    "indexer.kv_proj",
    "indexer.gate_proj",
    "indexer.key_value_projection",
    "indexer.key_gate_projection",
    "compressor.wkv",
    "compressor.wgate",
    "compressor.kv_proj",
    "compressor.gate_proj",
    "sparse_indexer_w",
    "wk_index",
    "wv_index",
    "wkv_index",
    // Layers that predict further tokens.
    "eh_proj",
    "shared_head.head",
    "mtp.fc",
    "mtp_linear_proj",
    // Mixers of residual streams.
    "input_mix_weight_down",
    "input_mix_weight_up",
    "block_inject_weight",
    "routed_expert_up_proj",
    // What follows an encoder.
    "mlp1.#",
    "pooler.dense",
    "predictions.transform.dense",
    "head.dense",
];

/// Encoders that feed a language model, other than those whose names say `vision`.
const TOWERS: [&str; 13] = [
    "visual",
    "visual_tokenizer",
    "vit",
    "vpm",
    "sam_model",
    "image_encoder",
    "image_tower",
    "video_tower",
    "apm",
    "audio_encoder",
    "audio_tower",
    "embed_audio",
    "whisper_encoder",
];
/// What the name of a class that generates text has in it.
const GENERATORS: [&str; 3] = ["ForCausalLM", "ForConditionalGeneration", "ChatModel"];

pub struct Layers {
    vocabulary: Option<u64>,
    has_conv1d: bool,
}

impl Layers {
    pub fn new<'a>(
        config: &Config,
        mut tensors: impl Iterator<Item = (&'a str, &'a [usize])>,
    ) -> Self {
        // These two widen their input, so a linear layer by that name has more rows than columns.
        let is_transposed = |(name, shape): (&str, &[usize])| {
            [".c_attn.weight", ".c_fc.weight"].iter().any(|ending| name.ends_with(ending))
                && matches!(shape, [rows, cols] if rows < cols)
        };
        let model_type = config.get("model_type").and_then(|name| name.as_str());
        Self {
            vocabulary: config.get("vocab_size").and_then(|size| size.as_u64()),
            has_conv1d: model_type.is_some_and(|name| CONV1D_MODELS.contains(&name))
                || tensors.any(is_transposed),
        }
    }

    /// What a tensor is, if it is not the weight of a linear layer in the model's body.
    pub fn other_role(&self, name: &str, shape: &[usize]) -> Option<Kept> {
        let Some(module) = name.strip_suffix(".weight") else {
            return Some(if name.ends_with("bias") { Kept::Bias } else { Kept::NotLinear });
        };
        let words = || module.split('.');
        let leaf = words().rfind(|word| !is_number(word)).unwrap_or("").to_lowercase();
        let (leaf, is_in_stack) = (leaf.as_str(), words().any(is_number));
        let rows = match *shape {
            _ if leaf.contains("norm") => return Some(Kept::Norm),
            [_] => return Some(Kept::Norm),
            [rows, _] => rows,
            _ => return Some(Kept::NotLinear),
        };
        let is_named_head = TIED_HEADS.contains(&leaf) || OTHER_HEADS.contains(&leaf);
        if words().any(|word| word == "lm_head") || is_named_head && !is_in_stack {
            Some(Kept::OutputHead)
        } else if leaf.contains("emb")
            || EMBEDDINGS.contains(&leaf)
            || EMBEDDING_ENDINGS.iter().any(|ending| leaf.ends_with(ending))
            || !is_in_stack && self.vocabulary == Some(rows as u64)
        {
            Some(Kept::Embedding)
        } else if words().any(|word| ROUTERS.contains(&word)) {
            Some(Kept::Router)
        } else {
            (self.has_conv1d && CONV1D_LAYERS.contains(&leaf)).then_some(Kept::Conv1d)
        }
    }
}

/// Whether vLLM or SGLang has no quantized form of this linear layer.
pub fn is_built_plain(module: &str) -> bool {
    BUILT_PLAIN.iter().any(|ending| ends_in(module, ending))
        || module.ends_with("_res_proj")
        || module.contains("projector")
}

/// Llama 4 pairs neighbouring rows for its rotary embedding, and vLLM sorts them into two halves.
pub fn has_reordered_rows(config: &Config, module: &str) -> bool {
    ["self_attn.q_proj", "self_attn.k_proj"].iter().any(|ending| ends_in(module, ending))
        && config.model_types().contains(&"llama4_text")
        && !module.contains("vision")
}

/// The name of the tower that a module is in, if the model generates text. vLLM builds many of these
/// plain, some only at certain widths, and nothing in a checkpoint says which.
pub fn tower_of<'m>(config: &Config, module: &'m str) -> Option<&'m str> {
    let mut outer_words = module.split('.').take_while(|word| !is_number(word));
    let tower = outer_words.find(|word| word.contains("vision") || TOWERS.contains(word))?;
    let class = config.get("architectures")?[0].as_str()?;
    GENERATORS.iter().any(|generator| class.contains(generator)).then_some(tower)
}
