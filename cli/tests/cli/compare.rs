//! `mxcast compare`

use mxcast::bf16;
use safetensors::Dtype;
use serde_json::json;

use crate::support::{Folder, tensor};

#[test]
fn errors_are_measured_and_pooled() {
    let folder = Folder::new();
    let floats = |values: [f32; 2]| tensor(Dtype::F32, &[2], &values);
    let ids = |id: i64| tensor(Dtype::I64, &[1], &[id]);
    let a = [
        ("x", floats([6.0, 8.0])),
        ("y", floats([30.0, f32::NAN])),
        ("same", floats([99.0; 2])),
        ("ids", ids(1)),
        ("a", ids(0)),
    ];
    let x = tensor(Dtype::BF16, &[2], &[6.0, 9.0].map(bf16::from_f32));
    folder.save("a", &a, &[]);
    folder.save(
        "b",
        &[("x", x), ("y", floats([27.0, 1.0])), a[2].clone(), ("ids", ids(2)), ("b", ids(0))],
        &[],
    );
    let summary = |name: &str, max_error: f64, mismatches: u64| json!({"name": name, "elements": 2, "sqnr_db": 20.0, "max_error": max_error, "non_finite_mismatches": mismatches});
    assert_eq!(
        folder.json("compare a b"),
        json!({
            "tensors": [summary("x", 1.0, 0), summary("y", 3.0, 1)],
            "pooled": {"elements": 4, "sqnr_db": 20.0, "max_error": 3.0, "non_finite_mismatches": 1},
            "identical": ["same"], "different_unmeasured": ["ids"], "only_in_a": ["a"], "only_in_b": ["b"],
        })
    );
    let text = folder.run("compare a b --include x");
    assert_eq!(
        text.lines().last().unwrap().split_whitespace().collect::<Vec<_>>(),
        ["pooled", "over", "1", "tensor", "2", "20.00", "1.000e0"]
    );
}

#[test]
fn either_file_may_be_quantized() {
    let folder = Folder::with_matrix();
    folder.run("quantize in q --scheme mxfp4");
    folder.run("dequantize q out");
    assert_eq!(folder.json("compare in q"), folder.json("compare in out"));
    assert_eq!(folder.json("compare q in"), folder.json("compare out in"));
    assert_eq!(folder.json("compare q out")["pooled"]["max_error"], 0.0);
    assert_eq!(folder.run("compare q q"), "identical: 1 tensor\n");
}

#[test]
fn files_that_do_not_correspond() {
    let folder = Folder::with_matrix();
    folder.save("shape", &[("w", tensor(Dtype::F32, &[64, 4], &[0.0_f32; 256]))], &[]);
    folder.save("other", &[("v", tensor(Dtype::U8, &[], &[0_u8]))], &[]);
    folder.refuses(1, "compare in shape", "tensor w has the shape [4, 64] in A, but [64, 4] in B");
    folder.refuses(1, "compare in other", "no selected tensor in common");
}
