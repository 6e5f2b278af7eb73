//! A thread block of a product takes one batch of routes, and a run of outputs. Eight neighbouring lanes read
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

use crate::abi::{BATCH_ENTRY_BYTES, Constants, MatmulArgs, ORDER_ENTRY_BYTES};
use crate::device::isa::{memory, thread};
use crate::product::{CHAINS, term_len};
use crate::scaler::Method;

/// A thread block's part of the outputs.
#[derive(Clone, Copy)]
pub struct Share {
    /// The place of its first route in the order.
    first: u32,
    /// Its routes. A spare thread block has none.
    pub routes: u32,
    pub first_output: u64,
    /// The number of its matrix, or one of the `OTHER_EXPERTS`.
    pub expert: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Route {
    pub number: u32,
    pub row_of_x: u32,
}

/// One row of the weights.
#[derive(Clone, Copy, Default)]
pub struct WeightRow {
    pub number: u64,
    pub codes: u64,
    pub scales: u64,
}

impl Share {
    /// # Safety
    /// The launch must keep the contract of [`MatmulArgs`], with so many `threads` in a thread block.
    pub unsafe fn of_thread_block(args: &MatmulArgs, batch: u32, threads: u32) -> Self {
        let (index, batches) = (thread::block_index(), args.batches.max(1));
        let (number, is_sorted) = (index % batches, args.sorted.batches != 0);
        let entry = args.sorted.batches + u64::from(number) * BATCH_ENTRY_BYTES;
        // SAFETY: each batch has an entry, if any has.
        let [expert, first, routes, _] = unsafe { memory::load128(entry, is_sorted) };
        let first = if is_sorted { first } else { number * batch };
        Self {
            first,
            routes: if is_sorted { routes } else { batch.min(args.routes - first) },
            first_output: u64::from(index / batches) * u64::from(threads / CHAINS as u32),
            expert,
        }
    }

    /// One of the batch's routes. The last stands in for any that it lacks.
    ///
    /// # Safety
    /// As for [`Self::of_thread_block`], and the share must have a route.
    pub unsafe fn route(&self, args: &MatmulArgs, index: u32) -> Route {
        let (place, order) = (self.first + index.min(self.routes - 1), args.sorted.order);
        // SAFETY: each route has an entry, if any has.
        let entry =
            unsafe { memory::load64(order + u64::from(place) * ORDER_ENTRY_BYTES, order != 0) };
        let [number, row_of_x] = if order != 0 { entry } else { [place; 2] };
        Route { number, row_of_x }
    }

    /// The passes to work through: none if there is no matrix.
    pub fn passes(&self, args: &MatmulArgs) -> u32 {
        if self.expert < args.experts { args.x.passes } else { 0 }
    }

    /// The weights of one of the share's outputs, if it has any.
    pub fn weights(
        &self,
        constants: &Constants,
        args: &MatmulArgs,
        output: u32,
    ) -> Option<WeightRow> {
        let (output, geometry) = (self.first_output + u64::from(output), args.weights.geometry);
        let (expert, shift) = (u64::from(self.expert), constants.block.row_shift);
        let number = expert * args.outputs + output;
        let scale_row = match (shift, args.is_stack) {
            (0, _) | (_, 0) => number >> shift,
            _ => expert * geometry.scale_rows + (output >> shift),
        };
        let scale_bytes = if constants.method == Method::Float { 4 } else { 1 };
        ((self.expert < args.experts) & (output < args.outputs)).then_some(WeightRow {
            number,
            codes: args.weights.codes + number * geometry.code_row_bytes,
            scales: args.weights.scales + scale_row * geometry.scale_cols * scale_bytes,
        })
    }
}

/// The offset of a column's scale in a row of them.
pub fn scale_offset(constants: &Constants, col: u64) -> u64 {
    match constants.method {
        Method::Float => 4 * (col >> constants.block.col_shift),
        method => col / term_len(method) as u64,
    }
}

/// Zero, since x is aligned, but `ptxas` must take it for a value that differs from lane to lane.
pub fn hidden_zero(args: &MatmulArgs) -> u32 {
    thread::thread_in_block() & args.x.address as u32 & 1
}

/// The output of its share, and the chain, whose weights this thread reads.
pub fn output_and_chain() -> (u32, u32) {
    (thread::thread_in_block() / CHAINS as u32, thread::thread_in_block() % CHAINS as u32)
}
