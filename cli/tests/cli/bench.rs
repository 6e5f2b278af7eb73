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
            "quantize sr",
            "search",
            "swizzled",
            "columns",
            "dequantize",
            "encode",
            "encode sr",
            "decode"
        ]
    );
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
fn impossible_requests() {
    let folder = Folder::new();
    folder.refuses(2, "bench --simd mmx", "this CPU has");
    folder.refuses(1, "bench --rows 18446744073709551615", "overflows");
    folder.refuses(1, "bench --rows 1000000000000", "out of host memory");
}
