//! The number types, against exact arithmetic on the golden values.

use std::cmp::Ordering;
use std::num::FpCategory;

use mxcast::number::*;
use mxcast::{CodecError, Format, bf16, f16};
use num_traits::{AsPrimitive, Bounded, FromPrimitive, NumCast, One, ToPrimitive, Zero};
use rand::RngExt;

use crate::common::golden::{self, hex, rows};
use crate::common::rng;

/// Rounds by comparing an exact result with midpoints, so it needs no inexact step.
struct Oracle {
    format: Format,
    /// The value of each code.
    values: Vec<f64>,
    /// The finite magnitudes, and the one that would come next.
    magnitudes: Vec<f64>,
}

impl Oracle {
    fn of(format: Format) -> Self {
        let listed =
            rows(golden::DECODE).filter(|row| row[0] == format.name()).map(|row| hex(row[2]));
        let bits: Vec<u32> = if format == Format::Tf32 {
            (0..1 << 19).map(|code| code << 13).collect()
        } else {
            listed.collect()
        };
        let values: Vec<f64> = bits.into_iter().map(|bits| f32::from_bits(bits).into()).collect();
        let mut magnitudes: Vec<f64> = values
            .iter()
            .copied()
            .take_while(|value| value.is_finite() && value.is_sign_positive())
            .collect();
        let [.., before, max] = magnitudes[..] else { panic!("{format} has no golden values") };
        magnitudes.push(if format == Format::E8m0fnu { 2.0 * max } else { 2.0 * max - before });
        Self { format, values, magnitudes }
    }

    fn value<F: Narrow>(&self, number: Number<F>) -> f64 {
        self.values[(number.to_bits().into() >> (self.format.storage_bits() - self.format.bits()))
            as usize]
    }

    /// `about` is the result in f64, used only if it is NaN, Inf or zero, and for its sign. `against`
    /// compares the exact result's magnitude with a number.
    fn expected(&self, about: f64, against: impl Fn(f64) -> Ordering) -> f64 {
        let (magnitudes, format) = (&self.magnitudes, self.format);
        let max = magnitudes[magnitudes.len() - 2];
        let against = |bound: f64| {
            if about.is_finite() && about != 0.0 {
                against(bound)
            } else {
                about.abs().total_cmp(&bound)
            }
        };
        let below = magnitudes[..magnitudes.len() - 1]
            .partition_point(|&listed| against(listed).is_ge())
            .max(1)
            - 1;
        let (lower, higher) = (magnitudes[below], magnitudes[below + 1]);
        let is_odd = (lower / (higher - lower)) % 2.0 == 1.0;
        let order = against((lower + higher) / 2.0).then(if is_odd {
            Ordering::Greater
        } else {
            Ordering::Less
        });
        let magnitude = match if order.is_gt() { higher } else { lower } {
            _ if about.is_nan() => return if format.has_nan() { f64::NAN } else { max },
            rounded if rounded <= max => rounded,
            _ if format.has_infinity() => f64::INFINITY,
            _ if format.has_nan() => return f64::NAN,
            _ => max,
        };
        let has_negative_zero = self
            .values
            .iter()
            .step_by(self.values.len() / 2)
            .any(|value| value.to_bits() == 1 << 63);
        if magnitude == 0.0 && !has_negative_zero { 0.0 } else { magnitude.copysign(about) }
    }

    #[track_caller]
    fn check<F: Float>(
        &self,
        got: Number<F>,
        about: f64,
        against: impl Fn(f64) -> Ordering,
        inputs: (Number<F>, char, Number<F>),
    ) {
        let expected = self.expected(about, against);
        if expected.is_nan() {
            assert_eq!(
                got.to_bits().into(),
                Number::<F>::from_f32(f32::NAN).to_bits().into(),
                "{} {inputs:?}",
                self.format
            );
        } else {
            assert_eq!(
                self.value(got).to_bits(),
                expected.to_bits(),
                "{} {inputs:?} gave {got}, not {expected}",
                self.format
            );
        }
    }

    /// For a result that an f64 holds exactly.
    #[track_caller]
    fn check_exact<F: Float>(
        &self,
        got: Number<F>,
        exact: f64,
        inputs: (Number<F>, char, Number<F>),
    ) {
        self.check(got, exact, |bound| exact.abs().total_cmp(&bound), inputs);
    }
}

fn every<F: Narrow<Bits = u8>>() -> impl Iterator<Item = Number<F>> + Clone {
    (0..1_u32 << F::FORMAT.bits()).map(|code| Number::from_bits(code as u8))
}

fn pairs<F: Narrow<Bits = u8>>() -> Vec<[Number<F>; 2]> {
    every().flat_map(|a| every().map(move |b| [a, b])).collect()
}

fn check_float<F: Float>(pairs: &[[Number<F>; 2]]) -> Oracle {
    let oracle = Oracle::of(F::FORMAT);
    for &[a, b] in pairs {
        let (x, y) = (oracle.value(a), oracle.value(b));
        oracle.check_exact(a * b, x * y, (a, '*', b));
        oracle.check(a / b, x / y, |bound| x.abs().total_cmp(&(bound * y.abs())), (a, '/', b));
        oracle.check(a.sqrt(), x.sqrt(), |bound| x.total_cmp(&(bound * bound)), (a, '√', a));
        assert_eq!((a.partial_cmp(&b), a == b), (x.partial_cmp(&y), x == y));
        let same = |got: Number<F>, expected: f64| {
            oracle.value(got) == expected || got.is_nan() && expected.is_nan()
        };
        assert!(same(a.max(b), x.max(y)) && same(a.min(b), x.min(y)), "{a} {b}");
    }
    for a in pairs.iter().map(|pair| pair[1]).take(1000) {
        let x = oracle.value(a);
        let is_subnormal = x != 0.0 && x.abs() < F::FORMAT.min_normal();
        assert_eq!(a.classify(), if is_subnormal { FpCategory::Subnormal } else { x.classify() });
        assert_eq!(
            [a.is_nan(), a.is_infinite(), a.is_finite(), a.is_subnormal()],
            [x.is_nan(), x.is_infinite(), x.is_finite(), is_subnormal]
        );
        for same in
            [a.to_f64(), a.to_f32().into(), a.to_string().parse::<Number<F>>().unwrap().to_f64()]
        {
            assert!(same.to_bits() == x.to_bits() || same.is_nan() && x.is_nan(), "{a}");
        }
    }
    oracle
}

fn check_signed<F: Float + Signed>(pairs: &[[Number<F>; 2]]) {
    let oracle = check_float(pairs);
    for &[a, b] in pairs {
        let (x, y) = (oracle.value(a), oracle.value(b));
        oracle.check_exact(a + b, x + y, (a, '+', b));
        oracle.check_exact(a - b, x - y, (a, '-', b));
        oracle.check_exact(-a, -x, (a, '¬', a));
        oracle.check_exact(a.abs(), x.abs(), (a, '|', a));
    }
}

#[test]
fn every_pair_of_signed_floats() {
    check_signed::<E4m3fn>(&pairs());
    check_signed::<E5m2>(&pairs());
    check_signed::<E4m3fnuz>(&pairs());
    check_signed::<E5m2fnuz>(&pairs());
    check_signed::<E2m3>(&pairs());
    check_signed::<E3m2>(&pairs());
    check_signed::<E2m1>(&pairs());
}

#[test]
fn every_pair_of_scales() {
    check_float::<E8m0fnu>(&pairs());
    let oracle = check_float::<E5m3fnu>(&pairs());
    for [a, b] in pairs::<E5m3fnu>() {
        oracle.check_exact(a + b, oracle.value(a) + oracle.value(b), (a, '+', b));
    }
}

#[test]
fn seeded_pairs_of_tf32() {
    let mut rng = rng(1);
    let any: Vec<[tf32; 2]> =
        (0..50_000).map(|_| rng.random::<[u32; 2]>().map(tf32::from_bits)).collect();
    check_float(&any);
    // With exponents at most 31 apart, a sum is exact in an f64.
    let shared = 0x7000_0000;
    check_signed(
        &any.iter()
            .map(|&[a, b]| [a, tf32::from_bits(b.to_bits() & !shared | a.to_bits() & shared)])
            .collect::<Vec<_>>(),
    );
}

fn check_integers<F: Integer<Bits = u8> + Subtract>(lowest: i32, highest: i32) {
    let oracle = Oracle::of(F::FORMAT);
    for [a, b] in pairs::<F>() {
        let [x, y] = [a, b].map(|number| oracle.value(number) as i32);
        let quotient = x.checked_div(y);
        let exact = [x + y, x - y, x * y, quotient.unwrap_or(x * 100)];
        assert_eq!(
            [a + b, a - b, a * b, a / b].map(|got| oracle.value(got) as i32),
            exact.map(|n| n.clamp(lowest, highest)),
            "{a} {b}"
        );
        assert_eq!(
            a.checked_div(b).map(|got| got.to_i8().into()),
            quotient.filter(|&n| n <= highest)
        );
        assert_eq!(
            (a.cmp(&b), a.to_string(), a.to_string().parse()),
            (x.cmp(&y), x.to_string(), Ok(a))
        );
    }
    for n in i8::MIN..=i8::MAX {
        assert_eq!(
            Number::<F>::new(n).map(Number::to_i8),
            Some(n).filter(|&n| (lowest..=highest).contains(&n.into()))
        );
    }
}

#[test]
fn every_pair_of_integers() {
    check_integers::<Int4>(-8, 7);
    check_integers::<Uint4>(0, 15);
    assert_eq!([i4::MIN, i4::MIN.abs(), -i4::MIN, -i4::MAX].map(i4::to_i8), [-8, 7, 7, -7]);
}

#[test]
fn constants_and_const_conversions() {
    const FROM_F64: f4e2m1 = f4e2m1::from_f64(0.25_f64.next_up());
    const ROOT: u32 = tf32::from_f32(2.25).sqrt().to_bits();
    assert_eq!((FROM_F64.to_bits(), ROOT), (1, 1.5_f32.to_bits()));
    type T = f8e5m2;
    let limits = [
        T::ZERO,
        T::ONE,
        T::MAX,
        T::MIN,
        T::MIN_POSITIVE,
        T::MIN_POSITIVE_SUBNORMAL,
        T::EPSILON,
        T::INFINITY,
        T::NEG_INFINITY,
        T::NAN,
    ];
    assert_eq!(limits.map(T::to_bits), [0, 0x3c, 0x7b, 0xfb, 4, 1, 0x34, 0x7c, 0xfc, 0x7f]);
    assert_eq!(
        [f8e8m0fnu::MIN, f8e8m0fnu::ONE, f8e8m0fnu::MAX, f8e8m0fnu::NAN].map(Number::to_bits),
        [0, 0x7f, 0xfe, 0xff]
    );
    assert_eq!([u4::MIN, u4::MAX].map(u4::to_i8), [0, 15]);
    assert_eq!(
        [f8e4m3fn::from_f32(-1e9), f8e4m3fn::from_f32_saturating(-1e9)].map(Number::to_bits),
        [0xff, 0xfe]
    );
    assert_eq!(
        (f4e2m1::from_bits(0xf2), f4e2m1::from_bits(0xf2).to_bits()),
        (f4e2m1::ONE, 2),
        "unused bits are ignored"
    );
    assert_eq!(
        (f6e2m3::from_wide(f16::PI).to_wide::<bf16>(), f8e4m3fnuz::NAN.to_wide::<f16>().to_bits()),
        (bf16::from_f32(3.25), 0x7fff)
    );
    assert_eq!((size_of::<f4e2m1>(), size_of::<tf32>(), align_of::<tf32>()), (1, 4, 4));
}

#[test]
fn text() {
    assert_eq!(format!("{0:>6.2} {0:?} {0:e} {1:+}", f4e2m1::MAX, i4::ONE), "  6.00 6.0 6e0 +1");
    assert_eq!("nan".parse::<f4e2m1>(), Err(CodecError::NoNan(Format::E2m1)));
    assert_eq!("-1".parse::<f8e8m0fnu>(), Err(CodecError::Negative(Format::E8m0fnu)));
    for text in ["8", "1.5", "x", "inf"] {
        assert_eq!(text.parse::<i4>(), Err(CodecError::Text(Format::Int4)));
    }
}

#[test]
fn traits_of_other_crates() {
    assert_eq!(
        bytemuck::cast::<[u8; 2], [f8e4m3fn; 2]>([0x38, 0x7e]),
        [f8e4m3fn::one(), Bounded::max_value()]
    );
    assert!(f6e3m2::zero().is_zero() && (-f6e3m2::ZERO).is_zero());
    assert_eq!(
        (
            f4e2m1::from_f32(-1.5).to_i64(),
            f8e5m2::NAN.to_u64(),
            AsPrimitive::<u8>::as_(f4e2m1::MAX)
        ),
        (Some(-1), None, 6)
    );
    assert_eq!([-8.9, 8.0].map(<i4 as FromPrimitive>::from_f64), [Some(i4::MIN), None]);
    // This is one above a tie, which an f64 would lose.
    let (above_tie, expected) =
        ((1_u64 << 62) + (1 << 51) + 1, Some(tf32::from_f64(((1_u64 << 62) + (1 << 52)) as f64)));
    assert_eq!([tf32::from_u64(above_tie), <tf32 as NumCast>::from(above_tie)], [expected; 2]);

    assert_eq!(serde_json::to_string(&(f8e4m3fn::NAN, tf32::ONE)).unwrap(), "[127,1065353216]");
    assert_eq!(serde_json::from_str::<f4e2m1>("15").unwrap(), f4e2m1::MIN);
    assert!(
        serde_json::from_str::<f4e2m1>("16").unwrap_err().to_string().contains("expected e2m1")
    );
}
