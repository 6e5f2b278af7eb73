//! Tensors that hold a matrix for each expert. Each must come out as it would alone.

use mxcast::{Matrix, Recipe, ScaleRule, Scheme, reference};
use safetensors::Dtype;
use serde_json::json;

use crate::support::{Folder, Tensor, tensor, wave};

const EXPERTS: &str = "model.layers.0.mlp.experts";

/// Row-major values, with the number of their rows and columns.
#[derive(Clone)]
struct Values(Vec<f32>, usize, usize);

impl Values {
    fn transposed(&self) -> Self {
        let &Self(ref values, rows, cols) = self;
        Self((0..rows * cols).map(|at| values[at % rows * cols + at / rows]).collect(), cols, rows)
    }

    fn above(&self, other: &Self) -> Self {
        Self([&self.0[..], &other.0].concat(), self.1 + other.1, self.2)
    }

    fn halves(&self) -> [Self; 2] {
        let (top, bottom) = self.0.split_at(self.0.len() / 2);
        [top, bottom].map(|half| Self(half.to_vec(), self.1 / 2, self.2))
    }

    /// By the reference, and with the rule that the command takes by default.
    fn quantized(&self, scheme: Scheme) -> mxcast::Quantized {
        let is_fp8 = scheme.name().starts_with("fp8");
        let recipe = Recipe::new(scheme).scale_rule(if is_fp8 {
            ScaleRule::Amax
        } else {
            ScaleRule::Search
        });
        reference::quantize(&recipe, Matrix::new(&self.0, self.1, self.2).unwrap()).unwrap()
    }

    fn round_trip(&self, scheme: Scheme) -> Self {
        Self(reference::dequantize(&self.quantized(scheme)).unwrap(), self.1, self.2)
    }
}

/// Matrices that differ in size by far more than a scale's range within one.
fn experts(rows: usize, cols: usize) -> [Values; 3] {
    [1.0, 0.0003, 70.0].map(|size| {
        Values(wave(rows * cols).iter().map(|value| value * size).collect(), rows, cols)
    })
}

fn stack(matrices: &[Values], is_transposed: bool) -> Tensor {
    let stored: Vec<_> = matrices
        .iter()
        .map(|one| if is_transposed { one.transposed() } else { one.clone() })
        .collect();
    let values: Vec<_> = stored.iter().flat_map(|one| one.0.clone()).collect();
    tensor(Dtype::F32, &[stored.len(), stored[0].1, stored[0].2], &values)
}

#[test]
fn each_expert_is_stored_as_linear_layers_and_comes_back_as_a_stack() {
    let (gate_up, down) = (experts(256, 256), experts(256, 128));
    let names = ["gate_up_proj", "down_proj"].map(|name| format!("{EXPERTS}.{name}"));
    for is_transposed in [false, true] {
        let folder = Folder::new();
        let tensors = [
            (&*names[0], stack(&gate_up, is_transposed)),
            (&*names[1], stack(&down, is_transposed)),
        ];
        folder.save_model("model", json!({}), &tensors);
        for scheme in [
            Scheme::Mxfp4,
            Scheme::Nvfp4CompressedTensors,
            Scheme::Fp8Tensor,
            Scheme::Fp8Tile128x128,
        ] {
            folder.run(&format!("quantize model q --force --scheme {scheme}"));
            let stored = folder.load("q/model.safetensors");
            let suffix = if scheme.element_bits() < 8 { "_packed" } else { "" };
            for (expert, down) in down.iter().enumerate() {
                let codes = &stored[&format!("{EXPERTS}.{expert}.down_proj.weight{suffix}")];
                assert!(codes.bytes == *down.quantized(scheme).codes(), "{scheme}");
            }
            // Gate and up share a global scale, as though they were still one matrix.
            let round_trip = |both: &Values| match scheme.has_global_scale() {
                true => both.round_trip(scheme),
                false => {
                    let [gate, up] = both.halves();
                    gate.round_trip(scheme).above(&up.round_trip(scheme))
                }
            };
            folder.run("dequantize q back --force");
            let back = folder.load("back/model.safetensors");
            assert_eq!(back.len(), 2);
            assert!(
                back[&names[0]] == stack(&gate_up.each_ref().map(round_trip), is_transposed),
                "{scheme}"
            );
            let down = down.each_ref().map(|one| one.round_trip(scheme));
            assert!(back[&names[1]] == stack(&down, is_transposed), "{scheme}");
        }
    }
}

#[test]
fn gpt_oss_gets_blocks_and_scales() {
    let (folder, gate_up, down) = (Folder::new(), experts(64, 96), experts(96, 32));
    let names = ["gate_up_proj", "down_proj"].map(|name| format!("{EXPERTS}.{name}"));
    let tensors = [(&*names[0], stack(&gate_up, true)), (&*names[1], stack(&down, true))];
    folder.save_model("model", json!({"model_type": "gpt_oss"}), &tensors);
    folder.run("quantize model q --scheme mxfp4");
    assert_eq!(folder.parse("q/config.json")["quantization_config"]["quant_method"], "mxfp4");
    let (stored, each) = (
        folder.load("q/model.safetensors"),
        gate_up.each_ref().map(|one| one.quantized(Scheme::Mxfp4)),
    );
    let codes = each.each_ref().map(|one| &one.codes()[..]).concat();
    assert!(stored[&format!("{}_blocks", names[0])] == tensor(Dtype::U8, &[3, 64, 3, 16], &codes));
    let scales = each.each_ref().map(|one| &one.scales()[..]).concat();
    assert!(stored[&format!("{}_scales", names[0])] == tensor(Dtype::U8, &[3, 64, 3], &scales));
    folder.run("dequantize q back");
    assert!(
        folder.load("back/model.safetensors")[&names[1]]
            == stack(&down.map(|one| one.round_trip(Scheme::Mxfp4)), true)
    );
}

#[test]
fn a_stacked_model_is_quantized_or_else_ignored() {
    let folder = Folder::new();
    folder.copy_fixture("models/stacked_experts", "model");
    let report = folder.json("quantize model q --scheme nvfp4");
    assert!(
        report["output_bytes"].as_f64() < report["input_bytes"].as_f64().map(|bytes| 0.35 * bytes)
    );
    let stored = folder.load("q/model.safetensors");
    assert_eq!(
        stored.keys().filter(|name| name.starts_with(EXPERTS) && name.ends_with("_packed")).count(),
        8 * 3
    );

    let (_, messages) = folder.expect(0, "quantize model kept --scheme nvfp4 --exclude *experts*");
    assert!(messages.contains("of the model's weights are kept"), "{messages}");
    let ignore = &folder.parse("kept/config.json")["quantization_config"]["ignore"];
    assert!(ignore.as_array().unwrap().contains(&json!(r"re:(.*\.)?experts(\..*)?$")), "{ignore}");
}

#[test]
fn a_tile_never_spans_two_matrices_of_a_lone_file() {
    let (folder, scheme) = (Folder::new(), Scheme::Fp8Tile128x128);
    for rows in [192, 5, 256] {
        let matrices = experts(rows, 130);
        folder.save("in", &[("w", stack(&matrices, false))], &[]);
        folder.run("quantize in q --force --scheme fp8_128x128");
        folder.run("dequantize q back --force");
        assert!(
            folder.load("back")["w"] == stack(&matrices.map(|one| one.round_trip(scheme)), false)
        );
    }
    folder.copy_fixture("models/unequal_experts.safetensors", "unequal");
    folder.run("quantize unequal q --force --scheme fp8_128x128");
    folder.run("dequantize q back --force --dtype f32");
    for name in ["unequal", "back"] {
        folder.edit(name, |tensors| {
            let both = tensors.get_mut("experts").unwrap();
            *both = tensor(both.dtype, &both.shape[1..], &both.bytes[both.bytes.len() / 2..]);
        });
    }
    let [stacked, alone] = ["compare unequal back", "quantize unequal alone --scheme fp8_128x128"]
        .map(|command| folder.json(command)["pooled"]["sqnr_db"].as_f64().unwrap());
    assert!(stacked > 31.0 && (stacked - alone).abs() < 1e-3, "{stacked} dB, and {alone} alone");
}

/// Every value in these files is exact in its scheme.
#[test]
fn version_2_files_open() {
    let exact = |shape: [usize; 3]| {
        let value = |at: usize| {
            [0.0_f32, 1.0, -2.0, 4.0, -0.5][at % 5] * [1.0, 64.0][at / (shape[1] * shape[2])]
        };
        tensor(Dtype::F32, &shape, &(0..shape.iter().product()).map(value).collect::<Vec<_>>())
    };
    let stacks = [
        (format!("{EXPERTS}.gate_up_proj"), exact([2, 32, 64])),
        (format!("{EXPERTS}.down_proj"), exact([2, 32, 32])),
    ];
    let tiled = tensor(Dtype::F32, &[2, 1, 2], &[448.0_f32, -1.0, 7.0, 0.25]);
    for (name, right) in [
        ("experts", stacks.to_vec()),
        ("blocks", stacks.to_vec()),
        ("separate", vec![("w".to_owned(), tiled)]),
    ] {
        let folder = Folder::new();
        folder.copy_fixture(&format!("version-2-{name}.safetensors"), "old");
        assert!(folder.metadata("old")["mxcast.tensors"].contains(&format!("\"{name}\"")));
        folder.run("dequantize old out");
        assert!(folder.load("out") == right.into_iter().collect(), "{name}");
    }
}
