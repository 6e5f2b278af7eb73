//! The thread block's dynamic shared memory, by offsets from its start.

use core::arch::{asm, global_asm};

global_asm!(".extern .shared .align 16 .b8 dynamic[];");

fn address(offset: u32) -> u32 {
    let start: u32;
    // SAFETY: this only takes an address.
    unsafe { asm!("mov.u32 {}, dynamic;", out(reg32) start, options(pure, nomem, nostack)) };
    start + offset
}

macro_rules! load {
    ($name:ident, $type:literal, $registers:literal, $($word:ident)+) => {
        /// # Safety
        /// The offset must be aligned, and its bytes written.
        pub unsafe fn $name(offset: u32) -> [u32; [$(stringify!($word)),+].len()] {
            $(let $word;)+
            // SAFETY: by the caller's promise.
            unsafe {
                asm!(
                    concat!("ld.shared.", $type, " ", $registers, ", [{}];"),
                    $(out(reg32) $word,)+ in(reg32) address(offset), options(nostack),
                )
            };
            [$($word),+]
        }
    };
}

macro_rules! store {
    ($name:ident, $type:literal, $registers:literal, $($word:ident)+) => {
        /// # Safety
        /// The offset must be aligned, and within what the launch asked for.
        pub unsafe fn $name(offset: u32, [$($word),+]: [u32; [$(stringify!($word)),+].len()]) {
            // SAFETY: by the caller's promise.
            unsafe {
                asm!(
                    concat!("st.shared.", $type, " [{}], ", $registers, ";"),
                    in(reg32) address(offset), $(in(reg32) $word,)+ options(nostack),
                )
            };
        }
    };
}

load!(load8, "u8", "{}", a);
load!(load32, "b32", "{}", a);
load!(load64, "v2.b32", "{{{}, {}}}", a b);
load!(load128, "v4.b32", "{{{}, {}, {}, {}}}", a b c d);
store!(store32, "b32", "{}", a);
store!(store64, "v2.b32", "{{{}, {}}}", a b);
store!(store128, "v4.b32", "{{{}, {}, {}, {}}}", a b c d);

/// Loads four matrices of 8 rows of 16 bytes. Lane `8m + r` gives the offset of row `r` of matrix `m`, and
/// lane `4g + t` gets word `t` of row `g` of each.
///
/// # Safety
/// All 32 lanes of the warp must make the same call, on Ampere or later. Each offset must be aligned to
/// 16 bytes, and those bytes written.
pub unsafe fn load_matrices(offset: u32) -> [u32; 4] {
    let (a, b, c, d);
    // SAFETY: by the caller's promise.
    unsafe {
        asm!(
            "#from:80 ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{{}, {}, {}, {}}}, [{}];",
            out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg32) address(offset),
            options(nostack),
        )
    };
    [a, b, c, d]
}
