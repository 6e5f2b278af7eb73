//! GGUF in, GGUF out. llama.cpp's own package wrote the fixtures, and `tests/models/llama_cpp_check.py`
//! gives whole models to its programs.

use mxcast::{Matrix, Quantized, Recipe, ScaleRule, Scheme, f16, ggml, reference};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::gguf_files::{aligned_to, model, normal};
use crate::support::Folder;

const QUERY: &str = "blk.0.attn_q.weight";
const EXPERTS: &str = "blk.0.ffn_up_exps.weight";

pub fn fixtures() -> Folder {
    let folder = Folder::new();
    folder.copy_fixture("gguf", ".");
    folder
}

pub fn holds(file: &[u8], bytes: &[u8]) -> bool {
    file.windows(bytes.len()).any(|window| window == bytes)
}

/// Each matrix of one of the plain file's tensors, as the reference quantizes it.
fn expected(
    folder: &Folder,
    name: &str,
    scheme: Scheme,
    importance: impl Fn(usize) -> Option<Vec<f32>>,
) -> Vec<Quantized> {
    let tensor = &folder.load("plain.safetensors")[name];
    let (values, &[.., rows, cols]) =
        (bytemuck::pod_collect_to_vec::<_, f16>(&tensor.bytes), &*tensor.shape)
    else {
        panic!("{name} is no matrix")
    };
    let quantize = |(index, values)| {
        let (matrix, importance) = (Matrix::new(values, rows, cols).unwrap(), importance(index));
        let matrix = importance.as_ref().map_or(matrix, |each| matrix.importance(each).unwrap());
        let recipe = match scheme {
            Scheme::Nvfp4 => Recipe::new(Scheme::Nvfp4CompressedTensors).global_scale(1.0),
            _ => Recipe::new(scheme),
        };
        reference::quantize(&recipe.scale_rule(ScaleRule::Search), matrix).unwrap()
    };
    values.chunks(rows * cols).enumerate().map(quantize).collect()
}

/// Checks that a file has these matrices' blocks in a row.
#[track_caller]
pub fn check_holds(file: &[u8], matrices: Vec<Quantized>) {
    let mut blocks = Vec::new();
    for matrix in matrices {
        if matrix.global_scale().is_some() {
            let code = |at: usize| matrix.codes()[at / 2] >> (at % 2 * 4) & 0xf;
            for (block, scales) in matrix.scales().chunks(4).enumerate() {
                let lows = (64 * block..64 * (block + 1)).filter(|at| at % 16 < 8);
                blocks.extend(scales);
                blocks.extend(lows.map(|at| code(at) | code(at + 8) << 4));
            }
        } else {
            blocks.extend(ggml::to_mxfp4(&matrix).unwrap());
        }
    }
    assert!(holds(file, &blocks));
}

#[test]
fn linear_layers_get_the_references_blocks_and_no_global_scale() {
    let folder = fixtures();
    for (name, quantized) in [
        ("nvfp4", vec!["blk.0.attn_kv_b.weight", QUERY, EXPERTS]),
        ("mxfp4", vec!["blk.0.attn_kv_b.weight", QUERY, "blk.0.ffn_down.weight", EXPERTS]),
    ] {
        let report = folder.json(&format!("quantize plain.gguf out.gguf --force --scheme {name}"));
        let scheme = name.parse().unwrap();
        let with_tables = [&quantized[..], &["output.weight", "token_embd.weight"]].concat();
        assert_eq!(report["quantized"], json!(with_tables));
        assert_eq!(report["engines"][0]["name"], "llama.cpp");
        let file = folder.bytes("out.gguf");
        for name in &quantized {
            check_holds(&file, expected(&folder, name, scheme, |_| None));
        }
        for (name, tensor) in folder.load("plain.safetensors") {
            assert_eq!(holds(&file, &tensor.bytes), !with_tables.contains(&&*name), "{name}");
        }
        assert!(!holds(&file, b".scale"));

        let compared = folder.json("compare plain.gguf out.gguf");
        let sqnr = |report: &serde_json::Value| report["pooled"]["sqnr_db"].as_f64().unwrap();
        assert!((sqnr(&compared) - sqnr(&report)).abs() < 1e-3);
    }
}

#[test]
fn the_metadata_stays_byte_for_byte_but_for_the_files_type() {
    let folder = fixtures();
    folder.run("quantize plain.gguf out.gguf --scheme nvfp4");
    folder.run("dequantize out.gguf back.gguf");
    // It starts after the signature and the counts, and ends with the length of a tensor's name.
    let plain = folder.bytes("plain.gguf");
    let end = plain.windows(10).position(|window| window == b"token_embd").unwrap() - 8;
    let mut metadata = plain[24..end].to_vec();
    assert!(folder.bytes("back.gguf")[24..].starts_with(&metadata));
    let key = b"general.file_type";
    let at = metadata.windows(key.len()).position(|window| window == key).unwrap();
    metadata[at + key.len() + 4] = 39;
    assert!(folder.bytes("out.gguf")[24..].starts_with(&metadata));
}

#[test]
fn weights_of_any_size_come_back_in_their_own_type() {
    let folder = Folder::new();
    for deviation in [1e-8, 0.003, 0.004, 0.005, 0.01, 0.05, 500.0, 1e5] {
        // Only the second expert is of this size.
        let (name, shape, mut values) = normal(EXPERTS, &[2, 32, 128], deviation);
        values[..32 * 128].fill(0.0);
        let plain = model(&[(name, shape, values)]);
        folder.write("plain", &plain);
        let (_, messages) = folder.expect(0, "quantize plain out --force --scheme nvfp4");
        let is_moved = !(0.004..=500.0).contains(&deviation);
        assert_eq!(messages.contains("mxfp4 takes 1 tensor"), is_moved, "{deviation}");
        let format = if is_moved { "mxfp4" } else { "nvfp4_torchao" };
        assert_eq!(folder.json("inspect out")["tensors"][0]["format"], format);
        folder.run("dequantize out back --force");
        assert_eq!(folder.json("inspect back")["tensors"][0]["format"], "f32");
        let sqnr = folder.json("compare plain back")["pooled"]["sqnr_db"].as_f64();
        assert!(
            sqnr > Some(18.7) && !holds(&folder.bytes("back"), b"mxcast."),
            "{deviation}: {sqnr:?}"
        );
    }
    folder.refuses(1, "dequantize out half --dtype f16", "too large for f16");
}

#[test]
fn a_models_own_scale_is_no_global_scale() {
    let folder = Folder::new();
    let own = ("blk.0.ffn_up_exps.scale".to_owned(), vec![2], vec![3.0, 5.0]);
    folder.write("plain", model(&[normal(EXPERTS, &[2, 4, 64], 0.05), own]));
    folder.run("quantize plain out --scheme nvfp4");
    let report = folder.json("compare plain out");
    assert_eq!(report["identical"], json!(["blk.0.ffn_up_exps.scale"]));
    assert!(report["pooled"]["sqnr_db"].as_f64() > Some(20.0), "{report}");
}

#[test]
fn a_file_that_mxcast_wrote_with_global_scales_opens() {
    let folder = Folder::new();
    folder.copy_fixture("global-scales.gguf", "old");
    folder.copy_fixture("global-scales.right.gguf", "right");
    folder.run("dequantize old back");
    assert!(folder.bytes("back") == folder.bytes("right"));
}

#[test]
fn bytes_after_the_last_tensor_are_passed_over() {
    let folder = fixtures();
    folder.write("longer.gguf", [folder.bytes("plain.gguf"), vec![7; 4096]].concat());
    for name in ["plain", "longer"] {
        folder.run(&format!("quantize {name}.gguf {name} --scheme nvfp4"));
    }
    assert!(folder.bytes("plain") == folder.bytes("longer"));
}

#[test]
fn fp4_decodes_as_llama_cpps_package_decodes_it() {
    let folder = fixtures();
    folder.run("dequantize fp4.gguf back.gguf --dtype f32");
    let report = folder.json("compare fp4.right.safetensors back.gguf");
    let count = |key: &str| report[key].as_array().unwrap().len();
    assert_eq!([count("tensors") + count("identical"), count("only_in_b")], [4, 0], "{report}");
    // The two multiply by the scales in different orders, and the package has no -0.
    let sqnr = &report["pooled"]["sqnr_db"];
    assert!(sqnr == "inf" || sqnr.as_f64().unwrap() > 140.0, "{sqnr}");
    folder.refuses(1, "quantize fp4.gguf out.gguf --scheme mxfp4", "already quantized");
}

#[test]
fn any_part_of_a_split_file_stands_for_the_whole() {
    let folder = fixtures();
    folder.run("quantize plain.gguf whole.gguf --scheme nvfp4");
    let parts = [1, 2].map(|part| format!("split-0000{part}-of-00002.gguf"));
    for part in &parts {
        folder.run(&format!("quantize {part} out.gguf --force --scheme nvfp4"));
        assert_eq!(folder.bytes("out.gguf"), folder.bytes("whole.gguf"));
    }
    folder.write("renamed.gguf", folder.bytes(&parts[0]));
    folder.refuses(1, "inspect renamed.gguf", "is one of 2 parts");
    std::fs::remove_file(folder.path(&parts[1])).unwrap();
    folder.refuses(1, &format!("inspect {}", parts[0]), &format!("cannot read {}", parts[1]));
}

#[test]
fn an_imatrix_weights_the_search_of_all_that_saw_a_token() {
    let folder = fixtures();
    let sums = |len| (0..len).map(|at| (1.0 + (at % 16) as f32).powi(4)).collect::<Vec<_>>();
    let command = "quantize plain.gguf out.gguf --force --scheme nvfp4 --calibration";
    let (_, warnings) = folder.expect(0, &format!("{command} imatrix.gguf"));
    assert!(warnings.contains("1 of the matrices saw no token"), "{warnings}");
    let query = expected(&folder, QUERY, Scheme::Nvfp4, |_| Some(sums(128)));
    let experts = expected(&folder, EXPERTS, Scheme::Nvfp4, |at| (at != 1).then(|| sums(64)));
    check_holds(&folder.bytes("out.gguf"), query);
    check_holds(&folder.bytes("out.gguf"), experts);

    folder.refuses(1, &format!("{command} fp4.gguf"), "it is a GGUF file, but no imatrix");
    folder.refuses(2, &format!("{command} imatrix.gguf --activations static"), "no static");
}

#[test]
fn what_cannot_be_done_is_named() {
    let folder = fixtures();
    assert!(folder.run("inspect q4_0.gguf").contains("q4_0: 1 tensor"));
    for (status, arguments, words) in [
        (1, "dequantize q4_0.gguf out.gguf", "in Q4_0, which mxcast cannot decode"),
        (1, "quantize q4_0.gguf out.gguf --scheme nvfp4", "in Q4_0, which mxcast cannot decode"),
        (2, "quantize plain.gguf out.gguf --scheme fp8_row", "and mxfp4, not fp8_row"),
        (2, "quantize plain.gguf out.gguf --scheme nvfp4_compressed_tensors", "no global scale"),
        (2, "quantize plain.gguf out.gguf --scheme nvfp4 --allow-non-finite", "has no NaN"),
        (2, "quantize plain.gguf out.safetensors --scheme nvfp4", "so OUT is one too"),
    ] {
        folder.refuses(status, arguments, words);
    }
    let (mut file, query) = (folder.bytes("plain.gguf"), &folder.load("plain.safetensors")[QUERY]);
    let at = file.windows(16).position(|window| query.bytes.starts_with(window)).unwrap();
    file[at..][..2].copy_from_slice(&f16::NAN.to_le_bytes());
    folder.write("nan.gguf", file);
    folder.refuses(1, "quantize nan.gguf out.gguf --scheme nvfp4", "leave it out with --exclude\n");
    let (_, warnings) = folder.expect(0, "compare plain.gguf q4_0.gguf");
    assert!(warnings.contains("cannot decode Q4_0"), "{warnings}");
}

#[test]
fn damage_is_refused_with_its_cause() {
    let folder = fixtures();
    let good = folder.bytes("plain.gguf");
    let with = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    // After a matrix's name come the number of its axes, both axes, its type and its offset.
    let axes = good.windows(13).rposition(|window| window == b"output.weight").unwrap() + 13;
    for (file, words) in [
        (good[..good.len() - 40].to_vec(), "it is cut short"),
        (good[..100].to_vec(), "it is cut short"),
        (aligned_to(1 << 31), "is 2147483648, and the limit is 2097152"),
        (with(4, &[4]), "GGUF version 4"),
        (with(4, &[0, 0, 0, 3]), "big-endian"),
        (with(8, &[0xff; 8]), "its header would go on"),
        (with(axes, &[9]), "has 9 axes"),
        (with(axes + 4, &[0xff; 8]), "overflows"),
        (with(axes + 20, &[99]), "ggml's type 99"),
        (with(axes + 24, &[0; 8]), "overlap"),
    ] {
        folder.write("bad.gguf", file);
        folder.refuses(1, "inspect bad.gguf", words);
    }
}

#[test]
fn a_mutated_header_gives_a_result_or_an_error() {
    let (folder, rng) = (fixtures(), &mut SmallRng::seed_from_u64(7));
    let jobs = [
        ("plain.gguf", "quantize bad out --force --scheme nvfp4 --calibration imatrix.gguf"),
        ("plain.gguf", "compare plain.gguf bad"),
        ("fp4.gguf", "dequantize bad out --force"),
        ("fp4.gguf", "quantize bad out --force --scheme mxfp4 --requantize"),
        ("imatrix.gguf", "quantize plain.gguf out --force --scheme nvfp4 --calibration bad"),
    ];
    let mut statuses = [0; 2];
    for round in 0..1000 {
        let (name, command) = jobs[round % jobs.len()];
        let mut file = folder.bytes(name);
        let header = file.windows(4).rposition(|window| window == b"blk.").unwrap() + 100;
        for _ in 0..rng.random_range(1..3) {
            let bytes = [0, 1, 2, 3, 39, 40, 64, 128, 255, rng.random()];
            file[rng.random_range(4..header)] = *bytes.choose(rng).unwrap();
        }
        folder.write("bad", file);
        let output = folder.command(command).output().unwrap();
        match output.status.code() {
            Some(status @ (0 | 1)) => statuses[status as usize] += 1,
            _ => panic!("round {round}: {command}\n{output:?}"),
        }
    }
    assert!(statuses.iter().all(|&count| count > 100), "{statuses:?}");
}
