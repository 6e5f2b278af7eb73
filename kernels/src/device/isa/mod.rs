//! One wrapper for each PTX instruction that Rust would not emit, or not reliably.
//!
//! The kernels are compiled once, for sm_75. An instruction that came later starts with `#from:NN`,
//! and the loader leaves out its line for a `Generation` below that number, as it does one that starts
//! with `#below:NN` for the others. So a caller must check the generation: on an older one the
//! wrapper's result is junk.

/// Defines a function that is one instruction on registers. It may have a line for each of several
/// generations.
macro_rules! instruction {
    ($(
        $(#[$meta:meta])*
        fn $name:ident($($arg:ident: $ty:ty = $class:ident),*) -> $out:ty = $out_class:ident, $($text:expr),+;
    )+) => {$(
        $(#[$meta])*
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

pub mod arithmetic;
pub mod bound;
pub mod convert;
pub mod matrix;
pub mod memory;
pub mod packed;
pub mod shared;
pub mod thread;
