//! `mxcast verify`. CI runs all of it; these run a few suites.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use mxcast::math::Function;
use mxcast::{Codec, Format, Scheme, cpu::SimdLevel};
use serde_json::{Value, json};

use crate::devices::use_simulator;
use crate::support::{Folder, matrix};

fn names(folder: &Folder, arguments: &str) -> Vec<String> {
    folder.run(&format!("verify --list {arguments}")).lines().map(str::to_owned).collect()
}

/// One field of each object in an array.
fn each(array: &Value, field: &str) -> Value {
    array.as_array().unwrap().iter().map(|object| object[field].clone()).collect()
}

fn with_simulator() -> Folder {
    let mut folder = Folder::new();
    use_simulator(&mut folder);
    folder
}

/// Runs the binary on a simulator that replaces some text in each module, and returns its standard output.
fn with_planted_error(right: &str, wrong: &str, arguments: &str) -> String {
    let mut folder = with_simulator();
    folder.environment.push(("MXCAST_SIM_FAULT", format!("{right}=>{wrong}").into()));
    let (report, errors) = folder.expect(1, arguments);
    assert!(errors.ends_with("error: 1 suite failed\n"), "{errors}");
    report
}

#[test]
fn there_is_a_suite_for_everything() {
    let all = names(&Folder::new(), "--device cpu");
    let mut expected = Vec::from(["math/sincos/f32", "math/hypot/f16"].map(str::to_owned));
    for &format in Format::ALL.iter().filter(|format| format.is_narrow()) {
        let count = if [Format::E8m0fnu, Format::E5m3fnu].contains(&format) { 4 } else { 2 };
        let roundings = ["rne", "sr", "zero", "up"].into_iter().take(count);
        expected.extend(roundings.map(|rounding| format!("encode/{format}/{rounding}")));
        expected.push(format!("decode/{format}"));
    }
    for scheme in Scheme::ALL {
        let rules: &[_] = match scheme.scale_format() {
            Format::E8m0fnu => &["floor", "ceil", "even", "rceil", "search", "weighted", "sr"],
            _ if *scheme == Scheme::Nvfp4TransformerEngine => &["amax", "sr"],
            Format::E4m3fn => &["amax", "search", "weighted", "sr"],
            _ => &["amax", "rceil", "sr"],
        };
        expected.extend(rules.iter().map(|rule| format!("quantize/{scheme}/{rule}")));
        expected.extend(["dequantize", "options"].map(|kind| format!("{kind}/{scheme}")));
    }
    for scheme in [
        "mxfp4",
        "nvfp4_torchao",
        "nvfp4_compressed_tensors",
        "nvfp4_transformer_engine",
        "mxfp6_e2m3",
        "mxint8",
        "mxfp8_e4m3",
        "fp8_tensor",
        "fp8_row",
        "fp8_1x128",
        "fp8_128x128",
    ] {
        expected.push(format!("matmul/{scheme}"));
    }
    for function in Function::ALL {
        expected.extend(["f32", "narrow"].map(|kind| format!("math/{function}/{kind}")));
    }
    assert_eq!(all.len(), expected.len());
    assert_eq!(BTreeSet::from_iter(all), BTreeSet::from_iter(expected));
}

#[test]
fn only_takes_whole_words_and_the_parts_have_every_suite_once() {
    let folder = with_simulator();
    assert_eq!(
        names(&folder, "--device cpu --only sin --only e2m1/s? --only math/hyp*"),
        ["encode/e2m1/sr", "math/sin/f32", "math/sin/narrow", "math/hypot/f16"]
    );
    assert_eq!(names(&folder, "--only exp/f32"), ["math/exp/f32", "math/exp/f32/host-bits"]);
    let mut whole = names(&folder, "--device cuda");
    let part = |number| names(&folder, &format!("--device cuda --part {number}/3"));
    let mut joined = [1, 2, 3].map(part).concat();
    whole.sort();
    joined.sort();
    assert_eq!(joined, whole);
}

#[test]
fn a_choice_of_nothing_is_refused() {
    let folder = Folder::new();
    folder.refuses(
        2,
        "verify --device cpu --only exp --only nope",
        "no suite's name matches `nope`",
    );
    folder.refuses(2, "verify --device cpu --only erf --part 3/3", "part 3/3 has no suite");
    for part in ["0/2", "3/2", "1/0", "1"] {
        folder.refuses(2, &format!("verify --part {part}"), "expected K/N");
    }
    with_simulator().refuses(1, "verify --device cuda:4", "is too old");
}

#[test]
fn the_cpu_is_checked_at_every_level() {
    let folder = Folder::new();
    let only =
        "--only decode/e2m1 --only nvfp4_torchao/sr --only expm1/f32 --only sincos --only hypot";
    let report = folder.json(&format!("verify --device cpu {only}"));
    assert_eq!((&report["passed"], &report["exhaustive"]), (&json!(true), &json!(false)));
    let [device] = &report["devices"].as_array().unwrap()[..] else { panic!("{report}") };
    let (suites, levels) =
        (&device["suites"], SimdLevel::available().map(|level| level.to_string()));
    assert_eq!(each(suites, "tolerance_ulp"), json!([null, null, 3, 4, 2]));
    assert_eq!(each(&suites[0]["results"], "back_end"), Value::from_iter(levels));
    // Each of 256 scales has a batch of 1024 codes, in each of three types.
    assert_eq!(suites[0]["results"][0]["cases"], 256 * 1024 * 3);
    assert!(suites[2]["results"][0]["largest_ulp"].as_u64().unwrap() <= 1);
}

#[test]
fn auto_checks_the_gpu_too_and_names_it() {
    let report = with_simulator().run("verify --only tanh/narrow --threads 1");
    let lines: Vec<_> =
        report.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
    assert!(lines[0].starts_with("On the CPU ("), "{report}");
    assert!(lines[4].contains("simulator") && lines[4].contains(", driver "), "{report}");
    assert!(lines[4].ends_with(": sm_90"), "{report}");
    // Four formats have 256 codes, two have 64 and one has 16.
    assert_eq!([&lines[2], &lines[6]], ["math/tanh/narrow 1168 0 equal bits -"; 2]);
    assert_eq!(lines[8], "Passed: 2 suites.");
}

#[test]
fn each_kind_of_suite_passes_on_a_gpu() {
    let only =
        ["e2m1/rne", "fp8_1x128/amax", "dequantize/mxfp6_e2m3", "sincos/f32/*", "hypot/f16/*"];
    let report =
        with_simulator().run(&format!("verify --device cuda:1 --only {}", only.join(" --only ")));
    assert!(report.ends_with("Passed: 5 suites.\n"), "{report}");
}

#[test]
fn without_a_driver_auto_says_what_it_left_out() {
    let mut folder = Folder::new();
    std::fs::write(folder.path("libcuda.so.1"), "").unwrap();
    folder.environment.push(("LD_LIBRARY_PATH", folder.path("")));
    let (report, warning) = folder.expect(0, "verify --only abs/narrow");
    assert!(report.ends_with("Passed: 1 suite.\n") && warning.contains("no GPU is checked"));
    folder.refuses(1, "verify --device cuda", "no NVIDIA driver");
}

#[test]
fn a_wrong_instruction_fails_its_own_tier() {
    let report = with_planted_error(
        "cvt.rn.f16x2.e4m3x2",
        "cvt.rn.f16x2.e5m2x2",
        "verify --device cuda --only decode/e4m3fn --tier all --json",
    );
    let report: Value = serde_json::from_str(&report).unwrap();
    let suite = &report["devices"][0]["suites"][0];
    let [portable, hopper] = [0, 3].map(|tier| &suite["results"][tier]);
    assert_eq!([&report["passed"], &suite["passed"]], [false; 2]);
    assert_eq!((&portable["failures"], &hopper["back_end"]), (&json!(0), &json!("sm_90")));
    assert_ne!(hopper["failures"], 0);

    // The reported input, decoded in each of the two formats, gives the two reported results.
    let worst = &hopper["worst"];
    let digits = worst["input"].as_str().unwrap().split(|letter: char| !letter.is_alphanumeric());
    let numbers = digits.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let [exponent, code] = numbers.collect::<Vec<_>>()[..] else { panic!("{worst}") };
    let target: Format =
        worst["check"].as_str().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    for (field, format) in [("got", Format::E5m2), ("expected", Format::E4m3fn)] {
        let bits = Codec::new(format).scale_exponent(exponent as i8).decode_to(target, code);
        assert_eq!(worst[field], format!("{bits:#06x}"), "{worst}");
    }
}

#[test]
fn a_gpu_whose_nan_is_not_the_hosts_fails_that_suite_alone() {
    let report =
        with_planted_error("0f7FFFFFFF", "0f7FC00000", "verify --device cuda --only sqrt/f32");
    let verdicts = report
        .lines()
        .filter(|line| line.starts_with("math/"))
        .map(|line| line.ends_with("FAILED"));
    assert_eq!(Vec::from_iter(verdicts), [false, true], "{report}");
    // The first input is the bit pattern before zero.
    assert!(report.contains("0xffffffff gave 0x7fc00000, not 0x7fffffff"), "{report}");
    assert!(report.ends_with("FAILED: 1 of 2 suites.\n"), "{report}");
}

#[test]
fn tiers_are_chosen_by_name() {
    let folder = with_simulator();
    let tiers = |flags: &str| {
        let report = folder.json(&format!("verify --only abs/narrow {flags}"));
        report["devices"].as_array().unwrap().last().unwrap()["back_ends"].clone()
    };
    assert_eq!(tiers("--tier all"), json!(["sm_75", "sm_80", "sm_89", "sm_90"]));
    assert_eq!(tiers("--tier sm_89 --tier sm_75"), json!(["sm_75", "sm_89"]));
    assert_eq!(tiers("--device cuda:3"), json!(["sm_120"]));
    folder.refuses(2, "verify --tier hopper", "`hopper` is not a tier: choose from sm_75, ");
    folder.refuses(2, "verify --device cpu --tier all", "--tier chooses GPU kernels");
    folder.refuses(1, "verify --device cuda:1 --tier sm_90", "is too old");
    folder.refuses(1, "verify --device cuda:3 --tier sm_100", "not of the family");
}

#[test]
fn a_tier_that_is_wrong_is_not_passed_over_but_one_that_the_driver_lacks_is() {
    let arguments = "verify --device cuda --only encode/e4m3fn/rne";
    let report = with_planted_error("satfinite.e4m3x2", "satfinite.e5m2x2", arguments);
    assert!(report.lines().next().unwrap().ends_with(": sm_90"), "{report}");

    let mut folder = with_simulator();
    folder.environment.push(("MXCAST_SIM_FAULT", ".version 8.=>.version 98.".into()));
    let (report, warnings) = folder.expect(0, "verify --device cuda --only abs/narrow");
    assert!(report.lines().next().unwrap().ends_with(": sm_80"), "{report}");
    assert!(warnings.contains("the driver is too old for the sm_90 kernels"), "{warnings}");
    folder.save("in", &[("w", matrix(4, 64, 1.0))], &[]);
    let (_, warnings) = folder.expect(0, "quantize in out --scheme mxfp4 --device cuda");
    assert!(warnings.contains("is using the slower sm_80 kernels, because"), "{warnings}");
}

#[test]
fn a_failed_launch_fails_its_suite_and_the_rest_still_run() {
    let arguments = "verify --device cuda --only decode/e2m1 --only abs/narrow";
    let report = with_planted_error(".maxntid 512", ".maxntid 1", arguments);
    let lines: Vec<_> = report.lines().collect();
    assert!(lines[2].starts_with("decode/e2m1") && lines[2].ends_with("FAILED"), "{report}");
    assert!(
        lines[4].contains("on sm_90, cuLaunchKernel failed: CUDA_ERROR_INVALID_VALUE"),
        "{report}"
    );
    assert!(lines[5].starts_with("math/abs/narrow") && !lines[5].ends_with("FAILED"), "{report}");
}

/// The second suite walks 2^32 inputs, so the first one's row cannot have waited for the end.
#[test]
fn each_suite_is_printed_as_it_ends() {
    let folder = Folder::new();
    let arguments = "verify --device cpu --exhaustive --only decode/e2m1 --only erf/f32";
    let mut child = folder.command(arguments).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let row = lines.nth(2).unwrap().unwrap();
    let has_ended = child.try_wait().unwrap().is_some();
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(row.starts_with("decode/e2m1") && !has_ended, "{row}");
}
