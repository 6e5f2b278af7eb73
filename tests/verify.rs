//! The harness itself: it must catch what is planted, and say where.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::Mutex;

use mxcast::verify::{BoxError, Check, Distance, Inputs, Outcome, Scalar, Tolerance, each};
use mxcast::{Codec, Format, bf16, cpu, f16, math, reference};

fn batches_of(len: usize) -> NonZeroUsize {
    NonZeroUsize::new(len).unwrap()
}

fn worst(outcome: &Outcome) -> [&str; 3] {
    let case = outcome.worst.as_ref().unwrap();
    [&case.input, &case.got, &case.expected]
}

#[test]
fn one_wrong_code_is_caught_wherever_it_lies_in_a_batch() {
    let codec = Codec::new(Format::E4m3fn);
    let check = Check::new(Inputs::<f16>::all()).batch_len(batches_of(1500));
    let run = |planted: Option<u16>| {
        let subject = |values: &[f16], codes: &mut [u8]| {
            cpu::encode_into(&codec, values, codes)?;
            if let Some(at) = values.iter().position(|value| Some(value.to_bits()) == planted) {
                codes[at] ^= 1;
            }
            Ok(())
        };
        let expected = |values: &[f16], codes: &mut [u8]| {
            codes.copy_from_slice(&reference::encode(&codec, values)?);
            Ok(())
        };
        check.run(expected, subject).unwrap()
    };
    assert!(run(None).passed());
    for planted in [0, 511, 512, 1499, 1500, 0xffff] {
        let outcome = run(Some(planted));
        assert_eq!((outcome.passed(), outcome.cases, outcome.failures), (false, 65536, 1));
        assert_eq!(worst(&outcome)[0], format!("{planted:#06x}"));
    }
    assert_eq!(
        run(Some(0x3c00)).to_string(),
        "1 of 65536 cases failed; the worst is case 15360: 0x3c00 gave 0x39, not 0x38 (1 ULP)"
    );
}

#[test]
fn an_error_just_over_the_tolerance_is_caught_and_one_on_it_is_not() {
    let check = Check::new(Inputs::range(2.99..=3.01)).tolerance(Tolerance::Ulps(3));
    let run = |ulps: i32| {
        // 2^3 is exactly 8, where the size of a step changes.
        let planted = f32::from_bits(8_f32.to_bits().wrapping_add_signed(ulps));
        let subject = each(|x: f32| if x == 3.0 { planted } else { math::exp2(x) });
        check.run(each(|x: f32| f64::from(x).exp2() as f32), subject).unwrap()
    };
    for (ulps, got) in
        [(3, "0x41000003"), (-3, "0x40fffffd"), (4, "0x41000004"), (-4, "0x40fffffc")]
    {
        let (outcome, is_over) = (run(ulps), ulps.abs() > 3);
        assert_eq!((outcome.passed(), outcome.failures), (!is_over, is_over.into()));
        assert_eq!(outcome.largest_distance(), Distance::Ulps(ulps.unsigned_abs().into()));
        assert_eq!(worst(&outcome), ["0x40400000", got, "0x41000000"]);
    }
}

#[test]
fn a_wrong_pair_is_reported_with_both_arguments() {
    let near_one = || Inputs::range(f16::ONE..=f16::from_f32(1.25));
    let is_planted = |x: f16, y: f16| (x.to_bits(), y.to_bits()) == (0x3c07, 0x3c80);
    let outcome = Check::new(near_one().product(near_one()).unwrap())
        .run(each(|(x, _): (f16, f16)| x), each(|(x, y)| if is_planted(x, y) { -x } else { x }))
        .unwrap();
    assert_eq!((outcome.cases, outcome.failures), (257 * 257, 1));
    assert_eq!(worst(&outcome), ["(0x3c07, 0x3c80)", "0xbc07", "0x3c07"]);
    assert_eq!(outcome.worst.unwrap().index, 7 * 257 + 0x80);
}

fn distance<T: Scalar>(tolerance: Tolerance, a: T, b: T) -> Distance {
    let check = Check::new(Inputs::list([(a, b), (b, a)])).tolerance(tolerance);
    let outcome = check.run(each(|(x, _): (T, T)| x), each(|(_, y): (T, T)| y)).unwrap();
    assert_ne!(outcome.failures, 1, "the order of the two must not matter");
    let is_within = match (tolerance, outcome.largest_distance()) {
        (Tolerance::Ulps(most), Distance::Ulps(ulps)) => ulps <= most.into(),
        (_, largest) => largest == Distance::Ulps(0),
    };
    assert_eq!(outcome.passed(), is_within);
    outcome.largest_distance()
}

#[test]
fn nan_infinities_and_zeros() {
    use Distance::{Ulps, Unbounded};
    let (tiny, other_nan) = (f32::from_bits(1), f32::from_bits(0xff80_0001));
    for (a, b, within_ulps, as_bits) in [
        (f32::NAN, f32::NAN, Ulps(0), Ulps(0)),
        (f32::NAN, other_nan, Ulps(0), Unbounded),
        (f32::NAN, 1.0, Unbounded, Unbounded),
        (other_nan, f32::NEG_INFINITY, Unbounded, Unbounded),
        (f32::INFINITY, f32::INFINITY, Ulps(0), Ulps(0)),
        (f32::INFINITY, f32::NEG_INFINITY, Unbounded, Unbounded),
        (f32::INFINITY, f32::MAX, Unbounded, Unbounded),
        (0.0, -0.0, Unbounded, Unbounded),
        (-0.0, tiny, Ulps(1), Ulps(1)),
        (-0.0, -tiny, Ulps(1), Ulps(1)),
        (-tiny, tiny, Ulps(2), Ulps(2)),
        (f32::MIN, f32::MAX, Ulps(2 * 0x7f7f_ffff), Ulps(2 * 0x7f7f_ffff)),
    ] {
        assert_eq!(distance(Tolerance::Ulps(u32::MAX), a, b), within_ulps, "{a} {b}");
        assert_eq!(distance(Tolerance::EqualBits, a, b), as_bits, "{a} {b}");
    }
}

#[test]
fn a_distance_counts_the_steps_of_its_own_type() {
    let one = Tolerance::Ulps(1);
    assert_eq!(distance(one, f16::ONE, f16::from_f32(2.0)), Distance::Ulps(1 << 10));
    assert_eq!(distance(one, bf16::NEG_ONE, bf16::from_f32(-2.0)), Distance::Ulps(1 << 7));
    assert_eq!(distance(one, 1.0, 1_f64.next_down()), Distance::Ulps(1));
    assert_eq!(distance(one, f64::MIN, f64::MAX), Distance::Ulps(2 * f64::MAX.to_bits()));
    assert_eq!(distance(one, 0x7f_u8, 0x80), Distance::Ulps(1));
    assert_eq!(distance(one, 0, u64::MAX), Distance::Ulps(u64::MAX));
}

#[test]
fn no_cases_is_a_failure() {
    let nothing = || Inputs::<f32>::list([]);
    for inputs in
        [nothing(), nothing().sample(10, 1), Inputs::range(0.0..=-0.0), Inputs::range(2.0..=1.0)]
    {
        let outcome = Check::new(inputs).run(each(f32::abs), each(f32::abs)).unwrap();
        assert!(!outcome.passed());
        assert_eq!(outcome.to_string(), "no cases, which is a failure");
    }
}

#[test]
fn a_result_that_is_never_written_fails() {
    let write = |values: &[f16], results: &mut [f16]| {
        results.copy_from_slice(values);
        Ok(())
    };
    let subjects = [write, |_: &[f16], _: &mut [f16]| Ok(()), write];
    let check = Check::new(Inputs::all()).tolerance(Tolerance::Ulps(1000));
    let outcomes = check.run_each(write, &subjects).unwrap();
    assert_eq!(Vec::from_iter(outcomes.iter().map(|outcome| outcome.failures)), [0, 65536, 0]);
}

#[test]
fn neither_threads_nor_batches_change_the_outcome() {
    let run = |threads, batch_len| {
        let check = Check::new(Inputs::<u16>::all()).tolerance(Tolerance::Ulps(5));
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let subject = each(|n: u16| if n > 1000 { n % 8 } else { 0 });
        pool.install(|| check.batch_len(batches_of(batch_len)).run(each(|_| 0), subject)).unwrap()
    };
    let outcome = run(1, usize::MAX);
    assert_eq!(outcome.failures, (65536 - 1000) / 8 * 2);
    assert_eq!(worst(&outcome), ["0x03ef", "0x0007", "0x0000"], "the first of the worst");
    for (threads, batch_len) in [(1, 7), (3, 1), (4, 1000)] {
        assert_eq!(run(threads, batch_len), outcome);
    }
}

#[test]
fn every_input_comes_once_in_a_bounded_batch() {
    let seen = Mutex::new(Vec::new());
    let subject = |batch: &[u32], results: &mut [u32]| {
        seen.lock().unwrap().push(batch.to_vec());
        results.copy_from_slice(batch);
        Ok(())
    };
    let check = Check::new(Inputs::range(u32::MAX - 249..=u32::MAX)).batch_len(batches_of(100));
    assert!(check.run(each(|n| n), subject).unwrap().passed());
    let mut seen = seen.into_inner().unwrap();
    seen.sort();
    assert_eq!(seen, Vec::from_iter(u32::MAX - 249..=u32::MAX).chunks(100).collect::<Vec<_>>());
}

#[test]
fn an_error_ends_a_run_that_could_never_finish() {
    let endless = Check::new(Inputs::generate(u64::MAX, |start, out| out.fill(start)));
    let failing = |batch: &[u64], _: &mut [u8]| -> Result<(), BoxError> {
        if batch[0] == 3 << 16 { Err("the device is lost".into()) } else { Ok(()) }
    };
    for result in [endless.run(each(|_| 0), failing), endless.run(failing, each(|_| 0))] {
        assert_eq!(result.unwrap_err().to_string(), "the device is lost");
    }
}

#[test]
fn ranges_are_in_the_total_order() {
    let mut sorted: Vec<f16> = (0..=u16::MAX).map(f16::from_bits).collect();
    let bits = |values: &[f16]| bytemuck::cast_slice::<_, u16>(values).to_vec();
    assert_eq!(bits(&Inputs::all().to_vec().unwrap()), bits(&sorted));
    sorted.sort_by(f16::total_cmp);
    for (first, last) in [(0, 65535), (32767, 32768), (100, 40_000), (5, 5)] {
        let range = Inputs::range(sorted[first]..=sorted[last]).to_vec().unwrap();
        assert_eq!(bits(&range), bits(&sorted[first..=last]));
    }
    assert_eq!(Inputs::<f32>::all().len(), 1 << 32);
    assert_eq!(Inputs::range(f32::NEG_INFINITY..=f32::INFINITY).len(), (1 << 32) - 2 * 0x7f_ffff);
}

#[test]
fn a_sample_is_seeded_and_even() {
    let draws = |seed| Inputs::range(10_u8..=19).sample(100_000, seed).to_vec().unwrap();
    let sample = draws(1);
    assert!(sample == draws(1) && sample != draws(2));
    assert_eq!(HashSet::<u8>::from_iter(sample.clone()), HashSet::from_iter(10..=19));
    for value in 10..=19 {
        // Five standard deviations.
        assert!(sample.iter().filter(|&&drawn| drawn == value).count().abs_diff(10_000) < 475);
    }
    // The high halves of SplitMix64's first outputs for the seed 0, which are published.
    let first = Inputs::<u32>::all().sample(3, 0).to_vec().unwrap();
    assert_eq!(first, [0xe220_a839, 0x6e78_9e6a, 0x06c4_5d18]);
}

#[test]
fn bad_requests() {
    let all = Inputs::<f32>::all;
    assert!(all().product(all()).unwrap_err().to_string().contains("overflows"));
    assert_eq!(
        Inputs::<u8>::all().slice(250..257).unwrap_err().to_string(),
        "the range 250..257 is not within a buffer of length 256"
    );
    assert!(all().slice(std::ops::Range { start: 2, end: 1 }).is_err());
    let huge = all().sample(u64::MAX, 1);
    assert!(huge.to_vec().unwrap_err().to_string().contains("out of host memory"));
    let whole = Check::new(huge).batch_len(NonZeroUsize::MAX).run(each(f32::abs), each(f32::abs));
    assert!(whole.unwrap_err().to_string().contains("out of host memory"));
}
