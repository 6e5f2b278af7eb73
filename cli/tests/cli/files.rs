//! What `quantize` and `dequantize` write.

use mxcast::{Matrix, Recipe, ScaleRule, Scheme, bf16, cpu, f16, reference};
use safetensors::Dtype;
use serde_json::json;

use crate::support::{Folder, headed, tensor, wave};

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
        assert_eq!([&metadata["format"], &metadata["mxcast.format_version"]], ["pt", "2"]);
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
        [1, 7, folder.bytes("q").len()]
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
    folder.run("quantize in first --scheme MXFP4 --include layer.* --exclude *.down");
    folder.run("quantize first second --scheme mxfp8-e5m2 --include layer.*");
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
fn nvfp4_and_fp8_have_the_names_and_types_of_compressed_tensors() {
    let (folder, values) = (Folder::new(), wave(2 * 70 * 130));
    folder.save("in", &[("w", tensor(Dtype::F32, &[2, 70, 130], &values))], &[]);
    let describe = |scheme: &str| {
        folder.run(&format!("quantize in q --force --scheme {scheme}"));
        folder
            .load("q")
            .iter()
            .map(|(name, stored)| format!("{name} {} {:?}", stored.dtype, stored.shape))
            .collect::<Vec<_>>()
            .join("; ")
    };
    assert_eq!(describe("fp8"), "w F8_E4M3 [2, 70, 130]; w_scale F32 [1]");
    assert_eq!(describe("fp8_e5m2_row"), "w F8_E5M2 [2, 70, 130]; w_scale F32 [2, 70, 1]");
    assert_eq!(describe("fp8_1x128"), "w F8_E4M3 [2, 70, 130]; w_scale F32 [2, 70, 2]");
    assert_eq!(describe("fp8_128x128"), "w F8_E4M3 [2, 70, 130]; w_scale F32 [2, 1, 2]");
    assert_eq!(
        describe("nvfp4"),
        "w_global_scale F32 [1]; w_packed U8 [2, 70, 72]; w_scale F8_E4M3 [2, 70, 9]"
    );
    assert_eq!(folder.load("q")["w_global_scale"].bytes, (1.0_f32 / 50.0 * 2688.0).to_le_bytes());
    assert!(folder.metadata("q")["mxcast.tensors"].contains(r#""scale_rule":"search""#));
}

#[test]
fn tensors_larger_than_a_piece_give_the_librarys_bytes_on_any_thread_count() {
    let folder = Folder::new();
    for shape in [[700, 1001], [2, (1 << 20) + 45], [130, 8300]] {
        let values: Vec<_> = wave(shape[0] * shape[1])
            .iter()
            .zip(1..)
            .map(|(value, index)| value * index as f32)
            .collect();
        folder.save("in", &[("w", tensor(Dtype::F32, &shape, &values))], &[]);
        for (scheme, rule) in [
            ("mxfp6", "floor"),
            ("nvfp4_compressed_tensors", "amax"),
            ("fp8", "amax"),
            ("fp8_row", "amax"),
            ("fp8_1x128", "amax"),
            ("fp8_128x128", "amax"),
        ] {
            let q = cpu::quantize(
                &Recipe::new(scheme.parse().unwrap()),
                Matrix::new(&values, shape[0], shape[1]).unwrap(),
            )
            .unwrap();
            folder.run(&format!("quantize in q --scheme {scheme} --scale-rule {rule} --force"));
            folder.run(&format!(
                "quantize in single --scheme {scheme} --scale-rule {rule} --force --threads 1"
            ));
            folder.run("dequantize q out --force");
            let stored = folder.load("q");
            let codes = stored.get("w_packed").unwrap_or_else(|| &stored["w"]);
            assert!(
                codes.bytes == *q.codes() && stored["w_scale"].bytes == *q.scales(),
                "{scheme} {shape:?}"
            );
            assert!(
                stored.get("w_global_scale").map(|global| &global.bytes) == q.global_scale_buffer()
            );
            assert!(folder.bytes("single") == folder.bytes("q"));
            assert!(
                folder.load("out")["w"]
                    == tensor(Dtype::F32, &shape, &cpu::dequantize::<f32>(&q).unwrap()),
                "{scheme} {shape:?}"
            );
        }
    }
}

#[test]
fn overflow_of_the_original_type_is_not_hidden() {
    let folder = Folder::new();
    folder.save("in", &[("w", tensor(Dtype::F16, &[1, 2], &[f16::MAX; 2]))], &[]);
    folder.run("quantize in q --scheme mxfp4 --scale-rule even");
    folder.refuses(1, "dequantize q out", "has values too large for f16; pass --dtype f32");
    folder.run("dequantize q out --dtype f32");
    let pooled = &folder.json("compare in q")["pooled"];
    assert_eq!([&pooled["non_finite_mismatches"], &pooled["sqnr_db"]], [&json!(2), &json!("nan")]);
}

#[test]
fn nan_is_not_hidden() {
    let folder = Folder::new();
    folder.save("in", &[("w", tensor(Dtype::F32, &[3, 1], &[f32::NAN, 1.0, f32::INFINITY]))], &[]);
    for (scheme, lost) in [("mxfp4", 1), ("nvfp4", 1), ("fp8_128x128", 2), ("fp8", 2)] {
        let command = format!("quantize in q --force --allow-non-finite --scheme {scheme} --json");
        let (report, warnings) = folder.expect(0, &command);
        assert_eq!(
            warnings,
            "warning: tensor w has NaN or Inf in 2 elements, whose blocks will decode to NaN\n"
        );
        let report: serde_json::Value = report.parse().unwrap();
        assert_eq!(report["pooled"]["non_finite_mismatches"], lost, "{scheme}");
    }
    let stored = folder.load("q");
    assert_eq!(
        (&stored["w"].bytes[..], &stored["w_scale"].bytes[..]),
        (&[0; 3][..], &[0xff, 0xff, 0xff, 0x7f][..])
    );
}

#[test]
fn nan_takes_all_of_a_row_that_is_cut_into_pieces_and_no_other_row() {
    let (folder, cols) = (Folder::new(), (1 << 20) + 1);
    let mut values = wave(2 * cols);
    values[cols - 1] = f32::NAN;
    folder.save("in", &[("w", tensor(Dtype::F32, &[2, cols], &values))], &[]);
    folder.run("quantize in q --scheme fp8_row --allow-non-finite");
    let (stored, input) = (folder.load("q"), Matrix::new(&values, 2, cols).unwrap());
    let q = reference::quantize(&Recipe::new(Scheme::Fp8Row), input).unwrap();
    assert!(stored["w"].bytes == *q.codes() && stored["w_scale"].bytes == *q.scales());
}

#[test]
fn data_may_be_unaligned() {
    let (folder, values) = (Folder::new(), [1.5_f32, -6.0]);
    let header = json!({
        "a": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]},
        "w": {"dtype": "F32", "shape": [1, 2], "data_offsets": [2, 10]},
    });
    let data = [&[7, 7], bytemuck::cast_slice(&values)].concat();
    for padding in ["", " ", "  ", "   "] {
        folder.write("in", headed(&format!("{header}{padding}"), &data));
        folder.run("quantize in q --scheme mxfp4 --force");
        folder.run("dequantize q out --force");
        assert_eq!(folder.load("out")["w"], tensor(Dtype::F32, &[1, 2], &values));
    }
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

/// The same for NVFP4 and scaled FP8, each of which holds these values exactly.
#[test]
fn a_version_1_file_with_float_scales_opens() {
    let folder = Folder::new();
    folder.write("old", include_bytes!("../fixtures/version-1-float-scales.safetensors"));
    folder.run("dequantize old out");
    let values = [2688.0, -1344.0, 0.0, 672.0, -2688.0, 2688.0].map(f16::from_f32);
    let out = folder.load("out");
    assert_eq!(out.len(), 9);
    for (name, decoded) in out {
        assert_eq!(decoded, tensor(Dtype::F16, &[2, 3], &values), "{name}");
    }
}

#[test]
fn fp6_that_has_lost_its_metadata_is_refused() {
    let folder = Folder::with_matrix();
    folder.run("quantize in out --scheme mxfp6_e3m2");
    assert_eq!(folder.expect(0, "inspect out").1, "");
    folder.edit("out", |_| {});
    folder.refuses(1, "dequantize out back", "nothing says whether E2M3 or E3M2");
}
