//! Plans to quantize a matrix, and to find its largest magnitude.

use mxcast_kernels::Seed;
use mxcast_kernels::internal::{
    AmaxArgs, BLOCK_THREADS, BlockShape, CODES_ALIGN, Constants, Geometry, Kernel, LANES_ACROSS,
    Method, OCTET, PatchShape, Plane, QuantizeArgs, REDUCTION_BYTES, SLOTS, Scaler, ScalesArgs,
    TILE, TILE_BYTES, Transform, UNIT, ValueKind, Values, kernels,
};

use super::Planner;
use super::launch::{Launch, NoKernel, Patch, check_scheme, cover};
use super::matrix::{FEWEST_TILED, any_patch, is_dense, join_rows, row_patch};

/// The patch that is one block of 128 by 128.
const SQUARE: Patch =
    Patch { shape: PatchShape::Stack, threads: TILE as u32 * LANES_ACROSS / SLOTS };

/// A matrix to quantize. An output that is not wanted is `None`.
#[derive(Clone, Copy, Debug)]
pub struct QuantizeRequest {
    pub values: Values,
    pub by_rows: Option<Plane>,
    /// Its blocks must be short, and of the shape that those by rows have.
    pub by_columns: Option<Plane>,
    pub scaler: Scaler,
    /// The stream, if rounding is stochastic.
    pub seed: Option<Seed>,
    /// It counts only if the outputs have a global scale.
    pub global_scale: GlobalScale,
}

/// Where a global scale comes from.
#[derive(Clone, Copy, Debug)]
pub enum GlobalScale {
    /// The matrix's own largest magnitude.
    Computed,
    Given(f32),
    /// The address of the scale.
    At(u64),
    /// The address of a largest magnitude.
    ForAmaxAt(u64),
}

/// What to queue, in the order of the fields.
#[derive(Clone, Copy, Debug, Default)]
pub struct QuantizePlan {
    pub amax: Option<AmaxPass>,
    /// Turns largest magnitudes into scales.
    pub scales: Option<Launch<ScalesArgs>>,
    /// An empty matrix has no launch to write each output's global scale, so these do.
    pub lone_global_scales: [Option<Launch<ScalesArgs>>; 2],
    pub quantize: Option<Launch<QuantizeArgs>>,
}

/// A fill with zeros of the launch's scales, and then the launch.
#[derive(Clone, Copy, Debug)]
pub struct AmaxPass {
    pub zeroed_bytes: u64,
    pub launch: Launch<AmaxArgs>,
}

impl Planner {
    pub fn quantize(&self, request: &QuantizeRequest) -> Result<QuantizePlan, NoKernel> {
        let QuantizeRequest { values, scaler, seed, .. } = *request;
        let mut args = QuantizeArgs {
            values,
            by_rows: request.by_rows.unwrap_or_default(),
            by_columns: request.by_columns.unwrap_or_default(),
            seed: seed.unwrap_or(Seed::new(0)),
            carry: scaler.carry,
            global_bits: 0,
            global_from: 0,
        };
        let geometry = &mut args.by_rows.geometry;
        let is_short_row = (geometry.row_shift, geometry.col_shift) == (0, Geometry::ALL);
        if is_short_row && (1..=TILE).contains(&geometry.cols) {
            geometry.col_shift = TILE.ilog2();
        }
        let wanted = if request.by_rows.is_some() { args.by_rows } else { args.by_columns };
        let constants = Constants {
            format: scaler.format,
            method: scaler.method,
            block: BlockShape::of(&wanted.geometry),
            candidates: scaler.candidates,
            is_stochastic: seed.is_some(),
            ..self.constants()
        };
        check_scheme(kernels::QUANTIZE_GENERAL_ROWS, constants)?;

        let mut plan = QuantizePlan::default();
        if wanted.global_scale != 0 {
            self.find_global_scale(&mut plan, request, wanted.global_scale, &mut args);
        } else if !constants.block.is_short() {
            plan.quantize = patch_for_each_scale(constants, args);
            if plan.quantize.is_some() {
                return Ok(plan);
            }
            self.find_scales(&mut plan, request, args.by_rows);
        }
        if values.rows == 0 || values.cols == 0 {
            plan.lone_global_scales = [args.by_rows, args.by_columns].map(|plane| {
                let (from, out, given) = (args.global_from, plane.global_scale, args.global_bits);
                (out != 0).then(|| {
                    self.scales(&scaler, ScalesArgs { from, out, count: 1, given, from_amax: 0 })
                })
            });
        } else if request.by_columns.is_some() {
            plan.quantize = Some(self.by_columns(constants, args));
        } else {
            plan.quantize = Some(self.by_rows(constants, args));
        }
        Ok(plan)
    }

    /// The largest finite magnitude, to the `f32` at `out`.
    pub fn amax(&self, values: Values, out: u64) -> AmaxPass {
        self.amax_pass(values, whole_matrix(out), Transform::ZeroNonFinite)
    }

    /// Tells `args` where its global scale is. One that must be made first is made at `out`.
    fn find_global_scale(
        &self,
        plan: &mut QuantizePlan,
        request: &QuantizeRequest,
        out: u64,
        args: &mut QuantizeArgs,
    ) {
        match request.global_scale {
            GlobalScale::Given(scale) => args.global_bits = scale.to_bits(),
            GlobalScale::At(address) => args.global_from = address,
            GlobalScale::ForAmaxAt(from) => {
                let from_amax = ScalesArgs { from, out, count: 1, given: 0, from_amax: 1 };
                (plan.scales, args.global_from) =
                    (Some(self.scales(&request.scaler, from_amax)), out);
            }
            GlobalScale::Computed => {
                self.find_scales(plan, request, whole_matrix(out));
                args.global_from = out;
            }
        }
    }

    /// Adds a pass over the input that leaves a plane of `f32` scales filled.
    fn find_scales(&self, plan: &mut QuantizePlan, request: &QuantizeRequest, plane: Plane) {
        // An FP8 scale must show a NaN or Inf, but NVFP4 does so in that block's own scale.
        let transform = match request.scaler.method {
            Method::Float => Transform::None,
            _ => Transform::ZeroNonFinite,
        };
        let (at, count) = (plane.scales, plane.geometry.scale_rows * plane.geometry.scale_cols);
        let in_place = ScalesArgs { from: at, out: at, count, given: 0, from_amax: 1 };
        plan.amax = Some(self.amax_pass(request.values, plane, transform));
        plan.scales = Some(self.scales(&request.scaler, in_place));
    }

    fn amax_pass(&self, mut values: Values, plane: Plane, transform: Transform) -> AmaxPass {
        join_rows(&mut values, &mut { plane.geometry });
        // No patch may have two scales.
        let patch = match plane.geometry.row_shift {
            0 => row_patch(values.cols, UNIT, self.block_threads),
            Geometry::ALL => any_patch(&values, UNIT, self.block_threads),
            _ => SQUARE,
        };
        let block = BlockShape::of(&plane.geometry);
        let launch = Launch {
            kernel: kernels::AMAX,
            constants: Constants { block, patch: patch.shape, transform, ..self.constants() },
            blocks: patch.cover(&mut values, OCTET),
            threads: patch.threads,
            shared_bytes: REDUCTION_BYTES,
            args: AmaxArgs { values, plane },
        };
        AmaxPass { zeroed_bytes: 4 * plane.geometry.scale_rows * plane.geometry.scale_cols, launch }
    }

    fn scales(&self, scaler: &Scaler, args: ScalesArgs) -> Launch<ScalesArgs> {
        let plain = Constants::new(self.generation, ValueKind::F32);
        let constants = Constants { format: scaler.format, method: scaler.method, ..plain };
        Launch::covering(kernels::SCALES, constants, args.count, BLOCK_THREADS, args)
    }

    fn by_rows(&self, constants: Constants, args: QuantizeArgs) -> Launch<QuantizeArgs> {
        let mut joined = args;
        join_rows(&mut joined.values, &mut joined.by_rows.geometry);
        let geometry = joined.by_rows.geometry;
        if !needs_general(&constants, &joined) && is_dense(&joined.values, &geometry) {
            let units = joined.values.cols / UNIT;
            return Launch::covering(
                kernels::QUANTIZE_DENSE,
                constants,
                units,
                self.block_threads,
                joined,
            );
        }
        // Swizzling pads the rows to whole tiles in any case.
        let fills_tiles =
            args.values.rows.min(args.values.cols) >= FEWEST_TILED || geometry.swizzled != 0;
        if fills_tiles && !needs_general(&constants, &args) {
            return self.tiles(constants, args, 0);
        }
        let (rows, cols) = match geometry.has_short_blocks() {
            true => (geometry.scale_rows, geometry.scale_cols << geometry.col_shift),
            false => (geometry.rows, geometry.cols),
        };
        joined.values.per_row = cols.div_ceil(OCTET);
        let threads = rows * joined.values.per_row;
        Launch::covering(kernels::QUANTIZE_GENERAL_ROWS, constants, threads, BLOCK_THREADS, joined)
    }

    fn by_columns(&self, constants: Constants, args: QuantizeArgs) -> Launch<QuantizeArgs> {
        match needs_general(&constants, &args) {
            true => over_tiles(
                kernels::QUANTIZE_GENERAL_COLUMNS,
                constants,
                BLOCK_THREADS,
                TILE_BYTES,
                args,
            ),
            false => self.tiles(constants, args, (TILE * TILE) as u32 * self.values.size() as u32),
        }
    }

    fn tiles(
        &self,
        constants: Constants,
        args: QuantizeArgs,
        shared_bytes: u32,
    ) -> Launch<QuantizeArgs> {
        let kernel = match constants.is_stochastic {
            true => kernels::QUANTIZE_TILES_STOCHASTIC,
            false => kernels::QUANTIZE_TILES,
        };
        let threads = self.block_threads.min(kernel.id().bounds().threads);
        over_tiles(kernel, constants, threads, shared_bytes, args)
    }
}

/// Whether a search, or the alignment of the codes or of the random words, rules out all other kernels.
fn needs_general(constants: &Constants, args: &QuantizeArgs) -> bool {
    let has_aligned_codes = [&args.by_rows, &args.by_columns]
        .iter()
        .all(|plane| (plane.codes | plane.geometry.code_row_bytes).is_multiple_of(CODES_ALIGN));
    let has_aligned_words = (args.seed.offset() | args.values.cols).is_multiple_of(OCTET);
    constants.candidates > 0 || !has_aligned_codes || constants.is_stochastic && !has_aligned_words
}

fn over_tiles(
    kernel: Kernel<QuantizeArgs>,
    constants: Constants,
    threads: u32,
    shared_bytes: u32,
    mut args: QuantizeArgs,
) -> Launch<QuantizeArgs> {
    Launch {
        kernel,
        constants,
        blocks: cover(&mut args.values, TILE, TILE),
        threads,
        shared_bytes,
        args,
    }
}

/// The launch that reads each FP8 row or square once, if a thread block can hold one.
fn patch_for_each_scale(
    constants: Constants,
    mut args: QuantizeArgs,
) -> Option<Launch<QuantizeArgs>> {
    let (kernel, cols) = (kernels::QUANTIZE_PATCHES, args.values.cols);
    let most = kernel.id().bounds().threads;
    let patch = match constants.block.row_shift {
        _ if needs_general(&constants, &args) => return None,
        0 if (1..=UNIT * u64::from(most)).contains(&cols) => row_patch(cols, UNIT, most),
        0 => return None,
        _ => SQUARE,
    };
    Some(Launch {
        kernel,
        constants: Constants { patch: patch.shape, ..constants },
        blocks: patch.cover(&mut args.values, OCTET),
        threads: patch.threads,
        shared_bytes: REDUCTION_BYTES,
        args,
    })
}

/// A plane with one scale, at this address.
fn whole_matrix(scales: u64) -> Plane {
    let one = Geometry { scale_rows: 1, scale_cols: 1, ..Geometry::default() };
    Plane { scales, geometry: BlockShape::WHOLE.in_geometry(one), ..Plane::default() }
}
