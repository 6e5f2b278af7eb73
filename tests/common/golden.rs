//! The golden vectors, parsed.

use mxcast::{Codec, Format, Overflow, Rounding, bf16, f16};
use mxcast_kernels::Scale;

pub const DECODE: &str = include_str!("../golden/vectors/decode.tsv");
pub const DECODE_DIGESTS: &str = include_str!("../golden/vectors/decode_digests.tsv");
pub const PACK: &str = include_str!("../golden/vectors/pack.tsv");

pub fn rows(table: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    table.lines().skip(1).map(|line| line.split('\t').collect())
}

pub fn hex(text: &str) -> u32 {
    u32::from_str_radix(text, 16).unwrap()
}

/// One input, and the code that it must give.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub codec: Codec,
    pub scale: Scale,
    pub overflow: Overflow,
    /// `None` for stochastic rounding, which the codec does not hold.
    pub rounding: Option<Rounding>,
    pub source: Format,
    pub input: u32,
    pub random: Option<u32>,
    /// The code as a slice stores it. For a digest, the CRC-32 of all of them.
    pub stored: u32,
}

impl Case {
    fn new([format, source, scale, saturate, rounding]: [&str; 5]) -> Self {
        let overflow = if saturate == "1" { Overflow::Saturate } else { Overflow::NonFinite };
        let rounding = match rounding {
            "rne" => Some(Rounding::NearestEven),
            "zero" => Some(Rounding::TowardZero),
            "up" => Some(Rounding::Up),
            _ => None,
        };
        let exponent = scale.parse().unwrap();
        let codec = Codec::new(format.parse().unwrap()).scale_exponent(exponent).overflow(overflow);
        let codec = rounding.map_or(codec, |rounding| codec.rounding(rounding).unwrap());
        let (scale, source) = (Scale::from_exponent(exponent), source.parse().unwrap());
        Self { codec, scale, overflow, rounding, source, input: 0, random: None, stored: 0 }
    }

    pub fn value(&self) -> f32 {
        match self.source {
            Format::F16 => f16::from_bits(self.input as u16).to_f32(),
            Format::Bf16 => bf16::from_bits(self.input as u16).to_f32(),
            _ => f32::from_bits(self.input),
        }
    }
}

pub fn deterministic() -> impl Iterator<Item = Case> {
    rows(include_str!("../golden/vectors/encode.tsv")).map(|row| Case {
        input: hex(row[2]),
        stored: hex(row[6]),
        ..Case::new([row[0], row[1], row[3], row[4], row[5]])
    })
}

pub fn stochastic() -> impl Iterator<Item = Case> {
    rows(include_str!("../golden/vectors/stochastic.tsv")).map(|row| Case {
        input: hex(row[2]),
        random: Some(hex(row[5])),
        stored: hex(row[6]),
        ..Case::new([row[0], row[1], row[3], row[4], "sr"])
    })
}

/// Each digest, with the number of results in it.
pub fn encode_digests() -> impl Iterator<Item = (Case, u64)> {
    rows(include_str!("../golden/vectors/encode_digests.tsv")).map(|row| {
        (
            Case { stored: hex(row[6]), ..Case::new(row[..5].try_into().unwrap()) },
            row[5].parse().unwrap(),
        )
    })
}

/// Packed codes as the digests hash them: a byte each, or for tf32 four.
pub fn unpacked(format: Format, mut packed: Vec<u8>, len: usize) -> Vec<u8> {
    let mut codes: Vec<u8> = match format.bits() {
        4 => packed.iter().map(|byte| [byte & 15, byte >> 4]).collect::<Vec<_>>().into_flattened(),
        6 => {
            packed.resize(packed.len().next_multiple_of(3), 0);
            let four = |&[a, b, c]: &[u8; 3]| {
                [a & 63, (a >> 6 | b << 2) & 63, (b >> 4 | c << 4) & 63, c >> 2]
            };
            packed.as_chunks().0.iter().map(four).collect::<Vec<_>>().into_flattened()
        }
        _ => return packed,
    };
    assert!(codes.drain(len..).all(|padding| padding == 0), "padding must be zero");
    codes
}

/// Codes, each as a slice stores it, as a packed stream.
pub fn packed(format: Format, codes: impl IntoIterator<Item = u32>) -> Vec<u8> {
    let bits: Vec<u8> = codes
        .into_iter()
        .flat_map(|code| (0..format.storage_bits()).map(move |bit| (code >> bit & 1) as u8))
        .collect();
    bits.chunks(8).map(|bits| bits.iter().rev().fold(0, |byte, bit| byte << 1 | bit)).collect()
}
