//! The arithmetic of `mxcast bench`. No test depends on a speed.

use crate::devices::use_simulator;
use crate::support::Folder;

#[test]
fn each_device_and_operation_is_reported() {
    let mut folder = Folder::new();
    use_simulator(&mut folder);
    let report =
        folder.json("bench --rows 10 --cols 64 --runs 1 --scheme mxfp4 --format e5m2 --dtype bf16");
    let [cpu, gpu] = &report["devices"].as_array().unwrap()[..] else { panic!("{report}") };
    assert!(cpu["device"].as_str().unwrap().starts_with("CPU"));
    let operations: Vec<_> =
        cpu["operations"].as_array().unwrap().iter().map(|row| &row["operation"]).collect();
    assert_eq!(
        operations,
        [
            "quantize",
            "quantize-sr",
            "search",
            "weighted",
            "swizzled",
            "ragged",
            "strided",
            "columns",
            "both",
            "both-sr",
            "both-square",
            "rotated",
            "grouped",
            "quantize-rows",
            "fake",
            "reorder",
            "dequantize-rows",
            "dequantize",
            "dequantize-swizzled",
            "dequantize-ragged",
            "matmul",
            "matmul-16",
            "matmul-128",
            "encode",
            "encode-sr",
            "decode"
        ]
    );
    let figure = |key: &str| cpu["operations"][21][key].as_f64().unwrap();
    let (weights, x_and_y) = (320.0 + 20.0, 16.0 * (64.0 + 10.0) * 2.0);
    assert!((figure("gb_per_s") * figure("seconds") * 1e9 - weights - x_and_y).abs() < 0.5);
    // The simulator's events count a millisecond for every launch or copy.
    let (moved, copied) = (1280.0 + 320.0 + 20.0, 2.0 * 2560.0);
    for (key, expected) in [
        ("gb_per_s", moved / 1e6),
        ("of_copy_bandwidth", moved / copied),
        ("of_copy_element_rate", 1.0),
    ] {
        let got = gpu["operations"][0][key].as_f64().unwrap();
        assert!((got / expected - 1.0).abs() < 1e-3, "{key} is {got}");
    }
}

#[test]
fn launch_shapes_and_the_bytes_of_each_pass() {
    let mut folder = Folder::new();
    use_simulator(&mut folder);
    let report = folder.json(
        "bench --device cuda --launch-shapes --rows 32 --cols 64 --runs 1 --dtype f32 \
         --scheme nvfp4 --operation with-amax --operation both",
    );
    let tables = report["devices"].as_array().unwrap();
    assert_eq!(tables.len(), 4);
    assert!(tables[3]["device"].as_str().unwrap().ends_with("512 threads a block"));
    let (input, output) = (8192.0, 1024.0 + 128.0);
    for (index, expected) in [2.0 * input + output, input + 2.0 * output].into_iter().enumerate() {
        let figure = |key: &str| tables[0]["operations"][index][key].as_f64().unwrap();
        assert!((figure("gb_per_s") * figure("seconds") * 1e9 - expected).abs() < 0.5);
    }
}

#[test]
fn a_mixture_reads_each_expert_and_writes_one_row_for_each_of_x() {
    let mut folder = Folder::new();
    use_simulator(&mut folder);
    let report = folder.json(
        "bench --rows 32 --cols 64 --runs 1 --dtype f32 --scheme fp8_row --operation mixture",
    );
    let (weights, x_and_y) = (2048.0 + 128.0, 32.0 * (64.0 + 4.0) * 4.0);
    for device in 0..2 {
        let figure = |key: &str| report["devices"][device]["operations"][0][key].as_f64().unwrap();
        assert!((figure("gb_per_s") * figure("seconds") * 1e9 - weights - x_and_y).abs() < 0.5);
    }
}

#[test]
fn impossible_requests() {
    let folder = Folder::new();
    folder.refuses(2, "bench --simd mmx", "this CPU has");
    folder.refuses(1, "bench --rows 18446744073709551615", "overflows");
    folder.refuses(1, "bench --rows 1000000000000", "out of host memory");
}
