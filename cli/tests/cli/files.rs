//! What `quantize` and `dequantize` write.

use mxcast::{Matrix, Recipe, ScaleRule, Scheme, bf16, f16, reference};
use safetensors::Dtype;
use serde_json::json;

use crate::support::{Folder, tensor, wave};

#[test]
fn each_scheme_has_its_names_types_and_the_references_bytes() {
    let (folder, values) =
        (Folder::new(), wave(2 * 3 * 40).into_iter().map(bf16::from_f32).collect::<Vec<_>>());
    folder.save(
        "in",
        &[("a.weight", tensor(Dtype::BF16, &[2, 3, 40], &values))],
        &[("format", "pt")],
    );
    for (scheme, name, dtype, row_bytes) in [
        (Scheme::Mxfp8E4m3, "a.weight", Dtype::F8_E4M3, 64),
        (Scheme::Mxfp8E5m2, "a.weight", Dtype::F8_E5M2, 64),
        (Scheme::Mxfp6E2m3, "a.weight_packed", Dtype::U8, 48),
        (Scheme::Mxfp6E3m2, "a.weight_packed", Dtype::U8, 48),
        (Scheme::Mxfp4, "a.weight_packed", Dtype::U8, 32),
        (Scheme::Mxint8, "a.weight", Dtype::I8, 64),
    ] {
        let recipe = Recipe::new(scheme).scale_rule(ScaleRule::Rceil);
        let q = reference::quantize(&recipe, Matrix::new(&values, 6, 40).unwrap()).unwrap();
        folder.run(&format!("quantize in q --scheme {scheme} --scale-rule rceil --force"));
        let (codes, scales) = (
            tensor(dtype, &[2, 3, row_bytes], q.codes()),
            tensor(Dtype::U8, &[2, 3, 2], q.scales()),
        );
        assert_eq!(
            folder.load("q"),
            [(name.to_owned(), codes), ("a.weight_scale".to_owned(), scales)].into()
        );

        let metadata = folder.metadata("q");
        assert_eq!([&metadata["format"], &metadata["mxcast.format_version"]], ["pt", "1"]);
        assert_eq!(
            metadata["mxcast.tensors"].parse::<serde_json::Value>().unwrap(),
            json!({"a.weight": {"scheme": scheme.name(), "scale_rule": "rceil", "shape": [2, 3, 40], "dtype": "bf16"}}),
        );

        folder.run("dequantize q out --force");
        assert_eq!(
            folder.load("out")["a.weight"],
            tensor(Dtype::BF16, &[2, 3, 40], &reference::dequantize::<bf16>(&q).unwrap())
        );
        assert_eq!(folder.metadata("out"), folder.metadata("in"));
        folder.run("dequantize q out --force --dtype f16");
        assert_eq!(
            folder.load("out")["a.weight"],
            tensor(Dtype::F16, &[2, 3, 40], &reference::dequantize::<f16>(&q).unwrap())
        );
    }
}

#[test]
fn other_tensors_are_copied_and_empty_ones_survive() {
    let folder = Folder::new();
    let tensors = [
        ("bias", tensor(Dtype::F32, &[3], &wave(3))),
        ("scalar", tensor(Dtype::F32, &[], &[2.0_f32])),
        ("ids", tensor(Dtype::I64, &[1, 2], &[7_i64, 8])),
        ("double", tensor(Dtype::F64, &[1, 1], &[0.1_f64])),
        ("odd", tensor(Dtype::U8, &[3], &[1_u8, 2, 3])),
        ("no_rows", tensor::<f32>(Dtype::F32, &[0, 5], &[])),
        ("no_cols", tensor::<f32>(Dtype::F16, &[1 << 40, 0], &[])),
        ("exact", tensor(Dtype::F32, &[1, 2], &[1.5_f32, -6.0])),
    ];
    folder.save("in", &tensors, &[]);
    let report = folder.json("quantize in q --scheme mxfp4");
    assert_eq!(
        [&report["converted"], &report["copied"], &report["output_bytes"]],
        [3, 5, folder.bytes("q").len()]
    );
    folder.run("dequantize q out");
    assert_eq!(folder.load("out"), folder.load("in"));
}

#[test]
fn globs_select_and_a_second_pass_adds_another_scheme() {
    let (folder, matrix) = (Folder::new(), tensor(Dtype::F32, &[1, 32], &wave(32)));
    folder.save(
        "in",
        &["embed", "layer.0.up", "layer.0.down"].map(|name| (name, matrix.clone())),
        &[],
    );
    let (_, warnings) = folder.expect(
        0,
        "quantize in first --scheme MXFP4 --include layer.* --exclude *.down --exclude head",
    );
    assert_eq!(warnings, "warning: no tensor's name matches `head`\n");
    folder.run("quantize first second --scheme mxfp8-e5m2 --exclude embed");
    let names: Vec<_> = folder.load("second").into_keys().collect();
    assert_eq!(
        names,
        ["embed", "layer.0.down", "layer.0.down_scale", "layer.0.up_packed", "layer.0.up_scale"]
    );
    assert_eq!(
        folder.load("second")["layer.0.up_packed"],
        folder.load("first")["layer.0.up_packed"]
    );
    assert_eq!(folder.json("dequantize second out")["converted"], 2);
}

#[test]
fn tensors_larger_than_a_piece_give_the_same_bytes_on_any_thread_count() {
    let (folder, recipe) = (Folder::new(), Recipe::new(Scheme::Mxfp6E2m3));
    for shape in [[2200, 1001], [2, (1 << 21) + 45]] {
        let values = wave(shape[0] * shape[1]);
        let q = reference::quantize(&recipe, Matrix::new(&values, shape[0], shape[1]).unwrap())
            .unwrap();
        folder.save("in", &[("w", tensor(Dtype::F32, &shape, &values))], &[]);
        folder.run("quantize in q --scheme mxfp6 --force");
        folder.run("quantize in single --scheme mxfp6 --force --threads 1");
        folder.run("dequantize q out --force");
        let stored = folder.load("q");
        assert!(stored["w_packed"].bytes == *q.codes() && stored["w_scale"].bytes == *q.scales());
        assert!(folder.bytes("single") == folder.bytes("q"));
        assert!(
            folder.load("out")["w"]
                == tensor(Dtype::F32, &shape, &reference::dequantize::<f32>(&q).unwrap())
        );
    }
}

#[test]
fn nan_is_not_hidden() {
    let folder = Folder::new();
    folder.save("in", &[("w", tensor(Dtype::F32, &[3, 1], &[f32::NAN, 1.0, f32::INFINITY]))], &[]);
    let (_, warnings) = folder.expect(0, "quantize in q --scheme mxfp4");
    assert_eq!(
        warnings,
        "warning: tensor w has NaN or Inf in 2 blocks, which will decode to NaN\n"
    );
}

/// The fixture holds the same values under each scheme's name. Every scheme holds them exactly.
#[test]
fn a_version_1_file_opens() {
    let folder = Folder::new();
    std::fs::write(folder.path("old"), include_bytes!("../fixtures/version-1.safetensors"))
        .unwrap();
    folder.run("dequantize old out");
    let (out, values) =
        (folder.load("out"), [0.5, -1.5, 6.0, 1024.0, -256.0, 0.0].map(bf16::from_f32));
    for name in ["mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4", "mxint8"] {
        assert_eq!(out[name], tensor(Dtype::BF16, &[2, 3], &values), "{name}");
    }
    assert_eq!((out.len(), &out["bias"]), (7, &tensor(Dtype::F32, &[1], &[0.1_f32])));
}
