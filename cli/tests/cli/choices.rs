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
    let (_, messages) = folder.expect(0, &quantize("--scheme mxfp4 --scheme-for qproj=fp8"));
    assert!(messages.contains("qproj"), "{messages}");
}

#[test]
fn a_choice_that_an_engine_refuses_is_carried_out_with_a_warning() {
    let folder = Folder::with_model();
    for flags in ["--exclude *v_proj*", "--scheme-for *v_proj*=fp8_row"] {
        let command = format!("quantize model out --force --scheme mxfp4 {flags}");
        let (report, messages) = folder.expect(0, &command);
        assert!(messages.contains("vLLM and SGLang will not run this model"), "{messages}");
        assert!(messages.contains("v_proj.weight is") && report.contains("not in vLLM, SGLang"));
        assert_eq!(folder.json(&command)["engines"][1]["loads"], false);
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
