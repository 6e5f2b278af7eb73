//! The seeded stream, and stochastic rounding with it.

use mxcast::{
    Codec, Format, Matrix, Overflow, Recipe, Rounding, ScaleRule, Scheme, Seed, bf16, cpu, f16,
};
use rand::RngExt;

use crate::common::backend::{Backend, Offsets, encode_everywhere, quantize_everywhere};
use crate::common::golden::packed;
use crate::common::job::Job;
use crate::common::machine::GPUS;
use crate::common::{Sample, assert_same, narrow_formats, rng, sample};

fn codec(format: Format, seed: Seed) -> Codec {
    Codec::new(format).rounding(Rounding::Stochastic(seed)).unwrap()
}

#[test]
fn the_stream_is_rand_philoxs() {
    let mut rng = rng(1);
    for _ in 0..1000 {
        let (key, position): (u64, u64) =
            (rng.random(), rng.random::<u64>() >> rng.random_range(0..64));
        let counter = [(position / 8) as u32, ((position / 8) >> 32) as u32, 0, 0];
        let halves: [u16; 8] =
            bytemuck::cast(rand_philox::philox4x32_10(counter, [key as u32, (key >> 32) as u32]));
        assert_eq!(
            Seed::new(key).word(position),
            u32::from(halves[position as usize % 8]) << 16 | 0x8000
        );
    }
}

/// The golden vectors pin the scalar codec's rounding for a given word, and this ties slices to it.
#[test]
fn a_slice_rounds_each_element_with_its_word() {
    let (values, seed) =
        (sample::<f32>(&mut rng(2), 3000), Seed::new(0x0123_4567_89ab_cdef).skip((1 << 35) - 1000));
    for codec in narrow_formats().map(|format| codec(format, seed).overflow(Overflow::NonFinite)) {
        let padding = codec.format().storage_bits() - codec.format().bits();
        let codes = (0..).zip(&values).map(|(index, &value)| {
            (codec.encode_stochastic(value.into(), seed.word(index)) as u32) << padding
        });
        assert_same(
            &encode_everywhere(&codec, &values, Offsets::NONE),
            &packed(codec.format(), codes),
            &codec,
        );
    }
}

/// Only here does the lowest bit of a word's 17, or of a value's fraction, decide.
#[test]
fn values_on_both_sides_of_the_point_where_their_word_flips_them() {
    let seed = Seed::new(3);
    for (format, lower, step) in [
        (Format::E2m1, 0.0, 0.5),
        (Format::E2m1, 4.0, 2.0),
        (Format::E4m3fn, 1.0, 0.125),
        (Format::Int4, -2.0, -1.0),
        (Format::E5m3fnu, 1.0, 0.125),
    ] {
        let flip = |index: u64| {
            (lower + step * (1.0 - f64::from(seed.word(index)) / 2_f64.powi(32))) as f32
        };
        let at: Vec<f32> = (0..1055).map(flip).collect();
        let short: Vec<f32> = at.iter().map(|value| f32::from_bits(value.to_bits() - 1)).collect();
        for (values, expected) in [(at, lower + step), (short, lower)] {
            let codes = encode_everywhere(&codec(format, seed), &values, Offsets::NONE);
            assert_eq!(
                codes,
                packed(format, [Codec::new(format).encode(expected) as u32; 1055]),
                "{format}"
            );
        }
    }
}

#[test]
fn any_split_of_the_input_gives_the_same_codes() {
    let (values, codec) = (sample::<bf16>(&mut rng(4), 200), codec(Format::E4m3fn, Seed::new(4)));
    let whole = Backend::Reference.encode(&codec, &values, Offsets::NONE);
    for cut in (0..=17).chain([64, 199]) {
        let rest = encode_everywhere(&codec.skip(cut as u64), &values[cut..], Offsets::NONE);
        assert_eq!(
            [encode_everywhere(&codec, &values[..cut], Offsets::NONE), rest].concat(),
            whole,
            "{cut}"
        );
    }
}

#[test]
fn block_schemes_number_elements_without_padding() {
    fn check<T: Sample>(scheme: Scheme, [rows, cols]: [usize; 2], seed: Seed) {
        let (values, recipe) = (sample::<T>(&mut rng(5), rows * cols), Recipe::new(scheme));
        let recipe = if scheme.has_global_scale() { recipe.global_scale(3.0) } else { recipe };
        let whole =
            quantize_everywhere(&recipe.stochastic(seed), &values, [rows, cols], Offsets::NONE);
        let last = recipe.stochastic(seed.skip(((rows - 1) * cols) as u64));
        let last =
            quantize_everywhere(&last, &values[(rows - 1) * cols..], [1, cols], Offsets::NONE);
        let is_mx = scheme.scale_format() == Format::E8m0fnu;
        let recipe = if is_mx { recipe.scale_rule(ScaleRule::Rceil) } else { recipe };
        let nearest = Backend::Reference.quantize(&recipe, &values, [rows, cols], Offsets::NONE);
        assert!(
            whole.codes().ends_with(last.codes())
                && whole.scales() == nearest.scales()
                && whole.codes() != nearest.codes()
        );
    }
    for &scheme in
        Scheme::ALL.iter().filter(|scheme| matches!(scheme.block_shape(), (Some(1), Some(_))))
    {
        for (shape, offset) in
            [([40, 64], 0), ([40, 64], u64::MAX - 1023), ([40, 64], 3), ([70, 37], 0)]
        {
            let seed = Seed::new(u64::MAX - 5).skip(offset);
            check::<f32>(scheme, shape, seed);
            check::<f16>(scheme, shape, seed);
            check::<bf16>(scheme, shape, seed);
        }
    }
}

#[test]
fn rounding_is_unbiased() {
    const DRAWS: usize = 1 << 20;
    // The last two lie below the smallest subnormal.
    for (format, value, lower, share_higher) in [
        (Format::E5m2, f32::from_bits(0x3890_0000), 4, 0.5),
        (Format::E4m3fn, 1.0125, 0x38, 0.1),
        (Format::E5m2, 2_f32.powi(-18), 0, 0.25),
        (Format::E4m3fn, -(2_f32.powi(-16)), 0x80, 1.0 / 128.0),
    ] {
        let codes = cpu::encode(&codec(format, Seed::new(6)), &vec![value; DRAWS]).unwrap();
        let [low, high] =
            [lower, lower + 1].map(|wanted| codes.iter().filter(|&&code| code == wanted).count());
        // Five standard deviations, which for a half is under 0.25 points.
        let tolerance = 5.0 * f64::sqrt(share_higher * (1.0 - share_higher) / DRAWS as f64);
        assert!(
            low + high == DRAWS && (high as f64 / DRAWS as f64 - share_higher).abs() < tolerance,
            "{format} {value}: {high}"
        );
    }
}

#[test]
fn by_default_no_value_of_an_mx_block_is_clipped() {
    // `floor` gives this block the scale 1, under which FP4 ends at 6.
    let (values, recipe) = ([7.5_f32; 4096], Recipe::new(Scheme::Mxfp4));
    let mean = |recipe: Recipe| {
        let rounded = cpu::fake_quantize(&recipe, Matrix::new(&values, 128, 32).unwrap()).unwrap();
        rounded.iter().sum::<f32>() / 4096.0
    };
    assert!((mean(recipe.stochastic(Seed::new(1))) - 7.5).abs() < 0.05);
    assert_eq!(mean(recipe.scale_rule(ScaleRule::Floor).stochastic(Seed::new(1))), 6.0);

    let job = Job { seed: [Some(1), None], ..Job::new(recipe, values.to_vec(), [128, 32]) };
    let on_host = Job::new(recipe.stochastic(Seed::new(1)), values.to_vec(), [128, 32]);
    assert_eq!(job.quantize(Backend::Gpu(&GPUS[0])), on_host.quantize(Backend::Reference));
}
