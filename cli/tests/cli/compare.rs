//! `mxcast compare`

use mxcast::bf16;
use safetensors::Dtype;
use serde_json::json;

use crate::support::{Folder, tensor, wave};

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

#[test]
fn long_tensors_have_the_error_of_a_plain_sum() {
    let (folder, a) = (Folder::new(), wave(300_001));
    let mut b: Vec<_> = a.iter().map(|&value| bf16::from_f32(value).to_f32()).collect();
    let squares = |of: &dyn Fn(usize) -> f32| {
        (0..a.len()).filter(|&at| at != 5000).map(|at| f64::from(of(at)).powi(2)).sum::<f64>()
    };
    let sqnr = 10.0 * (squares(&|at| a[at]) / squares(&|at| a[at] - b[at])).log10();
    let max_error = a.iter().zip(&b).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    b[5000] = f32::INFINITY;
    folder.save("a", &[("w", tensor(Dtype::F32, &[a.len(), 1], &a))], &[]);
    folder.save("b", &[("w", tensor(Dtype::F32, &[b.len(), 1], &b))], &[]);
    let pooled = &folder.json("compare a b")["pooled"];
    assert!((pooled["sqnr_db"].as_f64().unwrap() - sqnr).abs() < 1e-9, "{pooled} {sqnr}");
    assert_eq!(pooled["max_error"].as_f64().unwrap() as f32, max_error);
    assert_eq!([&pooled["elements"], &pooled["non_finite_mismatches"]], [300_001, 1]);
    assert_eq!(*pooled, folder.json("compare a b --threads 1")["pooled"]);
}

#[test]
fn the_plot_has_a_point_for_each_layer_of_each_kind() {
    let folder = Folder::new();
    let save = |file: &str, values: [f32; 5]| {
        let names = ["l.0.up", "l.7.up", "l.0.e.0.w", "l.0.e.1.w", "<b>&\x1b[2J"];
        let tensors: Vec<_> =
            names.into_iter().zip(values.map(|value| tensor(Dtype::F32, &[], &[value]))).collect();
        folder.save(file, &tensors, &[]);
    };
    save("a", [100.0, 100.0, 6.0, 8.0, 1.0]);
    save("b", [90.0, 99.0, 6.5, 8.0 - 0.75_f32.sqrt(), 0.0]);
    folder.run("compare a b --plot plot.svg");
    let svg = String::from_utf8(folder.bytes("plot.svg")).unwrap();
    let svg = roxmltree::Document::parse(&svg).unwrap();
    let points = svg.descendants().filter(|node| node.has_tag_name("circle")).map(|point| {
        let at = |axis| point.attribute(axis).unwrap().parse::<f64>().unwrap();
        (point.first_child().unwrap().text().unwrap(), (at("cx"), at("cy")))
    });
    let (titles, places): (Vec<_>, Vec<_>) = points.unzip();
    assert_eq!(
        titles,
        [r"<b>&\u{1b}[2J: 0.00 dB", "l.0.e.*.w: 20.00 dB", "l.0.up: 20.00 dB", "l.7.up: 40.00 dB"]
    );
    assert!(places[1] == places[2] && places[2].0 < places[3].0 && places[3].0 < places[0].0);
    assert_eq!(places[0].1 - places[2].1, places[2].1 - places[3].1);
    assert!(places[3].1 < places[2].1);

    folder.refuses(1, "compare a b --plot plot.svg", "plot.svg exists");
    folder.refuses(2, "compare a b --plot config.json --force", "must end in .svg");
    std::os::unix::fs::symlink("b", folder.path("b.svg")).unwrap();
    folder.refuses(1, "compare a b --plot b.svg --force", "b.svg is the input");
    folder.run("compare a a --plot plot.svg --force");
    assert!(
        String::from_utf8(folder.bytes("plot.svg")).unwrap().contains("No tensor has an error")
    );
}
