//! Other tools' checkpoints. They made the fixture, and decoded it.

use std::collections::BTreeMap;

use mxcast::{Layout, Quantized, Scheme, reference};
use safetensors::Dtype;
use serde_json::{Value, json};

use crate::support::{Folder, INDEX, SHARDS, Tensor, matrix, tensor};

pub const FIXTURE: &[u8] = include_bytes!("../fixtures/foreign.safetensors");

/// Makes `model` of one tool's tensor, named `m.weight`, and returns the values that it stands for.
fn save_tool(folder: &Folder, tool: &str, config: Value) -> Tensor {
    folder.write("model/model.safetensors", FIXTURE);
    folder.write("model/config.json", config.to_string());
    let expected =
        folder.load("model/model.safetensors").remove(&format!("expected.{tool}.weight"));
    folder.edit("model/model.safetensors", |tensors| {
        let renamed =
            |(name, part): (String, _)| Some((format!("m{}", name.strip_prefix(tool)?), part));
        *tensors = std::mem::take(tensors).into_iter().filter_map(renamed).collect();
    });
    expected.unwrap()
}

#[test]
fn each_tools_tensor_decodes_as_that_tool_decodes_it() {
    for (tool, scheme, convention) in [
        ("ct_nvfp4", "nvfp4_compressed_tensors", "compressed-tensors"),
        ("ct_mxfp4", "mxfp4", "compressed-tensors"),
        ("ct_mxfp8", "mxfp8_e4m3", "compressed-tensors"),
        ("ct_fp8_tensor", "fp8_tensor", "compressed-tensors"),
        ("ct_fp8_row", "fp8_row", "compressed-tensors"),
        ("modelopt", "nvfp4_torchao", "ModelOpt"),
        ("deepseek", "fp8_128x128", "DeepSeek"),
        ("gpt_oss", "mxfp4", "gpt-oss"),
    ] {
        let folder = Folder::new();
        let expected = save_tool(&folder, tool, json!({}));
        let row = &folder.json("inspect model")["tensors"][0];
        assert_eq!([&row["format"], &row["convention"]], [scheme, convention]);
        folder.run(&format!("dequantize model out --dtype {}", expected.dtype));
        let mut decoded = folder.load("out/model.safetensors");
        if tool == "modelopt" {
            // ModelOpt decodes E2M1's -0 as +0.
            let values = decoded.get_mut("m.weight").unwrap().bytes.as_chunks_mut().0;
            values.iter_mut().for_each(|at| *at = (f32::from_le_bytes(*at) + 0.0).to_le_bytes());
        }
        assert!(decoded == [("m.weight".to_owned(), expected.clone())].into(), "{tool}");

        folder.save("expected", &[("m.weight", expected)], &[]);
        let pooled = &folder.json("compare expected model/model.safetensors")["pooled"];
        assert!(pooled["sqnr_db"] == "inf" || pooled["sqnr_db"].as_f64() > Some(50.0), "{pooled}");
        folder.refuses(1, "quantize model q --scheme mxfp4", "is already quantized");
    }
}

#[test]
fn the_result_is_a_plain_model() {
    let folder = Folder::new();
    let quantization = json!({"quant_method": "modelopt"});
    let config =
        json!({"text_config": {"torch_dtype": "float16", "quantization_config": quantization}});
    save_tool(&folder, "modelopt", config);
    folder.write("model/hf_quant_config.json", "{}");
    let scalar = || tensor(Dtype::F32, &[], &[1.0_f32]);
    folder.edit("model/model.safetensors", |tensors| {
        tensors.extend(
            ["m.input_scale", "m.k_scale", "m.bias"].map(|name| (name.to_owned(), scalar())),
        );
    });
    let report = folder.json("dequantize model out");
    assert_eq!(report["dropped"], json!(["m.input_scale", "m.k_scale"]));
    assert_eq!(
        folder.tree("out").into_keys().collect::<Vec<_>>(),
        ["config.json", "model.safetensors"]
    );
    assert_eq!(folder.parse("out/config.json"), json!({"text_config": {"torch_dtype": "float16"}}));
    let out = folder.load("out/model.safetensors");
    assert_eq!((out.len(), &out["m.bias"], out["m.weight"].dtype), (2, &scalar(), Dtype::F16));
}

#[test]
fn scales_may_be_in_another_shard_and_in_a_narrow_type() {
    let folder = Folder::new();
    // 0x38 is 1 in E4M3. The matrix has two tiles, the second of one row.
    folder.save(
        &format!("model/{}", SHARDS[0]),
        &[("w", tensor(Dtype::F8_E4M3, &[129, 1], &[0x38_u8; 129]))],
        &[],
    );
    let index = json!({"weight_map": {"w": SHARDS[0], "w_scale_inv": SHARDS[1]}});
    folder.write(&format!("model/{INDEX}"), index.to_string());
    for scales in [
        tensor(Dtype::F8_E8M0, &[2, 1], &[126_u8, 129]),
        tensor(Dtype::F16, &[2, 1], &[0x3800_u16, 0x4400]),
    ] {
        folder.save(&format!("model/{}", SHARDS[1]), &[("w_scale_inv", scales)], &[]);
        folder.run("dequantize model out --dtype f32 --force");
        let expected = tensor(Dtype::F32, &[129, 1], &[&[0.5_f32; 128][..], &[4.0]].concat());
        assert_eq!(folder.load(&format!("out/{}", SHARDS[0]))["w"], expected);
        assert_eq!(folder.parse(&format!("out/{INDEX}"))["weight_map"], json!({"w": SHARDS[0]}));
    }
}

#[test]
fn large_experts_are_transposed_piece_by_piece() {
    let folder = Folder::new();
    for (experts, rows, cols) in [(3, 4100, 96), (2, 5, 8256)] {
        let layout = Layout::new(Scheme::Mxfp4, experts * rows, cols).unwrap();
        let codes: Vec<_> = (0..layout.code_bytes()).map(|at| (at % 251) as u8).collect();
        let scales: Vec<_> = (0..layout.scale_bytes()).map(|at| 120 + (at % 13) as u8).collect();
        let parts = [
            ("w_blocks", tensor(Dtype::U8, &[experts, rows, cols / 32, 16], &codes)),
            ("w_scales", tensor(Dtype::U8, &[experts, rows, cols / 32], &scales)),
        ];
        folder.save("in", &parts, &[]);
        folder.run("dequantize in out --dtype f32 --force");
        let stored = Quantized::from_parts(layout, codes, scales).unwrap();
        let stored = reference::dequantize::<f32>(&stored).unwrap();
        let at =
            |index: usize| (index / rows / cols * rows + index % rows) * cols + index / rows % cols;
        let expected: Vec<_> = (0..stored.len()).map(|index| stored[at(index)]).collect();
        assert!(folder.load("out")["w"] == tensor(Dtype::F32, &[experts, cols, rows], &expected));
    }
}

#[test]
fn a_part_of_the_wrong_shape_or_type() {
    let u8s =
        |dtype, shape: &[usize]| Some(tensor(dtype, shape, &vec![0_u8; shape.iter().product()]));
    for (tool, part, replacement, words) in [
        ("ct_mxfp4", "_scale", u8s(Dtype::U8, &[4, 5]), "its scales must be U8 [4, 3] for mxfp4"),
        ("ct_mxfp4", "_scale", Some(matrix(4, 3, 1.0)), "m.weight_scale is F32 [4, 3], but"),
        ("ct_mxfp4", "_scale", None, "m.weight_packed of model/model.safetensors is quantized in"),
        ("ct_mxfp4", "_packed", u8s(Dtype::U8, &[4, 47]), "which is not whole blocks"),
        ("ct_nvfp4", "_scale", u8s(Dtype::U8, &[4, 6]), "must be F8_E4M3 [4, 6] for nvfp4"),
        ("ct_nvfp4", "_global_scale", Some(matrix(1, 2, 1.0)), "a global scale is one F32"),
        ("ct_nvfp4", "_global_scale", None, "m.weight_global_scale is missing"),
        ("ct_fp8_row", "_zero_point", Some(matrix(4, 1, 1.0)), "only symmetric schemes"),
        ("modelopt", "_scale_2", None, "or a part of it is missing"),
        ("deepseek", "_scale_inv", Some(matrix(2, 1, 1.0)), "F32 [1, 2] for fp8_128x128"),
        ("deepseek", "_scale_inv", None, "or a part of it is missing"),
        ("gpt_oss", "_scales", u8s(Dtype::U8, &[2, 3, 6]), "must be U8 [2, 6, 3] for mxfp4"),
        ("gpt_oss", "", Some(matrix(1, 1, 1.0)), "m.weight is there both plain and quantized"),
    ] {
        let folder = Folder::new();
        save_tool(&folder, tool, json!({}));
        folder.edit("model/model.safetensors", |tensors: &mut BTreeMap<_, _>| {
            let name = format!("m.weight{part}");
            tensors.remove(&name);
            tensors.extend(replacement.map(|tensor| (name, tensor)));
        });
        folder.refuses(1, "dequantize model out", words);
        folder.refuses(1, "dequantize model out", "model/model.safetensors");
    }
}

#[test]
fn a_config_that_rules_out_what_the_shapes_suggest() {
    let group = |weights: Value| json!({"config_groups": {"g": {"weights": weights}}});
    let fp6 = group(json!({"num_bits": 6, "strategy": "group", "group_size": 32}));
    for (tool, quantization, words) in [
        ("ct_mxfp4", fp6, "must be U8 [4, 2] for mxfp6_e2m3"),
        (
            "deepseek",
            json!({"weight_block_size": [128, 192]}),
            "in a way that mxcast cannot decode",
        ),
        ("ct_fp8_row", json!({"quant_method": "awq"}), "config.json has the quant_method `awq`"),
        ("ct_fp8_row", json!({"transform_config": {"config_groups": {}}}), "weights are rotated"),
        ("ct_fp8_row", group(json!({"type": "int"})), "config.json has integer weights"),
    ] {
        let folder = Folder::new();
        save_tool(&folder, tool, json!({"quantization_config": quantization}));
        folder.refuses(1, "dequantize model out", words);
        if words.contains("config.json") || words.contains("rotated") {
            folder.refuses(1, "compare model model", words);
        }
    }
}
