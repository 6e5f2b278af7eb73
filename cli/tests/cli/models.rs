//! Model folders.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;

use mxcast::{Matrix, Recipe, ScaleRule, Scheme, reference};
use safetensors::Dtype;
use serde_json::{Value, json};

use crate::support::{Folder, INDEX, SHARDS, Tensor, matrix, tensor};

fn load_shards(folder: &Folder, model: &str) -> BTreeMap<String, Tensor> {
    SHARDS.iter().flat_map(|shard| folder.load(&format!("{model}/{shard}"))).collect()
}

#[test]
fn each_scheme_has_the_config_that_loaders_expect() {
    let folder = Folder::with_model();
    let mx = json!({"strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"});
    let nvfp4 =
        json!({"strategy": "tensor_group", "group_size": 16, "scale_dtype": "torch.float8_e4m3fn"});
    let tiles = json!({"strategy": "block", "block_structure": [128, 128]});
    for (scheme, format, bits, mut weights) in [
        ("mxfp4", "mxfp4-pack-quantized", 4, mx.clone()),
        ("mxfp6", "mxfp6-pack-quantized", 6, mx.clone()),
        ("mxfp8", "mxfp8-quantized", 8, mx),
        ("nvfp4", "nvfp4-pack-quantized", 4, nvfp4),
        ("fp8", "float-quantized", 8, json!({"strategy": "tensor"})),
        ("fp8_row", "float-quantized", 8, json!({"strategy": "channel"})),
        ("fp8_128x128", "float-quantized", 8, tiles),
    ] {
        folder.run(&format!("quantize model {scheme} --scheme {scheme} --activations none"));
        let common =
            json!({"type": "float", "num_bits": bits, "symmetric": true, "dynamic": false});
        weights.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
        let mut config = folder.parse(&format!("{scheme}/config.json"));
        let ignore = config["quantization_config"].as_object_mut().unwrap().remove("ignore");
        config["quantization_config"].as_object_mut().unwrap().remove("mxcast");
        let quantization = json!({
            "quant_method": "compressed-tensors", "format": format, "quantization_status": "compressed",
            "dequantize": true,
            "config_groups": {"group_0": {"targets": ["Linear"], "format": format, "weights": weights}},
        });
        assert_eq!(
            config,
            json!({"model_type": "llama", "vocab_size": 10, "quantization_config": quantization})
        );
        let ragged = json!("model.layers.0.mlp.down_proj");
        let is_ignored = ignore.unwrap().as_array().unwrap().contains(&ragged);
        assert_eq!(is_ignored, format != "float-quantized", "{scheme}");

        // Without mxcast's record, the names and the config alone give the same values.
        folder.run(&format!("dequantize {scheme} recorded --force"));
        for shard in SHARDS.map(|shard| format!("{scheme}/{shard}")) {
            folder.edit(&shard, |_| {});
        }
        folder.run(&format!("dequantize {scheme} named --force --dtype f32"));
        assert!(load_shards(&folder, "named") == load_shards(&folder, "recorded"), "{scheme}");
    }
    for scheme in ["mxint8", "mxfp8_e5m2", "mxfp6_e3m2", "fp8_1x128", "fp8_e5m2_row"] {
        let words = format!("compressed-tensors cannot describe {scheme}");
        folder.refuses(2, &format!("quantize model out --scheme {scheme}"), &words);
    }
}

#[test]
fn fused_layers_share_a_global_scale_across_shards() {
    let folder = Folder::with_model();
    folder.run("quantize model out --scheme nvfp4");
    let (input, output) = (load_shards(&folder, "model"), load_shards(&folder, "out"));
    for (layer, amax) in [
        ("0.self_attn.q_proj", 200.0_f32),
        ("0.self_attn.k_proj", 200.0),
        ("0.self_attn.v_proj", 200.0),
        ("0.self_attn.o_proj", 25.0),
        ("0.mlp.gate_proj", 400.0),
        ("0.mlp.up_proj", 400.0),
        ("1.self_attn.q_proj", 12.5),
    ] {
        let (name, global) = (format!("model.layers.{layer}.weight"), 1.0 / amax * 2688.0);
        let values = bytemuck::pod_collect_to_vec::<u8, f32>(&input[&name].bytes);
        let recipe = Recipe::new(Scheme::Nvfp4CompressedTensors).scale_rule(ScaleRule::Search);
        let input = Matrix::new(&values, values.len() / 64, 64).unwrap();
        let q = reference::quantize(&recipe.global_scale(global), input).unwrap();
        let stored = ["_packed", "_scale", "_global_scale"]
            .map(|end| &*output[&format!("{name}{end}")].bytes);
        assert_eq!(stored, [&q.codes()[..], q.scales(), &global.to_le_bytes()], "{layer}");
    }
}

#[test]
fn the_index_lists_every_tensor_and_side_files_go_along() {
    let folder = Folder::with_model();
    for name in [
        "additional_chat_templates/tool.jinja",
        ".git/HEAD",
        "pytorch_model.bin",
        "onnx/model.onnx",
        "onnx/config.json",
    ] {
        folder.write(&format!("model/{name}"), name);
    }
    let report = folder.json("quantize model out --scheme nvfp4");
    assert_eq!(report["files_left_out"], json!(["onnx/", "pytorch_model.bin"]));
    let files = folder.tree("out");
    assert_eq!(
        files.keys().collect::<Vec<_>>(),
        [
            "additional_chat_templates/tool.jinja",
            "config.json",
            SHARDS[0],
            SHARDS[1],
            INDEX,
            "tokenizer.json"
        ]
    );
    assert_eq!(files["tokenizer.json"], b"tokens");
    assert_eq!(report["output_bytes"], files.values().map(Vec::len).sum::<usize>());

    let (mut weight_map, mut total_size) = (BTreeMap::new(), 0);
    for shard in SHARDS {
        assert_eq!(folder.metadata(&format!("out/{shard}"))["format"], "pt");
        for (name, tensor) in folder.load(&format!("out/{shard}")) {
            weight_map.insert(name, shard);
            total_size += tensor.bytes.len();
        }
    }
    assert_eq!(
        folder.parse(&format!("out/{INDEX}")),
        json!({"metadata": {"total_size": total_size, "total_parameters": 7}, "weight_map": weight_map})
    );
    folder.run("quantize model single --scheme nvfp4 --threads 1");
    assert!(folder.tree("single") == files);

    folder.run("dequantize out back");
    assert_eq!(folder.parse("back/config.json"), folder.parse("model/config.json"));
    let listed = |model: &str| folder.parse(&format!("{model}/{INDEX}"))["weight_map"].clone();
    assert_eq!(listed("back"), listed("model"));
    assert_eq!(folder.json("compare model back"), folder.json("compare model out"));
}

#[test]
fn only_linear_layers_are_quantized() {
    let (folder, square) = (Folder::new(), || matrix(32, 32, 1.0));
    let cases = [
        ("m.layers.0.mlp.gate_proj.weight", square(), None),
        ("m.layers.0.experts.3.w1.weight", square(), None),
        ("m.layers.0.attn.c_proj.weight", square(), None),
        ("m.layers.0.attn.output.weight", square(), None),
        ("m.layers.0.tall.weight", matrix(5, 32, 1.0), None),
        ("m.embed_in.weight", square(), Some("embedding")),
        ("m.wte.weight", square(), Some("embedding")),
        ("m.table.weight", matrix(5, 32, 1.0), Some("embedding")),
        ("m.layers.0.attn.relative_attention_bias.weight", square(), Some("embedding")),
        ("m.lm_head.weight", square(), Some("output_head")),
        ("embed_out.weight", square(), Some("output_head")),
        ("m.layers.0.moe.gate.weight", square(), Some("router")),
        ("m.layers.0.mlp.router.layer.weight", square(), Some("router")),
        ("m.layers.0.q_norm.weight", square(), Some("norm")),
        ("m.ln_f.weight", tensor(Dtype::F32, &[1], &[1.0_f32]), Some("norm")),
        ("m.layers.0.attn.bias", square(), Some("bias")),
        ("m.layers.0.mixer.A_log", square(), Some("not_linear")),
        (
            "m.layers.0.conv.weight",
            tensor(Dtype::F32, &[1, 1, 32], &[0.0_f32; 32]),
            Some("not_linear"),
        ),
        ("m.layers.1.mlp.gate_proj.weight", matrix(32, 48, 1.0), Some("ragged")),
        ("m.layers.2.mlp.gate_proj.weight", matrix(0, 32, 1.0), Some("empty")),
        ("m.layers.0.skipped.weight", square(), Some("not_selected")),
        ("m.layers.0.double.weight", tensor(Dtype::F64, &[1, 32], &[0.0; 32]), Some("other_type")),
    ];
    let tensors = cases.clone().map(|(name, tensor, _)| (name, tensor));
    folder.save_model("model", json!({"text_config": {"vocab_size": 5}}), &tensors);
    let report = folder.json("quantize model out --scheme mxfp4 --exclude *skipped*");
    let stored = folder.load("out/model.safetensors");
    let config = folder.parse("out/config.json");
    let ignore = config["quantization_config"]["ignore"].as_array().unwrap();
    for (name, tensor, reason) in cases {
        assert_eq!(report["kept"][name].as_str(), reason, "{name}");
        assert_eq!(stored.get(name), reason.and(Some(&tensor)), "{name}");
        if let Some(module) = name.strip_suffix(".weight") {
            assert_eq!(ignore.contains(&module.into()), reason.is_some(), "{name}");
        }
    }
    assert!(ignore.contains(&"lm_head".into()));
    let patterns = ignore.iter().filter_map(|entry| entry.as_str()?.strip_prefix(r"re:(.*\.)?"));
    assert_eq!(
        patterns.collect::<Vec<_>>().join(" "),
        concat!(
            r"1\.mlp\.gate_proj$ 2\.mlp\.gate_proj$ decoder$ double$ embed_in$ embed_out$ gate$ ",
            r"generator_lm_head$ layer$ lm_head$ output_projection$ proj_out$ q_norm$ ",
            r"relative_attention_bias$ skipped$ table$ vocab_projector$ wte$"
        )
    );
}

#[test]
fn gpt2_has_nothing_to_quantize() {
    let folder = Folder::new();
    for (config, rows) in [(json!({"model_type": "gpt2"}), 96), (json!({"model_type": "own"}), 32)]
    {
        let tensors = [
            ("wte.weight", matrix(4, 32, 1.0)),
            ("h.0.attn.c_attn.weight", matrix(rows, 96, 1.0)),
            ("h.0.attn.c_proj.weight", matrix(32, 32, 1.0)),
        ];
        folder.save_model("model", config, &tensors);
        folder.refuses(1, "quantize model out --scheme mxfp4", "nothing to quantize in model");
        folder.refuses(1, "quantize model out --scheme fp8", "c_proj.weight (transposed Conv1D");
    }
}

#[test]
fn a_dry_run_shows_the_plan_and_the_size_and_writes_nothing() {
    let folder = Folder::with_model();
    let (text, plan) = (
        folder.run("quantize model out --scheme mxfp6 --dry-run"),
        folder.json("quantize model out --scheme mxfp6 --dry-run"),
    );
    assert_eq!(folder.names(), ["model"]);
    let line = |name: &str| text.lines().find(|line| line.contains(name)).unwrap();
    assert!(line("k_proj").ends_with("[2, 64]   quantize to mxfp6_e2m3"), "{text}");
    assert!(line("down_proj").ends_with("keep: ragged: rows are not whole blocks"), "{text}");
    assert!(line("Would").starts_with("Would convert 7 tensors and copy 5: "), "{text}");
    let done = folder.json("quantize model out --scheme mxfp6");
    assert_eq!((&plan["dry_run"], &done["dry_run"]), (&json!(true), &json!(false)));
    for (key, value) in plan.as_object().unwrap().iter().filter(|(key, _)| *key != "dry_run") {
        assert_eq!(*value, done[key], "{key}");
    }
    assert_eq!(plan["output_bytes"], folder.tree("out").values().map(Vec::len).sum::<usize>());
}

#[test]
fn the_report_has_the_errors_that_compare_finds() {
    let folder = Folder::with_model();
    let report = folder.json("quantize model out --scheme mxfp4");
    let compared = folder.json("compare model out");
    let mut rows = compared["tensors"].as_array().unwrap().clone();
    let sqnr = |row: &Value| row["sqnr_db"].as_f64().unwrap();
    rows.sort_by(|a, b| sqnr(a).total_cmp(&sqnr(b)));
    assert_eq!((&report["pooled"], &report["worst"]), (&compared["pooled"], &json!(rows[..5])));

    let text = folder.run("quantize model out --scheme mxfp4 --force");
    for line in [
        "Kept lm_head.weight (output head)".to_owned(),
        format!("SQNR is {:.2} dB overall. The worst:", sqnr(&compared["pooled"])),
        format!("{:8.2} dB  {}", sqnr(&rows[0]), rows[0]["name"].as_str().unwrap()),
    ] {
        assert!(text.lines().any(|shown| shown == line), "{line}\n{text}");
    }
}

#[test]
fn links_odd_paths_and_a_config_from_windows_just_work() {
    let folder = Folder::with_model();
    let members = "  \"name\": \"NaN \\\" é\",\n  \"limit\": [0.0, Infinity, -Infinity, NaN],\n  \"eps\": 1e-05";
    let windows = |text: String| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    folder.write("model/config.json", windows(format!("{{\n{members}\n}}\n")));
    let index = format!("model/{INDEX}");
    folder.write(&index, windows(format!("{:#}", folder.parse(&index))));
    std::fs::create_dir(folder.path("my modèle")).unwrap();
    let names = folder.tree("model").into_keys();
    std::fs::rename(folder.path("model"), folder.path("my modèle/.store")).unwrap();
    for name in names {
        symlink(format!(".store/{name}"), folder.path(&format!("my modèle/{name}"))).unwrap();
    }
    let mut command = folder.command("quantize --scheme mxfp8");
    assert!(command.args(["my modèle", "出力 1/"]).output().unwrap().status.success());
    assert!(!folder.path("出力 1/tokenizer.json").is_symlink());
    let config = String::from_utf8(folder.bytes("出力 1/config.json")).unwrap();
    assert!(config.starts_with(&format!("{{\n{members},\n  \"quantization_config\"")), "{config}");
}

#[test]
fn experts_that_transformers_misreads_give_a_warning() {
    let folder = Folder::new();
    let names = ["model.layers.0.mlp.experts.0.up_proj.weight", "model.layers.0.o_proj.weight"];
    folder.save_model("model", json!({}), &names.map(|name| (name, matrix(4, 64, 1.0))));
    for (options, warns) in [
        ("nvfp4", true),
        ("nvfp4 --exclude *.experts.*", true),
        ("mxfp4", false),
        ("mxfp4 --exclude *.experts.*", true),
        ("mxfp8", true),
        ("mxfp8 --exclude *.experts.*", false),
        ("fp8_row", false),
    ] {
        let (_, warnings) =
            folder.expect(0, &format!("quantize model out --force --scheme {options}"));
        assert_eq!(warnings.contains("misreads MoE experts"), warns, "{options}");
    }
}

#[test]
fn the_config_names_the_type_that_was_asked_for() {
    let folder = Folder::new();
    let config = |dtype| json!({"torch_dtype": dtype, "text_config": {"dtype": dtype}});
    folder.save_model("model", config("bfloat16"), &[("layers.0.fc.weight", matrix(1, 32, 1.0))]);
    folder.run("quantize model quantized --scheme mxfp4");
    folder.run("dequantize quantized out --dtype f32");
    assert_eq!(folder.parse("out/config.json"), config("float32"));
}
