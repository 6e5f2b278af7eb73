//! The packed and block routines give the reference's bits, with and without the `nvptx` feature.

use bytemuck::Pod;
use mxcast::{
    Codec, Format, Matrix, Overflow, Recipe, Rounding, Scale, Scheme, bf16, f16, packed_len,
    reference,
};
use rand::RngExt;

use crate::common::golden::packed;
use crate::common::{Rng, Sample, assert_same, narrow_formats, rng, sample};
use crate::loading::{Build, TARGETS, download, for_each_build, junk, kernels, ptx, upload};

/// Runs a kernel of `tests/kernel` with a thread for each item of `second`, and gives its outputs.
fn run<T: Sample>(
    build: &Build,
    name: &str,
    first: &[impl Pod],
    second: &[impl Pod],
    bytes: [usize; 2],
) -> [Vec<u8>; 2] {
    assert!(second.len().is_multiple_of(32));
    let buffers = [upload(first), upload(second), junk(bytes[0]), junk(bytes[1].max(1))];
    let [a, b, c, d] = buffers.each_ref().map(|buffer| buffer.as_device_ptr());
    // SAFETY: each caller gives each array an item for each thread.
    unsafe {
        launch_and_wait!(
            build,
            format!("{name}_{}", T::NAME),
            [second.len() as u32 / 32, 32, 0],
            a,
            b,
            c,
            d
        )
    };
    [download(&buffers[2]), download(&buffers[3])[..bytes[1]].to_vec()]
}

/// The codes in the group that `tests/kernel` has for a format.
fn group_len(format: Format) -> usize {
    match format {
        Format::E2m3 => 32,
        Format::E3m2 | Format::E5m2 => 16,
        _ => 32 / format.bits() as usize,
    }
}

/// A value on or beside a code or a tie, or past the largest, or now and then a special one.
fn hard_value(rng: &mut Rng, codec: &Codec) -> f32 {
    let [low, high] = [0, 1].map({
        let code = rng.random_range(0..(1 << codec.format().bits()) - 1);
        move |step| codec.decode(code + step)
    });
    let near = match rng.random_range(0..200) {
        0 => return [f32::NAN, f32::INFINITY, f32::MIN, 1e-42, -0.0][rng.random_range(0..5)],
        1..4 => low * 1.3,
        _ => low + (high - low) * f64::from(rng.random_range(0..3)) / 2.0,
    };
    let step = [0, 0, 1, -1, 1 << 13, -1 << 13, 1 << 16, -1 << 16][rng.random_range(0..8)];
    f32::from_bits((near as f32).to_bits().wrapping_add_signed(step))
}

fn check_casts<T: Sample>(build: &Build, format: Format) {
    // Each scale, NaN included, has two groups, and the usual ones have many.
    let scales: Vec<u8> =
        (0..=255).chain(0..=255).chain((0..512).map(|n| 120 + (n % 16) as u8)).collect();
    let nearest = Codec::new(format).rounding(Rounding::NearestEven).unwrap();
    let codec = |scale: u8| nearest.scale_exponent(Scale::from_bits(scale).exponent());
    let (mut rng, len) = (rng(1), group_len(format));
    let each = || scales.iter().flat_map(|&scale| std::iter::repeat_n(codec(scale), len));
    let values: Vec<T> = each().map(|codec| T::near(hard_value(&mut rng, &codec))).collect();
    let (bytes, context) =
        (packed_len(format, values.len()).unwrap(), (build.target, format, T::NAME));

    let got = run::<T>(build, &format!("encode_{format}"), &values, &scales, [bytes; 2]);
    for (got, overflow) in got.iter().zip([Overflow::Saturate, Overflow::NonFinite]) {
        let encode =
            |(values, &scale)| reference::encode(&codec(scale).overflow(overflow), values).unwrap();
        let expected: Vec<_> = values.chunks(len).zip(&scales).flat_map(encode).collect();
        assert_same(got, &expected, &(context, overflow));
    }

    let codes = packed(format, values.iter().map(|_| rng.random_range(0..1 << format.bits())));
    let [got, _] = run::<T>(
        build,
        &format!("decode_{format}"),
        &codes,
        &scales,
        [size_of_val(&values[..]), 0],
    );
    let decode = |(codes, &scale)| reference::decode::<T>(&codec(scale), codes, len).unwrap();
    let expected: Vec<_> =
        codes.chunks(bytes / scales.len()).zip(&scales).flat_map(decode).collect();
    assert_same(&bytemuck::pod_collect_to_vec(&got), &expected, &context);
}

#[test]
#[ignore = "needs rust-src; CI runs it"]
fn packed_groups_of_each_format_under_each_scale() {
    for_each_build("tests", |build| {
        for format in narrow_formats().filter(|format| format.bits() <= 8) {
            check_casts::<f32>(build, format);
            check_casts::<f16>(build, format);
            check_casts::<bf16>(build, format);
        }
    });
}

const BLOCKS: usize = 256;

/// Values of many sizes, with blocks that are zero, tiny and huge.
fn blocks<T: Sample>() -> Vec<T> {
    let mut values = sample::<f32>(&mut rng(2), 32 * BLOCKS);
    for (block, factor) in values.chunks_mut(64).zip([0.0, 1e-40, 1e-34, 1e30, 1e34]) {
        block.iter_mut().for_each(|value| *value *= factor);
    }
    values.into_iter().map(T::near).collect()
}

fn check_blocks<T: Sample>(build: &Build) {
    use Scheme::*;
    let values = blocks::<T>();
    for scheme in [
        Mxfp4,
        Mxfp6E2m3,
        Mxfp8E4m3,
        Fp8Row,
        Nvfp4,
        Nvfp4CompressedTensors,
        Fp8Tensor,
        Fp8E5m2Tensor,
    ] {
        let takes_scale = Recipe::new(scheme).global_scale(1.0).layout(1, 1).is_ok();
        for &given in if takes_scale { &[1.0, 0.0371, 1e-45, f32::MAX][..] } else { &[0.0] } {
            let recipe = if takes_scale {
                Recipe::new(scheme).global_scale(given)
            } else {
                Recipe::new(scheme)
            };
            let expected =
                reference::quantize(&recipe, Matrix::new(&values, BLOCKS, 32).unwrap()).unwrap();
            // A whole tensor's one scale is the caller's to store.
            let scales =
                if scheme.block_shape() == (None, None) { &[][..] } else { expected.scales() };
            let bytes = [expected.codes().len(), scales.len()];
            let got = run::<T>(build, scheme.name(), &values, &[given; BLOCKS], bytes);
            assert_same(&got[1], scales, &("scales", build.target, recipe, T::NAME));
            assert_same(&got[0], expected.codes(), &("codes", build.target, recipe, T::NAME));

            if [Mxfp4, Mxfp6E2m3, Mxfp8E4m3].contains(&scheme) {
                let (name, bytes) = (format!("from_{scheme}"), [size_of_val(&values[..]), 0]);
                let [got, _] = run::<T>(build, &name, expected.codes(), expected.scales(), bytes);
                let back = reference::dequantize::<T>(&expected).unwrap();
                assert_same(&bytemuck::pod_collect_to_vec(&got), &back, &(name, build.target));
            }
        }
    }
}

#[test]
#[ignore = "needs rust-src; CI runs it"]
fn blocks_of_each_method() {
    for_each_build("tests", |build| {
        check_blocks::<f32>(build);
        check_blocks::<f16>(build);
        check_blocks::<bf16>(build);
    });
}

#[test]
#[ignore = "needs rust-src; CI runs it"]
fn a_given_scale_that_is_not_finite_and_positive_is_nan() {
    let (values, given) =
        (blocks::<bf16>(), [0.0, -1.0, f32::INFINITY, f32::NAN].repeat(BLOCKS / 4));
    for_each_build("tests", |build| {
        for name in ["nvfp4_torchao", "nvfp4_compressed_tensors"] {
            let got = run::<bf16>(build, name, &values, &given, [16 * BLOCKS, 2 * BLOCKS]);
            assert_eq!(got, [vec![0; 16 * BLOCKS], vec![0x7f; 2 * BLOCKS]]);
        }
        assert_eq!(
            run::<bf16>(build, "fp8_tensor", &values, &given, [32 * BLOCKS, 0])[0],
            [0; 32 * BLOCKS]
        );
    });
}

#[test]
#[ignore = "needs rust-src; CI runs it"]
fn the_routines_stay_in_registers_and_without_the_feature_encode_with_no_branch() {
    for (target, _) in TARGETS {
        let ptx = ptx("tests", target);
        assert!(
            kernels(&ptx).count() > 90 && !ptx.contains(".func") && !ptx.contains(".local"),
            "{target}"
        );
    }
    let ptx = ptx("tests", "portable");
    let branching =
        kernels(&ptx).filter(|(_, text)| text.contains("bra ") || text.contains("bra."));
    // Finding an FP8 scale takes a division, which the compiler skips for an amax of zero or NaN.
    let allowed = ["fp8_row_bf16", "fp8_row_f16", "fp8_row_f32"];
    assert_eq!(branching.map(|(name, _)| name).collect::<Vec<_>>(), allowed);
}

#[test]
#[ignore = "needs rust-src; CI runs it"]
fn each_target_gets_its_own_generations_instructions() {
    const AMPERE: &str = "bf16x2";
    const ADA: &str = "satfinite.e4m3x2";
    const HOPPER: &str = "min.u16x2";
    const BLACKWELL: &str = "satfinite.e2m1x2";
    let opcodes = [AMPERE, ADA, HOPPER, BLACKWELL];
    // Blackwell's conversion takes the place of Hopper's way to FP4.
    let (hopper, blackwell) = (&opcodes[..3], &[AMPERE, ADA, BLACKWELL][..]);
    let all = [&[], &[], &opcodes[..1], &opcodes[..2], hopper, blackwell, hopper, blackwell];
    for ((target, _), expected) in TARGETS.into_iter().zip(all) {
        let ptx = ptx("tests", target);
        let code = || ptx.lines().filter_map(|line| line.split("//").next());
        let is_used = |opcode: &&str| code().any(|line| line.contains(opcode));
        assert_eq!(Vec::from_iter(opcodes.into_iter().filter(is_used)), expected, "{target}");
    }
}
