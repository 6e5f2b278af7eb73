//! Handing decoded weights from the lanes that read them to the warps that multiply them.
//!
//! Shared memory has a record for each lap of a pass and each chain, with that group of 32 outputs:
//!
//! ```text
//! bytes   0..512                  512..1024               1024..1536            1536..1552
//!         first halves, 16 each   second halves, 16 each  scales, 8 or 16 each  unused
//! ```
//!
//! A warp reads neighbouring bytes of one record. The eight lanes that write at once each have a record
//! of their own, and the unused bytes put those in different banks.

use crate::abi::{Constants, STAGED_CHAIN_BYTES};
use crate::device::isa::{shared, thread};
use crate::device::lane::integers::Lifted;
use crate::device::unroll::unrolled;
use crate::product::CHAINS;

/// The rows of weights in one `mma`.
pub const MMA_OUTPUTS: u32 = 16;
const SECOND_HALVES: u32 = 512;
const SCALES: u32 = 1024;

/// The offset of a record.
#[derive(Clone, Copy)]
pub struct Record(u32);

impl Record {
    pub fn new(lap: usize, chain: u32) -> Self {
        Self((lap as u32 * CHAINS as u32 + chain) * STAGED_CHAIN_BYTES)
    }

    /// # Safety
    /// The launch must have `STAGED_BYTES`, and `output` be below 32.
    pub unsafe fn store_integers(self, output: u32, [a, b, c, d, e, f, g, h]: [u32; 8]) {
        // SAFETY: by the caller's promise.
        unsafe {
            shared::store128(self.0 + 16 * output, [a, b, c, d]);
            shared::store128(self.0 + 16 * output + SECOND_HALVES, [e, f, g, h]);
        }
    }

    /// # Safety
    /// As for [`Self::store_integers`].
    pub unsafe fn store_scales(
        self,
        constants: &Constants,
        output: u32,
        [first, second]: [Lifted; 2],
    ) {
        let words = [first.scale, first.excess, second.scale, second.excess].map(f32::to_bits);
        // SAFETY: by the caller's promise.
        unsafe {
            match constants.method.is_nvfp4() {
                true => shared::store128(self.0 + SCALES + 16 * output, words),
                false => shared::store64(self.0 + SCALES + 8 * output, [words[0], words[1]]),
            }
        }
    }

    /// This lane's registers for an `mma` on the outputs from `first`.
    ///
    /// # Safety
    /// All 32 lanes must make the same call, after a barrier that follows the stores.
    pub unsafe fn load_integers(self, first: u32) -> [u32; 4] {
        let (output, half) = (first + thread::lane() % MMA_OUTPUTS, thread::lane() / MMA_OUTPUTS);
        // SAFETY: by the caller's promise.
        unsafe { shared::load_matrices(self.0 + 16 * output + half * SECOND_HALVES) }
    }

    /// # Safety
    /// A barrier must have followed the stores.
    pub unsafe fn load_scales(self, constants: &Constants, output: u32) -> [Lifted; 2] {
        // SAFETY: by the caller's promise.
        let words = unsafe {
            if constants.method.is_nvfp4() {
                shared::load128(self.0 + SCALES + 16 * output)
            } else {
                let [scale, excess] = shared::load64(self.0 + SCALES + 8 * output);
                [scale, excess, scale, excess]
            }
        };
        let floats = words.map(f32::from_bits);
        unrolled(|half| Lifted { scale: floats[2 * half], excess: floats[2 * half + 1] })
    }
}
