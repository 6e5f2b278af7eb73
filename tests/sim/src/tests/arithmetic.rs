//! The simulator's conversions and arithmetic, against golden data and this CPU.

use crate::alu;
use crate::registers::Registers;

fn compute(opcode: &str, inputs: &[u64]) -> u64 {
    let operation =
        alu::decode(&opcode.split('.').collect::<Vec<_>>(), inputs.len()).expect(opcode);
    let slots = [0, 1, 2].map(|index| Some(inputs.get(index).copied().unwrap_or(0)));
    let mut registers = Registers::new(&slots);
    operation(&mut registers, 0, [0, 1, 2], 1);
    registers[0][0]
}

fn rows(table: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    table.lines().skip(1).map(|line| line.split('\t').collect())
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text, 16).unwrap()
}

#[test]
fn narrow_cvt_matches_the_golden_vectors() {
    let mut checked = 0;
    for row in rows(include_str!("../../../golden/vectors/encode.tsv")) {
        let [
            format @ ("e4m3fn" | "e5m2" | "e2m3" | "e3m2" | "e2m1"),
            "f32",
            input,
            "0",
            "1",
            "rne",
            code,
            _,
        ] = row[..]
        else {
            continue;
        };
        let opcode = format!("cvt.rn.satfinite.{}x2.f32", &format[..4]);
        let (high, low) = (compute(&opcode, &[hex(input), 0]), compute(&opcode, &[0, hex(input)]));
        // The ISA leaves the code of a NaN open.
        if !f32::from_bits(hex(input) as u32).is_nan() {
            assert_eq!(
                (high, low),
                (hex(code) << if format == "e2m1" { 4 } else { 8 }, hex(code)),
                "{row:?}"
            );
            checked += 1;
        }
    }
    assert!(checked > 150, "{checked}");
}

#[test]
fn sixteen_bit_cvt_matches_the_golden_vectors() {
    let mut checked = 0;
    for row in
        rows(include_str!("../../../golden/vectors/decode.tsv")).filter(|row| row[2] != "7fffffff")
    {
        let (single, half, brain) = (hex(row[2]), hex(row[3]), hex(row[4]));
        assert_eq!(compute("cvt.rn.f16.f32", &[single]), half, "{row:?}");
        assert_eq!(compute("cvt.rn.f16x2.f32", &[single, 0]), half << 16, "{row:?}");
        assert_eq!(compute("cvt.rn.bf16x2.f32", &[0, single]), brain, "{row:?}");
        checked += 1;
    }
    assert!(checked > 1500, "{checked}");
}

#[test]
fn widening_fp8_matches_the_golden_vectors() {
    let mut checked = 0;
    for row in rows(include_str!("../../../golden/vectors/decode.tsv")) {
        if matches!(row[0], "e4m3fn" | "e5m2") && row[3] != "7fff" {
            let opcode = format!("cvt.rn.f16x2.{}x2", &row[0][..4]);
            assert_eq!(compute(&opcode, &[hex(row[1]) << 8]), hex(row[3]) << 16, "{row:?}");
            checked += 1;
        }
    }
    assert_eq!(checked, 254 + 250);
}

#[test]
fn packed_minima_and_maxima_take_each_half_alone() {
    assert_eq!(compute("min.u16x2", &[0x8000_0001, 0x0002_ffff]), 0x0002_0001);
    assert_eq!(compute("max.NaN.f16x2", &[0xfc01_8000, 0x3c00_fc00]), 0x7fff_8000);
    assert_eq!(compute("max.NaN.bf16x2", &[0x3f80_ffc1, 0xff80_ff80]), 0x3f80_7fff);
}

#[test]
fn f32_arithmetic_matches_this_cpu() {
    let mut state = 1_u64;
    let mut next = |mask: u32| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        f32::from_bits((state >> 32) as u32 & mask)
    };
    // The masks bring exponents close together, make ties, and reach the subnormals.
    for mask in [!0, 0xc1ff_ffff, 0xc7f0_0001, 0x80ff_ffff].repeat(2000) {
        let (a, b, c) = (next(mask), next(mask), next(mask));
        let inputs = [a, b, c].map(|value| u64::from(value.to_bits()));
        for (opcode, count, expected) in [
            ("add.rn.f32", 2, a + b),
            ("sub.rn.f32", 2, a - b),
            ("div.rn.f32", 2, a / b),
            ("mul.rn.f32", 2, a * b),
            ("fma.rn.f32", 3, a.mul_add(b, c)),
        ] {
            let got = f32::from_bits(compute(opcode, &inputs[..count]) as u32);
            assert!(
                got.to_bits() == expected.to_bits() || got.is_nan() && expected.is_nan(),
                "{opcode} {inputs:x?}"
            );
        }
    }
}

#[test]
fn f64_instructions_take_their_operands_in_the_isas_order() {
    for (opcode, inputs, expected) in [
        ("sub.rn.f64", &[1.0, 3.0][..], -2.0),
        ("div.rn.f64", &[1.0, -0.0], f64::NEG_INFINITY),
        ("rcp.rn.f64", &[4.0], 0.25),
        ("sqrt.rn.f64", &[2.0], std::f64::consts::SQRT_2),
        ("copysign.f64", &[-1.0, 3.0], -3.0),
        ("min.f64", &[0.0, -0.0], -0.0),
        ("max.f64", &[f64::NAN, -7.0], -7.0),
    ] {
        let inputs: Vec<_> = inputs.iter().map(|input| input.to_bits()).collect();
        assert_eq!(compute(opcode, &inputs), expected.to_bits(), "{opcode}");
    }
    let with_nan = [f64::NAN, 1.0].map(f64::to_bits);
    assert_eq!(["setp.lt.f64", "setp.ltu.f64"].map(|opcode| compute(opcode, &with_nan)), [0, 1]);
}

#[test]
fn cvt_to_an_integer_truncates_and_clamps() {
    for (opcode, input, expected) in [
        ("cvt.rzi.s32.f64", (-2.9_f64).to_bits(), 0xffff_fffe),
        ("cvt.rzi.s32.f64", 1e10_f64.to_bits(), 0x7fff_ffff),
        ("cvt.rzi.u32.f64", (-1.0_f64).to_bits(), 0),
        ("cvt.rzi.u32.f64", f64::NAN.to_bits(), 0x8000_0000),
        ("cvt.rzi.s32.f32", f32::NAN.to_bits().into(), 0),
    ] {
        assert_eq!(compute(opcode, &[input]), expected, "{opcode} {input:x}");
    }
}

#[test]
fn cvt_from_f64_rounds_once_as_this_cpu_does() {
    let tie = 1.0 + f64::from(f32::EPSILON) / 2.0;
    let least = f64::from(f32::from_bits(1));
    for value in [tie, tie.next_up(), least / 2.0, -least * 1.5, 5e-324, 3.5e38, f64::MAX] {
        let expected = (value as f32).to_bits().into();
        assert_eq!(compute("cvt.rn.f32.f64", &[value.to_bits()]), expected, "{value:e}");
    }
}

#[test]
fn nan_bits_are_scrambled() {
    let results: Vec<_> =
        (1..20).map(|payload| compute("abs.f32", &[0x7fc0_0000 + payload]) as u32).collect();
    assert!(results.iter().all(|&bits| f32::from_bits(bits).is_nan()));
    assert!(
        results.iter().any(|bits| bits >> 31 == 1) && results.iter().any(|bits| bits >> 31 == 0)
    );
}

#[test]
fn rounding_toward_zero_truncates_subnormals_and_never_overflows() {
    assert_eq!(compute("mul.rz.f32", &[0x8000_0007, 0.25_f32.to_bits().into()]), 0x8000_0001);
    assert_eq!(compute("mul.rz.f32", &[f32::MAX.to_bits().into(); 2]), f32::MAX.to_bits().into());
}

#[test]
fn a_product_rounds_up() {
    let quarter = 0.25_f32.to_bits().into();
    assert_eq!(compute("mul.rp.f32", &[5, quarter]), 2);
    assert_eq!(compute("mul.rp.f32", &[4, quarter]), 1);
    assert_eq!(compute("mul.rp.f32", &[0x8000_0007, quarter]), 0x8000_0001);
    assert_eq!(compute("mul.rp.f32", &[f32::MAX.to_bits().into(); 2]), 0x7f80_0000);
}

#[test]
fn two_fp4_codes_widen_to_two_halves() {
    // -6 and 0.5.
    assert_eq!(compute("cvt.rn.f16x2.e2m1x2", &[0xf1]), 0xc600_3800);
}

#[test]
fn the_first_operand_of_copysign_gives_the_sign() {
    let inputs = [-1.0_f32, 2.5].map(|value| value.to_bits().into());
    assert_eq!(compute("copysign.f32", &inputs), (-2.5_f32).to_bits().into());
}

#[test]
fn approximations_flush_subnormals() {
    let of = |opcode, value: f32| f32::from_bits(compute(opcode, &[value.to_bits().into()]) as u32);
    assert_eq!([0.5, -127.0].map(|x| of("ex2.approx.ftz.f32", x)), [std::f32::consts::SQRT_2, 0.0]);
    assert_eq!([4.0, -1e-38].map(|x| of("rcp.approx.ftz.f32", x)), [0.25, f32::NEG_INFINITY]);
}
