//! The signed 4-, 6- and 8-bit floats: every code, against mpmath.

use mxcast::Format;
use mxcast::math::Function;
use mxcast::number::{E2m1, E2m3, E3m2, E4m3fn, E4m3fnuz, E5m2, E5m2fnuz, Float, Number, Signed};
use rand::RngExt;

use crate::common::backend::Backend;
use crate::common::golden::{hex, packed, rows};
use crate::common::{assert_same, rng};
use crate::devices::Offsets;

const RESULTS: &str = include_str!("../golden/functions/narrow.tsv");
const HYPOT_DIGESTS: &str = include_str!("../golden/functions/hypot_digests.tsv");

/// The result for each code.
fn golden(function: Function, format: Format) -> Vec<u8> {
    let row = rows(RESULTS).find(|row| row[..2] == [function.name(), format.name()]).unwrap();
    (0..1 << format.bits()).map(|code| hex(&row[2][2 * code..][..2]) as u8).collect()
}

fn methods<F: Float<Bits = u8> + Signed>() {
    let numbers = || (0..1 << F::FORMAT.bits()).map(|code: u32| Number::<F>::from_bits(code as u8));
    let check = |function: Function, method: fn(Number<F>) -> Number<F>| {
        let got: Vec<_> = numbers().map(|number| method(number).to_bits()).collect();
        assert_same(&got, &golden(function, F::FORMAT), &(function, F::FORMAT));
        function
    };
    macro_rules! each {
        ($($name:ident)+) => { [$(check(stringify!($name).parse().unwrap(), Number::$name)),+] };
    }
    let checked = each! {
        abs sqrt cbrt exp exp2 exp10 expm1 log log2 log10 log1p sin cos tan sinpi cospi tanpi
        asin acos atan sinh cosh tanh asinh acosh atanh erf
    };
    assert_eq!(checked, Function::ALL);
    check(Function::Sin, |number| number.sincos().0);
    check(Function::Cos, |number| number.sincos().1);

    let hypotenuses: Vec<_> =
        numbers().flat_map(|x| numbers().map(move |y| x.hypot(y).to_bits())).collect();
    let digest = rows(HYPOT_DIGESTS).find(|row| row[0] == F::FORMAT.name()).unwrap()[1];
    assert_eq!(crc32fast::hash(&hypotenuses), hex(digest), "hypot in {}", F::FORMAT);
}

#[test]
fn every_method_of_every_number_is_correctly_rounded() {
    methods::<E4m3fn>();
    methods::<E5m2>();
    methods::<E4m3fnuz>();
    methods::<E5m2fnuz>();
    methods::<E2m3>();
    methods::<E3m2>();
    methods::<E2m1>();
}

fn check_slice(device: Backend, request: (Function, Format), codes: &[u32], offsets: Offsets) {
    let (table, format) = (golden(request.0, request.1), request.1);
    let expected = packed(format, codes.iter().map(|&code| table[code as usize].into()));
    let mut input = packed(format, codes.iter().copied());
    // Padding is ignored in the input, and zero in the output.
    let used_bits = codes.len() * format.bits() as usize % 8;
    if used_bits > 0 {
        *input.last_mut().unwrap() |= u8::MAX << used_bits;
    }
    let got = device.apply_codes(request, &input, codes.len(), offsets);
    assert_same(&got, &expected, &(device, request, codes.len(), offsets));
}

#[test]
fn every_code_in_a_slice_is_correctly_rounded() {
    assert_eq!(rows(RESULTS).count(), 7 * Function::ALL.len());
    for row in rows(RESULTS) {
        let request: (Function, Format) = (row[0].parse().unwrap(), row[1].parse().unwrap());
        // An odd period puts each code at other places in a word.
        let period = (0..1 << request.1.bits()).chain([0]);
        let codes: Vec<_> = period.cycle().take(4 * 257).collect();
        for device in Backend::both() {
            check_slice(device, request, &codes, [0, 0]);
        }
    }
}

fn random_codes(format: Format, len: usize) -> Vec<u32> {
    let mut rng = rng(len as u64);
    (0..len).map(|_| rng.random_range(0..1 << format.bits())).collect()
}

#[test]
fn codes_may_have_any_length_and_start_anywhere() {
    for format in [Format::E2m1, Format::E3m2, Format::E5m2] {
        for len in (0..70).chain([4096, 4097, 8192, 8195]) {
            for offsets in [[0, 0], [1, 0], [0, 2], [4, 12]] {
                for device in Backend::both() {
                    check_slice(
                        device,
                        (Function::Cos, format),
                        &random_codes(format, len),
                        offsets,
                    );
                }
            }
        }
    }
}

#[test]
fn threads_cut_codes_between_whole_ones() {
    for format in [Format::E2m1, Format::E2m3, Format::E4m3fn] {
        let codes = random_codes(format, 900_001);
        for device in Backend::cpus() {
            check_slice(device, (Function::Sin, format), &codes, [0, 0]);
        }
    }
}
