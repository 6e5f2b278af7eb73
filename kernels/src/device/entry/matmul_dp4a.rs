//! The kernels that multiply with `dp4a`. A lane keeps one chain of one output, for each row of a batch.

use crate::abi::{Constants, DP4A_BATCH, DP4A_THREADS, MatmulArgs, PASS_LAPS};
use crate::device::isa::matrix::dp4a;
use crate::device::isa::{memory, thread};
use crate::device::lane::integers::{DoubledFp4, sum_start};
use crate::device::partition::product::{Share, hidden_zero, output_and_chain};
use crate::device::stage::load_weights::WeightReader;
use crate::device::stage::output::Output;
use crate::device::unroll::unrolled;
use crate::product::{CHAINS, LAP};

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
    // SAFETY: by the launch's contract. x has whole batches and passes, and no lane leaves early.
    unsafe {
        let share = Share::of_thread_block(&args, batch, DP4A_THREADS);
        let row = share.row_of_weights(&args, output);
        let mut reader = WeightReader::<IS_REGULAR>::new(constants, &args.weights, row, chain);
        let mut integers = args.x.word(batch, share.first_row, chain, 0);
        let mut amaxes = args.x.amax(batch, share.first_row, chain);
        let (fp4, mut chains) = (DoubledFp4::new(hidden_zero(&args)), [0.0; ROWS]);
        // Within a turn, `ptxas` would put off each load until its use. So each turn loads for the next.
        let mut groups = reader.next_pass();
        for _ in 0..args.x.passes {
            unrolled::<(), PASS_LAPS>(|lap| {
                let (weights, lifted) =
                    (groups[lap].integers(constants, fp4), groups[lap].lifted(constants));
                unrolled::<(), ROWS>(|row| {
                    if row as u32 >= batch {
                        return;
                    }
                    let laps_on = u64::from(lap as u32 * batch + row as u32);
                    let x: [[u32; 4]; 2] = unrolled(|half| {
                        memory::load128(
                            integers + laps_on * LAP as u64 + (half * LAP / 2) as u64,
                            true,
                        )
                    });
                    let [amax] = memory::load32(amaxes + laps_on * 4 * CHAINS as u64, true);
                    let mut sum = start;
                    unrolled::<(), 8>(|word| {
                        sum = dp4a(weights[word], x[word / 4][word % 4], sum);
                        if (word + 1) * blocks % 8 == 0 {
                            chains[row] = lifted[word / 4].add_term(sum, amax, chains[row]);
                            sum = start;
                        }
                    });
                });
            });
            groups = reader.next_pass();
            integers += u64::from(batch) * (PASS_LAPS * LAP) as u64;
            amaxes += u64::from(batch) * (PASS_LAPS * 4 * CHAINS) as u64;
        }

        // These exchanges add as `fold_chains` does. Then lane `i` of the eight stores row `i`.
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
        if chain < batch {
            Output::new(constants, &args, &share, output)
                .store(share.first_row + u64::from(chain), own);
        }
    }
}
