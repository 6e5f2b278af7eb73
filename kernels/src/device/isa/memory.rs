//! Global memory.

use core::arch::asm;
use core::intrinsics::is_val_statically_known;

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

macro_rules! load_written {
    ($load:ident, $type:literal, $registers:literal, $($word:ident)+) => {
        /// A load for an address that the kernel may write. It gives zeros unless `enabled`.
        ///
        /// # Safety
        /// If `enabled`, the address must be readable and aligned.
        pub unsafe fn $load(address: u64, enabled: bool) -> [u32; [$(stringify!($word)),+].len()] {
            $(let mut $word = 0;)+
            // SAFETY: by the caller's promise.
            unsafe {
                asm!(
                    "{{ .reg .pred p; setp.ne.b32 p, {}, 0;",
                    concat!("@p ld.global.", $type, " ", $registers, ", [{}]; }}"),
                    in(reg32) u32::from(enabled), $(inout(reg32) $word,)+ in(reg64) address,
                    options(readonly, nostack),
                )
            };
            [$($word),+]
        }
    };
}

load_written!(load_written16, "u16", "{}", a);
load_written!(load_written32, "b32", "{}", a);
load_written!(load_written128, "v4.b32", "{{{}, {}, {}, {}}}", a b c d);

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

macro_rules! ordered_atomic {
    ($name:ident, $operation:literal) => {
        /// Gives the word as it was. It comes after this thread's earlier accesses, and after those of
        /// each thread whose update of the word it sees.
        ///
        /// # Safety
        /// The address must be writable and aligned.
        pub unsafe fn $name(address: u64, value: u32) -> u32 {
            let before;
            // SAFETY: by the caller's promise.
            unsafe {
                asm!(
                    concat!("atom.acq_rel.gpu.global.", $operation, ".u32 {}, [{}], {};"),
                    out(reg32) before, in(reg64) address, in(reg32) value, options(nostack),
                )
            };
            before
        }
    };
}

ordered_atomic!(fetch_add, "add");
ordered_atomic!(fetch_max, "max");

/// Asks for an address's line to be brought into the L2 cache, and does not wait for it.
///
/// # Safety
/// If `enabled`, the address must be readable.
pub unsafe fn prefetch(address: u64, enabled: bool) {
    // SAFETY: by the caller's promise.
    unsafe {
        asm!(
            "{{ .reg .pred p; setp.ne.b32 p, {}, 0;",
            "@p prefetch.global.L2 [{}]; }}",
            in(reg32) u32::from(enabled), in(reg64) address, options(nostack),
        )
    };
}
