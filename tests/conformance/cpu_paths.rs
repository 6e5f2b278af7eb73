//! The edges of the CPU's own paths. The inputs are too large for the simulator, so no GPU takes part.

use mxcast::cpu::{Cpu, SimdLevel};
use mxcast::{
    Codec, Format, Orientation, Overflow, Recipe, Rounding, ScaleLayout, ScaleRule, Scheme, Seed,
    bf16, f16,
};
use rand::RngExt;

use crate::common::backend::{Backend, Offsets};
use crate::common::{Rng, Sample, assert_same, assert_same_quantized, rng};

fn levels() -> impl Iterator<Item = Backend> {
    SimdLevel::available().map(|level| Backend::Cpu(Cpu::new().simd(level).unwrap()))
}

#[track_caller]
fn round_trip<T: Sample>(recipe: &Recipe, values: &[f32], shape: [usize; 2], gap: usize) {
    let values: Vec<T> = values.iter().copied().map(T::near).collect();
    let at = Offsets { gap, ..Offsets::NONE };
    let expected = Backend::Reference.quantize(recipe, &values, shape, at);
    let decoded = Backend::Reference.dequantize::<T>(&expected, at);
    for backend in levels() {
        let context = (backend, recipe, T::NAME, shape, gap);
        assert_same_quantized(&backend.quantize(recipe, &values, shape, at), &expected, &context);
        assert_same(&backend.dequantize::<T>(&expected, at), &decoded, &context);
    }
}

/// Values of up to about 3000, with a long tail, so that scales differ.
fn long_tailed(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.random_range(-1.0..1.0) / rng.random_range(1e-7..1.0_f32).sqrt()).collect()
}

/// Columns are taken in panels of 512 by 384, and those in strips of 32 or 128 rows.
#[test]
fn columns_in_matrices_of_several_panels() {
    let mut rng = rng(11);
    let schemes = [
        Scheme::Mxfp4,
        Scheme::Mxfp6E3m2,
        Scheme::Mxint8,
        Scheme::Nvfp4CompressedTensors,
        Scheme::Fp8Tile1x128,
    ];
    for shape @ [rows, cols] in [[513, 385], [1041, 33], [17, 800]] {
        let mut values = long_tailed(&mut rng, rows * cols);
        (values[cols + 3], values[rows * cols - 1]) = (f32::NAN, f32::NEG_INFINITY);
        for recipe in schemes.map(|scheme| Recipe::new(scheme).orientation(Orientation::Columns)) {
            round_trip::<f32>(&recipe, &values, shape, 0);
            round_trip::<f16>(&recipe.stochastic(Seed::new(1).skip(5)), &values, shape, 3);
        }
        let recipe = Recipe::new(Scheme::Nvfp4).scale_layout(ScaleLayout::Swizzled);
        let values: Vec<_> = values.into_iter().map(bf16::near).collect();
        let expected = Backend::Reference.quantize_both(&recipe, &values, shape, Offsets::NONE);
        for backend in levels() {
            let got = backend.quantize_both(&recipe, &values, shape, Offsets::UNALIGNED);
            assert_same_quantized(&got[0], &expected[0], &(backend, shape));
            assert_same_quantized(&got[1], &expected[1], &(backend, shape));
        }
    }
}

/// A long row's whole blocks of 32 are decoded in place, and the rest, which may be nothing, by a copy.
#[test]
fn long_ragged_rows() {
    let mut rng = rng(12);
    for cols in [255, 257, 272, 288, 16383, 16384 + 300] {
        let values = long_tailed(&mut rng, 3 * cols);
        for scheme in [Scheme::Mxfp6E2m3, Scheme::Nvfp4, Scheme::Fp8Tile1x128, Scheme::Fp8Row] {
            round_trip::<bf16>(&Recipe::new(scheme), &values, [3, cols], 0);
        }
    }
}

/// Squares are taken 2048 columns at a time, and what is left is read in place or copied.
#[test]
fn squares_in_matrices_of_several_panels() {
    let (mut rng, recipe) = (rng(1), Recipe::new(Scheme::Fp8Tile128x128));
    for shape @ [rows, cols] in
        [[257, 300], [130, 2048], [129, 2049], [130, 2176], [130, 2304], [3, 4500], [2, 16500]]
    {
        let mut values = long_tailed(&mut rng, rows * cols);
        // Each square has a largest value of its own, in each of the corners by turns.
        let per_row = cols.div_ceil(128);
        for square in 0..rows.div_ceil(128) * per_row {
            let row = (square / per_row * 128 + square % 2 * 127).min(rows - 1);
            let col = (square % per_row * 128 + square / 2 % 2 * 127).min(cols - 1);
            values[row * cols + col] = 4000.0 + 100.0 * square as f32;
        }
        values[cols + 200] = f32::NAN;
        round_trip::<f32>(&recipe, &values, shape, 0);
        round_trip::<f16>(&recipe, &values, shape, 3);
        round_trip::<bf16>(&recipe.stochastic(Seed::new(1).skip(5)), &values, shape, 0);
    }
}

/// A row of 2^19 values or more is shared among threads, so its scale is found beforehand.
#[test]
fn rows_of_several_tiles() {
    let (mut rng, recipe) = (rng(2), Recipe::new(Scheme::Fp8E5m2Row));
    for cols in [2 << 14, 40_001, (1 << 19) - 1, 1 << 19] {
        let mut values = long_tailed(&mut rng, 3 * cols);
        (values[0], values[2 * cols - 1], values[3 * cols - 1]) = (1e4, f32::INFINITY, -2e4);
        round_trip::<f32>(&recipe, &values, [3, cols], 1);
        if cols < 1 << 16 {
            round_trip::<f16>(&recipe.stochastic(Seed::new(2)), &values, [3, cols], 0);
        }
    }
}

#[test]
fn one_given_scale_over_rows_with_gaps() {
    let (mut rng, recipe) = (rng(3), Recipe::new(Scheme::Fp8Tensor).global_scale(0.03));
    for shape @ [rows, cols] in [[80, 224], [70, 256], [70, 257], [2, 16416]] {
        let mut values = long_tailed(&mut rng, rows * cols);
        for (index, value) in values.iter_mut().step_by(97).enumerate() {
            *value = [f32::NAN, f32::NEG_INFINITY, 65504.0][index % 3];
        }
        round_trip::<f32>(&recipe, &values, shape, 7);
        round_trip::<f16>(&recipe, &values, shape, 7);
        round_trip::<bf16>(&recipe.stochastic(Seed::new(3)), &values, shape, 7);
    }
}

fn searches() -> impl Iterator<Item = Recipe> {
    let recipes =
        Scheme::ALL.iter().map(|&scheme| Recipe::new(scheme).scale_rule(ScaleRule::Search));
    recipes.filter(|recipe| recipe.layout(1, 1).is_ok())
}

/// A search takes 32 blocks at a time.
#[test]
fn a_search_of_every_number_of_blocks_in_the_last_batch() {
    let mut rng = rng(4);
    for (recipe, blocks) in searches().flat_map(|recipe| (1..=66).map(move |n| (recipe, n))) {
        let (values, shape) = (long_tailed(&mut rng, 32 * blocks), [1, 32 * blocks]);
        round_trip::<f32>(&recipe, &values, shape, 0);
        round_trip::<bf16>(&recipe, &values, shape, 0);
    }
}

/// Where two candidates' errors all but meet, the choice depends on the order of every addition.
#[test]
fn a_search_on_both_sides_of_the_point_where_its_choice_flips() {
    let mut rng = rng(5);
    for (scheme, len) in
        [(Scheme::Mxfp4, 32), (Scheme::Nvfp4, 16), (Scheme::Nvfp4CompressedTensors, 16)]
    {
        let recipe = Recipe::new(scheme).scale_rule(ScaleRule::Search);
        let recipe = if scheme.has_global_scale() { recipe.global_scale(0.7) } else { recipe };
        let mut values = Vec::new();
        while values.len() < 200 * 16 * len {
            let others: Vec<f32> = (0..len).map(|_| rng.random_range(-5.0..5.0)).collect();
            let place = rng.random_range(0..len);
            let block = |bits: u32| {
                let mut block = others.clone();
                block[place] = f32::from_bits(bits);
                block
            };
            let choice = |bits: u32| {
                Backend::Reference.quantize(&recipe, &block(bits), [1, len], Offsets::NONE).scales()
                    [0]
            };
            let (mut low, mut high) = (6_f32.to_bits(), 7.99_f32.to_bits());
            let at_low = choice(low);
            if at_low == choice(high) {
                continue;
            }
            while high - low > 1 {
                let middle = low.midpoint(high);
                *if choice(middle) == at_low { &mut low } else { &mut high } = middle;
            }
            values.extend((low - 7..=high + 7).flat_map(block));
        }
        round_trip::<f32>(&recipe, &values, [1, values.len()], 0);
    }
}

/// The scale types and tf32 have a shorter way for a block whose values are all normal or zero.
#[test]
fn one_value_at_the_edge_of_the_normal_range_in_an_ordinary_block() {
    let mut rng = rng(6);
    for (format, min_normal) in
        [(Format::E8m0fnu, -127), (Format::E5m3fnu, -14), (Format::Tf32, -126)]
    {
        for exponent in [-128, -127, -20, -1, 0, 1, 2, 20, 127] {
            // The bits of the smallest value that is normal both as an f32 and under the scale.
            let lowest = ((min_normal + i32::from(exponent) + 127).max(1) as u32) << 23;
            let below =
                [1, 0x1000, 0x8_0001, 0x40_0000, 0x40_1000, 0x80_0000].map(|by| lowest - by);
            let edges = [0, 1, lowest, lowest + 1, 0x7f7f_ffff, 0x7f80_0000, 0x7f80_0001];
            let mut bits = Vec::new();
            for edge in edges.into_iter().chain(below) {
                for place in 0..32 {
                    bits.extend((0..32).map(|index| {
                        // Clearing low bits makes ties and exact values.
                        let ordinary = rng
                            .random_range(lowest..(lowest + (34 << 23)).min(0x7f80_0000))
                            & u32::MAX << rng.random_range(0..=23);
                        (if index == place { edge } else { ordinary }) | rng.random::<u32>() << 31
                    }));
                }
            }
            let values: &[f32] = bytemuck::cast_slice(&bits);
            let seeded = Rounding::Stochastic(Seed::new(6));
            let codec = Codec::new(format).scale_exponent(exponent);
            let codecs = [Rounding::NearestEven, Rounding::TowardZero, Rounding::Up, seeded]
                .into_iter()
                .filter_map(|rounding| codec.rounding(rounding).ok())
                .flat_map(|codec| [codec, codec.overflow(Overflow::NonFinite)]);
            for codec in codecs {
                let expected = Backend::Reference.encode(&codec, values, Offsets::NONE);
                for backend in levels() {
                    assert_same(
                        &backend.encode(&codec, values, Offsets::NONE),
                        &expected,
                        &(backend, codec),
                    );
                }
            }
        }
    }
}

#[test]
fn rows_shorter_than_a_block_keep_their_own_fp8_scales() {
    let rng = &mut rng(31);
    for cols in 1..=32 {
        let (scheme, rows) = ([Scheme::Fp8Row, Scheme::Fp8E5m2Tile1x128][cols % 2], 120 + 7 * cols);
        let values = crate::common::sample::<bf16>(rng, rows * cols);
        let matrix = mxcast::Matrix::new(&values, rows, cols).unwrap();
        let plain = Recipe::new(scheme);
        for recipe in [plain, plain.scale_rule(ScaleRule::Rceil).stochastic(Seed::new(3))] {
            let expected = mxcast::reference::quantize(&recipe, matrix).unwrap();
            for level in SimdLevel::available() {
                let got = Cpu::new().simd(level).unwrap().quantize(&recipe, matrix).unwrap();
                assert_same_quantized(&got, &expected, &(level, recipe, cols));
            }
        }
    }
}
