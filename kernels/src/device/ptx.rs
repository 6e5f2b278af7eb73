//! One wrapper for each PTX instruction that Rust would not emit, or not reliably.

use core::arch::{asm, global_asm, nvptx};
use core::intrinsics::is_val_statically_known;

use super::WARP;

/// Defines a function that is one instruction on registers.
macro_rules! instruction {
    ($(#[$meta:meta])* fn $name:ident($($arg:ident: $ty:ty = $class:ident),*) -> $out:ty = $out_class:ident, $text:literal) => {
        $(#[$meta])*
        pub fn $name($($arg: $ty),*) -> $out {
            let result;
            // SAFETY: the instruction touches only the registers named here.
            unsafe {
                core::arch::asm!($text, out($out_class) result, $(in($class) $arg,)* options(pure, nomem, nostack))
            };
            result
        }
    };
}
pub(super) use instruction;

instruction! {
    /// Picks four of the bytes of `low` (0-3) and `high` (4-7), by one nibble of `selector` each.
    /// Adding 8 to a nibble fills the byte with the picked byte's sign.
    fn permute(low: u32 = reg32, high: u32 = reg32, selector: u32 = reg32) -> u32 = reg32,
    "prmt.b32 {}, {}, {}, {};"
}
instruction! {
    /// Takes the bits of `ones` where `mask` is set, and those of `zeros` elsewhere.
    fn select_bits(mask: u32 = reg32, ones: u32 = reg32, zeros: u32 = reg32) -> u32 = reg32,
    "lop3.b32 {}, {}, {}, {}, 0xca;"
}
instruction! {
    fn f16_to_f32(bits: u16 = reg16) -> f32 = reg32, "cvt.f32.f16 {}, {};"
}
instruction! {
    fn f32_to_f16(value: f32 = reg32) -> u16 = reg16, "cvt.rn.f16.f32 {}, {};"
}
instruction! {
    fn fma(a: f32 = reg32, b: f32 = reg32, c: f32 = reg32) -> f32 = reg32,
    "fma.rn.f32 {}, {}, {}, {};"
}

instruction! {
    fn mul_toward_zero(a: f32 = reg32, b: f32 = reg32) -> f32 = reg32, "mul.rz.f32 {}, {}, {};"
}

instruction! {
    /// Given its own square root, LLVM drops a later choice of the NaN for a negative input.
    fn sqrt_f32(value: f32 = reg32) -> f32 = reg32, "sqrt.rn.f32 {}, {};"
}
instruction! {
    fn sqrt_f64(value: f64 = reg64) -> f64 = reg64, "sqrt.rn.f64 {}, {};"
}

/// The number of this thread's block.
pub fn block_index() -> u32 {
    // SAFETY: this only reads a special register.
    unsafe { nvptx::_block_idx_x() as u32 }
}

/// The number of threads in a block.
pub fn block_threads() -> u32 {
    // SAFETY: this only reads a special register.
    unsafe { nvptx::_block_dim_x() as u32 }
}

/// This thread's index in its block.
pub fn thread_in_block() -> u32 {
    // SAFETY: this only reads a special register.
    unsafe { nvptx::_thread_idx_x() as u32 }
}

/// This thread's index in its warp.
pub fn lane() -> u32 {
    thread_in_block() % WARP
}

/// This thread's index in the grid.
pub fn thread_index() -> u64 {
    u64::from(block_index()) * u64::from(block_threads()) + u64::from(thread_in_block())
}

/// Defines an exchange among aligned sets of `width` lanes, a power of two.
macro_rules! shuffle {
    ($(#[$meta:meta])* $name:ident, $mode:literal) => {
        $(#[$meta])*
        ///
        /// # Safety
        /// All 32 lanes of the warp must make the same call.
        pub unsafe fn $name(value: u32, lane: u32, width: u32) -> u32 {
            let result;
            // SAFETY: every lane that the mask names takes part, by the caller's promise.
            unsafe {
                asm!(
                    concat!("shfl.sync.", $mode, ".b32 {}, {}, {}, {}, 0xffffffff;"),
                    out(reg32) result, in(reg32) value, in(reg32) lane, in(reg32) (WARP - width) << 8 | 0x1f,
                    options(nostack),
                )
            };
            result
        }
    };
}

shuffle! {
    /// The value of the lane whose number is this one's xor `lane`.
    lane_xor, "bfly"
}
shuffle! {
    /// The value of the set's lane number `lane`.
    from_lane, "idx"
}
shuffle! {
    /// The value of the lane that is `lane` above, or this one's own past the end of the set.
    lane_above, "down"
}

/// Defines a load and a store of one size in global memory. One that may be disabled is predicated,
/// which costs less than a branch around it and lets a thread's accesses share an address register.
macro_rules! access {
    ($load:ident, $store:ident, $type:literal, $registers:literal, $($word:ident)+) => {
        /// Gives zeros unless `enabled`.
        ///
        /// # Safety
        /// If `enabled`, the address must be readable and aligned, and the kernel must not write it.
        pub unsafe fn $load(address: u64, enabled: bool) -> [u32; [$(stringify!($word)),+].len()] {
            $(let mut $word = 0;)+
            // SAFETY: by the caller's promise.
            unsafe {
                if is_val_statically_known(enabled) && enabled {
                    asm!(
                        concat!("ld.global.nc.", $type, " ", $registers, ", [{}];"),
                        $(out(reg32) $word,)+ in(reg64) address, options(readonly, nostack),
                    );
                    return [$($word),+];
                }
                asm!(
                    "{{ .reg .pred p; setp.ne.b32 p, {}, 0;",
                    concat!("@p ld.global.nc.", $type, " ", $registers, ", [{}]; }}"),
                    in(reg32) u32::from(enabled), $(inout(reg32) $word,)+ in(reg64) address,
                    options(readonly, nostack),
                )
            };
            [$($word),+]
        }

        /// # Safety
        /// If `enabled`, the address must be writable and aligned.
        pub unsafe fn $store(address: u64, [$($word),+]: [u32; [$(stringify!($word)),+].len()], enabled: bool) {
            // SAFETY: by the caller's promise.
            unsafe {
                if is_val_statically_known(enabled) && enabled {
                    return asm!(
                        concat!("st.global.", $type, " [{}], ", $registers, ";"),
                        in(reg64) address, $(in(reg32) $word,)+ options(nostack),
                    );
                }
                asm!(
                    "{{ .reg .pred p; setp.ne.b32 p, {}, 0;",
                    concat!("@p st.global.", $type, " [{}], ", $registers, "; }}"),
                    in(reg32) u32::from(enabled), in(reg64) address, $(in(reg32) $word,)+
                    options(nostack),
                )
            };
        }
    };
}

access!(load8, store8, "u8", "{}", a);
access!(load16, store16, "u16", "{}", a);
access!(load32, store32, "b32", "{}", a);
access!(load64, store64, "v2.b32", "{{{}, {}}}", a b);
access!(load128, store128, "v4.b32", "{{{}, {}, {}, {}}}", a b c d);

/// [`load32`] for an address that the kernel may write.
///
/// # Safety
/// The address must be readable and aligned.
pub unsafe fn load_written(address: u64) -> u32 {
    let word;
    // SAFETY: by the caller's promise.
    unsafe {
        asm!("ld.global.b32 {}, [{}];", out(reg32) word, in(reg64) address, options(readonly, nostack))
    };
    word
}

/// # Safety
/// If `enabled`, the address must be writable and aligned.
pub unsafe fn atomic_max(address: u64, value: u32, enabled: bool) {
    // SAFETY: by the caller's promise.
    unsafe {
        asm!(
            "{{ .reg .pred p; setp.ne.b32 p, {}, 0;",
            "@p red.global.max.u32 [{}], {}; }}",
            in(reg32) u32::from(enabled), in(reg64) address, in(reg32) value, options(nostack),
        )
    };
}

global_asm!(".extern .shared .align 16 .b8 tile[];");

fn shared_address(offset: u32) -> u32 {
    let start: u32;
    // SAFETY: this only takes an address.
    unsafe { asm!("mov.u32 {}, tile;", out(reg32) start, options(pure, nomem, nostack)) };
    start + offset
}

/// Defines a load and a store of one size in the block's dynamic shared memory.
macro_rules! shared_access {
    ($load:ident, $store:ident, $type:literal, $registers:literal, $($word:ident)+) => {
        /// # Safety
        /// The offset must be aligned, and its bytes written.
        pub unsafe fn $load(offset: u32) -> [u32; [$(stringify!($word)),+].len()] {
            $(let $word;)+
            // SAFETY: by the caller's promise.
            unsafe {
                asm!(
                    concat!("ld.shared.", $type, " ", $registers, ", [{}];"),
                    $(out(reg32) $word,)+ in(reg32) shared_address(offset), options(nostack),
                )
            };
            [$($word),+]
        }

        /// # Safety
        /// The offset must be aligned, and within what the launch asked for.
        pub unsafe fn $store(offset: u32, [$($word),+]: [u32; [$(stringify!($word)),+].len()]) {
            // SAFETY: by the caller's promise.
            unsafe {
                asm!(
                    concat!("st.shared.", $type, " [{}], ", $registers, ";"),
                    in(reg32) shared_address(offset), $(in(reg32) $word,)+ options(nostack),
                )
            };
        }
    };
}

shared_access!(load_shared8, store_shared8, "u8", "{}", a);
shared_access!(load_shared32, store_shared32, "b32", "{}", a);
shared_access!(load_shared64, store_shared64, "v2.b32", "{{{}, {}}}", a b);
shared_access!(load_shared128, store_shared128, "v4.b32", "{{{}, {}, {}, {}}}", a b c d);

/// # Safety
/// Every thread of the block must make the same call.
pub unsafe fn barrier() {
    // SAFETY: by the caller's promise. This form does not need the warp to have converged.
    unsafe { asm!("barrier.sync 0;", options(nostack)) };
}
