//! The simulator's conversions against golden data, and its strictness against faulty kernels.

use std::sync::Arc;

use crate::alu::{self, LANES};
use crate::memory::{Allocation, Memory};
use crate::{Result, code, parse, warp};

fn compute(opcode: &str, inputs: &[u64]) -> u64 {
    let operation =
        alu::decode(&opcode.split('.').collect::<Vec<_>>(), inputs.len()).expect(opcode);
    let input = |index: usize| [inputs.get(index).copied().unwrap_or(0); LANES];
    operation(&input(0), &input(1), &input(2))[0]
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
    for row in rows(include_str!("../../golden/vectors/encode.tsv")) {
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
        rows(include_str!("../../golden/vectors/decode.tsv")).filter(|row| row[2] != "7fffffff")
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
    for row in rows(include_str!("../../golden/vectors/decode.tsv")) {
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
fn sectors_are_counted_for_each_warp() {
    // Each lane stores two bytes of every four, in 128 bytes that both warps share.
    let body = "and.b32 %r1, %r0, 31; mul.wide.u32 %rd1, %r1, 4; add.s64 %rd1, %rd1, %rd0; st.global.u16 [%rd1], %r0;";
    let record = crate::record(|| drop(run(body).unwrap()));
    assert_eq!(record.launches[0].sectors, [0, 32, 64, 96].map(|at| (START + at, 16)).repeat(2));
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

const START: u64 = 0x1000;

/// Runs two warps with 16 bytes of shared memory, and `%rd0` at a 256-byte allocation whose first half is written.
/// There is a `table` of four bytes, and each thread has a `depot` of eight.
fn run(body: &str) -> Result<Memory> {
    let text = format!(
        ".version 7.8\n.target sm_90\n.address_size 64\n.global .align 1 .b8 table[4] = {{5, 6}};
         .visible .entry test(.param .u64 out) {{ .local .align 4 .b8 depot[8];
         .reg .b32 %r<4>; .reg .b64 %rd<2>; .reg .pred %p<1>;
         ld.param.b64 %rd0, [out]; mov.u32 %r0, %tid.x; {body} ret; }}"
    );
    let memory = Memory(vec![Arc::new(Allocation::new(0, START, 256))]);
    memory.fill(START, 128, 7)?;
    let shape = warp::Shape { blocks: 0..1, threads: 64, shared_bytes: 16 };
    warp::launch(&parse::module(&text, (9, 0))?[0], shape, &[&START.to_le_bytes()], &memory)?;
    Ok(memory)
}

#[test]
fn lanes_meet_again_after_a_branch() {
    let body = "setp.lt.u32 %p0, %r0, 2; @%p0 bra $joined; add.s32 %r0, %r0, 100;
                $joined: shfl.sync.bfly.b32 %r1, %r0, 2, 31, -1;
                mov.u32 %r2, %tid.x; cvt.u64.u32 %rd1, %r2; add.s64 %rd1, %rd1, %rd0; st.global.u8 [%rd1], %r1;";
    let mut first = [0; 4];
    run(body).unwrap().read(START, &mut first).unwrap();
    assert_eq!(first, [102, 103, 0, 1]);
}

#[test]
fn a_shuffle_waits_for_lanes_that_are_further_on() {
    let body = "setp.lt.u32 %p0, %r0, 2; @%p0 bra $cold;
                $joined: shfl.sync.idx.b32 %r1, %r0, 1, 31, -1; st.global.u8 [%rd0], %r1; ret;
                $cold: add.s32 %r0, %r0, 100; bra $joined;";
    let mut first = [0];
    run(body).unwrap().read(START, &mut first).unwrap();
    assert_eq!(first, [33], "the second warp is the last to store");
    run(&format!("setp.ge.u32 %p0, %r0, 32; @%p0 ret; {body}"))
        .unwrap()
        .read(START, &mut first)
        .unwrap();
    assert_eq!(first, [101]);
}

#[test]
fn rounding_toward_zero_truncates_subnormals_and_never_overflows() {
    assert_eq!(compute("mul.rz.f32", &[0x8000_0007, 0.25_f32.to_bits().into()]), 0x8000_0001);
    assert_eq!(compute("mul.rz.f32", &[f32::MAX.to_bits().into(); 2]), f32::MAX.to_bits().into());
}

#[test]
fn a_barrier_makes_a_later_warps_store_visible() {
    let body = |barrier: &str| {
        format!(
            "setp.eq.b32 %p0, %r0, 40; mov.b32 %r2, 0; @%p0 st.shared.b32 [%r2], %r0; {barrier} ld.shared.b32 %r1, [%r2]; st.global.u8 [%rd0], %r1;"
        )
    };
    let mut first = [0];
    run(&body("barrier.sync 0;")).unwrap().read(START, &mut first).unwrap();
    assert_eq!(first, [40]);
    assert!(run(&body("")).err().unwrap().message.contains("unwritten"));
}

#[test]
fn a_table_is_zero_past_its_initializer() {
    let mut bytes = [9; 4];
    let body = "mov.b64 %rd1, table; ld.global.nc.b32 %r1, [%rd1]; st.global.b32 [%rd0], %r1;";
    run(body).unwrap().read(START, &mut bytes).unwrap();
    assert_eq!(bytes, [5, 6, 0, 0]);
}

#[test]
fn each_thread_has_its_own_local_memory() {
    let body = "mov.b64 %rd1, depot; cvta.local.u64 %rd1, %rd1; st.b32 [%rd1+4], %r0;
                cvta.to.local.u64 %rd1, %rd1; barrier.sync 0; ld.local.b32 %r1, [%rd1+4];
                cvt.u64.u32 %rd1, %r0; add.s64 %rd1, %rd1, %rd0; st.global.u8 [%rd1], %r1;";
    let mut bytes = [0; 64];
    run(body).unwrap().read(START, &mut bytes).unwrap();
    assert_eq!(bytes, std::array::from_fn(|thread| thread as u8));
}

#[test]
fn faulty_kernels_fail() {
    let shuffle = "shfl.sync.bfly.b32 %r1, %r0, 1, 31, -1;";
    for (body, expected, words) in [
        ("st.global.b32 [%rd0+256], %r0;", code::ILLEGAL_ADDRESS, "out of bounds"),
        ("ld.global.u8 %r1, [%rd0+-1];", code::ILLEGAL_ADDRESS, "out of bounds"),
        ("ld.global.u8 %r1, [%rd0+128];", code::ILLEGAL_ADDRESS, "unwritten"),
        ("ld.global.v2.b32 {%r1, %r2}, [%rd0+4];", code::MISALIGNED_ADDRESS, "misaligned"),
        (
            &format!("setp.eq.b32 %p0, %r0, 5; @%p0 ret; {shuffle}"),
            code::LAUNCH_FAILED,
            "are named",
        ),
        (
            &format!("setp.eq.b32 %p0, %r0, 5; @%p0 bra $end; {shuffle} $end:"),
            code::LAUNCH_FAILED,
            "are named",
        ),
        (
            "setp.eq.b32 %p0, %r0, 5; @%p0 ret; barrier.sync 0;",
            code::LAUNCH_FAILED,
            "lanes never reach",
        ),
        (
            "setp.lt.u32 %p0, %r0, 32; @%p0 ret; barrier.sync 0;",
            code::LAUNCH_FAILED,
            "warps never reach",
        ),
        ("mov.b32 %r1, 16; st.shared.b32 [%r1], %r0;", code::ILLEGAL_ADDRESS, "out of bounds"),
        ("ld.global.u8 %r1, [table+4];", code::ILLEGAL_ADDRESS, "out of bounds"),
        ("st.local.b32 [depot+8], %r0;", code::ILLEGAL_ADDRESS, "out of bounds"),
        ("ld.local.b32 %r1, [depot];", code::ILLEGAL_ADDRESS, "unwritten"),
        ("st.b32 [depot], %r0;", code::ILLEGAL_ADDRESS, "out of bounds"),
        ("add.f64 %rd1, %rd0, %rd0;", code::INVALID_PTX, "unknown instruction"),
        ("$again: bra $again;", code::LAUNCH_FAILED, "does not end"),
        ("AGAIN: bra AGAIN;", code::LAUNCH_FAILED, "does not end"),
        ("mul.f32 %r1, %r0, %r0;", code::INVALID_PTX, "unknown instruction"),
        ("mul.rn.ftz.f32 %r1, %r0, %r0;", code::INVALID_PTX, "unknown instruction"),
        ("add.s32 %r9, %r0, %r0;", code::INVALID_PTX, "unknown instruction"),
    ] {
        let fault = run(body).err().expect(body);
        assert!(fault.code == expected && fault.message.contains(words), "{body}: {fault:?}");
    }
}

#[test]
fn a_device_refuses_a_newer_target() {
    let header = ".version 7.8\n.target sm_90\n.address_size 64\n";
    assert!(parse::module(header, (9, 0)).is_ok());
    let family = header.replace("sm_90", "sm_100f");
    assert_eq!(
        [(10, 3), (12, 0)].map(|device| parse::module(&family, device).is_ok()),
        [true, false]
    );
    assert!(parse::module(header, (8, 9)).err().unwrap().message.contains("cannot run sm_90"));
}
