//! Each kind of GPU kernel, at the edges of the shapes that it takes.

use mxcast::cuda::Gpu;
use mxcast::{Codec, Format, Orientation, Recipe, Rounding, ScaleRule, Scheme, Seed, bf16, f16};
use rand::RngExt;

use crate::common::backend::{
    Backend, Offsets, decode_everywhere, dequantize_everywhere, encode_everywhere,
    quantize_everywhere,
};
use crate::common::golden::unpacked;
use crate::common::kernels::{
    CAST_LEN, LONG_ROWS, Request, codecs, for_small_kernels, specialized,
};
use crate::common::machine::GPUS;
use crate::common::turns::Turns;
use crate::common::{Rng, Sample, assert_same, assert_same_quantized, finite_sample, rng, sample};

fn round_trip<T: Sample>(rng: &mut Rng, (recipe, shape @ [rows, cols], gap): Request) {
    // A NaN in each scale's elements would hide all else, so only the last rows may have one.
    let mut values = finite_sample::<T>(rng, rows * cols);
    if recipe.layout(rows, cols).unwrap().scale_shape() != (1, 1) {
        values[(rows - 1) * cols..].copy_from_slice(&sample(rng, cols));
        values[rows * cols - 1] = T::near(f32::NAN);
    }
    let q = quantize_everywhere(&recipe, &values, shape, Offsets { gap, ..Offsets::NONE });
    dequantize_everywhere::<T>(&q, Offsets::NONE);
}

fn every_kernel<T: Sample>() {
    let mut rng = rng(1);
    for &scheme in Scheme::ALL {
        for request in for_small_kernels(scheme) {
            round_trip::<T>(&mut rng, request);
        }
    }
    for codec in codecs() {
        let codes = encode_everywhere(&codec, &sample::<T>(&mut rng, CAST_LEN), Offsets::NONE);
        decode_everywhere::<T>(&codec, &codes, CAST_LEN, Offsets::NONE);
    }
}

#[test]
fn every_kernel_of_f32() {
    every_kernel::<f32>();
}

#[test]
fn every_kernel_of_f16() {
    let _turns = Turns::start();
    every_kernel::<f16>();
}

#[test]
fn every_kernel_of_bf16() {
    every_kernel::<bf16>();
}

#[test]
fn rows_that_end_within_a_vector_or_start_within_one() {
    let mut rng = rng(2);
    for (cols, gap) in (129..136).map(|cols| (cols, 136 - cols)).chain([(136, 1), (136, 4)]) {
        for scheme in [Scheme::Mxfp6E3m2, Scheme::Nvfp4, Scheme::Fp8Row] {
            round_trip::<bf16>(&mut rng, (Recipe::new(scheme), [17, cols], gap));
            round_trip::<f32>(&mut rng, (Recipe::new(scheme), [17, cols], gap));
        }
    }
}

#[test]
fn fp8_rows_up_to_and_beyond_what_a_thread_block_holds() {
    let _turns = Turns::start();
    let mut rng = rng(3);
    for cols in [120, 128, 136, 1024, 1032, 5000, 32768, 32776] {
        round_trip::<bf16>(&mut rng, (Recipe::new(Scheme::Fp8Row), [3, cols], 0));
    }
    round_trip::<bf16>(&mut rng, (Recipe::new(Scheme::Fp8Row), [16, 32776], 0));
    round_trip::<f32>(&mut rng, (Recipe::new(Scheme::Fp8Tile128x128), [130, 264], 8));
}

#[test]
fn fp8_rows_that_share_a_warp() {
    let mut rng = rng(9);
    for cols in [1, 7, 32, 33, 64, 65, 250, 256, 257, 512, 513, 1023] {
        let plain = Recipe::new(Scheme::Fp8Row);
        round_trip::<f16>(&mut rng, (plain, [35, cols], 0));
        round_trip::<f32>(&mut rng, (plain.stochastic(Seed::new(1).skip(5)), [9, cols], 3));
    }
}

/// Each request is of four million values, so each goes to one tier.
#[test]
fn fp8_rows_that_are_read_twice() {
    fn check<T: Sample>(gpu: &'static Gpu, recipe: Recipe, shape @ [rows, cols]: [usize; 2]) {
        let mut values = finite_sample::<T>(&mut rng(10), rows * cols);
        // Rows whose largest magnitudes are at the very start and the very end, and one with a NaN.
        (values[0], values[2 * cols - 1]) = (T::near(3e4), T::near(-5e4));
        values[3 * cols + 20_000] = T::near(f32::NAN);
        let [got, expected] = [Backend::Gpu(gpu), Backend::Reference]
            .map(|backend| backend.quantize(&recipe, &values, shape, Offsets::NONE));
        assert_same_quantized(&got, &expected, &(recipe, shape));
    }
    let (plain, [rows, cols]) = (Recipe::new(Scheme::Fp8Row), LONG_ROWS);
    check::<f32>(&GPUS[0], plain, [rows, cols]);
    check::<bf16>(&GPUS[GPUS.len() - 1], plain.stochastic(Seed::new(2)), [rows, cols + 1]);
}

#[test]
fn a_computed_scale_with_its_scratch_in_codes_at_any_address() {
    let mut rng = rng(11);
    for (codes, shape @ [rows, cols]) in (0..4).zip([[1, 1], [129, 1], [2, 9000], [130, 136]]) {
        let at = Offsets { codes, gap: 1, ..Offsets::NONE };
        for recipe in [Scheme::Nvfp4, Scheme::Fp8Tensor].map(Recipe::new) {
            quantize_everywhere(&recipe, &finite_sample::<bf16>(&mut rng, rows * cols), shape, at);
        }
    }
}

#[test]
fn scale_types_of_finite_values_of_every_size() {
    fn check<T: Sample>(rng: &mut Rng, codec: &Codec) {
        let any_bits = |_| {
            // Ties and exact values have few bits.
            let bits = rng.random::<u32>() & u32::MAX << rng.random_range(0..24);
            T::near(f32::from_bits(bits))
        };
        let values = (0..).map(any_bits).filter(|&value| value.into().is_finite());
        encode_everywhere(codec, &values.take(2048).collect::<Vec<_>>(), Offsets::NONE);
    }
    let (mut rng, stochastic) = (rng(12), Rounding::Stochastic(Seed::new(5)));
    for format in [Format::E8m0fnu, Format::E5m3fnu] {
        let roundings = [Rounding::NearestEven, Rounding::TowardZero, Rounding::Up, stochastic];
        let codecs = roundings.into_iter().filter_map(|way| Codec::new(format).rounding(way).ok());
        for codec in codecs {
            for exponent in [-127, -110, -9, 0, 1, 30, 127] {
                check::<f32>(&mut rng, &codec.scale_exponent(exponent));
                check::<f16>(&mut rng, &codec.scale_exponent(exponent));
                check::<bf16>(&mut rng, &codec.scale_exponent(exponent));
            }
        }
    }
}

#[test]
fn fp8_rows_of_whole_units_that_end_within_a_block() {
    let mut rng = rng(8);
    for scheme in [Scheme::Fp8Row, Scheme::Fp8Tile1x128, Scheme::Fp8Tile128x128] {
        round_trip::<bf16>(&mut rng, (Recipe::new(scheme), [131, 160], 0));
    }
}

#[test]
fn the_size_of_a_thread_block_changes_nothing() {
    let values = finite_sample::<f16>(&mut rng(4), 160 * 280);
    let schemes = [Scheme::Nvfp4, Scheme::Fp8Tile1x128];
    let requests = schemes.map(|scheme| specialized(scheme, [9, 256], [160, 280])).concat();
    for (threads, tier) in Gpu::BLOCK_SIZES.into_iter().zip(GPUS.iter().take(4).cycle()) {
        let mut gpu = Gpu::with_tier(0, tier.tier()).unwrap();
        gpu.set_block_threads(threads);
        let tuned = Backend::Gpu(Box::leak(Box::new(gpu)));
        for (recipe, shape, gap) in requests.clone() {
            let (values, at) = (&values[..shape[0] * shape[1]], Offsets { gap, ..Offsets::NONE });
            let [got, expected] = [tuned, Backend::Reference]
                .map(|backend| backend.quantize(&recipe, values, shape, at));
            assert_same_quantized(&got, &expected, &(threads, recipe));
            let [got, expected] =
                [tuned, Backend::Reference].map(|backend| backend.dequantize::<f16>(&expected, at));
            assert_same(&got, &expected, &(threads, recipe));
        }
    }
}

#[test]
fn both_orientations_of_several_tiles_share_their_random_words() {
    let (shape, values) = ([136, 264], sample::<bf16>(&mut rng(5), 136 * 264));
    for scheme in [Scheme::Mxfp8E4m3, Scheme::Nvfp4, Scheme::Fp8Tile1x128] {
        let recipe = Recipe::new(scheme).stochastic(Seed::new(3).skip(u64::MAX - 1023));
        let expected = [Orientation::Rows, Orientation::Columns].map(|way| {
            Backend::Reference.quantize(&recipe.orientation(way), &values, shape, Offsets::NONE)
        });
        for backend in Backend::fast() {
            for (got, expected) in
                backend.quantize_both(&recipe, &values, shape, Offsets::NONE).iter().zip(&expected)
            {
                assert_same_quantized(got, expected, &(backend, scheme));
            }
        }
    }
}

/// The GPU divides by way of a reciprocal. Expected codes come from this CPU's own division.
#[test]
fn fp8_quotients_beside_every_tie_under_scales_of_every_size() {
    let mut rng = rng(6);
    let edges =
        [0x0080_0000, 0x00ff_ffff, 0x3f7f_ffff, 0x3f80_0001, 0x3fff_ffff, 0x7f00_0000, 0x7f7f_ffff];
    let scales =
        edges.into_iter().chain((0..40).map(|_| rng.random_range(0x0080_0000..0x7f80_0000)));
    for scale in scales.map(f32::from_bits) {
        for (scheme, format) in
            [(Scheme::Fp8Tensor, Format::E4m3fn), (Scheme::Fp8E5m2Tensor, Format::E5m2)]
        {
            let codec = Codec::new(format);
            let ties = (0..codec.encode(format.max()))
                .map(|code| (codec.decode(code) + codec.decode(code + 1)) as f32 / 2.0);
            let beside = |tie: f32| {
                (-2..=2).map(move |ulps| {
                    (tie * scale).to_bits().saturating_add_signed(ulps).min(0x7f7f_ffff)
                })
            };
            let magnitudes = ties.flat_map(beside).chain([0, 1, 0x7f7f_ffff]).map(f32::from_bits);
            let mut values: Vec<f32> =
                magnitudes.flat_map(|magnitude| [magnitude, -magnitude]).collect();
            values.resize(values.len().next_multiple_of(32), 0.0);
            let q = quantize_everywhere(
                &Recipe::new(scheme).global_scale(scale),
                &values,
                [1, values.len()],
                Offsets::NONE,
            );
            let expected: Vec<_> =
                values.iter().map(|value| codec.encode((value / scale).into()) as u8).collect();
            assert_same(
                &unpacked(format, q.codes().clone(), values.len()),
                &expected,
                &(scheme, scale),
            );
        }
    }
}

#[test]
fn nvfp4_under_the_least_and_greatest_global_scales() {
    let mut rng = rng(7);
    let mut block = |_| {
        let top = rng.random_range(0..255_u32);
        [(); 16].map(|()| {
            f32::from_bits(
                top.saturating_sub(rng.random_range(0..3)) << 23
                    | rng.random::<u32>() & 0x807f_ffff,
            )
        })
    };
    let values: Vec<f32> = (0..1024).flat_map(&mut block).collect();
    for scheme in [Scheme::Nvfp4, Scheme::Nvfp4CompressedTensors] {
        for global in [1e-45, 1e-36, 1e-30, 3.0, 1e33, f32::MAX] {
            for rule in [ScaleRule::Amax, ScaleRule::Search] {
                let recipe = Recipe::new(scheme).global_scale(global).scale_rule(rule);
                quantize_everywhere(&recipe, &values, [1024, 16], Offsets::NONE);
            }
        }
    }
}
