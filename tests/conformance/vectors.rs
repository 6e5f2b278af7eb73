//! The kernels crate's scalar and packed routines against the golden vectors.

use mxcast_kernels::{Format, Fp4x8, Fp6x32, Scale};

fn rows(table: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    table.lines().skip(1).map(|line| line.split('\t').collect())
}

fn hex(text: &str) -> u32 {
    u32::from_str_radix(text, 16).unwrap()
}

fn bytes<const N: usize>(text: &str) -> [u8; N] {
    assert_eq!(text.len(), 2 * N);
    std::array::from_fn(|index| hex(&text[2 * index..][..2]) as u8)
}

fn format(name: &str) -> Option<Format> {
    let formats = [
        ("e4m3fn", Format::E4M3),
        ("e5m2", Format::E5M2),
        ("e2m3", Format::E2M3),
        ("e3m2", Format::E3M2),
        ("e2m1", Format::E2M1),
    ];
    formats.into_iter().find_map(|(known, format)| (known == name).then_some(format))
}

#[test]
fn encoding() {
    let mut checked = 0;
    for row in rows(include_str!("../golden/vectors/encode.tsv")) {
        let (Some(format), ["f32", input, scale, "1", "rne", code, _]) =
            (format(row[0]), &row[1..])
        else {
            continue;
        };
        let (value, scale) = (
            f32::from_bits(hex(input)),
            Scale::from_bits((scale.parse::<i32>().unwrap() + 127) as u8),
        );
        assert_eq!(u32::from(format.encode(value, scale)), hex(code), "{row:?}");
        if format == Format::E2M1 {
            assert_eq!(Fp4x8::encode([value; 8], scale).to_bytes(), [hex(code) as u8 * 0x11; 4]);
        }
        checked += 1;
    }
    assert!(checked > 300, "{checked}");
}

#[test]
fn decoding() {
    let mut checked = 0;
    for row in rows(include_str!("../golden/vectors/decode.tsv")) {
        let (Some(format), code) = (format(row[0]), hex(row[1]) as u8) else { continue };
        assert_eq!(format.decode(code, Scale::ONE).to_bits(), hex(row[2]), "{row:?}");
        if format == Format::E2M1 {
            assert_eq!(
                Fp4x8::from_bytes([code * 0x11; 4]).decode(Scale::ONE).map(f32::to_bits),
                [hex(row[2]); 8]
            );
        }
        checked += 1;
    }
    assert_eq!(checked, 2 * 256 + 2 * 64 + 16);
}

#[test]
fn packing() {
    let mut checked = 0;
    for row in rows(include_str!("../golden/vectors/pack.tsv")) {
        if row[0] == "4" {
            assert_eq!(Fp4x8::from_codes(bytes(row[1])).to_bytes(), bytes(row[2]));
            assert_eq!(Fp4x8::from_bytes(bytes(row[2])).codes(), bytes(row[1]));
        } else {
            assert_eq!(Fp6x32::from_codes(bytes(row[1])).to_bytes(), bytes(row[2]));
            assert_eq!(Fp6x32::from_bytes(bytes(row[2])).codes(), bytes(row[1]));
        }
        checked += 1;
    }
    assert!(checked > 10, "{checked}");
}
