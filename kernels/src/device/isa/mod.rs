//! One wrapper for each PTX instruction that Rust would not emit, or not reliably.
//!
//! The kernels are compiled once, for sm_75. The line of an instruction that came later is left out for
//! an older `Generation`: see [`generation`]. So a caller must check the generation, since on an older one
//! the wrapper's result is junk.

/// Defines a function that is one instruction on registers. It may have a line for each of several
/// generations.
macro_rules! instruction {
    ($(
        $(#[$meta:meta])*
        fn $name:ident($($arg:ident: $ty:ty = $class:ident),*) -> $out:ty = $out_class:ident, $($text:expr),+;
    )+) => {$(
        $(#[$meta])*
        #[inline(always)]
        pub fn $name($($arg: $ty),*) -> $out {
            let result;
            // SAFETY: the instruction touches only the registers named here.
            unsafe {
                core::arch::asm!($($text,)+ out($out_class) result, $(in($class) $arg,)* options(pure, nomem, nostack))
            };
            result
        }
    )+};
}

#[macro_use]
pub mod generation;

pub mod arithmetic;
#[cfg(mxcast_ptx)]
pub mod bound;
pub mod convert;
#[cfg(mxcast_ptx)]
pub mod matrix;
#[cfg(mxcast_ptx)]
pub mod memory;
pub mod packed;
#[cfg(mxcast_ptx)]
pub mod shared;
pub mod shuffle;
#[cfg(mxcast_ptx)]
pub mod thread;
