//! The scalar codec, beyond the golden vectors.

use mxcast::verify::Inputs;
use mxcast::{Codec, CodecError, Format, Overflow, Rounding, bf16, f16};
use rand::RngExt;

use crate::common::check::assert_agree;
use crate::common::rng;

fn nearest(format: Format) -> Codec {
    Codec::new(format).overflow(Overflow::NonFinite).rounding(Rounding::NearestEven).unwrap()
}

fn small_formats() -> impl Iterator<Item = Format> {
    Format::ALL.iter().copied().filter(|format| format.bits() < 32)
}

#[test]
fn every_finite_code_survives_decoding_and_encoding() {
    for codec in small_formats()
        .flat_map(|format| [nearest(format), Codec::new(format).scale_exponent(-127)])
    {
        let bits = codec.format().bits();
        let finite = Inputs::list((0..1 << bits).filter(|&code| codec.decode(code).is_finite()));
        assert!(finite.len() > 15 << bits >> 4, "{codec:?}");
        let there_and_back = |code| codec.try_encode(codec.decode(code)).unwrap();
        assert_agree(&finite, |code| code, there_and_back, &codec);
    }
}

#[test]
fn an_f64_beside_a_tie_goes_to_its_own_side() {
    for codec in small_formats().map(nearest) {
        let codes =
            Inputs::list((0..).take_while(|&code| codec.decode(code) < codec.format().max()));
        let tie = |code| (codec.decode(code) + codec.decode(code + 1)) / 2.0;
        assert_agree(&codes, |code| code, |code| codec.encode(tie(code).next_down()), &codec);
        assert_agree(&codes, |code| code + 1, |code| codec.encode(tie(code).next_up()), &codec);
    }
}

#[test]
fn the_wide_formats_agree_with_the_hardware_and_half() {
    const DRAWS: usize = 200_000;
    let mut rng = rng(1);
    let mut near_f32s_range =
        |_| rng.random::<u64>() & !(0x7ff << 52) | rng.random_range(860..1160) << 52;
    let doubles = Inputs::list((0..DRAWS).map(&mut near_f32s_range).map(f64::from_bits));
    let [single, half, brain, double] =
        [Format::F32, Format::F16, Format::Bf16, Format::F64].map(nearest);
    let single_bits = |x: f64| u64::from((x as f32).to_bits());
    assert_agree(&doubles, single_bits, |x| single.encode(x), &single);
    assert_agree(&doubles, |x| f64::from(x as f32), |x| single.decode(single_bits(x)), &single);
    let singles = Inputs::list(doubles.to_vec().unwrap().into_iter().map(|x| x as f32));
    assert_agree(&singles, |x| f16::from_f32(x).to_bits().into(), |x| half.encode(x.into()), &half);
    assert_agree(
        &singles,
        |x| bf16::from_f32(x).to_bits().into(),
        |x| brain.encode(x.into()),
        &brain,
    );

    let any =
        Inputs::list((0..DRAWS).map(|_| f64::from_bits(rng.random())).filter(|x| !x.is_nan()));
    let (scaled, scale) = (double.scale_exponent(100), (1_u128 << 100) as f64);
    assert_agree(&any, f64::to_bits, |x| double.encode(x), &double);
    assert_agree(&any, |x| (x / scale).to_bits(), |x| scaled.encode(x), &scaled);
    assert_agree(&any, |x| x * scale, |x| scaled.decode(x.to_bits()), &scaled);
}

#[test]
fn cases_that_other_libraries_get_wrong() {
    let e4m3 = Codec::new(Format::E4m3fn);
    assert_eq!(Codec::new(Format::E2m1).encode(0.250_000_06_f32.into()), 1);
    assert_eq!([464.0, 465.0].map(|value| e4m3.encode(value)), [0x7e, 0x7e]);
    assert_eq!(
        [464.0, 465.0].map(|value| e4m3.overflow(Overflow::NonFinite).encode(value)),
        [0x7e, 0x7f]
    );
    assert_eq!(Codec::new(Format::E4m3fnuz).encode(-1e-7), 0);
    assert!(Codec::new(Format::E4m3fnuz).decode(0x80).is_nan());
    assert_eq!(Codec::new(Format::Tf32).encode(1.0), 0x1fc00);
    assert_eq!(Codec::new(Format::E8m0fnu).encode(1.01), 0x80, "it rounds up by default");
    assert_eq!(
        Codec::new(Format::E5m3fnu).rounding(Rounding::Up).unwrap().encode(f64::from_bits(1)),
        1
    );
}

#[test]
fn the_strict_form_refuses_what_would_lose_its_meaning() {
    use Format::*;
    for &format in Format::ALL {
        let codec = Codec::new(format);
        let lacks_nan = [E2m3, E3m2, E2m1, Int4, Uint4].contains(&format);
        assert_eq!(
            codec.try_encode(f64::NAN).err(),
            lacks_nan.then_some(CodecError::NoNan(format))
        );
        assert_eq!(codec.scale_exponent(-128).try_encode(1.0).is_err(), lacks_nan);
        let is_unsigned = [E8m0fnu, E5m3fnu, Uint4].contains(&format);
        assert_eq!(
            codec.try_encode(-1e-300).err(),
            is_unsigned.then_some(CodecError::Negative(format))
        );
        assert!(codec.try_encode(-0.0).is_ok());
        assert_eq!(codec.rounding(Rounding::Up).is_ok(), [E8m0fnu, E5m3fnu].contains(&format));
        assert!(codec.try_decode(u64::MAX >> (64 - format.bits())).is_ok());
        if format != F64 {
            assert_eq!(codec.try_decode(1 << format.bits()), Err(CodecError::CodeTooWide(format)));
        }
    }
    assert_eq!(
        [E8m0fnu, E5m3fnu].map(|format| Codec::new(format).try_encode(-f64::NAN)),
        [Ok(0xff); 2]
    );
    assert!(
        Codec::new(Tf32)
            .try_decode(1 << 19)
            .unwrap_err()
            .to_string()
            .contains("does not fit in 19 bits")
    );
}

#[test]
fn text_rounds_once_however_long_it_is() {
    let rounding = |rounding| {
        Codec::new(Format::E8m0fnu).overflow(Overflow::NonFinite).rounding(rounding).unwrap()
    };
    let (fp4, up, zero) =
        (Codec::new(Format::E2m1), rounding(Rounding::Up), rounding(Rounding::TowardZero));
    let long = format!("0.25{}1", "0".repeat(1000));
    for (codec, text, code) in [
        (fp4, "0.25", 0),
        (fp4, "25.00000000000000000000e-2", 0),
        (fp4, "0.25000000000000000000001", 1),
        (fp4, &long, 1),
        (fp4, "-.74999999999999999999999", 9),
        (fp4, "+0.75", 2),
        (fp4, "-0", 8),
        (fp4, "-inf", 15),
        (up, "1", 0x7f),
        (up, "1.00000000000000000000001", 0x80),
        (zero, "0.99999999999999999999999", 0x7e),
        (zero, "1e999", 0xfe),
        (zero, "inf", 0xff),
        (Codec::new(Format::E5m3fnu).rounding(Rounding::Up).unwrap(), "1e-999", 1),
        (Codec::new(Format::F64), "0.1", 0.1_f64.to_bits()),
    ] {
        assert_eq!(codec.try_encode_text(text), Ok(code), "{text}");
    }
    for text in ["", "one", "1e", " 1", "0x10"] {
        assert_eq!(fp4.try_encode_text(text), Err(CodecError::Text(Format::E2m1)));
    }
}

#[test]
fn names_and_limits() {
    let power = |exponent| 2_f64.powi(exponent);
    for (name, max, min_normal, min_subnormal) in [
        ("float8_e4m3fn", 448.0, power(-6), power(-9)),
        ("FP8-E5M2", 57344.0, power(-14), power(-16)),
        ("e4m3fnuz", 240.0, power(-7), power(-10)),
        ("e5m2fnuz", 57344.0, power(-15), power(-17)),
        ("fp6", 7.5, 1.0, 0.125),
        ("e3m2", 28.0, 0.25, 0.0625),
        ("fp4", 6.0, 1.0, 0.5),
        ("e8m0", power(127), power(-127), power(-127)),
        ("e5m3fnu", 114_688.0, power(-14), power(-17)),
        ("int4", 7.0, 1.0, 1.0),
        ("uint4", 15.0, 1.0, 1.0),
        ("tf32", f32::from_bits(0x7f7f_e000).into(), power(-126), power(-136)),
        ("f64", f64::MAX, f64::MIN_POSITIVE, f64::from_bits(1)),
    ] {
        let format: Format = name.parse().unwrap();
        assert_eq!(
            [format.max(), format.min_normal(), format.min_subnormal()],
            [max, min_normal, min_subnormal],
            "{name}"
        );
    }
}

#[test]
fn by_default_a_wide_format_keeps_inf() {
    for (format, infinity) in
        [(Format::F16, 0x7c00), (Format::Bf16, 0x7f80), (Format::F32, 0x7f80_0000)]
    {
        assert_eq!([f64::INFINITY, 1e300].map(|x| Codec::new(format).encode(x)), [infinity; 2]);
    }
}
