//! The kernels that multiply with `dp4a`. A lane keeps one chain of one output, for each route of a batch.

use crate::abi::{
    Constants, DP4A_BATCH, DP4A_THREADS, MatmulArgs, PASS_LAPS, ROUNDED_PASS_BYTES, Rounded,
};
use crate::device::isa::matrix::dp4a;
use crate::device::isa::{memory, thread};
use crate::device::lane::e4m3_sums::Digits;
use crate::device::lane::integers::{DoubledFp4, sum_start};
use crate::device::partition::product::{Share, hidden_zero, output_and_chain};
use crate::device::stage::load_weights::WeightReader;
use crate::device::stage::output::Output;
use crate::device::unroll::unrolled;
use crate::product::{CHAINS, is_e4m3};

const ROWS: usize = DP4A_BATCH as usize;

/// # Safety
/// The launch must keep the contract of [`MatmulArgs`], with [`DP4A_THREADS`].
pub unsafe fn regular(constants: &Constants, args: MatmulArgs) {
    // SAFETY: by the launch's contract.
    unsafe { multiply::<true>(constants, args) }
}

/// # Safety
/// As for [`regular`], but the weights may lie anywhere.
pub unsafe fn general(constants: &Constants, args: MatmulArgs) {
    // SAFETY: by the launch's contract.
    unsafe { multiply::<false>(constants, args) }
}

unsafe fn multiply<const IS_REGULAR: bool>(constants: &Constants, args: MatmulArgs) {
    let ((output, chain), batch) = (output_and_chain(), constants.batch.min(DP4A_BATCH));
    let (blocks, start) =
        (1 + usize::from(constants.method.is_nvfp4()), sum_start(constants).to_bits());
    // SAFETY: by the launch's contract. x has whole passes, and no lane leaves before its thread block does.
    unsafe {
        let share = Share::of_thread_block(&args, batch, DP4A_THREADS);
        if share.routes == 0 {
            return;
        }
        let row = share.weights(constants, &args, output);
        let mut reader = WeightReader::<IS_REGULAR>::new(constants, &args, row, chain);
        // Within a turn, `ptxas` would put off each load until its use. So each turn loads for the next.
        let mut groups = reader.next_pass();
        let output = Output::new(constants, &args, share, output);
        // A chain's first largest magnitude lies as far into its part of a pass as its first word does.
        let mut xs: [u64; ROWS] = unrolled(|row| match (row as u32) < batch {
            true => {
                args.x.row(share.route(&args, row as u32).row_of_x) + Rounded::word(1, chain, 0)
            }
            false => 0,
        });
        let (fp4, mut chains) = (DoubledFp4::new(hidden_zero(&args)), [0.0; ROWS]);
        for _ in 0..share.passes(&args) {
            let amaxes: [[u32; PASS_LAPS]; ROWS] = unrolled(|row| match (row as u32) < batch {
                true => memory::load128(xs[row] + Rounded::amax(0), true),
                false => [0; PASS_LAPS],
            });
            unrolled::<(), PASS_LAPS>(|lap| {
                let (weights, lifted) =
                    (groups[lap].integers(constants, fp4), groups[lap].lifted(constants));
                let digits =
                    is_e4m3(constants.format).then(|| Digits::new(constants.generation, weights));
                unrolled::<(), ROWS>(|row| {
                    if row as u32 >= batch {
                        return;
                    }
                    let halves: [[u32; 4]; 2] = unrolled(|half| {
                        memory::load128(
                            xs[row] + Rounded::word(1, (lap * CHAINS) as u32, 4 * half as u32),
                            true,
                        )
                    });
                    let (x, amax) = (unrolled(|word| halves[word / 4][word % 4]), amaxes[row][lap]);
                    if let Some(digits) = &digits {
                        chains[row] = lifted[0].add_e4m3_term(digits.sum(x), amax, chains[row]);
                        return;
                    }
                    let mut sum = start;
                    unrolled::<(), 8>(|word| {
                        sum = dp4a(weights[word], x[word], sum);
                        if (word + 1) * blocks % 8 == 0 {
                            chains[row] = lifted[word / 4].add_term(sum, amax, chains[row]);
                            sum = start;
                        }
                    });
                });
            });
            groups = reader.next_pass();
            xs = xs.map(|x| x + u64::from(ROUNDED_PASS_BYTES));
        }

        // These exchanges add as `fold_chains` does. Then lane `i` of the eight stores route `i`.
        let mut own = 0.0;
        unrolled::<(), ROWS>(|row| {
            if (row as u32) < batch {
                let add = |sum: f32, apart| {
                    sum + f32::from_bits(thread::lane_xor(sum.to_bits(), apart, CHAINS as u32))
                };
                let sum = add(add(add(chains[row], 4), 2), 1);
                own = if chain == row as u32 { sum } else { own };
            }
        });
        output.store(chain, own);
    }
}
