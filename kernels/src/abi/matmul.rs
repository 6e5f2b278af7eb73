//! The arguments of the matrix product's kernels, and how x lies in the scratch between them.

use super::arguments::{Plane, Values};
use crate::product::{CHAINS, GROUP, LAP};

/// The laps whose weights a lane loads at once. They make a *pass*.
pub const PASS_LAPS: usize = 4;
/// The elements in a pass.
pub const PASS: u64 = (PASS_LAPS * LAP) as u64;
/// The threads in a thread block that multiplies with `dp4a`.
pub const DP4A_THREADS: u32 = 128;
/// The most rows of x in its batch.
pub const DP4A_BATCH: u32 = 4;
/// The threads in a thread block that multiplies on tensor cores: a warp for each chain.
pub const MMA_THREADS: u32 = 256;
/// The rows of x in one `mma`, and so the least in a batch for tensor cores.
pub const MMA_X_ROWS: u32 = 8;
/// The most rows of x in such a batch.
pub const MMA_BATCH: u32 = 32;
/// The shared memory for one chain's groups in a lap. `stage::shared_weights` draws it.
pub const STAGED_CHAIN_BYTES: u32 = 1552;
/// The shared memory for a pass of decoded weights.
pub const STAGED_BYTES: u32 = (PASS_LAPS * CHAINS) as u32 * STAGED_CHAIN_BYTES;

/// x, rounded. Rows are padded with zeros to whole passes, and their number to whole batches.
///
/// A batch has its first lap, then its second, and so on. Within a lap the order suits the kernel that
/// takes batches of that size, so that a warp loads neighbouring bytes:
///
/// ```text
///               integers                                     largest magnitudes
/// `dp4a`        [row][half of a group][chain][4 words]       [row][chain]
/// tensor cores  [chain][row][words 0 4 1 5 2 6 3 7]          [chain][row]
/// ```
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Rounded {
    /// The address of the integers, aligned to a vector.
    pub integers: u64,
    /// The address of each group's largest magnitude, aligned likewise.
    pub amaxes: u64,
    /// The passes in a row.
    pub passes: u32,
}

impl Rounded {
    /// The groups before a lap of the batch that has this row. `batch` is a power of two.
    #[inline(always)]
    fn groups_before(&self, batch: u32, row: u64, lap: u32) -> u64 {
        let first_row = row & !u64::from(batch - 1);
        let laps = u64::from(self.passes) * PASS_LAPS as u64;
        (first_row * laps + u64::from(lap) * u64::from(batch)) * CHAINS as u64
    }

    /// The address of one of a group's eight words.
    #[inline(always)]
    pub fn word(&self, batch: u32, row: u64, group: u32, word: u32) -> u64 {
        let (chain, in_batch) = (group % CHAINS as u32, row as u32 & (batch - 1));
        let in_lap = match batch {
            ..=DP4A_BATCH => in_batch * LAP as u32 + word / 4 * 128 + chain * 16 + word % 4 * 4,
            _ => (chain * batch + in_batch) * GROUP as u32 + word % 4 * 8 + word / 4 * 4,
        };
        let before = self.groups_before(batch, row, group / CHAINS as u32);
        self.integers + before * GROUP as u64 + u64::from(in_lap)
    }

    /// The address of a group's largest magnitude.
    #[inline(always)]
    pub fn amax(&self, batch: u32, row: u64, group: u32) -> u64 {
        let (chain, in_batch) = (group % CHAINS as u32, row as u32 & (batch - 1));
        let in_lap = match batch {
            ..=DP4A_BATCH => in_batch * CHAINS as u32 + chain,
            _ => chain * batch + in_batch,
        };
        self.amaxes
            + 4 * (self.groups_before(batch, row, group / CHAINS as u32) + u64::from(in_lap))
    }
}

/// The argument of the kernel that rounds x. It takes exactly a thread for each octet of the result.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RoundArgs {
    /// The input, whose `per_row` covers whole passes.
    pub values: Values,
    /// The result.
    pub rounded: Rounded,
}

/// The argument of the kernels that multiply. Each has its own size of thread block, and takes one for
/// each batch and each run of outputs: see `partition::product`. A row has fewer than 2^32 elements.
///
/// All but the general one need codes that start at a multiple of 16 bytes, and rows of whole groups.
/// NVFP4's scales must then start at an even address.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct MatmulArgs {
    /// The rounded input.
    pub x: Rounded,
    /// The stack of matrices, with linear scales.
    pub weights: Plane,
    /// The address of y.
    pub out: u64,
    /// The address of a value for each row of the stack, or zero.
    pub bias: u64,
    /// The address of an index for each row of x, or zero. With indices, a batch is one row.
    pub indices: u64,
    /// The rows of x and of y.
    pub rows: u64,
    /// The values in a row of y, and the rows of one matrix. It is not zero.
    pub outputs: u64,
    /// The matrices in the stack.
    pub experts: u64,
    /// The batches. It is not zero.
    pub batches: u32,
    /// The size of an index: 4 or 8.
    pub index_bytes: u32,
    /// The bytes from one matrix's global scale to the next one's: 4, or 0 if they share one.
    pub global_pitch: u32,
}

/// The argument of the kernel that tries the tensor cores. It takes one warp, and [`STAGED_BYTES`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct TryMmaArgs {
    /// The address of 16 groups of weights and then 8 of x, as integers, aligned to a vector.
    pub groups: u64,
    /// The address of three arrays of 16 by 8 `i32`: the sums over whole groups, and over each half.
    pub sums: u64,
}
