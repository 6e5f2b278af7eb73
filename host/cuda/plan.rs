//! Which kernels serve a matrix. Each function here needs its argument's buffers to be live, apart,
//! and of the sizes that it describes; it chooses a kernel only if the rest of its contract holds.

use mxcast_kernels::internal::{
    AmaxArgs, BLOCK_THREADS, CODES_ALIGN, DequantizeArgs, GROUP, Geometry, MAX_BLOCK_THREADS,
    Method, PATCH_LANES, PatchShape, Plane, QuantizeArgs, ROUNDS, ScalesArgs, TILE, UNIT,
    VECTOR_BYTES, Values, WARP,
};

use super::launch::{Kernel, Launch, fits_dense};
use super::queue::Queue;
use crate::Result;

/// The thread block whose patch is one square.
const SQUARE: (PatchShape, u32) = (PatchShape::Stack, TILE as u32 * PATCH_LANES / ROUNDS);
/// With fewer rows or columns, nearly all of a tile's lanes would be idle.
const FEWEST_TILED: u64 = 16;

/// # Safety
/// See the module.
pub unsafe fn quantize(queue: &Queue<'_>, mut args: QuantizeArgs) -> Result<()> {
    let planes = [args.by_rows, args.by_columns];
    let is_empty = args.values.rows == 0 || args.values.cols == 0;
    let has_global = planes.iter().map(|plane| plane.global_scale).find(|&address| address != 0);
    // SAFETY: by the caller's promise.
    unsafe {
        if let Some(address) = has_global.filter(|_| args.global_from == 0 && args.global_bits == 0)
        {
            find_scales(queue, &args, whole_matrix(address))?;
            args.global_from = address;
        }
        let geometry = &mut args.by_rows.geometry;
        if geometry.row_shift == 0
            && geometry.col_shift == Geometry::ALL
            && (1..=TILE).contains(&geometry.cols)
        {
            // A short row is a short block.
            geometry.col_shift = TILE.ilog2();
        }
        if has_global.is_none() && !geometry.has_short_blocks() {
            if let Some(launch) = patch_for_each_scale(&mut args) {
                return queue.launch(launch, args);
            }
            find_scales(queue, &args, args.by_rows)?;
        }
        if is_empty {
            let mut globals = planes.into_iter().filter(|plane| plane.global_scale != 0);
            return globals.try_for_each(|plane| {
                make_scales(queue, &args, args.global_from, plane.global_scale, 1, false)
            });
        }
        let launch = if args.by_columns.codes == 0 {
            by_rows(queue, &mut args)
        } else {
            by_columns(queue, &mut args)
        };
        queue.launch(launch, args)
    }
}

/// A family's kernel for a request that is not left to the general ones, if this is one.
fn specialized(args: &QuantizeArgs, [nearest, stochastic]: [&'static str; 2]) -> Option<Kernel> {
    let is_aligned = [args.by_rows, args.by_columns]
        .iter()
        .all(|plane| (plane.codes | plane.geometry.code_row_bytes).is_multiple_of(CODES_ALIGN));
    let family = match args.is_stochastic {
        0 => nearest,
        _ if (args.seed.offset() | args.values.cols).is_multiple_of(GROUP) => stochastic,
        _ => return None,
    };
    (is_aligned && args.scaler.candidates == 0)
        .then(|| Kernel::of(family, args.scaler.method, args.scaler.format))
}

/// With the size of its thread blocks. A stochastic one may lack the registers for a large block.
fn tile_kernel(queue: &Queue<'_>, args: &QuantizeArgs) -> Option<(Kernel, u32)> {
    let most = if args.is_stochastic == 0 { MAX_BLOCK_THREADS } else { BLOCK_THREADS };
    Some((specialized(args, ["tiles", "tiles_stochastic"])?, queue.block_threads().min(most)))
}

/// The launch that reads each FP8 row or square once, if a thread block can hold one.
fn patch_for_each_scale(args: &mut QuantizeArgs) -> Option<Launch> {
    let kernel = specialized(args, ["patches", "patches_stochastic"])?;
    let block = match args.by_rows.geometry.row_shift {
        0 if (1..=UNIT * u64::from(MAX_BLOCK_THREADS)).contains(&args.values.cols) => {
            line(args.values.cols, UNIT, MAX_BLOCK_THREADS)
        }
        0 => return None,
        _ => SQUARE,
    };
    Some(Launch::patches(kernel, &mut args.values, block, GROUP as u32))
}

fn by_rows(queue: &Queue<'_>, args: &mut QuantizeArgs) -> Launch {
    let mut joined = *args;
    join_rows(&mut joined.values, &mut joined.by_rows.geometry);
    let dense = specialized(&joined, ["quantize", "quantize_stochastic"]);
    if let Some(kernel) = dense.filter(|_| is_dense(&joined.values, &joined.by_rows)) {
        *args = joined;
        return Launch::covering(kernel, args.values.cols / UNIT, queue.block_threads());
    }
    // Swizzling pads the rows to whole tiles in any case.
    let fills_tiles = args.values.rows.min(args.values.cols) >= FEWEST_TILED
        || args.by_rows.geometry.swizzled != 0;
    if let Some((kernel, threads)) = tile_kernel(queue, args).filter(|_| fills_tiles) {
        return Launch::tiles(kernel, &mut args.values, threads, 0);
    }
    *args = joined;
    let geometry = args.by_rows.geometry;
    let (rows, cols) = match geometry.has_short_blocks() {
        true => (geometry.scale_rows, geometry.scale_cols << geometry.col_shift),
        false => (geometry.rows, geometry.cols),
    };
    args.values.per_row = cols.div_ceil(GROUP);
    let kernel = Kernel::of("rows", args.scaler.method, args.scaler.format);
    Launch::covering(kernel, rows * args.values.per_row, BLOCK_THREADS)
}

fn by_columns(queue: &Queue<'_>, args: &mut QuantizeArgs) -> Launch {
    if let Some((kernel, threads)) = tile_kernel(queue, args) {
        return Launch::tiles(kernel, &mut args.values, threads, queue.value.size());
    }
    let kernel = Kernel::of("columns", args.scaler.method, args.scaler.format);
    Launch::tiles(kernel, &mut args.values, BLOCK_THREADS, size_of::<f32>())
}

/// # Safety
/// See the module.
pub unsafe fn dequantize(queue: &Queue<'_>, mut args: DequantizeArgs) -> Result<()> {
    join_rows(&mut args.values, &mut args.plane.geometry);
    let DequantizeArgs { values, plane, scaler, .. } = args;
    let (threads, per_vector) = (queue.block_threads(), VECTOR_BYTES / queue.value.size() as u64);
    let kernel = |family| Kernel::of(family, scaler.method, scaler.format);
    let is_aligned =
        plane.codes.is_multiple_of(CODES_ALIGN) && values.address.is_multiple_of(VECTOR_BYTES);
    let len = values.rows * values.cols;
    let is_dense_fp8 =
        scaler.method == Method::Float && values.cols.is_multiple_of(UNIT) && fits_dense(len);
    let launch = if is_aligned && (is_dense_fp8 || is_dense(&values, &plane)) {
        args.values = Values::row(values.address, len);
        Launch::covering(kernel("dequantize"), len / UNIT, threads)
    } else if is_aligned && values.cols.is_multiple_of(per_vector) {
        let block = any_patch(&values, u64::from(ROUNDS) * per_vector, threads);
        Launch::patches(kernel("dequantize_patches"), &mut args.values, block, per_vector as u32)
    } else {
        Launch::covering(Kernel::general("dequantize"), values.rows * values.per_row, BLOCK_THREADS)
    };
    // SAFETY: by the caller's promise.
    unsafe { queue.launch(launch, args) }
}

/// Makes the rows one long row, if their values, codes and scales are the same bytes that way.
fn join_rows(values: &mut Values, geometry: &mut Geometry) {
    let whole_blocks =
        geometry.has_short_blocks() && geometry.cols.is_multiple_of(1 << geometry.col_shift);
    let has_one_scale = geometry.row_shift == Geometry::ALL;
    if values.stride == values.cols && geometry.swizzled == 0 && (whole_blocks || has_one_scale) {
        *values = Values::row(values.address, values.rows * values.cols);
        *geometry = Geometry {
            rows: 1,
            cols: values.cols,
            code_row_bytes: geometry.rows * geometry.code_row_bytes,
            scale_rows: 1,
            scale_cols: geometry.scale_rows * geometry.scale_cols,
            ..*geometry
        };
    }
}

/// Whether the values and their scales suit a dense kernel.
fn is_dense(values: &Values, Plane { geometry, .. }: &Plane) -> bool {
    let has_run_of_scales = match geometry.has_short_blocks() {
        true => geometry.swizzled == 0 && values.cols.is_multiple_of(1 << geometry.col_shift),
        false => geometry.row_shift == Geometry::ALL,
    };
    let has_whole_units = values.cols.is_multiple_of(UNIT) && fits_dense(values.cols);
    values.rows == 1
        && values.address.is_multiple_of(VECTOR_BYTES)
        && has_whole_units
        && has_run_of_scales
}

/// The fewest whole warps that hold a row, up to `most` threads.
fn line(cols: u64, per_thread: u64, most: u32) -> (PatchShape, u32) {
    let threads = cols.div_ceil(per_thread).clamp(1, most.into()) as u32;
    (PatchShape::Line, threads.next_multiple_of(WARP))
}

/// The thread block that leaves few lanes idle, where either shape would do.
fn any_patch(values: &Values, per_thread: u64, threads: u32) -> (PatchShape, u32) {
    match values.rows < FEWEST_TILED {
        true => line(values.cols, per_thread, threads),
        false => (PatchShape::Stack, threads),
    }
}

/// A plane with one scale, at this address.
fn whole_matrix(scales: u64) -> Plane {
    let (row_shift, col_shift) = (Geometry::ALL, Geometry::ALL);
    let geometry =
        Geometry { scale_rows: 1, scale_cols: 1, row_shift, col_shift, ..Geometry::default() };
    Plane { scales, geometry, ..Plane::default() }
}

/// Queues the search for the largest finite magnitude.
///
/// # Safety
/// See the module. `out` must be that of one `f32`.
pub unsafe fn amax(queue: &Queue<'_>, values: Values, out: u64) -> Result<()> {
    let ignore_from = f32::INFINITY.to_bits();
    // SAFETY: by the caller's promise.
    unsafe { find_amaxes(queue, AmaxArgs { values, plane: whole_matrix(out), ignore_from }) }
}

/// # Safety
/// See the module.
unsafe fn find_amaxes(queue: &Queue<'_>, mut args: AmaxArgs) -> Result<()> {
    let (mut geometry, threads) = (args.plane.geometry, queue.block_threads());
    join_rows(&mut args.values, &mut geometry);
    let block = match geometry.row_shift {
        0 => line(args.values.cols, UNIT, threads),
        Geometry::ALL => any_patch(&args.values, UNIT, threads),
        _ => SQUARE,
    };
    let launch = Launch::patches(Kernel::general("amax"), &mut args.values, block, GROUP as u32);
    // SAFETY: by the caller's promise; no patch has two scales.
    unsafe {
        queue.zero(args.plane.scales, 4 * (geometry.scale_rows * geometry.scale_cols) as usize)?;
        queue.launch(launch, args)
    }
}

/// Queues a pass over the input that leaves a plane of `f32` scales filled.
///
/// # Safety
/// See the module.
unsafe fn find_scales(queue: &Queue<'_>, args: &QuantizeArgs, plane: Plane) -> Result<()> {
    let (count, ignore_from) =
        (plane.geometry.scale_rows * plane.geometry.scale_cols, args.scaler.ignores_from());
    // SAFETY: by the caller's promise.
    unsafe {
        find_amaxes(queue, AmaxArgs { values: args.values, plane, ignore_from })?;
        make_scales(queue, args, plane.scales, plane.scales, count, true)
    }
}

/// # Safety
/// `out`, and `from` unless it is zero, must be the addresses of `count` `f32`s.
unsafe fn make_scales(
    queue: &Queue<'_>,
    args: &QuantizeArgs,
    from: u64,
    out: u64,
    count: u64,
    from_amax: bool,
) -> Result<()> {
    let args = ScalesArgs {
        from,
        out,
        count,
        scaler: args.scaler,
        given: args.global_bits,
        from_amax: from_amax.into(),
    };
    // SAFETY: by the caller's promise.
    unsafe { queue.launch(Launch::covering(Kernel::general("scales"), count, BLOCK_THREADS), args) }
}
