//! The rules that make a model fit its loaders. tests/models/ tries the same on the real ones.

use safetensors::Dtype;
use serde_json::{Value, json};

use crate::support::{Folder, Tensor, matrix, tensor, wave};

const QUERY: &str = "model.layers.0.self_attn.q_proj.weight";
const OUTPUT: &str = "model.layers.0.self_attn.o_proj.weight";

fn square() -> Tensor {
    matrix(128, 128, 1.0)
}

fn stack(rows: usize, cols: usize) -> Tensor {
    tensor(Dtype::F32, &[2, rows, cols], &wave(2 * rows * cols))
}

/// A folder whose `model` has these square matrices, and then `others`.
fn model(config: Value, names: &[&str], others: &[(&str, Tensor)]) -> Folder {
    let folder = Folder::new();
    let squares = names.iter().map(|&name| (name, square()));
    folder.save_model("model", config, &squares.chain(others.to_vec()).collect::<Vec<_>>());
    folder
}

/// The report, and the `quantization_config` that was written.
fn quantize(folder: &Folder, options: &str) -> (Value, Value) {
    let report =
        folder.json(&format!("quantize model out --force --for mxcast --scheme {options}"));
    (report, folder.parse("out/config.json")["quantization_config"].take())
}

/// Checks that an engine refuses the result with these words, or takes it if there are none. Where
/// transformers would misread the weights, the config must stop it.
#[track_caller]
fn expect_verdict(folder: &Folder, options: &str, engine: &str, words: Option<&str>) {
    let (report, config) = quantize(folder, options);
    let mut verdicts = report["engines"].as_array().unwrap().iter();
    let reason = verdicts.find(|verdict| verdict["name"] == engine).unwrap()["reason"].as_str();
    if engine == "transformers" {
        let misreading = reason.filter(|reason| !reason.contains("dtype="));
        let status =
            misreading.map_or("compressed".into(), |why| format!("not for transformers: {why}"));
        assert_eq!(config["quantization_status"], status, "{options}");
    }
    match (reason, words) {
        (Some(reason), Some(words)) => assert!(reason.contains(words), "{options}: {reason}"),
        _ => assert_eq!(reason, words, "{options}"),
    }
}

#[test]
fn granite_s_experts_get_the_names_that_vllm_reads() {
    let stacks = [
        ("model.layers.0.block_sparse_moe.input_linear.weight", stack(64, 128)),
        ("model.layers.0.block_sparse_moe.output_linear.weight", stack(128, 32)),
    ];
    let folder = model(json!({"model_type": "granitemoe"}), &[OUTPUT], &stacks);
    expect_verdict(&folder, "fp8_row", "vLLM", None);
    let stored = folder.load("out/model.safetensors");
    for (projection, shape) in [("gate", [32, 128]), ("up", [32, 128]), ("down", [128, 32])] {
        let name = format!("model.layers.0.block_sparse_moe.experts.1.{projection}_proj.weight");
        assert_eq!(stored[&name].shape, shape, "{name}");
    }
    expect_verdict(&folder, "fp8_row", "transformers", Some("only as plain stacks"));
    expect_verdict(&folder, "nvfp4 --exclude *put_linear*", "transformers", None);
}

#[test]
fn llama_4_s_queries_and_keys_are_not_tiled() {
    let value = "model.layers.0.self_attn.v_proj.weight";
    for (model_type, scheme, reasons) in [
        ("llama4_text", "fp8_128x128", [Some("reordered_rows"), Some("joined_to_kept"), None]),
        ("llama4_text", "fp8_row", [None; 3]),
        ("llama", "fp8_128x128", [None; 3]),
    ] {
        let names = [QUERY, value, OUTPUT];
        let (report, _) = quantize(&model(json!({"model_type": model_type}), &names, &[]), scheme);
        assert_eq!(names.map(|name| report["kept"][name].as_str()), reasons, "{model_type}");
    }
}

#[test]
fn experts_that_become_modules_count_as_a_second_scheme() {
    let stacks = [
        ("model.layers.0.mlp.experts.gate_up_proj", stack(128, 64)),
        ("model.layers.0.mlp.experts.down_proj", stack(32, 128)),
    ];
    for (model_type, is_decoded) in [("llama4_text", false), ("qwen3_5_moe_text", true)] {
        let folder = model(json!({"model_type": model_type}), &[OUTPUT], &stacks);
        assert_eq!(quantize(&folder, "mxfp4").1["dequantize"], true, "{model_type}");
        let (_, config) = quantize(&folder, "fp8_row --scheme-for *.experts.*=mxfp4");
        assert_eq!(config["dequantize"] == true, is_decoded, "{model_type}");
    }
}

#[test]
fn separate_experts_are_merged_whatever_their_names() {
    let names = [QUERY, OUTPUT, "model.layers.0.block_sparse_moe.experts.0.w2.weight"];
    let folder = model(json!({"model_type": "mixtral"}), &names, &[]);
    for (options, words) in [
        ("nvfp4", Some("misreads MoE experts")),
        ("mxfp4", None),
        ("nvfp4 --scheme-for *.experts.*=fp8_row", None),
        ("mxfp4 --exclude *.experts.*", Some("misreads MoE experts")),
        ("fp8_row --exclude *.experts.*", None),
    ] {
        expect_verdict(&folder, options, "transformers", words);
    }
}

#[test]
fn a_pattern_for_shared_experts_does_not_pass_for_one_of_routed_experts() {
    let names = [
        QUERY,
        OUTPUT,
        "model.layers.0.mlp.experts.0.down_proj.weight",
        "model.layers.1.mlp.down_proj.weight",
        "model.layers.0.mlp.shared_experts.down_proj.weight",
    ];
    let folder = model(json!({"model_type": "deepseek_v3"}), &names, &[]);
    let (_, config) = quantize(&folder, "mxfp4 --scheme-for *shared_experts*=fp8_row");
    let targets = &config["config_groups"]["group_1"]["targets"];
    assert_eq!(*targets, json!([r"re:(.*\.)?shared_expert[s]\.down_proj$"]));
}

#[test]
fn a_pattern_for_a_shared_expert_matches_no_routed_one() {
    let names = [
        QUERY,
        OUTPUT,
        "model.layers.0.mlp.experts.0.down_proj.weight",
        "model.layers.0.mlp.shared_expert.down_proj.weight",
    ];
    let folder = model(json!({"model_type": "qwen2_moe"}), &names, &[]);
    let pattern = json!(r"re:(.*\.)?shared_expert\.down_proj$");
    let (_, config) = quantize(&folder, "mxfp4 --scheme-for *shared_expert*=fp8_row");
    assert_eq!(config["config_groups"]["group_1"]["targets"], json!([pattern]));
    let (_, config) = quantize(&folder, "mxfp4 --exclude *shared_expert*");
    assert!(config["ignore"].as_array().unwrap().contains(&pattern), "{config}");
}

#[test]
fn a_matrix_that_transformers_cuts_up_is_not_decoded_on_loading() {
    let config = json!({"model_type": "nomic_bert", "dtype": "bfloat16"});
    let folder = model(config, &["encoder.layers.0.attn.Wqkv.weight"], &[]);
    assert_eq!(quantize(&folder, "fp8_row").1["dequantize"], Value::Null);
    expect_verdict(&folder, "fp8_row", "transformers", None);
    expect_verdict(&folder, "fp8_tensor", "transformers", Some("fp8_row works"));
}

#[test]
fn only_some_mixtures_need_a_model_in_bf16() {
    let folder = model(json!({"model_type": "llama", "dtype": "float32"}), &[QUERY, OUTPUT], &[]);
    for (scheme, words) in [("fp8_tensor", None), ("nvfp4", Some("dtype=torch.bfloat16"))] {
        let options = format!("{scheme} --scheme-for *o_proj*=fp8_row");
        expect_verdict(&folder, &options, "transformers", words);
    }
}

#[test]
fn transformers_ties_a_head_to_an_embedding_that_it_has_decoded() {
    let config = json!({"model_type": "llama", "tie_word_embeddings": true});
    let folder = model(config, &[OUTPUT, "model.embed_tokens.weight"], &[]);
    let words = Some("share one weight");
    expect_verdict(&folder, "nvfp4 --scheme-for *embed*=nvfp4", "transformers", None);
    expect_verdict(&folder, "nvfp4 --scheme-for *embed*=fp8_row", "transformers", words);
    expect_verdict(&folder, "nvfp4 --scheme-for *embed*=nvfp4", "vLLM", words);
}

#[test]
fn transformers_takes_an_embedding_s_ids_for_activations() {
    let config = json!({"model_type": "llama"});
    let folder = model(config, &[OUTPUT, "model.embed_tokens.weight", "lm_head.weight"], &[]);
    for (activations, words) in [("auto", Some("token ids")), ("none", None)] {
        let options = format!("nvfp4 --scheme-for *embed*=fp8_row --activations {activations}");
        expect_verdict(&folder, &options, "transformers", words);
    }
}

#[test]
fn the_table_corrects_the_choice_of_layers() {
    let table = "speecht5.encoder.wrapped_encoder.embed_positions.pe_k.weight";
    for (model_type, is_known) in [("speecht5", true), ("own", false)] {
        let folder = model(json!({"model_type": model_type}), &[OUTPUT, table], &[]);
        let (_, messages) = folder.expect(0, "quantize model out --scheme nvfp4");
        assert_eq!(messages.contains("has not been tried"), !is_known, "{messages}");
        assert_eq!(folder.load("out/model.safetensors").contains_key(table), is_known);
    }
    // transformers calls this router `router`.
    let gate = "model.layers.0.block_sparse_moe.gate.weight";
    let (_, config) =
        quantize(&model(json!({"model_type": "phimoe"}), &[OUTPUT, gate], &[]), "fp8");
    assert!(config["ignore"].as_array().unwrap().contains(&json!(r"re:(.*\.)?router$")));
}

#[test]
fn a_language_model_s_tower_is_kept_unless_it_is_asked_for() {
    let layer = "vision_tower.encoder.layers.0.mlp.fc1.weight";
    for (class, options, is_kept) in [
        ("Gemma3ForConditionalGeneration", "nvfp4", true),
        ("Gemma3ForConditionalGeneration", "nvfp4 --scheme-for vision*=nvfp4", false),
        ("CLIPModel", "nvfp4", false),
    ] {
        let folder = model(json!({"architectures": [class]}), &[OUTPUT, layer], &[]);
        let (report, config) = quantize(&folder, options);
        assert_eq!(report["kept"][layer] == "tower", is_kept, "{class} {options}");
        let whole = json!(r"re:(.*\.)?vision_tower\..*$");
        assert_eq!(config["ignore"].as_array().unwrap().contains(&whole), is_kept);
    }
}
