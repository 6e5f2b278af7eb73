//! The product's instructions in NEON with its dot product, which takes both sides as signed.

use std::arch::aarch64::*;

use bytemuck::{cast, pod_read_unaligned};
use fearless_simd::{Neon, f32x8, prelude::*, u32x8};

use super::isa::{Column, Isa, Portable, table};

/// Proof that the CPU has `sdot`, as most have since Armv8.2.
#[derive(Clone, Copy)]
pub struct DotProduct(Neon);

impl DotProduct {
    pub fn detect(neon: Neon) -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("dotprod").then_some(Self(neon))
    }
}

/// A vector of eight lanes is two registers: groups 0 to 3, and 4 to 7.
impl Isa for DotProduct {
    type Simd = Neon;
    type Floats = f32x8<Neon>;

    #[inline(always)]
    fn simd(self) -> Neon {
        self.0
    }

    fn offset(_: u32) -> i32 {
        0
    }

    #[inline(always)]
    fn columns(self, [row, _]: [&[u8]; 2], pitch: usize, at: usize) -> [u32x8<Neon>; 4] {
        let [low, high] = [0, 4].map(|first| {
            let [a, b, c, d]: [uint32x4_t; 4] = [0, 1, 2, 3]
                .map(|group| pod_read_unaligned(&row[(first + group) * pitch + at..][..16]));
            // SAFETY: `self` proves that the CPU has these instructions, and they touch no memory.
            unsafe {
                let (ac, bd) = (vzipq_u32(a, c), vzipq_u32(b, d));
                let (first, last) = (vzipq_u32(ac.0, bd.0), vzipq_u32(ac.1, bd.1));
                [first.0, first.1, last.0, last.1]
            }
        });
        [0, 1, 2, 3].map(|word| u32x8::load_array(self.0, cast([low[word], high[word]])))
    }

    #[inline(always)]
    fn scale_bytes(self, rows: [&[u8]; 2], per_group: usize) -> u32x8<Neon> {
        Portable(self.0).scale_bytes(rows, per_group)
    }

    #[inline(always)]
    fn integers<const BITS: u32>(self, codes: u32x8<Neon>) -> u32x8<Neon> {
        if BITS == 8 {
            return codes;
        }
        let [a, b, c, d] = cast(const { table::<64>(BITS, 0) });
        let codes: [uint8x16_t; 2] = cast(*(codes & (((1 << BITS) - 1) * 0x0101_0101)));
        // SAFETY: `self` proves that the CPU has these instructions, and they touch no memory.
        let integers = codes.map(|codes| unsafe {
            if BITS == 4 {
                vqtbl1q_u8(a, codes)
            } else {
                vqtbl4q_u8(uint8x16x4_t(a, b, c, d), codes)
            }
        });
        u32x8::load_array(self.0, cast(integers))
    }

    #[inline(always)]
    fn repeat(self, column: &Column) -> u32x8<Neon> {
        u32x8::load_array_ref(self.0, column)
    }

    #[inline(always)]
    fn dot<const BITS: u32>(
        self,
        sums: u32x8<Neon>,
        weights: &[u32x8<Neon>],
        x: &[Column],
    ) -> u32x8<Neon> {
        let mut sums: [int32x4_t; 2] = cast(*sums);
        for (weights, &x) in weights.iter().zip(x) {
            let [weights, x]: [[int8x16_t; 2]; 2] = [cast(**weights), cast(x)];
            for half in 0..2 {
                // Stable Rust has no intrinsic for this.
                // SAFETY: `self` proves that the CPU has the instruction, and it touches no memory.
                unsafe {
                    std::arch::asm!(
                        ".arch_extension dotprod",
                        "sdot {:v}.4s, {:v}.16b, {:v}.16b",
                        inout(vreg) sums[half], in(vreg) weights[half], in(vreg) x[half],
                        options(pure, nomem, nostack, preserves_flags),
                    );
                }
            }
        }
        u32x8::load_array(self.0, cast(sums))
    }
}
