//! Each form that llama.cpp gives an importance matrix is read alike, and another model's is refused.

use serde_json::json;

use crate::gguf_files::{Named, imatrix, model, normal, older_imatrix};
use crate::support::{Folder, matrix, tensor};

const QUANTIZE: &str = "quantize model out --force --scheme nvfp4 --calibration imatrix";
const GATE: &str = "blk.0.ffn_gate_exps.weight";
const UP: &str = "blk.0.ffn_up_exps.weight";
const MERGED: &str = "blk.0.ffn_gate_up_exps.weight";

/// Mean squares that differ widely, and whose mean is one.
fn means(len: usize) -> Vec<f32> {
    (0..len).map(|at| [0.125, 0.125, 0.25, 3.5][at * 7 % 4]).collect()
}

fn times(values: &[f32], factor: f32) -> Vec<f32> {
    values.iter().map(|value| value * factor).collect()
}

/// The output under an imatrix, and the messages.
fn weighted(tensors: &[Named], file: Vec<u8>) -> (Vec<u8>, String) {
    let folder = Folder::new();
    folder.write("model", model(tensors));
    folder.write("imatrix", file);
    let (_, messages) = folder.expect(0, QUANTIZE);
    (folder.bytes("out"), messages)
}

#[test]
fn an_idle_expert_is_known_in_every_form() {
    let tensors = [normal(GATE, &[3, 4, 64], 0.05)];
    let with_idle = |idle: f32| [means(64), vec![idle; 64], means(64)].concat();
    let today = imatrix(&[(GATE, times(&with_idle(0.0), 512.0), &[512.0, 0.0, 512.0])]);
    let (expected, _) = weighted(&tensors, today);
    let older = older_imatrix(&[(GATE, with_idle(1.0), 2)]);
    let older_as_gguf = imatrix(&[(GATE, times(&with_idle(1.0), 1024.0), &[1024.0])]);
    for file in [older, older_as_gguf] {
        let (out, messages) = weighted(&tensors, file);
        assert!(out == expected && messages.contains("1 of the matrices saw no token"));
    }
}

#[test]
fn gate_and_up_may_be_merged_in_either_file() {
    let record = |name| (name, means(2 * 64), &[9.0_f32, 9.0][..]);
    let apart = [normal(GATE, &[2, 4, 64], 0.05), normal(UP, &[2, 4, 64], 0.05)];
    let merged = [normal(MERGED, &[2, 8, 64], 0.05)];
    for tensors in [&apart[..], &merged] {
        let by_apart = weighted(tensors, imatrix(&[record(GATE), record(UP)]));
        assert!(by_apart == weighted(tensors, imatrix(&[record(MERGED)])) && by_apart.1.is_empty());
    }
}

#[test]
fn blocks_that_the_model_has_dropped_are_passed_over() {
    let record = |name| (name, means(64), &[1.0_f32][..]);
    let (kept, dropped) = ("blk.0.attn_q.weight", "blk.1.attn_q.weight");
    let tensors = [normal(kept, &[4, 64], 0.05)];
    let longer = imatrix(&[record(kept), record(dropped)]);
    assert!(weighted(&tensors, longer) == weighted(&tensors, imatrix(&[record(kept)])));
}

#[test]
fn the_values_must_be_those_that_the_models_norms_give() {
    let norm: Vec<_> = (0..64).map(|at| [0.25_f32, 2.0, -0.5][at % 3]).collect();
    let after = |norm: &[f32]| Vec::from_iter(norm.iter().zip(means(64)).map(|(w, x)| w * w * x));
    let (query, folder) = ("blk.0.attn_q.weight", Folder::new());
    let gguf =
        [("blk.0.attn_norm.weight".into(), vec![64], norm.clone()), normal(query, &[4, 64], 0.05)];
    folder.write("gguf", model(&gguf));
    // Gemma's folders hold the norm's weight less one.
    for (name, offset) in [("llama", 0.0), ("gemma", 1.0)] {
        let stored: Vec<_> = norm.iter().map(|weight| weight - offset).collect();
        let tensors = [
            (
                "model.layers.0.input_layernorm.weight",
                tensor(safetensors::Dtype::F32, &[64], &stored),
            ),
            ("model.layers.0.self_attn.q_proj.weight", matrix(4, 64, 1.0)),
        ];
        folder.save_model(name, json!({"model_type": name}), &tensors);
    }
    let mut shuffled = norm.clone();
    shuffled.rotate_left(1);
    for (norm, is_right) in [(&norm, true), (&shuffled, false)] {
        let forms = [
            imatrix(&[(query, times(&after(norm), 100.0), &[100.0])]),
            older_imatrix(&[(query, after(norm), 3)]),
        ];
        for (file, source) in
            forms.iter().flat_map(|file| ["gguf", "llama", "gemma"].map(|at| (file, at)))
        {
            folder.write("imatrix", file);
            let command =
                format!("quantize {source} out --dry-run --scheme nvfp4 --calibration imatrix");
            match is_right {
                true => drop(folder.run(&command)),
                false => folder.refuses(1, &command, "has the statistics of another model"),
            }
        }
    }
}

#[test]
fn a_record_past_the_limit_is_refused_before_it_is_read() {
    let folder = Folder::new();
    folder.write("model", model(&[normal(GATE, &[2, 4, 64], 0.05)]));
    let mut file = older_imatrix(&[(GATE, Vec::new(), 1)]);
    let len = file.len();
    file[len - 4..].fill(0xff);
    folder.write("imatrix", file);
    let sparse = std::fs::File::options().write(true).open(folder.path("imatrix")).unwrap();
    sparse.set_len(1 << 35).unwrap();
    folder.refuses(1, QUANTIZE, "has 4294967295 values, and the limit is 67108864");
}
