//! Slice casts: lengths, offsets and options, against the reference.

use std::num::NonZeroUsize;

use mxcast::cpu::{self, Cpu};
use mxcast::verify::{Inputs, Scalar};
use mxcast::{Codec, Format, Overflow, Rounding, Seed, bf16, f16, packed_len, reference};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::common::backend::{Backend, Offsets, decode_everywhere, encode_everywhere};
use crate::common::check::assert_everywhere;
use crate::common::golden::packed;
use crate::common::turns::Turns;
use crate::common::{Rng, Sample, assert_same, message, narrow_formats, rng, sample};

fn round_trip(rng: &mut Rng, codec: &Codec, len: usize, at: Offsets) {
    fn of<T: Sample>(rng: &mut Rng, codec: &Codec, len: usize, at: Offsets) {
        decode_everywhere::<T>(
            codec,
            &encode_everywhere(codec, &sample::<T>(rng, len), at),
            len,
            at,
        );
    }
    of::<f32>(rng, codec, len, at);
    of::<f16>(rng, codec, len, at);
    of::<bf16>(rng, codec, len, at);
}

#[test]
fn every_length_of_tail() {
    let mut rng = rng(1);
    for codec in narrow_formats().map(Codec::new) {
        for len in (0..=9).chain([31, 32, 33, 63, 1023, 1057]) {
            round_trip(&mut rng, &codec, len, Offsets::NONE);
        }
        // Padding stays zero even where zero itself encodes as NaN.
        round_trip(&mut rng, &codec.scale_exponent(-128), 35, Offsets::NONE);
    }
}

#[test]
fn seeded_options_lengths_and_offsets() {
    let _turns = Turns::start();
    let mut rng = rng(2);
    for format in narrow_formats().flat_map(|format| [format; 30]) {
        let offset = *[0, 0, 8, u64::MAX - 63, rng.random()].choose(&mut rng).unwrap();
        let stochastic = Rounding::Stochastic(Seed::from_rng(&mut rng).skip(offset));
        let rounding =
            *[Rounding::NearestEven, Rounding::TowardZero, Rounding::Up, stochastic, stochastic]
                .choose(&mut rng)
                .unwrap();
        let exponent = if rng.random_ratio(1, 5) { rng.random() } else { rng.random_range(-8..8) };
        let codec = Codec::new(format)
            .scale_exponent(exponent)
            .overflow(*Overflow::ALL.choose(&mut rng).unwrap());
        let [values, codes] = [(); 2].map(|()| *[0, 0, 0, 0, 1, 2, 4].choose(&mut rng).unwrap());
        let len = rng.random_range(1..700) + 1024 * usize::from(rng.random_ratio(2, 3));
        round_trip(
            &mut rng,
            &codec.rounding(rounding).unwrap_or(codec),
            len,
            Offsets { values, codes, ..Offsets::NONE },
        );
    }
}

/// The 16-bit digests have no f32 subnormal that needs all its bits, under a scale that keeps it.
#[test]
fn f32_at_both_ends_of_its_range() {
    let mut rng = rng(3);
    let ends = |_| {
        (rng.random::<u32>() >> 7 >> rng.random_range(0..12))
            ^ *[0, 0x7f7f_ffff, 1 << 31].choose(&mut rng).unwrap()
    };
    let values: Vec<f32> = (0..2048).map(ends).map(f32::from_bits).collect();
    for (format, exponent) in
        narrow_formats().flat_map(|format| [-127, -3, 3, 127].map(|exponent| (format, exponent)))
    {
        let codec = Codec::new(format).scale_exponent(exponent).overflow(Overflow::NonFinite);
        let roundings = [
            Rounding::NearestEven,
            Rounding::TowardZero,
            Rounding::Up,
            Rounding::Stochastic(Seed::new(1)),
        ];
        for codec in roundings.into_iter().filter_map(|rounding| codec.rounding(rounding).ok()) {
            encode_everywhere(&codec, &values, Offsets::NONE);
        }
    }
}

#[test]
fn tf32_decodes_as_the_scalar_codec_does_and_ignores_its_low_bits() {
    fn check<T: Sample + Scalar>(codec: Codec, words: &Inputs<u32>, of_bits: fn(u64) -> T) {
        let target = T::NAME.parse().unwrap();
        let scalar = |word: u32| of_bits(codec.decode_to(target, (word >> 13).into()));
        let as_slice = |backend: Backend, words: &[u32]| {
            backend.decode(
                &codec,
                &packed(Format::Tf32, words.to_vec()),
                words.len(),
                Offsets::NONE,
            )
        };
        assert_everywhere(words, scalar, as_slice, &(codec, target));
    }
    let words = (0..1 << 19).step_by(13).map(|code| code << 13 | (code & 0x1fff));
    let words = Inputs::list(words.chain([0x7f80_0001, 0xff80_0000]));
    for codec in
        [-127, -10, 0, 120].map(|exponent| Codec::new(Format::Tf32).scale_exponent(exponent))
    {
        check(codec, &words, |bits| f32::from_bits(bits as u32));
        check(codec, &words, |bits| f16::from_bits(bits as u16));
        check(codec, &words, |bits| bf16::from_bits(bits as u16));
    }
}

#[test]
fn the_thread_count_changes_nothing() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    let values = sample::<f16>(&mut rng(4), 800_003);
    for format in [Format::E3m2, Format::Tf32] {
        let codec =
            Codec::new(format).rounding(Rounding::Stochastic(Seed::new(9).skip(5))).unwrap();
        let codes = reference::encode(&codec, &values).unwrap();
        let decoded = reference::decode::<bf16>(&codec, &codes, values.len()).unwrap();
        for cpu in [1, 2, 3].map(|threads| Cpu::new().threads(NonZeroUsize::new(threads).unwrap()))
        {
            assert_same(&pool.install(|| cpu.encode(&codec, &values)).unwrap(), &codes, &cpu);
            assert_same(
                &pool.install(|| cpu.decode(&codec, &codes, values.len())).unwrap(),
                &decoded,
                &cpu,
            );
        }
    }
}

#[test]
fn bad_requests() {
    let fp6 = Codec::new(Format::E2m3);
    assert_eq!(
        message(cpu::encode_into(&fp6, &[0.0_f32; 5], &mut [0; 5])),
        "wrong length for the output: expected 4, got 5"
    );
    assert_eq!(
        message(cpu::decode::<f32>(&fp6, &[0; 3], 5)),
        "wrong length for the codes: expected 4, got 3"
    );
    assert_eq!(
        message(cpu::decode_into(&fp6, &[0; 3], &mut [0.0_f32; 2])),
        "wrong length for the codes: expected 2, got 3"
    );
    assert!(
        message(cpu::encode(&Codec::new(Format::Bf16), &[0.0_f32])).contains("bf16 is not one")
    );
    assert!(message(packed_len(Format::Tf32, usize::MAX / 4)).contains("overflows"));
}
