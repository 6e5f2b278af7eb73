//! The names of kernels, and the shapes of their launches.

use mxcast_kernels::internal::{
    Encoding, MAX_UNITS, Method, PatchShape, REDUCTION_BYTES, Spec, TILE, UNIT, Values, WARP,
};

/// A family of entry points, and the kinds in it that would do, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel {
    pub family: &'static str,
    pub kinds: [&'static str; 2],
    /// The most shared memory that a launch takes, if that may be more than all kernels can.
    pub shared_limit: u32,
}

impl Kernel {
    pub fn general(kind: &'static str) -> Self {
        Self { family: "general", kinds: [kind; 2], shared_limit: 0 }
    }

    /// The format must be narrow.
    pub fn of(family: &'static str, method: Method, format: Spec) -> Self {
        let kinds = match (method, format.encoding) {
            (Method::Multiplier, _) => ["multiplier", "nvfp4"],
            (Method::Divisor, _) => ["divisor", "nvfp4"],
            (Method::Float, Encoding::Ieee) => ["scaled_e5m2", "scaled_fp8"],
            (Method::Float, _) => ["scaled_e4m3fn", "scaled_fp8"],
            _ if matches!(family, "rows" | "columns") => ["mx"; 2],
            (_, Encoding::Integer) => [if format.bits == 4 { "int4" } else { "int8" }; 2],
            (_, Encoding::NanForNegativeZero) => ["fnuz"; 2],
            (_, Encoding::PowerOfTwo) => ["e8m0fnu"; 2],
            (_, Encoding::FiniteOrNan) if format.sign_bits == 0 => ["e5m3fnu"; 2],
            (_, Encoding::FiniteOrNan) => ["e4m3fn", "fp8"],
            (_, Encoding::Ieee) if format.bits > 8 => ["tf32"; 2],
            (_, Encoding::Ieee) => ["e5m2", "fp8"],
            (_, Encoding::Finite) => match format.mantissa_bits {
                1 => ["fp4"; 2],
                2 => ["e3m2", "fp6"],
                _ => ["e2m3", "fp6"],
            },
        };
        Self { family, kinds, shared_limit: 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Launch {
    pub kernel: Kernel,
    pub blocks: u64,
    /// The threads in each block.
    pub threads: u32,
    pub shared_bytes: u32,
}

impl Launch {
    /// At least this many threads.
    pub fn covering(kernel: Kernel, all_threads: u64, threads: u32) -> Self {
        Self { kernel, blocks: all_threads.div_ceil(threads.into()), threads, shared_bytes: 0 }
    }

    /// A thread block for each square of the values, which are told so. It may keep `kept_bytes` of
    /// each in shared memory.
    pub fn tiles(kernel: Kernel, values: &mut Values, threads: u32, kept_bytes: usize) -> Self {
        let square = (TILE * TILE) as u32;
        let kernel = Kernel { shared_limit: square * size_of::<f32>() as u32, ..kernel };
        let (blocks, shared_bytes) = (cover(values, TILE, TILE), square * kept_bytes as u32);
        Self { kernel, blocks, threads, shared_bytes }
    }

    /// A thread block for each patch of the values, which are told so.
    pub fn patches(
        kernel: Kernel,
        values: &mut Values,
        (shape, threads): (PatchShape, u32),
        per_round: u32,
    ) -> Self {
        let (rows, cols) = shape.size(threads, per_round);
        values.patch = shape;
        let blocks = cover(values, rows.into(), cols.into());
        Self { kernel, blocks, threads, shared_bytes: REDUCTION_BYTES }
    }
}

/// Whether a dense kernel can take the whole units among so many elements.
pub fn fits_dense(len: u64) -> bool {
    (WARP.into()..=MAX_UNITS).contains(&(len / UNIT))
}

/// Counts the rectangles of this size that cover the values.
fn cover(values: &mut Values, rows: u64, cols: u64) -> u64 {
    values.per_row = values.cols.div_ceil(cols);
    values.rows.div_ceil(rows) * values.per_row
}
