//! From the sum of an output's chains to its value in y.

use crate::abi::{Constants, FloatType, MatmulArgs};
use crate::device::isa::arithmetic::fma;
use crate::device::isa::memory;
use crate::device::lane::narrow;
use crate::device::lane::octet::Octet;
use crate::device::partition::product::Share;
use crate::product::{Finish, GROUP, weight_integer};

/// What one output has in common in all the rows of a batch.
pub struct Output<'a> {
    constants: &'a Constants,
    args: &'a MatmulArgs,
    col: u64,
    /// `None` for an expert that does not exist.
    row_of_weights: Option<u64>,
    finish: Finish,
    bias: f32,
}

impl<'a> Output<'a> {
    /// # Safety
    /// The launch must keep the contract of [`MatmulArgs`].
    pub unsafe fn new(
        constants: &'a Constants,
        args: &'a MatmulArgs,
        share: &Share,
        output: u32,
    ) -> Self {
        let (kind, row_of_weights) = (constants.values, share.row_of_weights(args, output));
        let (exists, row) = (row_of_weights.is_some(), row_of_weights.unwrap_or(0));
        let global = args
            .weights
            .global_scale
            .wrapping_add(share.expert.wrapping_mul(args.global_pitch.into()));
        let (bias, has_bias) = (args.bias + row * kind.size() as u64, exists & (args.bias != 0));
        // SAFETY: each load is enabled only for a value that exists.
        let ([global], [bias]) = unsafe {
            let bias = match kind {
                FloatType::F32 => memory::load32(bias, has_bias),
                _ => memory::load16(bias, has_bias),
            };
            (memory::load32(global, exists & constants.method.is_nvfp4()), bias)
        };
        Self {
            constants,
            args,
            col: share.first_output + u64::from(output),
            row_of_weights,
            finish: Finish::new(constants.format, constants.method, f32::from_bits(global)),
            bias: Octet { kind, words: [bias; 8] }.widen()[0] + 0.0,
        }
    }

    /// Stores the output in a row of y, if y has both.
    ///
    /// # Safety
    /// No other thread may store it.
    pub unsafe fn store(&self, row: u64, sum: f32) {
        let (kind, args) = (self.constants.values, self.args);
        if (row >= args.rows) | (self.col >= args.outputs) {
            return;
        }
        let value = match self.row_of_weights {
            None => f32::NAN,
            Some(_) if self.finish.takes(sum) => fma(sum, self.finish.factor(), self.bias),
            Some(weights) => {
                // SAFETY: both rows exist.
                self.finish.in_f64(unsafe { self.total_in_f64(row, weights) }, self.bias)
            }
        };
        let [bits, ..] = narrow::each(kind, [narrow::canonical_bits(value); 8]);
        let address = args.out + (row * args.outputs + self.col) * kind.size() as u64;
        // SAFETY: it is within y, and this thread's alone.
        unsafe {
            match kind {
                FloatType::F32 => memory::store32(address, [bits], true),
                _ => memory::store16(address, [bits], true),
            }
        }
    }

    /// One thread works through the whole row, a byte at a time, since this is seldom needed.
    ///
    /// # Safety
    /// The rows must exist.
    unsafe fn total_in_f64(&self, row: u64, row_of_weights: u64) -> f64 {
        let (Constants { format, block, batch, .. }, MatmulArgs { x, weights, .. }) =
            (*self.constants, self.args);
        let (block_len, blocks) = (1 << block.col_shift, weights.geometry.scale_cols);
        let codes = weights.codes + row_of_weights * weights.geometry.code_row_bytes;
        let group_of = |element: u64| (element / GROUP as u64) as u32;
        // SAFETY: every element of a block has a code, and a byte of x.
        unsafe {
            let byte = |address: u64| memory::load8(address, true)[0];
            let amax = |block: u64| {
                f32::from_bits(
                    memory::load32(x.amax(batch, row, group_of(block * block_len)), true)[0],
                )
            };
            // One NaN in x spoils a whole row of y, which should not then take a thousand times as long.
            if (0..blocks).any(|block| amax(block).is_nan()) {
                return f64::NAN;
            }
            let product = |element: u64| {
                let first = element * u64::from(format.bits);
                let pair = byte(codes + first / 8)
                    | byte(codes + (first + u64::from(format.bits) - 1) / 8) << 8;
                let word = x.word(batch, row, group_of(element), element as u32 % GROUP as u32 / 4);
                weight_integer(format.bits, pair >> (first % 8))
                    * i32::from(byte(word + element % 4) as i8)
            };
            let mut total = 0.0;
            for block in 0..blocks {
                let sum = (block * block_len..(block + 1) * block_len).map(product).sum();
                let scale = byte(weights.scales + row_of_weights * blocks + block);
                total += self.finish.term_in_f64(sum, scale, amax(block));
            }
            total
        }
    }
}
