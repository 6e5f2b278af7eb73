//! From packed weights to what the processor multiplies, and from their sums to terms.

use std::marker::PhantomData;

use fearless_simd::{prelude::*, u8x32, u32x8};
use mxcast_kernels::internal::product::{GROUP, LAP, LIFT, SUM_START};

use super::isa::{Factors, Isa, Sums};
use super::panel::{Panel, Row, ScaleReader};
use super::rounding::Arrangement;

/// A kind of weights, for which the loops are compiled.
pub trait Kind: Copy {
    /// The width of a code.
    const BITS: u32;
    /// The terms in a group.
    const TERMS: usize = 1;
    const IS_E4M3: bool = false;
    /// What a sum starts from, as an `f32`. A term is the rest of the sum times its lifted scale.
    const START: f32 = SUM_START;

    const ARRANGEMENT: Arrangement = Arrangement {
        bits: Self::BITS,
        terms: Self::TERMS,
        is_e4m3: Self::IS_E4M3,
        start: Self::START,
    };
    const LAP_BYTES: usize = LAP * Self::BITS as usize / 8;
    /// The sheets of x that half a group's codes meet.
    const SHEETS_IN_HALF: usize = Self::ARRANGEMENT.sheets() / 2;
}

macro_rules! kinds {
    ($($name:ident { $($constants:item)+ })+) => {$(
        #[derive(Clone, Copy)]
        pub struct $name;

        impl Kind for $name {
            $($constants)+
        }
    )+};
}

kinds! {
    Mxfp4 { const BITS: u32 = 4; }
    // Its scales come widened over 2^8, and the start is lifted in their place.
    Nvfp4 { const BITS: u32 = 4; const TERMS: usize = 2; const START: f32 = SUM_START * (1_u128 << (8 + LIFT)) as f32; }
    Mxfp6 { const BITS: u32 = 6; }
    Mxint8 { const BITS: u32 = 8; }
    E4m3 { const BITS: u32 = 8; const IS_E4M3: bool = true; const START: f32 = 0.0; }
}

/// A lifted scale times `-START`, and that scale; or for E4M3 only the scale times 2^32, in the second place.
pub type Scale<I> = [<I as Isa>::Floats; 2];

/// The arithmetic on one kind of weights, in one instruction set.
#[derive(Clone, Copy)]
pub struct Decoder<'a, I: Isa, K> {
    pub isa: I,
    scales: ScaleReader<'a>,
    /// A byte is 0x7f once an E4M3 code has been NaN.
    nan_marks: I::Bytes,
    kind: PhantomData<K>,
}

impl<'a, I: Isa, K: Kind> Decoder<'a, I, K> {
    #[inline(always)]
    pub fn new(isa: I, panel: &'a Panel<'_>) -> Self {
        Self {
            isa,
            scales: panel.scale_reader(),
            nan_marks: I::Bytes::splat(isa.simd(), 0),
            kind: PhantomData,
        }
    }

    /// Whether a code was NaN. It has counted as a number, and may have lain past the end of its row.
    #[inline(always)]
    pub fn has_seen_nan(self) -> bool {
        K::IS_E4M3 && self.nan_marks.as_slice().contains(&0x7f)
    }

    /// A quad for the group `2 * pair` and the next, in each of a vector's rows, from their laps of codes. A byte has
    /// a code of one half of the group, or one of each half of FP4's.
    #[inline(always)]
    pub fn codes(self, laps: [&[u8]; 2], pair: usize, half: usize) -> I::Words {
        if K::BITS > 4 {
            return self.isa.half_groups(K::BITS, laps, pair, half);
        }
        let (simd, bytes) = (self.isa.simd(), pair * GROUP..(pair + 1) * GROUP);
        self.isa.join_columns([
            u8x32::from_slice(simd, &laps[0][bytes.clone()]).bitcast(),
            u8x32::from_slice(simd, &laps[1][bytes]).bitcast(),
        ])
    }

    /// What one half's codes give each of its sheets. No byte leaves its lane.
    #[inline(always)]
    pub fn factors(&mut self, codes: I::Words, half: usize) -> [Factors<I>; 2] {
        let integers = match K::BITS {
            4 => self.isa.fp4_integers(codes >> (4 * half as u32)),
            6 => self.isa.fp6_integers(codes),
            _ if K::IS_E4M3 => {
                let (factors, marks) = self.isa.e4m3_factors(codes.to_bytes());
                self.nan_marks = self.nan_marks.max(marks);
                return factors;
            }
            _ => (codes.to_bytes() ^ I::offset(8) as u8).bitcast(),
        };
        [[integers; 2]; 2]
    }

    /// Adds the products with a sheet of x.
    #[inline(always)]
    pub fn dot(self, sums: Sums<I>, [first, second]: Factors<I>, x: I::Words) -> Sums<I> {
        match K::BITS {
            4 => self.isa.dot::<4>(sums, first, x),
            6 => self.isa.dot::<6>(sums, first, x),
            _ if !K::IS_E4M3 => self.isa.dot::<8>(sums, first, x),
            _ => {
                let products = first.bitcast::<I::Halves>() * x.bitcast::<I::Halves>();
                Sums {
                    wide: self.isa.pin(self.isa.dot_halves(sums.wide, products, second.bitcast())),
                    ..sums
                }
            }
        }
    }

    /// For each of a group's terms, the scales of a vector's rows in a lap.
    #[inline(always)]
    pub fn scales(self, [upper, lower]: [Row<'_>; 2], lap: usize) -> [Scale<I>; 2] {
        let upper = self.scales.lifted::<I, K>(self.isa, upper, lap);
        let lower =
            if I::COLUMNS == 2 { self.scales.lifted::<I, K>(self.isa, lower, lap) } else { upper };
        [self.scale([upper[0], lower[0]]), self.scale([upper[1], lower[1]])]
    }

    #[inline(always)]
    fn scale(self, lifted: [u32x8<I::Simd>; 2]) -> Scale<I> {
        let lifted = I::Floats::from_bits(self.isa.join_columns(lifted));
        [
            lifted * -K::START,
            if K::IS_E4M3 { lifted * (1.0 / (1 << (LIFT - 32)) as f32) } else { lifted },
        ]
    }

    /// Adds to some chains the terms of sums that have had their starts. Unless the scale `is_shared` by rows of x,
    /// a subtraction is cheaper than making its excess.
    #[inline(always)]
    pub fn add_terms(
        self,
        sums: I::Words,
        [excess, scale]: Scale<I>,
        is_shared: bool,
        amaxes: I::Words,
        chains: I::Floats,
    ) -> I::Floats {
        let terms = match K::IS_E4M3 {
            true => self.isa.to_floats(sums) * scale,
            false if is_shared => I::Floats::from_bits(sums).mul_add_precise(scale, excess),
            false => (I::Floats::from_bits(sums) - K::START) * scale,
        };
        terms.mul_add_precise(I::Floats::from_bits(amaxes), chains)
    }
}
