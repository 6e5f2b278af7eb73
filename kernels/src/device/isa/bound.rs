//! The constants that the loader binds.

use crate::abi::for_device::{Word, with_placeholders};
use crate::abi::{Constants, FloatType, Generation};

macro_rules! read_each {
    ($($name:ident = $($field:ident).+;)+) => {
        /// Each is a placeholder in inline assembly, which LLVM cannot see through. One that a kernel
        /// does not use leaves no trace.
        pub fn constants() -> Constants {
            let mut constants = Constants::new(Generation::Turing, FloatType::F32);
            $(
                let word: u32;
                // SAFETY: the instruction only sets its register.
                unsafe {
                    core::arch::asm!(
                        concat!("mov.b32 {}, #", stringify!($name), ";"),
                        out(reg32) word, options(pure, nomem, nostack),
                    )
                };
                constants.$($field).+ = Word::from_word(word);
            )+
            constants
        }
    };
}
with_placeholders!(read_each);
