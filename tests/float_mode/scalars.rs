//! The calls on one value have no guard. These are the ones that docs/formats.md says need none.

use std::hint::black_box;

use mxcast::number::{
    E2m1, E2m3, E3m2, E4m3fn, E4m3fnuz, E5m2, E5m2fnuz, E5m3fnu, E8m0fnu, Int4, Narrow, Number,
    Subtract, Tf32, Uint4,
};
use mxcast::{Codec, Format};
use rand::RngExt;

use crate::common::golden::{self, hex, rows};
use crate::common::{assert_same, rng};
use crate::mode::Mode;

fn padding(format: Format) -> u32 {
    format.storage_bits() - format.bits()
}

#[test]
fn the_codec_gives_the_golden_rows() {
    let cases: Vec<_> = golden::deterministic().chain(golden::stochastic()).collect();
    assert_eq!(cases.len(), 4829 + 1941);
    for mode in Mode::each() {
        for case in &cases {
            let value = black_box(f64::from(case.value()));
            let code = mode.run(|| match case.random {
                Some(word) => case.codec.encode_stochastic(value, word),
                None => case.codec.encode(value),
            });
            assert_eq!(code << padding(case.codec.format()), case.stored.into(), "{case:?}");
        }
        for row in rows(golden::DECODE) {
            let codec = Codec::new(row[0].parse().unwrap());
            let code = (hex(row[1]) >> padding(codec.format())).into();
            let got = mode.run(|| codec.decode_to(Format::F32, code));
            assert_eq!(got, hex(row[2]).into(), "{row:?}");
        }
    }
}

/// Compares each mode with the default one, which the conformance tests check, on every pair of numbers;
/// for tf32, on a sample that has subnormals.
fn check_pairs<F: Narrow>(operation: fn(Number<F>, Number<F>) -> Number<F>) {
    let (codec, mut rng) = (Codec::new(F::FORMAT), rng(5));
    let codes = match F::FORMAT.bits() {
        bits @ ..=8 => Vec::from_iter(0..1 << bits),
        bits => (0..16).chain((0..240).map(|_| rng.random_range(0..1 << bits))).collect(),
    };
    let numbers = Vec::from_iter(codes.iter().map(|&code| Number::from_f64(codec.decode(code))));
    let results = || -> Vec<u32> {
        let pairs = numbers.iter().flat_map(|&x| numbers.iter().map(move |&y| (x, y)));
        pairs.map(|(x, y)| operation(x, y).to_bits().into()).collect()
    };
    let expected = Mode::DEFAULT.run(results);
    for mode in Mode::each() {
        assert_same(&mode.run(results), &expected, &(F::FORMAT, mode));
    }
}

fn products_and_conversions<F: Narrow>() {
    check_pairs::<F>(|x, y| x * y);
    check_pairs::<F>(|x, y| x / y);
    check_pairs::<F>(|x, _| Number::from_f32(black_box(x.to_f32())));
}

/// Only the sign of a zero may differ.
fn sums<F: Subtract>() {
    check_pairs::<F>(|x, y| {
        let sum = x + y;
        if sum.to_f64().to_bits() << 1 == 0 { Number::ZERO } else { sum }
    });
}

#[test]
fn numbers_convert_and_compute_alike() {
    macro_rules! each {
        ($check:ident: $($format:ident)+) => { $($check::<$format>();)+ };
    }
    each!(products_and_conversions: E4m3fn E5m2 E4m3fnuz E5m2fnuz E2m3 E3m2 E2m1 E8m0fnu E5m3fnu Int4 Uint4 Tf32);
    each!(sums: E4m3fn E5m2 E4m3fnuz E5m2fnuz E2m3 E3m2 E2m1 Int4 Uint4 Tf32);
}
