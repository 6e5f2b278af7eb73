//! From a lap of packed weights to vectors of integers and scales, with a group in each lane.

use fearless_simd::prelude::*;
use mxcast_kernels::Format;
use mxcast_kernels::internal::product::{
    E4M3_LIFT_BITS, GROUP, LEAST_INFINITE_SCALE, LIFT, SUM_START,
};

use super::isa::{Isa, Words};
use super::rounding::Lap;
use crate::cpu::bits::MANTISSA_BITS;

/// A lap of a vector's rows of weights, whose codes have `BITS`, with `BLOCKS` in a group.
#[derive(Clone, Copy)]
pub struct Decoded<I: Isa, const BITS: u32, const BLOCKS: usize> {
    integers: [Words<I>; GROUP / 4],
    /// Each block's lifted scale, and that times `-SUM_START`.
    scales: [[I::Floats; 2]; BLOCKS],
}

impl<I: Isa, const BITS: u32, const BLOCKS: usize> Decoded<I, BITS, BLOCKS> {
    /// `kept` has ones over the scale bytes that belong to the row. The others could be NaN; the codes
    /// beside them do no harm, since x is zero there.
    #[inline(always)]
    pub fn new(isa: I, codes: [&[u8]; 2], scales: [&[u8]; 2], kept: Words<I>) -> Self {
        let pitch = GROUP * BITS as usize / 8;
        let [a, b, c, d] = isa.columns(codes, pitch, 0);
        let mut integers = match BITS {
            4 => [a, a >> 4, b, b >> 4, c, c >> 4, d, d >> 4],
            6 => {
                let [_, _, e, f] = isa.columns(codes, pitch, 8);
                let ([s, t, u, v], [w, x, y, z]) =
                    (unpack_fp6::<I>(a, b, c), unpack_fp6::<I>(d, e, f));
                [s, t, u, v, w, x, y, z]
            }
            _ => {
                let [e, f, g, h] = isa.columns(codes, pitch, 16);
                [a, b, c, d, e, f, g, h]
            }
        };
        for codes in &mut integers {
            *codes = isa.integers::<BITS>(*codes);
        }

        let bytes = isa.scale_bytes(scales, BLOCKS) & kept;
        let mut scales = [[I::Floats::from_bits(bytes); 2]; BLOCKS];
        for (block, scales) in scales.iter_mut().enumerate() {
            let lifted = match BLOCKS {
                1 => {
                    I::Floats::from_bits((bytes.min(LEAST_INFINITE_SCALE) + LIFT) << MANTISSA_BITS)
                }
                _ => lift_e4m3::<I>(isa, bytes >> (8 * block as u32)),
            };
            *scales = [lifted, lifted * -SUM_START];
        }
        Self { integers, scales }
    }

    /// Adds the lap's terms to the chains of one row of x.
    #[inline(always)]
    pub fn add_terms(&self, isa: I, x: &Lap, mut chains: I::Floats) -> I::Floats {
        let (amaxes, words) = (I::Floats::from_bits(isa.repeat(&x.amaxes)), GROUP / 4 / BLOCKS);
        for (block, &[lifted, excess]) in self.scales.iter().enumerate() {
            let (start, own) = (isa.repeat(&x.starts[block]), block * words..(block + 1) * words);
            let sums = isa.dot::<BITS>(start, &self.integers[own.clone()], &x.integers[own]);
            let terms = I::Floats::from_bits(sums).mul_add_precise(lifted, excess);
            chains = terms.mul_add_precise(amaxes, chains);
        }
        chains
    }
}

/// Sixteen codes from three words, each in the low six bits of a byte.
#[inline(always)]
fn unpack_fp6<I: Isa>(a: Words<I>, b: Words<I>, c: Words<I>) -> [Words<I>; 4] {
    let mut fours = [a, (a >> 24) | (b << 8), (b >> 16) | (c << 16), c >> 8];
    for four in &mut fours {
        // Two codes to each half, and then one to each byte.
        let twos = (*four & 0x0000_ffff) | ((*four << 4) & 0xffff_0000);
        *four = (twos & 0x00ff_00ff) | ((twos << 2) & 0xff00_ff00);
    }
    fours
}

/// The lifted value of the E4M3 code in each low byte. NaN gives Inf, which serves as well.
#[inline(always)]
fn lift_e4m3<I: Isa>(isa: I, codes: Words<I>) -> I::Floats {
    const FIELDS_SHIFT: u32 = MANTISSA_BITS - Format::E4m3fn.spec().mantissa_bits;
    let fields = (codes & 0x7f) << FIELDS_SHIFT;
    let as_if_normal = I::Floats::from_bits(fields + E4M3_LIFT_BITS);
    // As in `with_subnormals`.
    let min_normal = f32::from_bits(E4M3_LIFT_BITS + (1 << MANTISSA_BITS));
    let magnitude = as_if_normal.min(as_if_normal.mul_add(2.0, -min_normal));
    let is_nan = as_if_normal.simd_eq(f32::from_bits(E4M3_LIFT_BITS + (0x7f << FIELDS_SHIFT)));
    let magnitude = is_nan.select(I::Floats::splat(isa.simd(), f32::INFINITY), magnitude);
    I::Floats::from_bits(magnitude.to_bits() | ((codes & 0x80) << 24))
}
