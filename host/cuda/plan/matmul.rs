//! The plan of a matrix product: one launch rounds x into the scratch, and one multiplies.

use mxcast_kernels::Scheme;
use mxcast_kernels::internal::product::{CHAINS, GROUP};
use mxcast_kernels::internal::{
    BlockShape, Constants, DP4A_BATCH, DP4A_THREADS, FloatType, MMA_BATCH, MMA_THREADS, MatmulArgs,
    Method, OCTET, PASS, Plane, RoundArgs, Rounded, STAGED_BYTES, VECTOR_BYTES, Values, kernels,
};

use super::{Launch, Planner};

/// A product that has at least one output, and whose rows have fewer than 2^32 elements. An address is
/// zero where there is no such buffer.
#[derive(Clone, Copy, Debug)]
pub struct MatmulRequest {
    pub scheme: Scheme,
    pub x: Values,
    pub x_kind: FloatType,
    /// Its global scale is the first matrix's.
    pub weights: Plane,
    pub has_global_scale_each: bool,
    pub bias: u64,
    /// The address of the indices, and the size of each.
    pub indices: (u64, u32),
    pub experts: u64,
    pub out: u64,
    /// At least [`scratch_bytes`].
    pub scratch: u64,
    pub has_tensor_cores: bool,
}

/// The rows of the largest batches that so many rows of x can be given.
fn largest_batch(rows: u64) -> u64 {
    rows.min(MMA_BATCH.into()).next_power_of_two()
}

/// The scratch that any plan needs for x of this shape, at any address.
pub fn scratch_bytes(rows: u64, cols: u64) -> u128 {
    let padded = |len: u64, unit: u64| u128::from(len).next_multiple_of(unit.into());
    let groups = padded(rows, largest_batch(rows)) * (padded(cols, PASS) / GROUP as u128);
    groups.saturating_mul(GROUP as u128 + 4).saturating_add(u128::from(VECTOR_BYTES) - 1)
}

impl Planner {
    /// The planner's type is that of y.
    pub fn matmul(&self, request: &MatmulRequest) -> (Launch<RoundArgs>, Launch<MatmulArgs>) {
        let MatmulRequest { scheme, x, weights, indices: (indices, index_bytes), .. } = *request;
        let blocks_in_group = 1 + u64::from(scheme.has_global_scale());
        let is_regular = weights.codes.is_multiple_of(VECTOR_BYTES)
            && (weights.scales | weights.geometry.scale_cols).is_multiple_of(blocks_in_group);
        let batch = match (indices, is_regular && request.has_tensor_cores) {
            (0, true) => largest_batch(x.rows) as u32,
            (0, false) => DP4A_BATCH.min(largest_batch(x.rows) as u32),
            _ => 1,
        };
        let (batches, passes) = (x.rows.div_ceil(batch.into()), x.cols.div_ceil(PASS));
        let (integers, len) = (
            request.scratch.next_multiple_of(VECTOR_BYTES),
            batches * u64::from(batch) * passes * PASS,
        );
        let rounded = Rounded { integers, amaxes: integers + len, passes: passes as u32 };

        // A thread block has one pass, so that there are no spare threads.
        let rounding = Launch::covering(
            kernels::ROUND_X,
            Constants { batch, ..Constants::new(self.generation, request.x_kind) },
            len / OCTET,
            (PASS / OCTET) as u32,
            RoundArgs { values: Values { per_row: (passes * PASS / OCTET).max(1), ..x }, rounded },
        );

        let (kernel, threads, shared_bytes) = match (batch > DP4A_BATCH, is_regular) {
            (true, _) => (kernels::MATMUL_MMA, MMA_THREADS, STAGED_BYTES),
            (false, true) => (kernels::MATMUL_DP4A, DP4A_THREADS, 0),
            (false, false) => (kernels::MATMUL_GENERAL, DP4A_THREADS, 0),
        };
        let (format, block) = (scheme.element(), BlockShape::of(&weights.geometry));
        let method = match scheme.method() {
            Method::Reciprocal => Method::Divisor,
            method => method,
        };
        let outputs = weights.geometry.rows / request.experts;
        let args = MatmulArgs {
            x: rounded,
            weights,
            out: request.out,
            bias: request.bias,
            indices,
            rows: x.rows,
            outputs,
            experts: request.experts,
            // If this does not fit, neither does the number of thread blocks, and the launch is refused.
            batches: batches as u32,
            index_bytes,
            global_pitch: 4 * u32::from(request.has_global_scale_each),
        };
        let constants = Constants { format, method, block, batch, ..self.constants() };
        let blocks = batches * outputs.div_ceil(u64::from(threads) / CHAINS as u64);
        (rounding, Launch { kernel, constants, blocks, threads, shared_bytes, args })
    }
}
