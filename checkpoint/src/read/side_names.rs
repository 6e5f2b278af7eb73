//! The names of the files that go with a model's weights: those that transformers, vLLM,
//! sentence-transformers and PEFT read, and the ones that a model may not be passed on without.

/// Lists the parts of a sentence-transformers model, each of which is a subfolder.
pub const LISTS_OF_PARTS: [&str; 2] = ["modules.json", "router_config.json"];
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
/// Subfolders all of whose files are read.
pub const READ_FOLDERS: [&str; 2] = ["additional_chat_templates", "custom_generate"];

const SETTINGS: [&str; 17] = [
    "adapter_config.json",
    "audio_tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "config_sentence_transformers.json",
    "decision_config.json",
    "generation_config.json",
    "joint_head_config.json",
    "modules.json",
    "preprocessor_config.json",
    "processor_config.json",
    "router_config.json",
    "sentence_bert_config.json",
    "speaker_embeddings_path.json",
    TOKENIZER_CONFIG,
    "video_preprocessor_config.json",
];
const VOCABULARIES: [&str; 20] = [
    "added_tokens.json",
    "bpe.codes",
    "byte_maps.json",
    "dict.txt",
    "emoji.json",
    "entity_vocab.json",
    "merges.txt",
    "normalizer.json",
    "prophetnet.tokenizer",
    "special_tokens_map.json",
    "target_vocab.json",
    "tekken.json",
    "tokenizer.json",
    "tokenizer.model.v3",
    "vocab-src.json",
    "vocab-tgt.json",
    "vocab.json",
    "vocab.txt",
    "word_pronunciation.json",
    "word_shape.json",
];
/// SentencePiece's and tiktoken's models.
const VOCABULARY_ENDINGS: [&str; 3] = [".model", ".spm", ".tiktoken"];
/// Heads and adapters that loaders read beside the model's own weights.
const PICKLES: [&str; 5] = [
    "adapter_model.bin",
    "colbert_linear.pt",
    "mask_embedding.pt",
    "sparse_linear.pt",
    "spk_dict.pt",
];
const NOTICES: [&str; 6] = ["README", "LICENSE", "LICENCE", "COPYING", "NOTICE", "USE_POLICY"];

/// Whether a loader reads a file of this name, if it lies beside a model's config.
pub fn is_read(name: &str) -> bool {
    [&SETTINGS[..], &VOCABULARIES, &PICKLES].iter().any(|names| names.contains(&name))
        || VOCABULARY_ENDINGS.iter().any(|ending| name.ends_with(ending))
        || name.starts_with("sentence_") && name.ends_with("_config.json")
}

/// Whether it is a README or a licence, such as `README_zh.md` or `MODEL_LICENSE`.
pub fn is_notice(name: &str) -> bool {
    let (name, is_text) = match name.rsplit_once('.') {
        Some((stem, ending)) => (stem, ["md", "txt", "rst", "pdf"].contains(&ending)),
        None => (name, true),
    };
    let name = name.to_uppercase();
    is_text && NOTICES.iter().any(|notice| name.starts_with(notice) || name.ends_with(notice))
        || name == "LICENSE"
}

/// Whether a config or remote code asks for the file or subfolder of this name. A config names only
/// parts, and code as `module.Class`: any other file that it names is the trainer's.
pub fn is_named_in(reader: &str, text: &str, name: &str) -> bool {
    let is_code = reader.ends_with(".py");
    if let Some(module) = name.strip_suffix(".py") {
        let is_word = |character: char| character.is_alphanumeric() || character == '_';
        let mut lines = text.lines().filter(|line| !is_code || line.contains("import"));
        return lines.any(|line| {
            line.match_indices(module).any(|(at, _)| {
                let (before, after) = (&line[..at], &line[at + module.len()..]);
                let names_class = after
                    .strip_prefix('.')
                    .is_some_and(|class| class.starts_with(|first: char| first.is_uppercase()));
                !before.ends_with(is_word)
                    && !after.starts_with(is_word)
                    && (is_code || names_class)
            })
        });
    }
    let is_quoted = |(at, _): (usize, _)| {
        let is_bound = |character: char| "\"'/".contains(character);
        text[..at].ends_with(is_bound) && text[at + name.len()..].starts_with(is_bound)
    };
    (is_code || LISTS_OF_PARTS.contains(&reader)) && text.match_indices(name).any(is_quoted)
}
