//! Sums of products: of signed bytes in a lane, and of those or f16 across a warp on tensor cores.
//!
//! `mma` multiplies 16 rows of weights by 8 rows of x. Lane `4g + t` holds these, where a word is the
//! four bytes that start at the given element:
//!
//! ```text
//! register   0               1                2                 3
//! weights    row g, 4t       row g+8, 4t      row g, 16+4t      row g+8, 16+4t
//! x          row g, 4t       row g, 16+4t
//! sums       row g by 2t     row g by 2t+1    row g+8 by 2t     row g+8 by 2t+1
//! ```
//!
//! The form for 16 elements takes the first half of the registers of the weights and of x. That for f16 has
//! them all, but two elements to a word: those from 2t, and from 8+2t.

use core::arch::asm;

instruction! {
    /// Adds the four products of signed bytes to `sum`.
    fn dp4a(a: u32 = reg32, b: u32 = reg32, sum: u32 = reg32) -> u32 = reg32,
    "dp4a.s32.s32 {}, {}, {}, {};";
}

/// The sums over 32 elements, each from `start`.
///
/// # Safety
/// All 32 lanes of the warp must make the same call, on Ampere or later.
pub unsafe fn mma_32(weights: [u32; 4], x: [u32; 2], start: u32) -> [u32; 4] {
    let (a, b, c, d);
    // SAFETY: by the caller's promise.
    unsafe {
        asm!(
            "#from:80 mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {{{}, {}, {}, {}}}, {{{}, {}, {}, {}}}, {{{}, {}}}, {{{s}, {s}, {s}, {s}}};",
            out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d,
            in(reg32) weights[0], in(reg32) weights[1], in(reg32) weights[2], in(reg32) weights[3],
            in(reg32) x[0], in(reg32) x[1], s = in(reg32) start, options(nostack),
        )
    };
    [a, b, c, d]
}

/// The sums over 16 elements, each from `start`.
///
/// # Safety
/// As for [`mma_32`].
pub unsafe fn mma_16(weights: [u32; 2], x: u32, start: u32) -> [u32; 4] {
    let (a, b, c, d);
    // SAFETY: by the caller's promise.
    unsafe {
        asm!(
            "#from:80 mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {{{}, {}, {}, {}}}, {{{}, {}}}, {{{}}}, {{{s}, {s}, {s}, {s}}};",
            out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d,
            in(reg32) weights[0], in(reg32) weights[1], in(reg32) x, s = in(reg32) start,
            options(nostack),
        )
    };
    [a, b, c, d]
}

/// Adds the sums over 16 elements of f16. The PTX ISA leaves their rounding open, so a caller must give
/// only terms whose partial sums all fit in an `f32`, and `Gpu::new` tries that.
///
/// # Safety
/// As for [`mma_32`].
pub unsafe fn mma_f16(weights: [u32; 4], x: [u32; 2], sums: [f32; 4]) -> [f32; 4] {
    let (a, b, c, d);
    // SAFETY: by the caller's promise.
    unsafe {
        asm!(
            "#from:80 mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {{{}, {}, {}, {}}}, {{{}, {}, {}, {}}}, {{{}, {}}}, {{{}, {}, {}, {}}};",
            out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d,
            in(reg32) weights[0], in(reg32) weights[1], in(reg32) weights[2], in(reg32) weights[3],
            in(reg32) x[0], in(reg32) x[1],
            in(reg32) sums[0], in(reg32) sums[1], in(reg32) sums[2], in(reg32) sums[3], options(nostack),
        )
    };
    [a, b, c, d]
}
