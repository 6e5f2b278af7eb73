//! What an NVFP4 search needs of each scale code. It depends only on the global scale, so a thread block
//! works it out once, with a thread for each code, and keeps it in shared memory.

use crate::Format;
use crate::abi::{BLOCK_THREADS, Constants, VECTOR_BYTES};
use crate::device::isa::{shared, thread};
use crate::device::lane::operand::Operand;
use crate::f32_bits::EXPONENT;
use crate::scaler::ScaleArithmetic;

/// The table starts this far below code 0, since a search looks below its default.
const BELOW: u32 = 8;

/// All is NaN for a code that is zero, NaN or out of range, and so is any error that is made from it.
#[derive(Clone, Copy)]
pub struct Candidate {
    /// The code's value.
    pub value: f32,
    /// One over that.
    pub inverse: f32,
    pub operand: Operand,
}

/// The table, once it is filled.
#[derive(Clone, Copy)]
pub struct Candidates {
    divides: bool,
    /// The global scale's power of two.
    binade: f32,
}

impl Candidates {
    /// Where the scheme divides, all operands have the global scale's power of two as their factor, so
    /// that a value is multiplied by that once for all candidates. A divisor is then between half of its
    /// code's value and all of it. A dividend can reach the largest `f32` only under a default of 448,
    /// so no quotient overflows; one that underflows is too small to change a code or an error.
    ///
    /// # Safety
    /// Every thread must call this, once, in a thread block of [`BLOCK_THREADS`] with `SEARCH_BYTES` of
    /// shared memory.
    pub unsafe fn fill(constants: &Constants, global: f32) -> Self {
        const { assert!(BLOCK_THREADS > BELOW + 0x7f + 7) };
        let (scaler, e4m3) = (constants.scaler(0), Format::E4m3fn.spec());
        let (code, nan) = (thread::thread_in_block().wrapping_sub(BELOW), e4m3.nan_code() as u32);
        let code = if (1..nan).contains(&code) { code } else { nan };
        let (value, operand) =
            (constants.e4m3_value(code), scaler.operand_on(constants, code, global));
        let binade = f32::from_bits(global.to_bits() & EXPONENT);
        let [first, second] = match scaler.divides() {
            // Inf's reciprocal is zero, and so are its quotients if the divisor beside it is finite.
            true => [(operand * binade).min(f32::MAX), 1.0 / (operand * binade)],
            false => [operand, 0.0],
        };
        let words = [value, 1.0 / value, first, second].map(f32::to_bits);
        // SAFETY: by the caller's promise, each thread has a vector of its own.
        unsafe {
            shared::store128(thread::thread_in_block() * VECTOR_BYTES as u32, words);
            thread::barrier();
        }
        Self { divides: scaler.divides(), binade }
    }

    /// # Safety
    /// `code` must be one that a search tries around an E4M3 code with no sign.
    pub unsafe fn get(self, code: u32) -> Candidate {
        // SAFETY: by the caller's promise it is in the table, which was filled before `self` was made.
        let words = unsafe { shared::load128(code.wrapping_add(BELOW) * VECTOR_BYTES as u32) };
        let [value, inverse, first, second] = words.map(f32::from_bits);
        let operand = match self.divides {
            true => Operand { factor: self.binade, divisor: first, reciprocal: second },
            false => Operand { factor: first, ..Operand::default() },
        };
        Candidate { value, inverse, operand }
    }
}
