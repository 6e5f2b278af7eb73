//! The kernel that multiplies on tensor cores, and one that tries them.
//!
//! A thread block has 32 outputs. Its threads read and decode a pass of their weights into shared memory.
//! Warp `i` then keeps chain `i` of all of them, for each route of the batch. `isa::matrix` draws which
//! lane has which.

use crate::abi::{
    Constants, MMA_BATCH, MMA_THREADS, MMA_X_ROWS, MatmulArgs, PASS_LAPS, ROUNDED_PASS_BYTES,
    Rounded, TryMmaArgs, WARP,
};
use crate::device::isa::arithmetic::mul_wide_add;
use crate::device::isa::matrix::{mma_16, mma_32};
use crate::device::isa::{memory, shared, thread};
use crate::device::lane::e4m3_sums::Split;
use crate::device::lane::integers::{DoubledFp4, Lifted, sum_start};
use crate::device::partition::product::{Share, hidden_zero, output_and_chain};
use crate::device::stage::load_weights::WeightReader;
use crate::device::stage::output::Output;
use crate::device::stage::shared_weights::{MMA_OUTPUTS, Record};
use crate::device::unroll::unrolled;
use crate::product::{CHAINS, GROUP, fold_chains, is_e4m3};

/// The `mma`s side by side along the outputs, and the most along the rows of x.
const ACROSS: usize = (WARP / MMA_OUTPUTS) as usize;
const DOWN: usize = (MMA_BATCH / MMA_X_ROWS) as usize;
/// The `mma`s along the rows whose x is loaded early. More would take too many registers.
const EARLY: usize = 2;

/// A lane's four chains in each `mma`.
type Chains = [[[f32; 4]; ACROSS]; DOWN];

/// A lane's part of eight rows of x, in one lap.
#[derive(Clone, Copy, Default)]
struct Fragment {
    integers: [u32; 2],
    /// The amaxes of the two rows that it has sums for.
    amaxes: [u32; 2],
}

/// The output and the row of x of one of a lane's four sums, within an `mma`.
fn place_of_sum(index: usize) -> (u32, u32) {
    (thread::lane() / 4 + 8 * (index as u32 / 2), thread::lane() % 4 * 2 + index as u32 % 2)
}

/// # Safety
/// The launch must keep the contract of [`MatmulArgs`], with [`MMA_THREADS`] and `STAGED_BYTES`, on
/// Ampere or later.
pub unsafe fn multiply(constants: &Constants, args: MatmulArgs) {
    let (batch, lane, warp) =
        (constants.batch.max(MMA_X_ROWS), thread::lane(), thread::thread_in_block() / WARP);
    let (output, chain) = output_and_chain();
    let has = |down: usize| (down as u32 * MMA_X_ROWS) < batch;
    // SAFETY: by the launch's contract. x has whole passes, and no lane leaves before its thread block does.
    // One barrier separates a pass's stores from its loads, and the other those from the next stores.
    unsafe {
        let share = Share::of_thread_block(&args, batch, MMA_THREADS);
        if share.routes == 0 {
            return;
        }
        let row = share.weights(constants, &args, output);
        let mut reader = WeightReader::<true>::new(constants, &args, row, chain);
        let (mut groups, mut chains) = (reader.next_pass(), Chains::default());
        let own_output = Output::new(constants, &args, share, lane);
        // The passes of x before the row whose integers this lane loads, and the two that it has sums for.
        let rows: [[u32; 3]; DOWN] = unrolled(|down| {
            [lane / 4, place_of_sum(0).1, place_of_sum(1).1].map(|row| match has(down) {
                true => share.route(&args, down as u32 * MMA_X_ROWS + row).row_of_x * args.x.passes,
                false => 0,
            })
        });
        let mut integers = args.x.address + Rounded::word(MMA_X_ROWS, warp, lane % 4);
        let mut amaxes = args.x.address + Rounded::amax(warp);
        let fp4 = DoubledFp4::new(hidden_zero(&args));
        for _ in 0..share.passes(&args) {
            let two_laps = |pair: usize, down: usize| -> [Fragment; 2] {
                if !has(down) {
                    return Default::default();
                }
                let in_row = |row: usize, first: u64| {
                    mul_wide_add(rows[down][row], ROUNDED_PASS_BYTES, first)
                };
                let group = (2 * pair * CHAINS) as u32;
                let words = memory::load128(
                    in_row(0, integers) + Rounded::word(MMA_X_ROWS, group, 0),
                    true,
                );
                let [first, second] = [1, 2].map(|row| {
                    memory::load64(
                        in_row(row, amaxes) + Rounded::amax(group) - Rounded::amax(0),
                        true,
                    )
                });
                unrolled(|lap| Fragment {
                    integers: [words[2 * lap], words[2 * lap + 1]],
                    amaxes: [first[lap], second[lap]],
                })
            };
            // A load that hits the cache can wait behind one that misses, so x goes before the next weights.
            let early: [[[Fragment; 2]; EARLY]; PASS_LAPS / 2] =
                unrolled(|pair| unrolled(|down| two_laps(pair, down)));
            unrolled::<(), PASS_LAPS>(|lap| {
                let record = Record::new(lap, chain);
                record.store_integers(output, groups[lap].integers(constants, fp4));
                record.store_scales(constants, output, groups[lap].lifted(constants));
            });
            groups = reader.next_pass();
            thread::barrier();
            unrolled::<(), { PASS_LAPS / 2 }>(|pair| {
                let x: [[Fragment; 2]; DOWN] = unrolled(|down| {
                    early[pair].get(down).copied().unwrap_or_else(|| two_laps(pair, down))
                });
                unrolled::<(), { 2 * ACROSS }>(|index| {
                    let (lap, across) = (index / ACROSS, index % ACROSS);
                    let (record, first) =
                        (Record::new(2 * pair + lap, warp), across as u32 * MMA_OUTPUTS);
                    let weights = record.load_integers(first);
                    let split = is_e4m3(constants.format)
                        .then(|| Split::new(constants.generation, weights));
                    let lifted: [_; 2] = unrolled(|half| {
                        record.load_scales(constants, first + place_of_sum(2 * half).0)
                    });
                    unrolled::<(), DOWN>(|down| {
                        let (x, chains) = (x[down][lap], &mut chains[down][across]);
                        match &split {
                            _ if !has(down) => {}
                            None => add_terms(constants, weights, lifted, x, chains),
                            Some(split) => {
                                let sums = split.sums(x.integers);
                                *chains = unrolled(|at| {
                                    lifted[at / 2][0].add_e4m3_term(
                                        sums[at],
                                        x.amaxes[at % 2],
                                        chains[at],
                                    )
                                });
                            }
                        }
                    });
                });
            });
            thread::barrier();
            integers += u64::from(ROUNDED_PASS_BYTES);
            amaxes += u64::from(ROUNDED_PASS_BYTES);
        }
        store_outputs(constants, &own_output, chains);
    }
}

/// `lifted` is for the two outputs that this lane has sums of.
///
/// # Safety
/// All 32 lanes must make the same call.
unsafe fn add_terms(
    constants: &Constants,
    [a, b, c, d]: [u32; 4],
    lifted: [[Lifted; 2]; 2],
    x: Fragment,
    chains: &mut [f32; 4],
) {
    let start = sum_start(constants).to_bits();
    let mut add = |block: usize, sums: [u32; 4]| {
        *chains = unrolled(|index| {
            lifted[index / 2][block].add_term(sums[index], x.amaxes[index % 2], chains[index])
        });
    };
    // SAFETY: by the caller's promise.
    unsafe {
        if constants.method.is_nvfp4() {
            add(0, mma_16([a, b], x.integers[0], start));
            add(1, mma_16([c, d], x.integers[1], start));
        } else {
            add(0, mma_32([a, b, c, d], x.integers, start));
        }
    }
}

/// Gathers the chains in shared memory, as `[chain][row][output]`. Then a lane takes an output, and a
/// warp every eighth row.
///
/// # Safety
/// As for [`multiply`]. All of the thread block must make the call, and be done with shared memory.
unsafe fn store_outputs(constants: &Constants, output: &Output<'_>, chains: Chains) {
    /// The words in a row. The four to spare put the rows that a warp stores at once in different banks.
    const PITCH: u32 = WARP + 4;
    let offset =
        |chain: u32, row: u32, output: u32| 4 * ((chain * MMA_BATCH + row) * PITCH + output);
    let (lane, warp) = (thread::lane(), thread::thread_in_block() / WARP);
    // SAFETY: this is less than `STAGED_BYTES`, each word has one writer, and a barrier follows.
    unsafe {
        unrolled::<(), DOWN>(|down| {
            if down as u32 * MMA_X_ROWS < constants.batch {
                unrolled::<(), { 4 * ACROSS }>(|index| {
                    let (output, row) = place_of_sum(index % 4);
                    let (output, row) =
                        (output + index as u32 / 4 * MMA_OUTPUTS, row + down as u32 * MMA_X_ROWS);
                    shared::store32(
                        offset(warp, row, output),
                        [chains[down][index / 4][index % 4].to_bits()],
                    );
                });
            }
        });
        thread::barrier();
        let mut row = warp;
        while row < constants.batch {
            let chains = unrolled(|chain| {
                f32::from_bits(shared::load32(offset(chain as u32, row, lane))[0])
            });
            output.store(row, fold_chains(chains));
            row += CHAINS as u32;
        }
    }
}

/// Takes one group's integers the way that [`multiply`] does, through each form of `mma`.
///
/// # Safety
/// The launch must keep the contract of [`TryMmaArgs`], on Ampere or later.
pub unsafe fn try_out(constants: &Constants, TryMmaArgs { groups, sums }: TryMmaArgs) {
    let (lane, record) = (thread::lane(), Record::new(0, 0));
    let word = |group: u32, word: u32| groups + u64::from(group * GROUP as u32 + 4 * word);
    // SAFETY: by the launch's contract. The whole warp takes part.
    unsafe {
        let own = unrolled(|index| memory::load32(word(lane % MMA_OUTPUTS, index as u32), true)[0]);
        record.store_integers(lane, own);
        thread::barrier();
        let [a, b, c, d] = record.load_integers(0);
        let x = unrolled(|half| {
            memory::load32(word(MMA_OUTPUTS + lane / 4, lane % 4 + 4 * half as u32), true)[0]
        });
        let of_e4m3 = Split::new(constants.generation, [a, b, c, d]).sums(x).map(f32::to_bits);
        let all =
            [mma_32([a, b, c, d], x, 0), mma_16([a, b], x[0], 0), mma_16([c, d], x[1], 0), of_e4m3];
        unrolled::<(), 4>(|array| {
            unrolled::<(), 4>(|index| {
                let (output, row) = place_of_sum(index);
                let at = (array as u32 * MMA_OUTPUTS + output) * MMA_X_ROWS + row;
                memory::store32(sums + 4 * u64::from(at), [all[array][index]], true);
            });
        });
    }
}
