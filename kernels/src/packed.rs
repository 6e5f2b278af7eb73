//! Groups of sub-byte codes. Code `i` of width `w` takes bits `w * i ..` of a little-endian stream.

use core::array::from_fn;

use crate::{Format, Scale};

/// Eight 4-bit codes in four bytes, the first in the low nibble.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Fp4x8(u32);

impl Fp4x8 {
    /// Packs the low four bits of each code.
    #[inline]
    pub fn from_codes(codes: [u8; 8]) -> Self {
        Self(pack(&codes, 4) as u32)
    }

    /// The codes, one to a byte.
    #[inline]
    pub fn codes(self) -> [u8; 8] {
        from_fn(|index| unpack(self.0.into(), 4, index))
    }

    /// Reads the bytes as they lie in memory.
    #[inline]
    pub const fn from_bytes(bytes: [u8; 4]) -> Self {
        Self(u32::from_le_bytes(bytes))
    }

    /// The bytes as they lie in memory.
    #[inline]
    pub const fn to_bytes(self) -> [u8; 4] {
        self.0.to_le_bytes()
    }

    /// Encodes each value as E2M1, as [`Format::encode`] does.
    #[inline]
    pub fn encode(values: [f32; 8], scale: Scale) -> Self {
        Self::from_codes(values.map(|value| Format::E2M1.encode(value, scale)))
    }

    /// Decodes each code as E2M1, as [`Format::decode`] does.
    #[inline]
    pub fn decode(self, scale: Scale) -> [f32; 8] {
        self.codes().map(|code| Format::E2M1.decode(code, scale))
    }
}

/// Thirty-two 6-bit codes in 24 bytes.
///
/// There are two FP6 formats, so conversion goes through the codes:
///
/// ```
/// use mxcast_kernels::{Format, Fp6x32, Scale};
///
/// let packed = Fp6x32::from_codes([1.5; 32].map(|x| Format::E2M3.encode(x, Scale::ONE)));
/// assert_eq!(packed.codes().map(|code| Format::E2M3.decode(code, Scale::ONE)), [1.5; 32]);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Fp6x32([u8; 24]);

impl Fp6x32 {
    /// Packs the low six bits of each code.
    #[inline]
    pub fn from_codes(codes: [u8; 32]) -> Self {
        let (quads, _) = codes.as_chunks::<4>();
        Self(from_fn(|byte| unpack(pack(&quads[byte / 3], 6), 8, byte % 3)))
    }

    /// The codes, one to a byte.
    #[inline]
    pub fn codes(self) -> [u8; 32] {
        let (triples, _) = self.0.as_chunks::<3>();
        from_fn(|index| unpack(pack(&triples[index / 4], 8), 6, index % 4))
    }

    /// Reads the bytes as they lie in memory.
    #[inline]
    pub const fn from_bytes(bytes: [u8; 24]) -> Self {
        Self(bytes)
    }

    /// The bytes as they lie in memory.
    #[inline]
    pub const fn to_bytes(self) -> [u8; 24] {
        self.0
    }
}

#[inline(always)]
fn pack(fields: &[u8], width: usize) -> u64 {
    let mask = (1 << width) - 1;
    fields.iter().rev().fold(0, |stream, &field| stream << width | u64::from(field) & mask)
}

#[inline(always)]
fn unpack(stream: u64, width: usize, index: usize) -> u8 {
    (stream >> (width * index) & ((1 << width) - 1)) as u8
}
