//! The plan of a matrix product. One launch rounds x and sorts the routes into the scratch, one multiplies, and
//! a third sums a mixture's routes.

use mxcast_kernels::Scheme;
use mxcast_kernels::internal::product::{CHAINS, GROUP, is_e4m3};
use mxcast_kernels::internal::{
    BATCH_ENTRY_BYTES, BlockShape, Constants, DP4A_BATCH, DP4A_THREADS, FloatType, MMA_BATCH,
    MMA_THREADS, MMA_X_ROWS, MatmulArgs, Method, ORDER_ENTRY_BYTES, OTHER_EXPERTS, PASS, Plane,
    ROUND_THREADS, ROUNDED_PASS_BYTES, RoundArgs, Rounded, STAGED_BYTES, Sorted, Sorting,
    SumRoutesArgs, VECTOR_BYTES, Values, WARP, kernels,
};

use super::{Launch, Planner};

/// Routes are sorted once there is one for so many experts. Fewer seldom meet in an expert.
const EXPERTS_PER_SORTED_ROUTE: u32 = 2;
const SUM_THREADS: u32 = 256;

/// A product that has at least one output. Its rows have fewer than 2^32 elements, and it has fewer than 2^31
/// routes and experts. An address is zero where there is no such buffer.
#[derive(Clone, Copy, Debug)]
pub struct MatmulRequest {
    pub scheme: Scheme,
    pub x: Values,
    pub x_kind: FloatType,
    /// Its global scale is the first matrix's.
    pub weights: Plane,
    pub is_stack: bool,
    pub outputs: u64,
    pub bias: u64,
    pub experts: u32,
    pub choices: Option<Choices>,
    /// The routes in a sum, and the address and the type of their weights.
    pub mixing: Option<(u32, u64, FloatType)>,
    pub out: u64,
    /// The address of at least [`ScratchShape::bytes`].
    pub scratch: (u64, ScratchShape),
    pub has_tensor_cores: bool,
}

/// The experts' indices, or with a size of zero their ends.
#[derive(Clone, Copy, Debug)]
pub struct Choices {
    pub address: u64,
    pub index_bytes: u32,
}

/// What the size of a product's scratch depends on.
#[derive(Clone, Copy, Debug)]
pub struct ScratchShape {
    pub rows: usize,
    pub cols: usize,
    pub routes: usize,
    /// The outputs of a route, if routes are summed, and else zero.
    pub summed_outputs: usize,
}

impl ScratchShape {
    /// The bytes of rounded x, of the batches, of the order, and of the outputs to sum. Each part leaves the
    /// next aligned.
    fn parts(self) -> [u128; 4] {
        let [rows, cols, routes, outputs] =
            [self.rows, self.cols, self.routes, self.summed_outputs].map(|len| len as u128);
        let most_batches =
            routes * u128::from(1 + EXPERTS_PER_SORTED_ROUTE) + u128::from(OTHER_EXPERTS);
        [
            (rows * cols.div_ceil(PASS.into())).saturating_mul(ROUNDED_PASS_BYTES.into()),
            most_batches * u128::from(BATCH_ENTRY_BYTES),
            routes * u128::from(ORDER_ENTRY_BYTES),
            (routes * outputs).saturating_mul(4),
        ]
    }

    /// What any plan needs, at any address.
    pub fn bytes(self) -> u128 {
        self.parts().into_iter().fold(u128::from(VECTOR_BYTES) - 1, u128::saturating_add)
    }

    /// The address of each part.
    fn at(self, address: u64) -> [u64; 4] {
        let mut end = address.next_multiple_of(VECTOR_BYTES);
        self.parts().map(|bytes| {
            end += bytes as u64;
            end - bytes as u64
        })
    }
}

impl MatmulRequest {
    fn routes(&self) -> u32 {
        self.scratch.1.routes as u32
    }

    /// Whether its weights suit all the kernels, and not only the general one.
    fn is_regular(&self) -> bool {
        let Plane { codes, scales, geometry, .. } = self.weights;
        let has_whole_groups = match self.scheme.has_global_scale() {
            true => (scales | geometry.scale_cols).is_multiple_of(2),
            false => !is_e4m3(self.scheme.element()) || geometry.cols.is_multiple_of(GROUP as u64),
        };
        has_whole_groups && codes.is_multiple_of(VECTOR_BYTES)
    }

    fn is_sorted(&self) -> bool {
        self.choices.is_some() && self.routes() * EXPERTS_PER_SORTED_ROUTE > self.experts
    }

    /// The most routes that share a reading of the weights.
    fn batch(&self) -> u32 {
        let wanted = match self.choices {
            None => self.routes(),
            // Routing is uneven, and a second batch costs more than a larger one, so this is twice the mean.
            Some(_) if self.is_sorted() => {
                (2 * self.routes()).div_ceil(self.experts).min(self.routes())
            }
            Some(_) => 1,
        };
        let (least, most) = match self.is_regular() && self.has_tensor_cores {
            // Even for one row, E4M3 takes fewer instructions on tensor cores.
            true if is_e4m3(self.scheme.element()) => (MMA_X_ROWS, MMA_BATCH),
            true => (1, MMA_BATCH),
            false => (1, DP4A_BATCH),
        };
        wanted.clamp(least, most).next_power_of_two()
    }
}

impl Planner {
    /// The planner's type is that of y.
    pub fn matmul(
        &self,
        request: &MatmulRequest,
    ) -> (Launch<RoundArgs>, Launch<MatmulArgs>, Option<Launch<SumRoutesArgs>>) {
        let MatmulRequest { scheme, x, weights, outputs, experts, .. } = *request;
        let (routes, batch) = (request.routes(), request.batch());
        let [address, batch_entries, order, routed] = request.scratch.1.at(request.scratch.0);
        let rounded = Rounded { address, passes: x.cols.div_ceil(PASS) as u32 };

        let sorting = request.choices.map_or_else(Sorting::default, |choices| Sorting {
            choices: choices.address,
            sorted: Sorted { order, batches: batch_entries },
            index_bytes: choices.index_bytes,
            routes,
            routes_in_row: routes / x.rows as u32,
            experts,
            batch: if request.is_sorted() { batch } else { 0 },
            warps: if request.is_sorted() { experts + OTHER_EXPERTS } else { routes },
        });
        let batches = match request.choices {
            None => u64::from(routes.div_ceil(batch)),
            Some(_) if request.is_sorted() => u64::from(routes / batch) + u64::from(sorting.warps),
            Some(_) => routes.into(),
        };
        // Of the batch, only which kernel takes it matters to the rounding.
        let order_of_x = if batch > DP4A_BATCH { MMA_X_ROWS } else { 1 };
        let preparing = Launch {
            kernel: kernels::ROUND_X,
            constants: Constants {
                batch: order_of_x,
                ..Constants::new(self.generation, request.x_kind)
            },
            blocks: u64::from(sorting.warps.div_ceil(ROUND_THREADS / WARP))
                + x.rows * u64::from(rounded.passes),
            threads: ROUND_THREADS,
            shared_bytes: 0,
            args: RoundArgs { values: x, rounded, sorting },
        };

        let (kernel, threads, shared_bytes) = match (batch > DP4A_BATCH, request.is_regular()) {
            (true, _) => (kernels::MATMUL_MMA, MMA_THREADS, STAGED_BYTES),
            (false, true) => (kernels::MATMUL_DP4A, DP4A_THREADS, 0),
            (false, false) => (kernels::MATMUL_GENERAL, DP4A_THREADS, 0),
        };
        let (format, block) = (scheme.element(), BlockShape::of(&weights.geometry));
        let method = match scheme.method() {
            Method::Reciprocal => Method::Divisor,
            method => method,
        };
        let (out, out_kind) = match request.mixing {
            Some(_) => (routed, FloatType::F32),
            None => (request.out, self.constants().values),
        };
        let args = MatmulArgs {
            x: rounded,
            weights,
            out,
            bias: request.bias,
            sorted: sorting.sorted,
            outputs,
            routes,
            experts,
            // If this does not fit, neither does the number of thread blocks, and the launch is refused.
            batches: batches as u32,
            is_stack: request.is_stack.into(),
            out_kind,
        };
        let constants = Constants { format, method, block, batch, ..self.constants() };
        let blocks = batches.saturating_mul(outputs.div_ceil(u64::from(threads) / CHAINS as u64));
        let multiplying = Launch { kernel, constants, blocks, threads, shared_bytes, args };

        let summing = request.mixing.map(|(routes_in_sum, weights, weight_kind)| {
            let rows = u64::from(routes / routes_in_sum);
            let args = SumRoutesArgs {
                routed,
                weights,
                out: request.out,
                rows,
                outputs,
                routes_in_sum,
                weight_kind,
            };
            Launch::covering(
                kernels::SUM_ROUTES,
                self.constants(),
                rows * outputs,
                SUM_THREADS,
                args,
            )
        });
        (preparing, multiplying, summing)
    }
}
