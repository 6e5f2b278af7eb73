//! Every golden row and digest, through the scalar codec, the packed routines and every back end.
//! The digests of all f32 inputs are in `tests/digests.rs`.

use std::collections::HashMap;

use mxcast::number::{self, Narrow};
use mxcast::verify::Inputs;
use mxcast::{Codec, Format, Rounding, bf16, f16};
use mxcast_kernels::{Fp4x8, Fp6x32, Packed, Scale, Wide};

use crate::common::backend::{Backend, Offsets};
use crate::common::check::{assert_agree, assert_everywhere};
use crate::common::golden::{self, Case, hex, packed, rows, unpacked};
use crate::common::turns::Turns;
use crate::common::{Sample, assert_same};

fn padding(format: Format) -> u32 {
    format.storage_bits() - format.bits()
}

/// Calls a generic function with a format's type and the shape of its packed group. tf32 has none.
macro_rules! with_group {
    ($format:expr, $function:ident $arguments:tt) => {
        with_group!($format, $function $arguments, E4m3fn 4 1, E5m2 4 1, E4m3fnuz 4 1, E5m2fnuz 4 1, E8m0fnu 4 1, E5m3fnu 4 1,
            E2m3 32 6, E3m2 32 6, E2m1 8 1, Int4 8 1, Uint4 8 1)
    };
    ($format:expr, $function:ident $arguments:tt, $($name:ident $n:literal $words:literal),+) => {
        match $format {
            $(Format::$name => Some($function::<number::$name, $n, $words> $arguments),)+
            _ => None,
        }
    };
}

/// The code from the packed routines, with the input at each position in turn.
fn packed_code<F: Narrow, const N: usize, const WORDS: usize>(case: &Case) -> u32 {
    let position = case.input as usize % N;
    let values = std::array::from_fn(|index| if index == position { case.value() } else { 1.0 });
    let group = match case.random {
        Some(word) => {
            let random = std::array::from_fn(|index| if index == position { word } else { !word });
            Packed::<F, N, WORDS>::encode_stochastic(values, case.scale, case.overflow, random)
        }
        None => Packed::encode(values, case.scale, case.overflow),
    };
    group.codes()[position].into()
}

/// The stored code from each single-value routine that has the case's options.
fn single_codes(case: &Case) -> impl Iterator<Item = u32> {
    let (codec, format) = (case.codec, case.codec.format());
    let scalar = match case.random {
        Some(word) => [codec.encode_stochastic(case.value().into(), word); 2],
        None => {
            [codec.encode(case.value().into()), codec.encode_from(case.source, case.input.into())]
        }
    };
    let is_packed = matches!(case.rounding, None | Some(Rounding::NearestEven));
    let from_group = if is_packed { with_group!(format, packed_code(case)) } else { None };
    scalar.into_iter().map(move |code| (code as u32) << padding(format)).chain(from_group)
}

fn encode_bits(backend: Backend, case: &Case, inputs: &[u32], at: Offsets) -> Vec<u8> {
    let halves = || inputs.iter().map(|&bits| bits as u16).collect::<Vec<_>>();
    match case.source {
        Format::F16 => backend.encode::<f16>(&case.codec, bytemuck::cast_slice(&halves()), at),
        Format::Bf16 => backend.encode::<bf16>(&case.codec, bytemuck::cast_slice(&halves()), at),
        _ => backend.encode::<f32>(&case.codec, bytemuck::cast_slice(inputs), at),
    }
}

#[test]
fn rows_one_value_at_a_time() {
    let cases: Vec<_> = golden::deterministic().chain(golden::stochastic()).collect();
    assert_eq!(cases.len(), 4829 + 1941);
    for case in cases {
        single_codes(&case).for_each(|code| assert_eq!(code, case.stored, "{case:x?}"));
    }
}

#[test]
fn rows_as_slices() {
    let _turns = Turns::start();
    let mut groups = HashMap::<_, Vec<Case>>::new();
    golden::deterministic()
        .for_each(|case| groups.entry((case.codec, case.source)).or_default().push(case));
    for cases in groups.values() {
        // Each value fills a block, so that none is hidden behind a neighbour's NaN, and then
        // all are mixed, up to a ragged end. A dense GPU kernel needs 32 blocks.
        let blocks = cases.iter().cycle().take(cases.len().max(32));
        let cases: Vec<_> = blocks.flat_map(|case| [case; 32]).chain(cases).collect();
        let inputs: Vec<_> = cases.iter().map(|case| case.input).collect();
        let expected = packed(cases[0].codec.format(), cases.iter().map(|case| case.stored));
        for (backend, at) in Backend::all()
            .flat_map(|backend| [(backend, Offsets::NONE), (backend, Offsets::UNALIGNED)])
        {
            assert_same(
                &encode_bits(backend, cases[0], &inputs, at),
                &expected,
                &(backend, cases[0].codec, cases[0].source, at),
            );
        }
    }
}

fn check_encode_digests(source: Format, infinity: u32) {
    let inputs = Inputs::list((0..=infinity).chain(0x8000..=0x8000 + infinity));
    let digests: Vec<_> =
        golden::encode_digests().filter(|(case, _)| case.source == source).collect();
    assert_eq!(digests.len(), 296);
    for (case, count) in digests {
        let format = case.codec.format();
        let width = format.storage_bits().div_ceil(8) as usize;
        let (mut codes, mut bytes) = (vec![0; 1 << 16], Vec::new());
        let with_input = |input: u32| {
            let random = case.rounding.is_none().then_some(input.wrapping_mul(0x9e37_79b1));
            Case { input, random, ..case }
        };
        for input in inputs.to_vec().unwrap() {
            codes[input as usize] = single_codes(&with_input(input)).next().unwrap();
            bytes.extend(&codes[input as usize].to_le_bytes()[..width]);
        }
        assert_eq!((inputs.len(), crc32fast::hash(&bytes)), (count, case.stored), "{case:?}");

        // These codes have the golden digest, and so can judge the other routines.
        let golden = |input: u32| codes[input as usize];
        let first_to_differ = |input| {
            single_codes(&with_input(input))
                .find(|&code| code != golden(input))
                .unwrap_or(golden(input))
        };
        assert_agree(&inputs, golden, first_to_differ, &case);
        // A slice takes its random words from a seed, so it cannot be given these.
        if case.rounding.is_some() {
            let as_slice = |backend, inputs: &[u32]| {
                let stream = encode_bits(backend, &case, inputs, Offsets::NONE);
                let word =
                    |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
                unpacked(format, stream, inputs.len()).chunks(width).map(word).collect()
            };
            assert_everywhere(&inputs, golden, as_slice, &case);
        }
    }
}

#[test]
fn digests_of_every_f16() {
    let _turns = Turns::start();
    check_encode_digests(Format::F16, 0x7c00);
}

#[test]
fn digests_of_every_bf16() {
    let _turns = Turns::start();
    check_encode_digests(Format::Bf16, 0x7f80);
}

fn bits<T: Sample>(value: T) -> u32 {
    bytemuck::bytes_of(&value).iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte))
}

/// The bits of a code's value in f32, f16 and bf16, from the packed routines.
fn packed_values<F: Narrow, const N: usize, const WORDS: usize>(
    code: u32,
    scale: Scale,
) -> [u32; 3] {
    fn one<T: Sample + Wide, F: Narrow, const N: usize, const WORDS: usize>(
        group: Packed<F, N, WORDS>,
        scale: Scale,
        at: usize,
    ) -> u32 {
        bits(group.decode::<T>(scale)[at])
    }
    let at = (code as usize + usize::from(scale.to_bits())) % N;
    let group = Packed::<F, N, WORDS>::from_codes(std::array::from_fn(|index| {
        if index == at { code as u8 } else { 0xff }
    }));
    [
        one::<f32, F, N, WORDS>(group, scale, at),
        one::<f16, F, N, WORDS>(group, scale, at),
        one::<bf16, F, N, WORDS>(group, scale, at),
    ]
}

/// Every code under one scale, on every route; they must agree.
fn decode_all<T: Sample>(format: Format, exponent: i8, column: usize) -> Vec<T> {
    /// As few as a dense GPU kernel takes.
    const LEN: usize = 1024;
    let (codec, target) = (Codec::new(format).scale_exponent(exponent), T::NAME.parse().unwrap());
    let codes = (0..1 << format.bits()).cycle().take(LEN);
    let expected: Vec<T> =
        Backend::Reference.decode(&codec, &packed(format, codes.clone()), LEN, Offsets::NONE);
    for (code, &value) in codes.clone().zip(&expected).take(256) {
        assert_eq!(
            codec.decode_to(target, code.into()),
            u64::from(bits(value)),
            "{codec:?} {code:#x}"
        );
        let from_group =
            with_group!(format, packed_values(code, Scale::from_exponent(exponent))).unwrap();
        assert_eq!(from_group[column], bits(value), "{codec:?} {code:#x}");
    }
    let at =
        if exponent % 4 == 1 { &[Offsets::NONE, Offsets::UNALIGNED][..] } else { &[Offsets::NONE] };
    for (backend, &at) in Backend::fast().flat_map(|backend| at.iter().map(move |at| (backend, at)))
    {
        assert_same(
            &backend.decode(&codec, &packed(format, codes.clone()), LEN, at),
            &expected,
            &(backend, codec, T::NAME),
        );
    }
    expected[..1 << format.bits()].to_vec()
}

fn check_decoding<T: Sample>(column: usize) {
    let digests: Vec<_> = rows(golden::DECODE_DIGESTS).filter(|row| row[1] == T::NAME).collect();
    assert_eq!(digests.len(), 11);
    for digest in digests {
        let format = digest[0].parse().unwrap();
        let values: Vec<T> =
            (-128..=127).flat_map(|exponent| decode_all(format, exponent, column)).collect();
        assert_eq!(
            (values.len(), crc32fast::hash(bytemuck::cast_slice(&values))),
            (digest[2].parse().unwrap(), hex(digest[3])),
            "{digest:?}"
        );
        let listed: Vec<_> = rows(golden::DECODE)
            .filter(|row| row[0] == digest[0])
            .map(|row| hex(row[2 + column]))
            .collect();
        assert_eq!(
            decode_all::<T>(format, 0, column).into_iter().map(bits).collect::<Vec<_>>(),
            listed,
            "{digest:?}"
        );
    }
}

#[test]
fn every_code_under_every_scale() {
    let _turns = Turns::start();
    check_decoding::<f32>(0);
    check_decoding::<f16>(1);
    check_decoding::<bf16>(2);
}

#[test]
fn packing() {
    let bytes = |text: &str| {
        (0..text.len()).step_by(2).map(|at| hex(&text[at..at + 2]) as u8).collect::<Vec<_>>()
    };
    assert_eq!(rows(golden::PACK).count(), 16);
    for row in rows(golden::PACK) {
        let (codes, stream) = (bytes(row[1]), bytes(row[2]));
        if row[0] == "4" {
            assert_eq!(
                bytemuck::bytes_of(&Fp4x8::<number::E2m1>::from_codes(
                    codes[..].try_into().unwrap()
                )),
                stream
            );
            assert_eq!(
                bytemuck::pod_read_unaligned::<Fp4x8<number::E2m1>>(&stream).codes(),
                codes[..]
            );
        } else {
            assert_eq!(
                bytemuck::bytes_of(&Fp6x32::<number::E2m3>::from_codes(
                    codes[..].try_into().unwrap()
                )),
                stream
            );
            assert_eq!(
                bytemuck::pod_read_unaligned::<Fp6x32<number::E2m3>>(&stream).codes(),
                codes[..]
            );
        }
    }
}
