//! A thread block of a product takes one batch of x, and a run of outputs. Eight neighbouring lanes read
//! an output's row of weights, each the groups of one chain:
//!
//! ```text
//! group        0    1   ...   7     8    9   ...   15    16  ...
//! output 0    t0   t1   ...  t7    t0   t1   ...  t7    t0  ...
//! output 1    t8   t9   ...  t15   t8   t9   ...  t15   t8  ...
//! ```
//!
//! Neighbouring thread blocks take the same outputs of different batches, so that all but the first find
//! the weights in the cache.

use crate::abi::MatmulArgs;
use crate::device::isa::{memory, thread};
use crate::product::CHAINS;

/// A thread block's part of y.
#[derive(Clone, Copy)]
pub struct Share {
    pub first_row: u64,
    pub first_output: u64,
    /// The matrix of the stack. It may not exist.
    pub expert: u64,
}

impl Share {
    /// # Safety
    /// The launch must keep the contract of [`MatmulArgs`], with so many `threads` in a thread block.
    pub unsafe fn of_thread_block(args: &MatmulArgs, batch: u32, threads: u32) -> Self {
        let (index, batches) = (thread::block_index(), args.batches.max(1));
        let first_row = u64::from(index % batches) * u64::from(batch);
        let address = args.indices + first_row * u64::from(args.index_bytes);
        // SAFETY: each load is enabled only for a word of an index that exists.
        let [[low], [high]] = unsafe {
            let exists = args.indices != 0;
            [
                memory::load32(address, exists),
                memory::load32(address + 4, exists & (args.index_bytes == 8)),
            ]
        };
        // A negative index becomes a huge one.
        let high = if args.index_bytes == 8 { high } else { (low as i32 >> 31) as u32 };
        Self {
            first_row,
            first_output: u64::from(index / batches) * u64::from(threads / CHAINS as u32),
            expert: u64::from(low) | u64::from(high) << 32,
        }
    }

    /// The row of the stack for one of the share's outputs, if there is one.
    pub fn row_of_weights(&self, args: &MatmulArgs, output: u32) -> Option<u64> {
        let output = self.first_output + u64::from(output);
        let row = self.expert.wrapping_mul(args.outputs).wrapping_add(output);
        ((self.expert < args.experts) & (output < args.outputs)).then_some(row)
    }
}

/// Zero, since x is aligned, but `ptxas` must take it for a value that differs from lane to lane.
pub fn hidden_zero(args: &MatmulArgs) -> u32 {
    thread::thread_in_block() & args.x.integers as u32 & 1
}

/// The output of its share, and the chain, whose weights this thread reads.
pub fn output_and_chain() -> (u32, u32) {
    (thread::thread_in_block() / CHAINS as u32, thread::thread_in_block() % CHAINS as u32)
}
