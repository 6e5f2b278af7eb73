//! The `search` scale rule.

use mxcast::{Matrix, Quantized, Recipe, ScaleRule, Scheme, bf16, cpu, f16};
use rand::RngExt;

use crate::common::backend::{Offsets, dequantize_everywhere, quantize_everywhere};
use crate::common::{Sample, assert_same, rng, searching_schemes};

const SHAPE: [usize; 2] = [100, 64];

fn bell_curve() -> Vec<f32> {
    let mut rng = rng(1);
    (0..SHAPE[0] * SHAPE[1])
        .map(|_| (0..4).map(|_| rng.random_range(-1.0..1.0_f32)).sum())
        .collect()
}

fn block_errors(values: &[f32], q: &Quantized) -> Vec<f64> {
    let (decoded, block) =
        (cpu::dequantize::<f32>(q).unwrap(), q.layout().scheme().block_shape().1.unwrap());
    let errors: Vec<f64> =
        values.iter().zip(decoded).map(|(&x, y)| (f64::from(x) - f64::from(y)).powi(2)).collect();
    errors.chunks(block).map(|block| block.iter().sum()).collect()
}

#[test]
fn it_is_never_worse_than_the_default_on_any_block() {
    let values = bell_curve();
    for scheme in searching_schemes() {
        let default =
            cpu::quantize(&Recipe::new(scheme), Matrix::new(&values, SHAPE[0], SHAPE[1]).unwrap())
                .unwrap();
        let searched = quantize_everywhere(
            &Recipe::new(scheme).scale_rule(ScaleRule::Search),
            &values,
            SHAPE,
            Offsets::NONE,
        );
        let pairs: Vec<_> = block_errors(&values, &searched)
            .into_iter()
            .zip(block_errors(&values, &default))
            .collect();
        // The rule measures in f32, and this in f64.
        assert!(
            pairs.iter().all(|(searched, default)| *searched <= default * (1.0 + 1e-5)),
            "{scheme}"
        );
        // MXINT8 gains only where a largest magnitude is within a step of a power of two.
        assert!(
            scheme == Scheme::Mxint8 || pairs.iter().any(|(searched, default)| searched < default),
            "{scheme}"
        );
    }
}

#[test]
fn scaling_the_input_changes_none_of_its_choices() {
    for scheme in searching_schemes() {
        let run = |exponent: i32| {
            let values: Vec<f32> =
                bell_curve().iter().map(|value| value * 2_f32.powi(exponent)).collect();
            quantize_everywhere(
                &Recipe::new(scheme).scale_rule(ScaleRule::Search),
                &values,
                SHAPE,
                Offsets::NONE,
            )
        };
        let unscaled = run(0);
        for exponent in [75, -75] {
            let (scaled, shift) =
                (run(exponent), if scheme.has_global_scale() { 0 } else { exponent as i8 });
            assert_same(scaled.codes(), unscaled.codes(), &(scheme, exponent));
            assert!(
                scaled
                    .scales()
                    .iter()
                    .zip(unscaled.scales())
                    .all(|(&a, b)| a == b.wrapping_add_signed(shift)),
                "{scheme}"
            );
        }
    }
}

#[test]
fn worked_examples() {
    let scale = |recipe: Recipe, values: &[f32]| {
        quantize_everywhere(
            &recipe.scale_rule(ScaleRule::Search),
            values,
            [1, values.len()],
            Offsets::NONE,
        )
        .scales()[0]
    };
    let (mx, nvfp4) = (Recipe::new(Scheme::Mxfp4), Recipe::new(Scheme::Nvfp4).global_scale(1.0));
    assert_eq!(scale(mx, &[7.9]), 128, "8 is nearer than 6");
    assert_eq!(scale(mx, &[4.0]), 127, "twice the scale is as exact, but no better");
    assert_eq!(
        scale(mx, &[[4.0].as_slice(), &[0.25; 31]].concat()),
        126,
        "clipping one value costs less than losing 31"
    );
    assert_eq!(scale(nvfp4, &[6.0, 4.5, 2.25]), 0x3c, "with 1.5, these are 4, 3 and 1.5");
    assert_eq!(
        (scale(mx, &[0.0]), scale(mx, &[f32::NAN]), scale(nvfp4, &[f32::NAN])),
        (0, 255, 0x7f)
    );
}

#[test]
fn it_never_chooses_a_scale_that_decodes_to_infinity() {
    fn check<T: Sample>(largest: f32) {
        let values: Vec<T> = (0..256)
            .map(|index| {
                T::near(largest * (1.0 - (index % 16) as f32 * (index / 32) as f32 / 120.0))
            })
            .collect();
        for scheme in searching_schemes() {
            let q = quantize_everywhere(
                &Recipe::new(scheme).scale_rule(ScaleRule::Search),
                &values,
                [8, 32],
                Offsets::NONE,
            );
            assert!(
                dequantize_everywhere::<T>(&q, Offsets::NONE)
                    .iter()
                    .all(|&value| value.into().is_finite()),
                "{scheme} {}",
                T::NAME
            );
        }
    }
    for sign in [1.0, -1.0] {
        check::<f32>(sign * f32::MAX);
        check::<f16>(sign * f16::MAX.to_f32());
        check::<bf16>(sign * bf16::MAX.to_f32());
    }
}

/// Few values of few bits make candidates tie, so that one wrong bit of an error changes the choice.
#[test]
fn candidates_that_tie_or_nearly_do_in_every_binade() {
    fn check<T: Sample>(recipe: Recipe, fields: std::ops::Range<u32>) {
        let mut rng = rng(2);
        let mut block = |_| {
            let (top, count) = (rng.random_range(fields.clone()), rng.random_range(1..8));
            [(); 16].map(|()| {
                let fraction =
                    rng.random::<u32>() & 0x807f_ffff & u32::MAX << rng.random_range(17..23);
                let bits = top.saturating_sub(rng.random_range(0..5)) << 23 | fraction;
                let nudged = bits.saturating_add_signed(rng.random_range(-2..=2) / 2);
                T::near(if rng.random_range(0..16) < count { f32::from_bits(nudged) } else { 0.0 })
            })
        };
        let values: Vec<T> = (0..2048).flat_map(&mut block).collect();
        let recipe = recipe.scale_rule(ScaleRule::Search);
        quantize_everywhere(&recipe, &values, [64, 512], Offsets::NONE);
    }
    for scheme in searching_schemes() {
        let recipe = Recipe::new(scheme);
        if scheme.has_global_scale() {
            check::<f32>(recipe.global_scale(1.0), 116..140);
            check::<f16>(recipe, 120..140);
            check::<bf16>(recipe, 0..20);
            check::<bf16>(recipe, 240..255);
        } else {
            check::<f32>(recipe, 0..255);
            check::<bf16>(recipe, 0..255);
        }
    }
}
