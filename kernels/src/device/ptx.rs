//! One wrapper for each PTX instruction that Rust would not emit, or not reliably.

use core::arch::{asm, global_asm, nvptx};

/// Defines a function that is one instruction on registers.
macro_rules! instruction {
    ($(#[$meta:meta])* fn $name:ident($($arg:ident: $ty:ty = $class:ident),*) -> $out:ty = $out_class:ident, $text:literal) => {
        $(#[$meta])*
        #[inline(always)]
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

/// This thread's index in the grid.
#[inline(always)]
pub fn thread_index() -> u64 {
    // SAFETY: these only read special registers.
    let (block, threads, thread) =
        unsafe { (nvptx::_block_idx_x(), nvptx::_block_dim_x(), nvptx::_thread_idx_x()) };
    block as u64 * threads as u64 + thread as u64
}

/// Defines an exchange between lanes. A quad is an aligned set of four.
macro_rules! shuffle {
    ($(#[$meta:meta])* $name:ident, $mode:literal, $bounds:literal) => {
        $(#[$meta])*
        ///
        /// # Safety
        /// All 32 lanes of the warp must make the same call.
        #[inline(always)]
        pub unsafe fn $name<const LANE: u32>(value: u32) -> u32 {
            let result;
            // SAFETY: every lane that the mask names takes part, by the caller's promise.
            unsafe {
                asm!(
                    concat!("shfl.sync.", $mode, ".b32 {}, {}, {}, ", $bounds, ", 0xffffffff;"),
                    out(reg32) result, in(reg32) value, const LANE, options(nostack),
                )
            };
            result
        }
    };
}

shuffle! {
    /// The value of the lane whose number is this one's xor `LANE`.
    lane_xor, "bfly", "0x1f"
}
shuffle! {
    /// The value of the quad's lane number `LANE`.
    quad_broadcast, "idx", "0x1c1f"
}
shuffle! {
    /// The value of the lane `LANE` above, or this one's own past the end of the quad.
    quad_down, "down", "0x1c1f"
}

/// Defines a load and a store of one size in global memory. Each is predicated, which costs less
/// than a branch around it and lets the accesses of one thread share an address register.
macro_rules! access {
    ($load:ident, $store:ident, $type:literal, $registers:literal, $($word:ident)+) => {
        /// Gives junk unless `enabled`.
        ///
        /// # Safety
        /// If `enabled`, the address must be readable and aligned, and the kernel must not write it.
        #[inline(always)]
        pub unsafe fn $load(address: u64, enabled: bool) -> [u32; [$(stringify!($word)),+].len()] {
            $(let $word;)+
            // SAFETY: by the caller's promise.
            unsafe {
                asm!(
                    "{{ .reg .pred p; setp.ne.b32 p, {}, 0;",
                    concat!("@p ld.global.nc.", $type, " ", $registers, ", [{}]; }}"),
                    in(reg32) u32::from(enabled), $(out(reg32) $word,)+ in(reg64) address,
                    options(readonly, nostack),
                )
            };
            [$($word),+]
        }

        /// # Safety
        /// If `enabled`, the address must be writable and aligned.
        #[inline(always)]
        pub unsafe fn $store(address: u64, [$($word),+]: [u32; [$(stringify!($word)),+].len()], enabled: bool) {
            // SAFETY: by the caller's promise.
            unsafe {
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

/// The number of threads in the grid.
#[inline(always)]
pub fn grid_threads() -> u64 {
    // SAFETY: these only read special registers.
    unsafe { nvptx::_grid_dim_x() as u64 * nvptx::_block_dim_x() as u64 }
}

/// [`load32`] for an address that the kernel may write.
///
/// # Safety
/// The address must be readable and aligned.
#[inline(always)]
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
#[inline(always)]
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

#[cfg(mxcast_ptx = "columns")]
global_asm!(".extern .shared .align 16 .b8 tile[];");

#[inline(always)]
fn shared_address(offset: u32) -> u32 {
    let start: u32;
    // SAFETY: this only takes an address.
    unsafe { asm!("mov.u32 {}, tile;", out(reg32) start, options(pure, nomem, nostack)) };
    start + offset
}

/// # Safety
/// The offset must be within the dynamic shared memory, and aligned.
#[inline(always)]
pub unsafe fn load_shared(offset: u32) -> u32 {
    let word;
    // SAFETY: by the caller's promise.
    unsafe {
        asm!("ld.shared.b32 {}, [{}];", out(reg32) word, in(reg32) shared_address(offset), options(nostack))
    };
    word
}

/// # Safety
/// The offset must be within the dynamic shared memory, and aligned to 16 bytes.
#[inline(always)]
pub unsafe fn store_shared(offset: u32, [a, b, c, d]: [u32; 4]) {
    // SAFETY: by the caller's promise.
    unsafe {
        asm!(
            "st.shared.v4.b32 [{}], {{{}, {}, {}, {}}};",
            in(reg32) shared_address(offset), in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d, options(nostack),
        )
    };
}

/// # Safety
/// Every thread of the block must make the same call.
#[inline(always)]
pub unsafe fn barrier() {
    // SAFETY: by the caller's promise. This form does not need the warp to have converged.
    unsafe { asm!("barrier.sync 0;", options(nostack)) };
}
