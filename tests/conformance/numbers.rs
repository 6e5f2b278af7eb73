//! The number types, against exact arithmetic on the golden values.

use std::cmp::Ordering;
use std::num::FpCategory;

use mxcast::number::*;
use mxcast::verify::{Inputs, Scalar};
use mxcast::{CodecError, Format, bf16, f16};
use num_traits::{AsPrimitive, Bounded, FromPrimitive, NumCast, One, ToPrimitive, Zero};
use rand::RngExt;

use crate::common::check::assert_agree;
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

    /// For a result that an f64 holds exactly.
    fn rounded(&self, exact: f64) -> f64 {
        self.expected(exact, |bound| exact.abs().total_cmp(&bound))
    }

    /// Checks an operation against the values that it must give. A NaN must be the canonical one.
    #[track_caller]
    fn check<F: Float<Bits: Scalar>>(
        &self,
        pairs: &Pairs<F>,
        name: &str,
        got: impl Fn(Number<F>, Number<F>) -> Number<F> + Sync,
        expected: impl Fn(f64, f64) -> f64 + Sync,
    ) {
        // A NaN carries its code, so that the codes are compared.
        let with_code = |value: f64, number: Number<F>| match value.is_nan() {
            true => f64::from_bits(f64::NAN.to_bits() | number.to_bits().into() as u64),
            false => value,
        };
        let got = |a, b| {
            let result = got(a, b);
            with_code(self.value(result), result)
        };
        let expected = |x, y| with_code(expected(x, y), Number::from_f32(f32::NAN));
        self.compare(pairs, name, got, expected);
    }

    /// Checks a function of two numbers against one of their golden values.
    #[track_caller]
    fn compare<F: Narrow<Bits: Scalar>, O: Scalar>(
        &self,
        pairs: &Pairs<F>,
        name: &str,
        got: impl Fn(Number<F>, Number<F>) -> O + Sync,
        expected: impl Fn(f64, f64) -> O + Sync,
    ) {
        let value = |bits| self.value(Number::<F>::from_bits(bits));
        assert_agree(
            pairs,
            |(a, b)| expected(value(a), value(b)),
            |(a, b)| got(Number::from_bits(a), Number::from_bits(b)),
            &(self.format, name),
        );
    }
}

type Pairs<F> = Inputs<(<F as Narrow>::Bits, <F as Narrow>::Bits)>;

fn codes<F: Narrow>() -> Inputs<u8> {
    Inputs::range(0..=u8::MAX >> (8 - F::FORMAT.bits()))
}

fn pairs<F: Narrow<Bits = u8>>() -> Pairs<F> {
    codes::<F>().product(codes::<F>()).unwrap()
}

fn order_code(order: Option<Ordering>) -> u8 {
    order.map_or(3, |order| (order as i8 + 1) as u8)
}

fn check_float<F: Float<Bits: Scalar>>(pairs: &Pairs<F>) -> Oracle {
    let oracle = Oracle::of(F::FORMAT);
    let quotient =
        |x: f64, y: f64| oracle.expected(x / y, |bound| x.abs().total_cmp(&(bound * y.abs())));
    let root = |x: f64, _| oracle.expected(x.sqrt(), |bound| x.total_cmp(&(bound * bound)));
    oracle.check::<F>(pairs, "*", |a, b| a * b, |x, y| oracle.rounded(x * y));
    oracle.check::<F>(pairs, "/", |a, b| a / b, quotient);
    oracle.check::<F>(pairs, "sqrt", |a, _| a.sqrt(), root);
    let order = |x: f64, y: f64| order_code(x.partial_cmp(&y));
    oracle.compare::<F, _>(pairs, "order", |a, b| order_code(a.partial_cmp(&b)), order);
    oracle.compare::<F, u8>(pairs, "==", |a, b| (a == b).into(), |x, y| (x == y).into());
    // Of two zeros or two NaNs, either will do.
    let plain = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 };
    oracle.compare::<F, _>(
        pairs,
        "max",
        |a, b| plain(oracle.value(a.max(b))),
        |x, y| plain(x.max(y)),
    );
    oracle.compare::<F, _>(
        pairs,
        "min",
        |a, b| plain(oracle.value(a.min(b))),
        |x, y| plain(x.min(y)),
    );
    for (_, bits) in pairs.slice(0..pairs.len().min(1000)).unwrap().to_vec().unwrap() {
        let a = Number::<F>::from_bits(bits);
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

fn check_signed<F: Float<Bits: Scalar> + Signed>(pairs: &Pairs<F>) {
    let oracle = check_float::<F>(pairs);
    oracle.check::<F>(pairs, "+", |a, b| a + b, |x, y| oracle.rounded(x + y));
    oracle.check::<F>(pairs, "-", |a, b| a - b, |x, y| oracle.rounded(x - y));
    oracle.check::<F>(pairs, "negation", |a, _| -a, |x, _| oracle.rounded(-x));
    oracle.check::<F>(pairs, "abs", |a, _| a.abs(), |x, _| oracle.rounded(x.abs()));
}

#[test]
fn every_pair_of_signed_floats() {
    fn check<F: Float<Bits = u8> + Signed>() {
        check_signed::<F>(&pairs::<F>());
    }
    check::<E4m3fn>();
    check::<E5m2>();
    check::<E4m3fnuz>();
    check::<E5m2fnuz>();
    check::<E2m3>();
    check::<E3m2>();
    check::<E2m1>();
}

#[test]
fn every_pair_of_scales() {
    check_float::<E8m0fnu>(&pairs::<E8m0fnu>());
    let pairs = pairs::<E5m3fnu>();
    let oracle = check_float::<E5m3fnu>(&pairs);
    oracle.check::<E5m3fnu>(&pairs, "+", |a, b| a + b, |x, y| oracle.rounded(x + y));
}

#[test]
fn seeded_pairs_of_tf32() {
    let mut rng = rng(1);
    let any: Vec<(u32, u32)> = (0..50_000).map(|_| rng.random()).collect();
    check_float::<Tf32>(&Inputs::list(any.clone()));
    // With exponents at most 31 apart, a sum is exact in an f64.
    let shared = 0x7000_0000;
    check_signed::<Tf32>(&Inputs::list(any.iter().map(|&(a, b)| (a, b & !shared | a & shared))));
}

fn check_integers<F: Integer<Bits = u8> + Subtract>(lowest: i32, highest: i32) {
    let (oracle, pairs) = (Oracle::of(F::FORMAT), pairs::<F>());
    let check = |name, got: fn(Number<F>, Number<F>) -> Number<F>, exact: fn(i32, i32) -> i32| {
        let expected = |x, y| exact(x as i32, y as i32).clamp(lowest, highest) as u32;
        oracle.compare::<F, _>(
            &pairs,
            name,
            |a, b| oracle.value(got(a, b)) as i32 as u32,
            expected,
        );
    };
    check("+", |a, b| a + b, |x, y| x + y);
    check("-", |a, b| a - b, |x, y| x - y);
    check("*", |a, b| a * b, |x, y| x * y);
    check("/", |a, b| a / b, |x, y| x.checked_div(y).unwrap_or(x * 100));
    let or_nan = |quotient: Option<i32>| quotient.map_or(f64::NAN, Into::into);
    oracle.compare::<F, _>(
        &pairs,
        "checked_div",
        |a, b| or_nan(a.checked_div(b).map(|got| got.to_i8().into())),
        |x, y| or_nan((x as i32).checked_div(y as i32).filter(|&n| n <= highest)),
    );
    let order = |x: f64, y: f64| order_code(x.partial_cmp(&y));
    oracle.compare::<F, _>(&pairs, "order", |a, b| order_code(Some(a.cmp(&b))), order);
    for a in codes::<F>().to_vec().unwrap().into_iter().map(Number::<F>::from_bits) {
        let text = (oracle.value(a) as i32).to_string();
        assert_eq!((a.to_string(), a.to_string().parse()), (text, Ok(a)));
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
