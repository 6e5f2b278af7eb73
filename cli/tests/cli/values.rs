//! `mxcast formats`, `encode` and `decode`

use serde_json::json;

use crate::support::Folder;

#[test]
fn the_format_table() {
    let folder = Folder::new();
    let text = folder.run("formats");
    let row = |name: &str| {
        text.lines()
            .find(|line| line.starts_with(name))
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(row("e4m3fn "), "e4m3fn 8 1/4/3 7 448 2^-6 2^-9 yes no");
    assert_eq!(row("uint4"), "uint4 4 unsigned - 15 2^0 2^0 no no");
    assert_eq!(row("f64"), "f64 64 1/11/52 1023 1.798e308 2^-1022 2^-1074 yes yes");
    let report = folder.json("formats");
    assert_eq!(
        (report["formats"].as_array().unwrap().len(), &report["formats"][1]["max"]),
        (16, &json!(57344.0))
    );
}

#[test]
fn one_result_a_line() {
    let folder = Folder::new();
    for (arguments, expected) in [
        ("encode fp8 1 464 465 -inf nan -0", "0x38 0x7e 0x7e 0xfe 0x7f 0x80"),
        ("encode Float8-E4M3FN 464 465 --overflow non-finite", "0x7e 0x7f"),
        ("encode e4m3fnuz -1e-7", "0x00"),
        ("encode e2m1 0.25000006 0.25 -.5", "0x1 0x0 0x9"),
        ("encode e4m3 --scale-exp -3 0.125", "0x38"),
        ("encode e8m0 3 -nan", "0x81 0xff"),
        ("encode e8m0 3 --rounding zero", "0x80"),
        ("encode tf32 1", "0x1fc00"),
        ("encode f64 0.1", "0x3fb999999999999a"),
        ("decode e5m2 0x7B 0xfc 127 0b1 0x80", "57344 -inf nan 0.0000152587890625 -0"),
        ("decode int4 15 --scale-exp=-1", "-0.5"),
        ("decode e8m0 0", "5.877471754111438e-39"),
    ] {
        assert_eq!(folder.run(arguments), expected.replace(' ', "\n") + "\n", "{arguments}");
    }
    assert_eq!(
        folder.json("encode e5m2 1.1 nan"),
        json!([{"code": 60, "value": 1.0}, {"code": 127, "value": "nan"}])
    );
}

#[test]
fn wide_formats_keep_inf_unless_told_otherwise() {
    let folder = Folder::new();
    for (format, infinities, largest) in [
        ("f16", "0x7c00 0xfc00", "0x7bff 0xfbff"),
        ("bf16", "0x7f80 0xff80", "0x7f7f 0xff7f"),
        ("f32", "0x7f800000 0xff800000", "0x7f7fffff 0xff7fffff"),
        ("f64", "0x7ff0000000000000 0xfff0000000000000", "0x7fefffffffffffff 0xffefffffffffffff"),
    ] {
        for values in ["inf -inf", "1e300 -1e300 --scale-exp -100"] {
            for (flags, expected) in [("", infinities), (" --overflow saturate", largest)] {
                let arguments = format!("encode {format} {values}{flags}");
                let expected = expected.replace(' ', "\n") + "\n";
                assert_eq!(folder.run(&arguments), expected, "{arguments}");
            }
        }
    }
    // These two have Inf, but are narrow.
    assert_eq!(folder.run("encode e5m2 inf"), "0x7b\n");
    assert_eq!(folder.run("encode tf32 inf"), "0x3fbff\n");
}

#[test]
fn each_value_takes_its_own_random_word() {
    let seed = mxcast::Seed::new(7);
    // 0.25 is halfway to code 1, so a word's top bit is the code.
    let expected: String = (0..20).map(|index| format!("0x{}\n", seed.word(index) >> 31)).collect();
    assert_eq!(
        Folder::new().run(&format!("encode fp4 --rounding sr --seed 7 {}", "0.25 ".repeat(20))),
        expected
    );
}

#[test]
fn refusals() {
    let folder = Folder::new();
    folder.refuses(1, "encode e2m1 1 nan", "cannot encode `nan`: e2m1 cannot hold NaN");
    folder.refuses(1, "encode uint4 -1", "cannot encode `-1`: uint4 is unsigned");
    folder.refuses(1, "encode e2m1 1,5", "not a valid e2m1 number");
    folder.refuses(1, "decode tf32 0x80000", "does not fit in 19 bits");
    folder.refuses(1, "decode e2m1 -1", "does not fit in 4 bits");
    folder.refuses(1, "decode f64 0x10000000000000000", "does not fit in 64 bits");
    folder.refuses(1, "decode e4m3 7e", "after 0x");
    folder.refuses(2, "encode e4m4 1", "unknown format; expected one of e4m3fn,");
    folder.refuses(
        2,
        "encode e4m3 1 --rounding up",
        "only e8m0fnu and e5m3fnu round toward zero or up",
    );
    folder.refuses(2, "encode e4m3 1 --seed 1", "--seed needs --rounding sr");
    folder.refuses(2, "encode e4m3 1 --scale-exp 128", "--scale-exp");
}
