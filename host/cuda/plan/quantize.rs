//! The plan to quantize a matrix.

use mxcast_kernels::Seed;
use mxcast_kernels::internal::{
    BLOCK_THREADS, BlockShape, CODES_ALIGN, Constants, Cut, Kernel, Method, OCTET, Plane,
    QuantizeArgs, REDUCTION_BYTES, SEARCH_BYTES, SQUARE_BYTES, SQUARE_THREADS, Scaler, Signs, TILE,
    TILE_BYTES, UNIT, VECTOR_BYTES, Values, WARP, kernels,
};

use super::launch::{Launch, NoKernel, Patch, check_scheme, cover};
use super::matrix::{FEWEST_TILED, SQUARE, any_patch, has_whole_octets, is_dense, row_patch};
use super::{GlobalScale, GlobalScalePlan, Planner};

/// With a thread block to each row, fewer would leave much of a large GPU idle.
const FEWEST_LONG_ROWS: u64 = 128;

/// A matrix to quantize. An output that is not wanted is `None`.
#[derive(Clone, Copy, Debug)]
pub struct QuantizeRequest {
    pub values: Values,
    pub by_rows: Option<Plane>,
    /// Its blocks must have the shape of those by rows, and not be whole rows.
    pub by_columns: Option<Plane>,
    pub scaler: Scaler,
    /// Importance makes a search weighted. That must then be by rows alone, with no rotation.
    pub importance: Option<Importance>,
    /// The stream, if rounding is stochastic.
    pub seed: Option<Seed>,
    /// The addresses of a key for it and of more offset, or zeros.
    pub seed_in_memory: [u64; 2],
    /// This field counts only if the outputs have a global scale.
    pub global_scale: GlobalScale,
    /// Whether short blocks are the rows of squares.
    pub is_square: bool,
    /// The logarithm of each output's rotation's size, or 0, and its signs.
    pub rotations: [(u32, Signs); 2],
}

/// An `f32` for each column, in device memory.
#[derive(Clone, Copy, Debug)]
pub struct Importance {
    pub address: u64,
    /// If not, each matrix or row group has its own, one after another.
    pub is_shared: bool,
}

/// What to queue, in the order of the fields.
#[derive(Clone, Copy, Debug)]
pub struct QuantizePlan {
    pub scales: GlobalScalePlan,
    pub quantize: Option<Launch<QuantizeArgs>>,
}

impl Planner {
    /// FP8 scales of empty rows, and any padding of FP8 scales, are left alone.
    pub fn quantize(&self, request: &QuantizeRequest) -> Result<QuantizePlan, NoKernel> {
        let (constants, args, mut scales) = self.prepare(request)?;
        let has_tiles = constants.block.row_shift == TILE.ilog2();
        let launch = if args.values.rows == 0 || args.values.cols == 0 {
            return Ok(QuantizePlan { scales, quantize: None });
        } else if request.is_square || has_tiles && request.by_columns.is_some() {
            self.squares(constants, args)
        } else if request.by_columns.is_some() {
            self.by_columns(constants, args)
        } else if constants.block.is_short() || constants.block == BlockShape::WHOLE {
            self.by_rows(constants, args)
        } else {
            self.holding_whole_blocks(constants, args).unwrap_or_else(|| {
                scales = self.float_scales(&request.scaler, args.values, args.by_rows);
                self.by_rows(constants, args)
            })
        };
        Ok(QuantizePlan { scales, quantize: Some(launch) })
    }

    /// What any kernel needs for a request, and what must come first for its global scales.
    pub(super) fn prepare(
        &self,
        request: &QuantizeRequest,
    ) -> Result<(Constants, QuantizeArgs, GlobalScalePlan), NoKernel> {
        let QuantizeRequest { values, scaler, seed, seed_in_memory, rotations, .. } = *request;
        let (scaler, importance, importance_pitch) = match request.importance {
            None => (scaler, 0, 0),
            Some(Importance { address, is_shared }) => {
                (scaler.weighted(), address, if is_shared { 0 } else { 4 * values.cols })
            }
        };
        let mut args = QuantizeArgs {
            values,
            by_rows: request.by_rows.unwrap_or_default(),
            by_columns: request.by_columns.unwrap_or_default(),
            seed: seed.unwrap_or(Seed::new(0)),
            carry: scaler.carry,
            global_bits: 0,
            global_from: 0,
            has_global_of_columns: 0,
            signs: rotations.map(|(_, signs)| signs),
            seed_from: seed_in_memory[0],
            offset_from: seed_in_memory[1],
            table: self.parts.table,
            importance,
            importance_pitch,
        };
        let wanted = if request.by_rows.is_some() { args.by_rows } else { args.by_columns };
        let constants = Constants {
            format: scaler.format,
            method: scaler.method,
            block: BlockShape::of(&wanted.geometry),
            candidates: scaler.candidates,
            is_stochastic: seed.is_some(),
            has_seed_in_memory: seed_in_memory != [0; 2],
            row_rotation: rotations[0].0,
            column_rotation: rotations[1].0,
            ..self.constants()
        };
        check_scheme(kernels::QUANTIZE_GENERAL_ROWS, constants)?;
        let plan = match wanted.global_scale {
            0 => GlobalScalePlan::default(),
            _ => self.find_global_scales(request, &constants, &mut args),
        };
        Ok((constants, args, plan))
    }

    fn squares(&self, constants: Constants, args: QuantizeArgs) -> Launch<QuantizeArgs> {
        let shared_bytes =
            if args.by_columns.codes == 0 { SQUARE_BYTES } else { self.tile_bytes() };
        over_tiles(
            kernels::QUANTIZE_SQUARES,
            with_regularity(constants, &args),
            SQUARE_THREADS,
            shared_bytes,
            args,
        )
    }

    /// The shared memory that holds a tile of values.
    pub(super) fn tile_bytes(&self) -> u32 {
        (TILE * TILE) as u32 * self.values.size() as u32
    }

    fn by_rows(&self, constants: Constants, args: QuantizeArgs) -> Launch<QuantizeArgs> {
        let mut joined = args;
        // A lane finds its importance by its column.
        if !constants.scaler(0).is_weighted() {
            self.join_rows(&mut joined.values, &mut joined.by_rows.geometry);
        }
        let geometry = joined.by_rows.geometry;
        let is_plain = constants.row_rotation == 0;
        if constants.candidates > 0 {
            if is_plain
                && !constants.is_stochastic
                && args.by_rows.codes.is_multiple_of(VECTOR_BYTES)
            {
                return searching(constants, joined);
            }
        } else if is_plain
            && self.has_even_parts()
            && is_regular(&constants, &joined)
            && is_dense(&joined.values, &geometry)
        {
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
        if fills_tiles && constants.cut != Cut::PickedRows && suits_tiles(&constants, &args) {
            return self.tiles(constants, args, 0);
        }
        let Values { rows, cols, .. } = with_scales_padding(&joined);
        joined.values.per_row = cols.div_ceil(OCTET);
        let threads = rows * joined.values.per_row;
        let in_block = row_patch(threads, 1, BLOCK_THREADS).threads;
        Launch::covering(kernels::QUANTIZE_GENERAL_ROWS, constants, threads, in_block, joined)
    }

    fn by_columns(&self, constants: Constants, args: QuantizeArgs) -> Launch<QuantizeArgs> {
        let keeps_words = constants.keeps_random_words();
        if suits_tiles(&constants, &args) && (keeps_words || has_whole_words(&constants, &args)) {
            return self.tiles(
                constants,
                args,
                if keeps_words { TILE_BYTES } else { self.tile_bytes() },
            );
        }
        over_tiles(kernels::QUANTIZE_GENERAL_COLUMNS, constants, BLOCK_THREADS, TILE_BYTES, args)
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
        over_tiles(kernel, with_regularity(constants, &args), threads, shared_bytes, args)
    }

    /// The launch in which each FP8 row or square has one thread block, or part of one, so that no pass
    /// need come first. A few very long rows have none.
    fn holding_whole_blocks(
        &self,
        constants: Constants,
        mut args: QuantizeArgs,
    ) -> Option<Launch<QuantizeArgs>> {
        let (constants, Values { rows, cols, .. }) =
            (with_regularity(constants, &args), args.values);
        let most = kernels::QUANTIZE_PATCHES.id().bounds().threads;
        let (kernel, patch, blocks) = match cols.div_ceil(UNIT) {
            _ if constants.block.row_shift != 0 => {
                (kernels::QUANTIZE_PATCHES, SQUARE, SQUARE.cover(&mut args.values, OCTET))
            }
            lanes if lanes <= WARP.into() => {
                args.values.per_row = lanes.next_power_of_two();
                let (kernel, threads) = (kernels::QUANTIZE_BANDS, rows * args.values.per_row);
                return Some(Launch::covering(
                    kernel,
                    constants,
                    threads,
                    self.block_threads,
                    args,
                ));
            }
            lanes if lanes <= most.into() => {
                let patch = row_patch(cols, UNIT, most);
                (kernels::QUANTIZE_PATCHES, patch, patch.cover(&mut args.values, OCTET))
            }
            _ if rows < FEWEST_LONG_ROWS && constants.cut == Cut::Whole => return None,
            _ => {
                let kernel = kernels::QUANTIZE_LONG_ROWS;
                (kernel, row_patch(cols, UNIT, kernel.id().bounds().threads), rows)
            }
        };
        Some(Launch {
            kernel,
            constants: Constants { patch: patch.shape, ..constants },
            blocks,
            threads: patch.threads,
            shared_bytes: REDUCTION_BYTES,
            args,
        })
    }
}

fn searching(constants: Constants, mut args: QuantizeArgs) -> Launch<QuantizeArgs> {
    let (mut padded, block) = (with_scales_padding(&args), 1 << constants.block.col_shift);
    let patch = Patch { threads: BLOCK_THREADS, ..any_patch(&padded, block, BLOCK_THREADS) };
    let blocks = patch.cover(&mut padded, block);
    args.values.per_row = padded.per_row;
    Launch {
        kernel: kernels::QUANTIZE_BLOCKS,
        constants: Constants { patch: patch.shape, ..with_regularity(constants, &args) },
        blocks,
        threads: patch.threads,
        shared_bytes: SEARCH_BYTES,
        args,
    }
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

/// The values, grown to all the blocks by rows that have a scale.
fn with_scales_padding(args: &QuantizeArgs) -> Values {
    let geometry = args.by_rows.geometry;
    match geometry.has_short_blocks() {
        true => Values {
            rows: geometry.scale_rows,
            cols: geometry.scale_cols << geometry.col_shift,
            ..args.values
        },
        false => args.values,
    }
}

fn suits_tiles(constants: &Constants, args: &QuantizeArgs) -> bool {
    constants.candidates == 0 && (constants.method == Method::Float || has_aligned_codes(args))
}

fn with_regularity(constants: Constants, args: &QuantizeArgs) -> Constants {
    Constants { is_irregular: !is_regular(&constants, args), ..constants }
}

fn is_regular(constants: &Constants, args: &QuantizeArgs) -> bool {
    has_whole_octets(&args.values, constants.values)
        && has_aligned_codes(args)
        && has_whole_words(constants, args)
        && args.importance.is_multiple_of(VECTOR_BYTES)
}

fn has_aligned_codes(args: &QuantizeArgs) -> bool {
    [&args.by_rows, &args.by_columns]
        .iter()
        .all(|plane| (plane.codes | plane.geometry.code_row_bytes).is_multiple_of(CODES_ALIGN))
}

/// Whether each octet's random words, if it has any, come from one result of the generator.
pub(super) fn has_whole_words(constants: &Constants, args: &QuantizeArgs) -> bool {
    !constants.is_stochastic || (args.seed.offset() | args.values.cols).is_multiple_of(OCTET)
}
