//! The instructions that span a warp.

use std::array::from_fn;

use super::kernels::{START, run_on};
use crate::alu::Lanes;
use crate::banks::conflicts;
use crate::collective::Collective;
use crate::float::{F16, F32};

fn words<const N: usize>(body: &str, input: &[u8], from: usize) -> [u32; N] {
    let mut bytes = vec![0; 4 * N];
    run_on(body, [1, 1], 32, input).unwrap().read(START + from as u64, &mut bytes).unwrap();
    std::array::from_fn(|word| u32::from_le_bytes(bytes.as_chunks().0[word]))
}

#[test]
fn votes_and_reductions_count_the_named_lanes() {
    let body = "setp.ge.u32 %p0, %r0, 8; @%p0 ret; setp.gt.u32 %p0, %r0, 5;
                vote.sync.ballot.b32 %r1, %p0, 0xff;
                vote.sync.any.pred %p1, %p0, 0xff; selp.b32 %r2, 2, 0, %p1;
                vote.sync.all.pred %p1, %p0, 0xff; selp.b32 %r3, 1, 0, %p1; add.s32 %r2, %r2, %r3;
                redux.sync.max.u32 %r3, %r0, 0xff; redux.sync.add.u32 %r4, %r0, 0xff;
                st.global.v4.b32 [%rd0], {%r1, %r2, %r3, %r4};";
    assert_eq!(words(body, &[0; 16], 0), [0xc0, 2, 7, 28]);
}

/// `A` is 16 rows of 32 bytes, which `ldmatrix` deals out, and `B` is 8 columns of 32.
#[test]
fn a_matrix_multiply_gives_the_plain_product() {
    let input: Vec<u8> = (0..768_u32).map(|index| (index * index / 7 + index) as u8).collect();
    let load = "mad.wide.u32 %rd1, %r0, 16, %rd0; ld.global.v4.b32 {%r1, %r2, %r3, %r4}, [%rd1];
                shl.b32 %r5, %r0, 4; st.shared.v4.b32 [%r5], {%r1, %r2, %r3, %r4}; barrier.sync 0;
                and.b32 %r5, %r0, 15; and.b32 %r6, %r0, 16; mad.lo.s32 %r5, %r5, 32, %r6;
                ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r1, %r2, %r3, %r4}, [%r5];
                shr.u32 %r7, %r0, 2; and.b32 %r8, %r0, 3;
                mad.wide.u32 %rd1, %r7, 32, %rd0; mad.wide.u32 %rd1, %r8, 4, %rd1;
                ld.global.b32 %r5, [%rd1+512]; ld.global.b32 %r6, [%rd1+528];";
    let store = "mad.wide.u32 %rd1, %r8, 4, %rd1;
                 st.global.v2.b32 [%rd1+768], {%r9, %r10}; st.global.v2.b32 [%rd1+1024], {%r11, %r12};";
    for (depth, factors) in [(32, "{%r1, %r2, %r3, %r4}, {%r5, %r6}"), (16, "{%r1, %r2}, {%r5}")] {
        let body = format!(
            "{load} mma.sync.aligned.m16n8k{depth}.row.col.s32.s8.s8.s32 {{%r9, %r10, %r11, %r12}}, {factors}, {{9, 9, 9, 9}}; {store}"
        );
        let at = |index: usize| i32::from(input[index] as i8);
        let expected = std::array::from_fn(|index| {
            let terms = (0..depth).map(|k| at(index / 8 * 32 + k) * at(512 + index % 8 * 32 + k));
            (9 + terms.sum::<i32>()) as u32
        });
        assert_eq!(words::<128>(&body, &input, 768), expected);
    }
}

/// CUTLASS's `cute/atom/mma_traits_sm80.hpp` gives each operand's place in its matrix as strides over
/// the digits of a lane's number and of a value's. Matrices are column-major there.
fn place(lane: usize, value: usize, [low, high]: [usize; 2], digits: &[(usize, usize)]) -> usize {
    let start = (lane % 4 * low + lane / 4 * high, value);
    digits
        .iter()
        .fold(start, |(at, rest), (base, stride)| (at + rest % base * stride, rest / base))
        .0
}

/// Each element of `A * B`, at its place in column-major order, for matrices that are given likewise.
fn product_of_halves(a: impl Fn(usize) -> f64, b: impl Fn(usize) -> f64) -> [f64; 128] {
    let register = |value: &dyn Fn(usize, usize) -> f64, index: usize| -> Lanes {
        from_fn(|lane| {
            F16.nearest(value(lane, 2 * index)) | F16.nearest(value(lane, 2 * index + 1)) << 16
        })
    };
    let in_a = |lane, value| a(place(lane, value, [32, 1], &[(2, 16), (2, 8), (2, 128)]));
    let in_b = |lane, value| b(place(lane, value, [16, 1], &[(2, 8), (2, 64)]));
    let factors = (0..4)
        .map(|index| register(&in_a, index))
        .chain((0..2).map(|index| register(&in_b, index)));
    let (inputs, mut product): (Vec<Lanes>, _) =
        (factors.chain([[0; 32]; 4]).collect(), [0.0; 128]);
    for output in 0..4 {
        let sums =
            Collective::MultiplyHalves.compute(&Vec::from_iter(&inputs), output, u32::MAX).unwrap();
        for (lane, sum) in sums.into_iter().enumerate() {
            product[place(lane, output, [32, 1], &[(2, 16), (2, 8)])] = F32.value(sum);
        }
    }
    product
}

#[test]
fn a_multiply_of_halves_has_the_layouts_of_cutlass_and_keeps_only_single_precision() {
    let (a, b) =
        (|at: usize| (at * at / 5 % 99) as f64, |at: usize| (at * at / 3 % 77) as f64 - 30.0);
    let expected = from_fn(|at| (0..16).map(|k| a(at % 16 + 16 * k) * b(at / 16 + 8 * k)).sum());
    assert_eq!(product_of_halves(a, b), expected);

    // The terms are 2^24, -2^24, 3 and zeros.
    let a = |at: usize| [4096.0, -4096.0, 3.0, 0.0][(at / 16).min(3)];
    assert_eq!(product_of_halves(a, |at| if at < 16 { 4096.0 } else { 1.0 }), [2.0; 128]);
}

#[test]
fn a_matrix_multiply_has_the_layouts_of_cutlass() {
    let (a, b) = (|at: usize| (at * at / 5) as i8, |at: usize| (at * at / 3 + 77) as i8);
    for depth in [16, 32] {
        let register = |byte: &dyn Fn(usize, usize) -> i8, index: usize| -> Lanes {
            from_fn(|lane| {
                u32::from_le_bytes(from_fn(|at| byte(lane, 4 * index + at) as u8)).into()
            })
        };
        let in_a = |lane, value| a(place(lane, value, [64, 1], &[(4, 16), (2, 8), (2, 256)]));
        let in_b = |lane, value| b(place(lane, value, [32, 1], &[(4, 8), (2, 128)]));
        let factors = (0..depth / 8)
            .map(|index| register(&in_a, index))
            .chain((0..depth / 16).map(|index| register(&in_b, index)));
        let inputs: Vec<Lanes> = factors.chain([[0; 32]; 4]).collect();
        for output in 0..4 {
            let expected: Lanes = from_fn(|lane| {
                let at = place(lane, output, [32, 1], &[(2, 16), (2, 8)]);
                let terms = (0..depth)
                    .map(|k| i32::from(a(at % 16 + 16 * k)) * i32::from(b(at / 16 + 8 * k)));
                (terms.sum::<i32>() as u32).into()
            });
            let got = Collective::MultiplyBytes { depth }.compute(
                &inputs.iter().collect::<Vec<_>>(),
                output,
                u32::MAX,
            );
            assert_eq!(got.unwrap(), expected);
        }
    }
}

/// The cases that the CUDA programming guide draws, and vectors.
#[test]
fn lanes_conflict_over_a_bank_only_for_different_words() {
    let apart = |bytes: u64, size| conflicts(&from_fn(|lane| lane as u64 * bytes), size, u32::MAX);
    assert_eq!([0, 4, 8, 12, 128].map(|bytes| apart(bytes, 4)), [0, 0, 1, 0, 31]);
    assert_eq!(
        [apart(8, 8), apart(16, 8), apart(16, 16), apart(32, 16), apart(144, 16)],
        [0, 2, 0, 4, 0]
    );
}

#[test]
fn dp4a_adds_the_products_of_signed_bytes() {
    let body = "dp4a.s32.s32 %r1, 0x80ff027f, 0x8003fe7f, 10; st.global.b32 [%rd0], %r1;";
    assert_eq!(words(body, &[0; 4], 0), [128 * 128 - 3 - 4 + 127 * 127 + 10]);
}

#[test]
fn each_needs_the_whole_warp() {
    for instruction in [
        "vote.sync.any.pred %p1, %p0, -1",
        "redux.sync.max.u32 %r1, %r0, -1",
        "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r1}, [0]",
        "mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%r1, %r2, %r3, %r4}, {0, 0}, {0}, {0, 0, 0, 0}",
    ] {
        let body = format!("setp.eq.b32 %p0, %r0, 5; @%p0 ret; {instruction};");
        let fault = run_on(&body, [1, 1], 32, &[0]).err().expect(instruction);
        assert!(fault.message.contains("are named"), "{fault:?}");
    }
}
