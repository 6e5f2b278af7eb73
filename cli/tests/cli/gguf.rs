//! GGUF in, GGUF out. llama.cpp's own package wrote the fixtures, and `tests/models/llama_cpp_check.py`
//! gives whole models to its programs.

use mxcast::{Matrix, Quantized, Recipe, ScaleRule, Scheme, f16, ggml, reference};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::support::Folder;

const QUERY: &str = "blk.0.attn_q.weight";
const EXPERTS: &str = "blk.0.ffn_up_exps.weight";

fn fixtures() -> Folder {
    let folder = Folder::new();
    folder.copy_fixture("gguf", ".");
    folder
}

fn holds(file: &[u8], bytes: &[u8]) -> bool {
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
        reference::quantize(&Recipe::new(scheme).scale_rule(ScaleRule::Search), matrix).unwrap()
    };
    values.chunks(rows * cols).enumerate().map(quantize).collect()
}

/// Checks that a file has these matrices' blocks in a row, and their global scales too.
#[track_caller]
fn check_holds(file: &[u8], matrices: Vec<Quantized>) {
    let (mut blocks, mut global_scales) = (Vec::new(), Vec::new());
    for matrix in matrices {
        if let Some(scale) = matrix.global_scale() {
            global_scales.extend(scale.to_le_bytes());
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
    assert!(global_scales.is_empty() || holds(file, &global_scales));
}

#[test]
fn linear_layers_get_the_references_blocks_and_each_expert_its_scale() {
    let folder = fixtures();
    for (scheme, quantized) in [
        (Scheme::Nvfp4, vec![QUERY, EXPERTS]),
        (Scheme::Mxfp4, vec!["blk.0.attn_kv_b.weight", QUERY, "blk.0.ffn_down.weight", EXPERTS]),
    ] {
        let report =
            folder.json(&format!("quantize plain.gguf out.gguf --force --scheme {scheme}"));
        assert_eq!(report["quantized"], json!(quantized));
        assert_eq!(report["engines"][0]["name"], "llama.cpp");
        let file = folder.bytes("out.gguf");
        for name in &quantized {
            check_holds(&file, expected(&folder, name, scheme, |_| None));
        }
        for (name, tensor) in folder.load("plain.safetensors") {
            assert_eq!(holds(&file, &tensor.bytes), !quantized.contains(&&*name), "{name}");
        }
        assert_eq!(holds(&file, b"blk.0.ffn_up_exps.scale"), scheme == Scheme::Nvfp4);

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
fn an_architecture_that_older_builds_misread_gets_a_warning() {
    let folder = fixtures();
    let mut file = folder.bytes("plain.gguf");
    let at = file.windows(5).position(|window| window == b"llama").unwrap();
    file[at..][..5].copy_from_slice(b"qwen2");
    folder.write("qwen2.gguf", file);
    for (name, scheme, is_warned) in
        [("plain", "nvfp4", false), ("qwen2", "nvfp4", true), ("qwen2", "mxfp4", false)]
    {
        let command = format!("quantize {name}.gguf out.gguf --force --scheme {scheme}");
        assert_eq!(folder.expect(0, &command).1.contains("needs a recent llama.cpp"), is_warned);
        assert_eq!(folder.json(&command)["engines"][0]["loads"], !is_warned);
    }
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
    let mut older = 2_u32.to_le_bytes().to_vec();
    for (name, values) in
        [(QUERY, sums(128)), (EXPERTS, [sums(64), vec![0.0; 64], sums(64)].concat())]
    {
        older.extend((name.len() as u32).to_le_bytes().iter().chain(name.as_bytes()));
        older.extend([1, values.len() as u32].iter().flat_map(|word| word.to_le_bytes()));
        older.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }
    folder.write("imatrix.dat", older);

    let command = "quantize plain.gguf out.gguf --force --scheme nvfp4 --calibration";
    let (_, warnings) = folder.expect(0, &format!("{command} imatrix.gguf"));
    assert!(warnings.contains("1 of the matrices saw no token"), "{warnings}");
    let query = || expected(&folder, QUERY, Scheme::Nvfp4, |_| Some(sums(128)));
    let experts = expected(&folder, EXPERTS, Scheme::Nvfp4, |at| (at != 1).then(|| sums(64)));
    check_holds(&folder.bytes("out.gguf"), query());
    check_holds(&folder.bytes("out.gguf"), experts);
    folder.run(&format!("{command} imatrix.dat"));
    check_holds(&folder.bytes("out.gguf"), query());

    folder.refuses(1, &format!("{command} fp4.gguf"), "it is a GGUF file, but no imatrix");
    folder.refuses(2, &format!("{command} imatrix.gguf --bits 5"), "a GGUF file does not take");
    folder.refuses(2, &format!("{command} imatrix.gguf --activations static"), "no static");
}

#[test]
fn what_cannot_be_done_is_named() {
    let folder = fixtures();
    assert!(folder.run("inspect q8_0.gguf").contains("q8_0: 1 tensor"));
    for (status, arguments, words) in [
        (1, "dequantize q8_0.gguf out.gguf", "in Q8_0, which mxcast cannot decode"),
        (1, "quantize q8_0.gguf out.gguf --scheme nvfp4", "in Q8_0, which mxcast cannot decode"),
        (2, "quantize plain.gguf out.gguf --scheme fp8_row", "takes nvfp4 and mxfp4, not fp8_row"),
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
    let (_, warnings) = folder.expect(0, "compare plain.gguf q8_0.gguf");
    assert!(warnings.contains("cannot decode Q8_0"), "{warnings}");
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
        ([&good[..], &[0; 64]].concat(), "bytes after its last tensor"),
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
