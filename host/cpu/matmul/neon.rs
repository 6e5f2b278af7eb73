//! The product's instructions in NEON with its dot product, which takes both sides as signed.

use std::arch::aarch64::*;

use bytemuck::cast;
use fearless_simd::{Neon, i8x32, i16x16, i32x8, prelude::*};

use super::isa::Multiplier;

/// Proof that the CPU has `sdot`, as most have since Armv8.2.
#[derive(Clone, Copy)]
pub struct DotProduct(Neon);

impl DotProduct {
    pub fn detect(neon: Neon) -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("dotprod").then_some(Self(neon))
    }
}

impl Multiplier for DotProduct {
    type Simd = Neon;

    #[inline(always)]
    fn simd(self) -> Neon {
        self.0
    }

    #[inline(always)]
    fn dot_bytes(self, sums: i32x8<Neon>, a: i8x32<Neon>, b: i8x32<Neon>) -> i32x8<Neon> {
        let (mut sums, [a, b]): ([int32x4_t; 2], [[int8x16_t; 2]; 2]) =
            (cast(*sums), [cast(*a), cast(*b)]);
        for quad in 0..2 {
            // Stable Rust has no intrinsic for this.
            // SAFETY: `self` proves that the CPU has the instruction, and it touches no memory.
            unsafe {
                std::arch::asm!(
                    ".arch_extension dotprod",
                    "sdot {:v}.4s, {:v}.16b, {:v}.16b",
                    inout(vreg) sums[quad], in(vreg) a[quad], in(vreg) b[quad],
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
        }
        i32x8::load_array(self.0, cast(sums))
    }

    #[inline(always)]
    fn dot_halves(self, sums: i32x8<Neon>, a: i16x16<Neon>, b: i16x16<Neon>) -> i32x8<Neon> {
        let [a, b]: [[int16x8_t; 2]; 2] = [cast(*a), cast(*b)];
        // SAFETY: `self` proves that the CPU has these instructions, and they touch no memory.
        let pairs = [0, 1].map(|quad| unsafe {
            vpaddq_s32(
                vmull_s16(vget_low_s16(a[quad]), vget_low_s16(b[quad])),
                vmull_high_s16(a[quad], b[quad]),
            )
        });
        sums + i32x8::load_array(self.0, cast(pairs))
    }
}
