//! Layouts that share names or shapes with others, and those that mxcast does not know.

use safetensors::Dtype;
use serde_json::json;

use crate::support::{Folder, Tensor, matrix, tensor};

const MODULE: &str = "model.layers.0.mlp.down_proj";
const FILE: &str = "in/model.safetensors";

/// A folder with a case as `in`, and its values as `right`.
fn with_case(name: &str) -> Folder {
    let folder = Folder::new();
    folder.copy_fixture(&format!("conventions/{name}"), "in");
    folder.copy_fixture(&format!("conventions/{name}.right.safetensors"), "right");
    folder
}

fn zeros(dtype: Dtype, shape: &[usize]) -> Tensor {
    tensor(dtype, shape, &vec![0_u8; shape.iter().product::<usize>() * dtype.bitsize() / 8])
}

#[test]
fn each_layout_decodes_to_its_values() {
    for (name, convention) in [
        ("comfy_fp8_scaled", "ComfyUI"),
        ("comfy_mxfp8", "ComfyUI"),
        ("comfy_nvfp4", "ComfyUI"),
        ("deepseek_v4_dense", "DeepSeek"),
        ("deepseek_v4_expert", "DeepSeek"),
        ("fbgemm_fp8", "compressed-tensors"),
        ("mistral_consolidated", "Mistral"),
        ("mlx_mxfp4", "MLX"),
        ("modelopt_fp8_pb_wo", "ModelOpt"),
        ("modelopt_mxfp4", "ModelOpt"),
        ("quark_mxfp4", "Quark"),
    ] {
        let folder = with_case(name);
        let is_model = folder.path("in/config.json").exists();
        let (input, output) =
            if is_model { ("in", "out/model.safetensors") } else { (FILE, "out") };
        assert_eq!(
            folder.json(&format!("inspect {input} --include *.weight"))["tensors"][0]["convention"],
            convention
        );
        folder.refuses(1, &format!("quantize {input} out --scheme mxfp4"), "is already quantized");
        folder.run(&format!("dequantize {input} out"));
        assert!(folder.load(output) == folder.load("right"), "{name}");

        folder.run(&format!("quantize {input} direct --scheme nvfp4 --requantize"));
        folder.run("quantize out indirect --scheme nvfp4");
        match is_model {
            true => assert!(folder.tree("direct") == folder.tree("indirect"), "{name}"),
            false => assert!(folder.bytes("direct") == folder.bytes("indirect"), "{name}"),
        }
    }
}

#[test]
fn comfyui_s_marker_may_be_in_the_header_alone() {
    for format in ["nvfp4", "mxfp8"] {
        let folder = with_case(&format!("comfy_{format}"));
        let mut tensors = folder.load(FILE);
        tensors.remove(&format!("{MODULE}.comfy_quant")).unwrap();
        let tensors: Vec<_> = tensors.iter().map(|(name, part)| (&**name, part.clone())).collect();
        let marker = json!({"format_version": "1.0", "layers": {MODULE: {"format": format}}});
        folder.save(FILE, &tensors, &[("_quantization_metadata", &marker.to_string())]);
        folder.run(&format!("dequantize {FILE} out"));
        assert!(folder.load("out") == folder.load("right"), "{format}");
        assert!(!folder.metadata("out").contains_key("_quantization_metadata"));
    }
}

#[test]
fn a_comfyui_marker_that_says_more_than_mxcast_knows_is_refused() {
    for (marker, words) in [
        (r#"{"format": "int8_tensorwise"}"#, "the format `int8_tensorwise`"),
        (r#"{"format": "nvfp4", "convrot": true}"#, "with `convrot`"),
        ("not JSON", "a marker that names no format"),
    ] {
        let folder = with_case("comfy_nvfp4");
        folder.edit(FILE, |tensors| {
            let marker = tensor(Dtype::U8, &[marker.len()], marker.as_bytes());
            tensors.insert(format!("{MODULE}.comfy_quant"), marker);
        });
        folder.refuses(1, &format!("dequantize {FILE} out"), words);
        folder.refuses(1, &format!("compare right {FILE}"), "is ComfyUI's");
    }
}

#[test]
fn gpt_oss_s_original_files() {
    let folder = Folder::new();
    // Codes 1 and 2 are 0.5 and 1, the first in the low nibble. The scales are 1 and 4.
    let parts = [
        ("block.0.mlp.mlp1_weight.blocks", tensor(Dtype::U8, &[1, 2, 1, 16], &[0x21_u8; 32])),
        ("block.0.mlp.mlp1_weight.scales", tensor(Dtype::U8, &[1, 2, 1], &[127_u8, 129])),
    ];
    folder.save("in", &parts, &[]);
    folder.run("dequantize in out --dtype f32");
    // OpenAI's own code holds an expert with a row for each output, as it is stored.
    let values = [[0.5_f32, 1.0].repeat(16), [2.0, 4.0].repeat(16)].concat();
    assert_eq!(
        folder.load("out")["block.0.mlp.mlp1_weight"],
        tensor(Dtype::F32, &[1, 2, 32], &values)
    );
}

#[test]
fn any_sign_of_an_unknown_convention_is_refused_by_name() {
    let (codes, scale) = (|dtype| zeros(dtype, &[4, 32]), || zeros(Dtype::F32, &[4, 1]));
    let fp8 = || vec![("m.weight", codes(Dtype::F8_E4M3)), ("m.weight_scale", scale())];
    for (mut parts, words) in [
        (vec![("m.weight", codes(Dtype::I8)), ("m.SCB", scale())], "bitsandbytes"),
        (vec![("m.weight", codes(Dtype::U8)), ("m.weight.absmax", scale())], "bitsandbytes"),
        (
            vec![("m.weight", codes(Dtype::U32)), ("m.scales", scale()), ("m.biases", scale())],
            "MLX",
        ),
        (vec![("m.W_q", codes(Dtype::U8)), ("m.scale", scale())], "HQQ"),
        (vec![("m.weight", codes(Dtype::I8)), ("m.weight_scale", scale())], "m.weight"),
        (vec![("m.weight", codes(Dtype::F8_E4M3)), ("m.novel_scaler", scale())], "m.weight"),
        ([fp8(), vec![("m.pre_quant_scale", scale())]].concat(), "m.pre_quant_scale"),
        ([fp8(), vec![("m.smooth_factor", scale())]].concat(), "m.smooth_factor"),
    ] {
        let folder = Folder::new();
        parts.push(("plain.weight", matrix(4, 32, 1.0)));
        folder.save("in", &parts, &[]);
        folder.refuses(1, "dequantize in out", words);
        folder.refuses(1, "dequantize in out", "mxcast cannot decode");
        folder.refuses(1, "quantize in out --scheme mxfp4", "is already quantized");
        folder.refuses(1, "quantize in out --scheme mxfp4 --requantize", "mxcast cannot decode");
        assert!(folder.expect(0, "inspect in").1.contains("mxcast cannot decode"), "{words}");
    }
}
