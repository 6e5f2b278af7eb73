//! The arguments of the matrix product's kernels, and what lies in the scratch between them.
//!
//! A *route* is a row of x and the matrix that it is multiplied by, and gives a row of outputs. With no
//! experts, each row of x is one route.

use super::arguments::{Plane, Values};
use crate::FloatType;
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

/// The bytes of a pass of rounded x: its integers, and an `f32` for each group.
pub const ROUNDED_PASS_BYTES: u32 = PASS as u32 / GROUP as u32 * (GROUP as u32 + 4);

/// x, rounded: each row's passes in turn, padded with zeros. Within a pass the order suits the kernel that
/// takes batches of that size, so that a lane loads whole vectors:
///
/// ```text
///               integers                                              largest magnitudes
/// `dp4a`        [lap][half of a group][chain][4 words]                [chain][lap]
/// tensor cores  [chain][lap / 2][word % 4][lap % 2][half of a group]  [chain][lap]
/// ```
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Rounded {
    /// The address, which is aligned to a vector.
    pub address: u64,
    /// The passes in a row. All rows together have fewer than 2^32.
    pub passes: u32,
}

impl Rounded {
    /// The address of a row.
    #[inline(always)]
    pub fn row(&self, row: u32) -> u64 {
        self.address + u64::from(row * self.passes) * u64::from(ROUNDED_PASS_BYTES)
    }

    /// The offset of a group's pass, and the group's lap within that and its chain.
    #[inline(always)]
    fn place(group: u32) -> (u64, u32, u32) {
        let (lap, laps) = (group / CHAINS as u32, PASS_LAPS as u32);
        (u64::from(lap / laps) * u64::from(ROUNDED_PASS_BYTES), lap % laps, group % CHAINS as u32)
    }

    /// The offset in a row of one of a group's eight words.
    #[inline(always)]
    pub fn word(batch: u32, group: u32, word: u32) -> u64 {
        let (pass, lap, chain) = Self::place(group);
        pass + u64::from(match batch {
            ..=DP4A_BATCH => lap * LAP as u32 + word / 4 * 128 + chain * 16 + word % 4 * 4,
            _ => chain * 128 + lap / 2 * 64 + word % 4 * 16 + lap % 2 * 8 + word / 4 * 4,
        })
    }

    /// The offset in a row of a group's largest magnitude.
    #[inline(always)]
    pub fn amax(group: u32) -> u64 {
        let (pass, lap, chain) = Self::place(group);
        pass + PASS + u64::from(chain * 16 + lap * 4)
    }
}

/// The bytes of an entry of [`Sorted::order`].
pub const ORDER_ENTRY_BYTES: u64 = 8;
/// The bytes of an entry of [`Sorted::batches`].
pub const BATCH_ENTRY_BYTES: u64 = 16;
/// The numbers after the last expert's: for routes that have none, and for those whose index is out of range.
pub const OTHER_EXPERTS: u32 = 2;

/// The routes, sorted by expert. With no experts, both addresses are zero.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Sorted {
    /// The address of two words for each route: its number, and its row of x.
    pub order: u64,
    /// The address of four words for each batch: its expert, its first place in the order, its routes, of
    /// which a spare batch has none, and a zero.
    pub batches: u64,
}

/// How to sort the routes: see `stage::sort`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Sorting {
    /// The address of an index for each route, or else of an `i32` end for each expert.
    pub choices: u64,
    /// The result.
    pub sorted: Sorted,
    /// The size of an index, 4 or 8; or 0 if there are ends.
    pub index_bytes: u32,
    /// The count of routes, which is below 2^31.
    pub routes: u32,
    /// The neighbouring routes that share a row of x. It is not zero.
    pub routes_in_row: u32,
    /// The count of experts, which is below 2^31.
    pub experts: u32,
    /// The most routes in a batch, or 0 to give each route a batch of its own.
    pub batch: u32,
    /// The warps that sort: one for each route, or for each expert and [`OTHER_EXPERTS`].
    pub warps: u32,
}

/// The threads in a thread block that rounds x: one for each octet of a pass.
pub const ROUND_THREADS: u32 = 128;

/// The argument of the kernel that prepares a product. Its first thread blocks hold the warps that sort,
/// and each of the others rounds a pass of x.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RoundArgs {
    /// The input.
    pub values: Values,
    /// The result.
    pub rounded: Rounded,
    /// With no experts, it has no warps.
    pub sorting: Sorting,
}

/// The argument of the kernels that multiply. Each has its own size of thread block, and takes one for
/// each batch and each run of outputs: see `partition::product`. A row has fewer than 2^32 elements.
///
/// All but the general one need codes that start at a multiple of 16 bytes, and rows of whole groups, which
/// for E4M3 may not be padded. NVFP4's scales must then start at an even address.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct MatmulArgs {
    /// The rounded input.
    pub x: Rounded,
    /// The matrices, with linear scales. The geometry is that of what was quantized alone.
    pub weights: Plane,
    /// The address of a row of outputs for each route.
    pub out: u64,
    /// The address of a value for each row of the weights, or zero.
    pub bias: u64,
    /// What the kernel that prepares has made.
    pub sorted: Sorted,
    /// The outputs of a route, and the rows of one matrix. It is not zero.
    pub outputs: u64,
    /// The count of routes, which is below 2^31.
    pub routes: u32,
    /// The matrices. There are fewer than 2^31.
    pub experts: u32,
    /// The batches. It is not zero.
    pub batches: u32,
    /// 1 if each matrix was quantized alone, and so has its own global scale and tiles, or 0.
    pub is_stack: u32,
    /// The type of the outputs: the bias's, or `f32` if they are yet to be summed.
    pub out_kind: FloatType,
}

/// The argument of the kernel that sums routes by their weights. It takes a thread for each value of y.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct SumRoutesArgs {
    /// The address of a row of `f32` outputs for each route.
    pub routed: u64,
    /// The address of a weight for each route.
    pub weights: u64,
    /// The address of y.
    pub out: u64,
    /// The rows of y.
    pub rows: u64,
    /// The values in a row of y. It is not zero.
    pub outputs: u64,
    /// The neighbouring routes that make a row of y.
    pub routes_in_sum: u32,
    /// The type of the weights.
    pub weight_kind: FloatType,
}

/// The argument of the kernel that tries the tensor cores. It takes one warp, and [`STAGED_BYTES`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct TryMmaArgs {
    /// The address of 16 groups of weights and then 8 of x, as bytes, aligned to a vector.
    pub groups: u64,
    /// The address of four arrays of 16 by 8 words: the `i32` sums over whole groups, those over each half,
    /// and the `f32` sums with the weights read as E4M3.
    pub sums: u64,
}
