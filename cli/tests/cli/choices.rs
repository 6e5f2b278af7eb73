//! `--scheme-for`, `--activations` and `--requantize`.

use serde_json::{Value, json};

use crate::support::{Folder, SHARDS, matrix};

fn groups(folder: &Folder, model: &str) -> Value {
    folder.parse(&format!("{model}/config.json"))["quantization_config"]["config_groups"].take()
}

#[test]
fn the_last_matching_scheme_wins_and_each_scheme_has_a_group() {
    let folder = Folder::with_model();
    let report = folder.json(
        "quantize model mixed --scheme nvfp4 --scheme-for *self_attn*=fp8_row \
         --scheme-for *o_proj*=keep --scheme-for lm_head.weight=mxfp8",
    );
    let attention = |layer, name| format!("model.layers.{layer}.self_attn.{name}_proj.weight");
    assert_eq!(
        report["other_schemes"],
        json!({
            "lm_head.weight": "mxfp8_e4m3", attention(0, "q"): "fp8_row", attention(0, "k"): "fp8_row",
            attention(0, "v"): "fp8_row", attention(1, "q"): "fp8_row",
        })
    );
    assert_eq!(report["kept"][attention(0, "o")], "not_selected");
    let groups = groups(&folder, "mixed");
    let described = groups
        .as_object()
        .unwrap()
        .values()
        .map(|group| json!([group["format"], group["targets"]]));
    assert_eq!(
        described.collect::<Value>(),
        json!([
            ["float-quantized", ["Linear"]],
            ["nvfp4-pack-quantized", [r"re:(.*\.)?gate_proj$", r"re:(.*\.)?up_proj$"]],
            ["mxfp8-quantized", [r"re:(.*\.)?lm_head$"]],
        ])
    );

    // Each tensor has the bytes that its scheme alone gives it.
    for (scheme, part) in [("fp8_row", "v_proj"), ("nvfp4", "up_proj")] {
        folder.run(&format!("quantize model {scheme} --scheme {scheme}"));
        let [alone, mixed] = [scheme, "mixed"].map(|model| {
            let mut tensors = folder.load(&format!("{model}/{}", SHARDS[1]));
            tensors.retain(|name, _| name.contains(part));
            tensors
        });
        assert!(alone.len() >= 2 && alone == mixed, "{scheme}");
    }
}

#[test]
fn a_scheme_for_that_cannot_be_met() {
    let folder = Folder::with_model();
    let quantize = |flags: &str| format!("quantize model out --force {flags}");
    folder.refuses(2, &quantize("--scheme mxfp4 --scheme-for fp8_row"), "GLOB=SCHEME");
    folder.refuses(2, &quantize("--scheme mxfp4 --scheme-for *=fp9"), "fp9");
    folder.refuses(
        2,
        &quantize("--scheme mxfp4 --scheme-for *q_proj*=mxint8"),
        "cannot describe mxint8",
    );
    folder.refuses(1, &quantize("--scheme keep"), "nothing to quantize");
    for flag in ["--scheme-for q_proj=fp8", "--include q_proj", "--exclude q_proj"] {
        folder.refuses(
            2,
            &quantize(&format!("--scheme mxfp4 {flag}")),
            "`q_proj` matches no tensor",
        );
    }
}

#[test]
fn a_choice_that_an_engine_would_misread_needs_that_engine_left_out() {
    let folder = Folder::with_model();
    for flags in ["--exclude *v_proj*", "--scheme-for *v_proj*=fp8_row"] {
        let command = format!("quantize model out --force --scheme mxfp4 {flags}");
        for words in [
            "vLLM and SGLang may run this model wrongly",
            "in nvfp4, it runs in every engine",
            "pass --for transformers\n",
        ] {
            folder.refuses(1, &command, words);
        }
        folder.refuses(1, &format!("{command} --for transformers,vLLM"), "vLLM may run");
        let (report, messages) = folder.expect(0, &format!("{command} --for transformers"));
        assert!(messages.is_empty() && report.contains("not in vLLM, SGLang"), "{messages}");
    }
}

#[test]
fn an_engine_that_is_named_must_run_the_model() {
    let folder = Folder::with_model();
    let command = "quantize model out --force --scheme mxfp6";
    assert!(folder.expect(0, command).1.contains("SGLang will not run this model"));
    assert_eq!(folder.expect(0, &format!("{command} --for vllm")).1, "");
    folder.refuses(1, &format!("{command} --for sglang"), "pass --for transformers,vllm\n");
    folder.refuses(2, &format!("{command} --for llama.cpp"), "must be a GGUF file");
    folder.refuses(2, &format!("{command} --for tgi"), "expected one of transformers, vllm");
    let lone =
        format!("quantize model/{} file --scheme mxfp4 --for vllm", crate::support::SHARDS[0]);
    folder.refuses(2, &lone, "must be a model's folder");
}

#[test]
fn a_full_name_of_nvfp4_is_honoured_or_refused() {
    let (file, model) = (Folder::with_matrix(), Folder::with_model());
    for (name, written) in [
        ("nvfp4", "nvfp4_compressed_tensors"),
        ("NVFP4", "nvfp4_compressed_tensors"),
        ("nvfp4_compressed_tensors", "nvfp4_compressed_tensors"),
        ("nvfp4_torchao", "nvfp4_torchao"),
    ] {
        assert_eq!(
            file.json(&format!("quantize in out --force --scheme {name}"))["scheme"],
            written
        );
        assert_eq!(file.json("inspect out")["tensors"][0]["format"], written);
        assert!(file.json("compare in out")["pooled"]["sqnr_db"].as_f64() > Some(18.0));
    }
    model.refuses(2, "quantize model out --scheme nvfp4_torchao", "cannot describe nvfp4_torchao");
    file.refuses(2, "quantize in new --scheme nvfp4_transformer_engine", "no checkpoint format");
}

#[test]
fn every_kind_of_glob_finds_its_tensors() {
    let folder = Folder::with_model();
    for (glob, count) in [
        ("*", 10),
        ("*.[qk]_proj.*", 3),
        ("*[]q]_proj*", 2),
        ("**/*.1.*", 1),
        ("?m_head.weight", 1),
    ] {
        let listed = folder.json(&format!("inspect model --include {glob} --exclude *.[bn]*"));
        assert_eq!(listed["tensors"].as_array().unwrap().len(), count, "{glob}");
    }
}

#[test]
fn activations_are_declared_as_engines_need_them() {
    let folder = Folder::new();
    folder.save_model("model", json!({}), &[("layers.0.fc.weight", matrix(128, 128, 1.0))]);
    let mx = |bits| json!({"num_bits": bits, "strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"});
    for (scheme, is_automatic, mut settings) in [
        ("fp8_row", true, json!({"num_bits": 8, "strategy": "token"})),
        ("fp8_tensor", true, json!({"num_bits": 8, "strategy": "tensor"})),
        ("fp8_128x128", true, json!({"num_bits": 8, "strategy": "group", "group_size": 128})),
        ("mxfp8", true, mx(8)),
        ("mxfp6", false, mx(8)),
        ("mxfp4", false, mx(4)),
    ] {
        (settings["type"], settings["symmetric"], settings["dynamic"]) =
            ("float".into(), true.into(), true.into());
        for (when, is_declared) in [("auto", is_automatic), ("none", false), ("dynamic", true)] {
            folder.run(&format!(
                "quantize model {when} --force --scheme {scheme} --activations {when}"
            ));
            let groups = groups(&folder, when);
            assert_eq!(
                groups["group_0"].get("input_activations"),
                is_declared.then_some(&settings)
            );
            assert!(
                folder.bytes(&format!("{when}/model.safetensors"))
                    == folder.bytes("auto/model.safetensors")
            );
        }
    }
    folder.refuses(2, "quantize model out --scheme nvfp4 --activations dynamic", "calibration");
    assert!(
        folder
            .expect(0, "quantize model out --scheme mxfp4")
            .1
            .contains("on Blackwell, vLLM quantizes")
    );
}

#[test]
fn requantizing_writes_what_the_two_steps_would() {
    let schemes = ["nvfp4", "mxfp4", "fp8_tensor", "fp8_128x128"];
    let folder = Folder::with_model();
    folder.copy_fixture("models/stacked_experts", "stacked");
    for model in ["model", "stacked"] {
        for (from, to) in schemes.into_iter().flat_map(|from| schemes.map(|to| (from, to))) {
            let quantize = |input: &str, output: &str, scheme: &str| {
                folder.run(&format!(
                    "quantize {input} {model}-{output} --force --activations none --scheme {scheme}"
                ));
            };
            quantize(model, "first", from);
            folder.run(&format!("dequantize {model}-first {model}-plain --force"));
            quantize(&format!("{model}-plain"), "indirect", to);
            quantize(&format!("{model}-first --requantize"), "direct", to);
            let [direct, indirect] =
                ["direct", "indirect"].map(|how| folder.tree(&format!("{model}-{how}")));
            assert!(direct == indirect, "{model} from {from} to {to}");
        }
    }
    folder.refuses(1, "quantize model-first out --scheme nvfp4", "--requantize");
}
