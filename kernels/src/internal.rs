//! What the `mxcast` crate shares with its kernels. It is not public API.
//!
//! Addresses are in global memory. Every kernel needs whole warps, and ignores spare threads.

pub use crate::encoder::Encoder;
pub use crate::geometry::Geometry;
pub use crate::scale::scale_from_carry;
pub use crate::scaler::{Method, Scaler};
pub use crate::spec::{Encoding, Spec};
pub use crate::wide::Sealed as Narrowing;
use crate::{Codec, Format, Overflow, Rounding, Scale, Seed};

/// The zero bits below a stored tf32 code.
pub const TF32_PADDING: u32 = Format::Tf32.storage_bits() - Format::Tf32.bits();

/// The lanes in a warp.
pub const WARP: u32 = 32;
/// The threads in a thread block, unless a kernel's contract says otherwise.
pub const BLOCK_THREADS: u32 = 256;
/// The most threads in a thread block.
pub const MAX_BLOCK_THREADS: u32 = 1024;
/// The elements that a thread quantizes at a time.
pub const GROUP: u64 = 8;
/// The groups, or in dequantizing the vectors, that a thread of a tile or patch kernel holds.
pub const ROUNDS: u32 = 4;
/// The elements that a thread of a dense kernel takes. It needs from one warp's to [`MAX_UNITS`].
pub const UNIT: u64 = GROUP * ROUNDS as u64;
/// As many units as leave every thread a 32-bit number.
pub const MAX_UNITS: u64 = (1 << 32) - MAX_BLOCK_THREADS as u64;
/// The bytes of values that a thread loads or stores at once, if they are aligned to that.
pub const VECTOR_BYTES: u64 = 16;
/// The alignment in bytes that all but general kernels need of each row of codes.
pub const CODES_ALIGN: u64 = 8;
/// The side of the square that a thread block of a tile or column kernel takes.
pub const TILE: u64 = 128;
/// The lanes across a tile, or a [`PatchShape::Stack`].
pub const PATCH_LANES: u32 = (TILE / GROUP) as u32;
/// The shared memory that a patch kernel needs to find a largest magnitude.
pub const REDUCTION_BYTES: u32 = 4 * MAX_BLOCK_THREADS / WARP;

/// The rectangle that a thread block of a patch kernel takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum PatchShape {
    /// Part of one row.
    Line,
    /// [`PATCH_LANES`] wide.
    Stack,
}

impl PatchShape {
    /// Its rows and columns, when each thread takes `per_round` elements at a time.
    #[inline(always)]
    pub const fn size(self, threads: u32, per_round: u32) -> (u32, u32) {
        match self {
            Self::Line => (1, ROUNDS * threads * per_round),
            Self::Stack => (ROUNDS * threads / PATCH_LANES, PATCH_LANES * per_round),
        }
    }
}

/// The argument of the kernels that encode a slice. A dense one takes a thread for each [`UNIT`],
/// aligned values and codes (tf32's as values are), and a stream whose offset is whole groups. The general one takes a
/// thread for each [`GROUP`], and any address.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct EncodeArgs {
    /// The address of the wide values.
    pub values: u64,
    /// The address of the packed codes.
    pub codes: u64,
    /// The number of values, which for a dense kernel must be whole units.
    pub len: u64,
    /// The format and options.
    pub encoder: Encoder,
}

/// A matrix of wide values, and how a kernel's threads cover it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Values {
    /// The address of the first.
    pub address: u64,
    /// The number of rows.
    pub rows: u64,
    /// The values in a row.
    pub cols: u64,
    /// The values from the start of a row to that of the next.
    pub stride: u64,
    /// In a general kernel, the threads for each row, which cover whole blocks and the scales'
    /// padding. In a tile, column or patch kernel, the thread blocks side by side. It is not zero.
    pub per_row: u64,
    /// The rectangle of a patch kernel.
    pub patch: PatchShape,
}

impl Values {
    /// One row, as a dense or general kernel takes it.
    #[inline(always)]
    pub const fn row(address: u64, len: u64) -> Self {
        let per_row = len.div_ceil(GROUP);
        Self { address, rows: 1, cols: len, stride: len, per_row, patch: PatchShape::Line }
    }
}

/// A quantized matrix. Addresses of `f32`s must be aligned for them.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Plane {
    /// The address of the codes, or zero for an output that is not wanted.
    pub codes: u64,
    /// The address of the scales.
    pub scales: u64,
    /// The address of the one `f32` for the whole matrix, or zero. Per-tensor FP8's is its `scales`.
    pub global_scale: u64,
    /// The shape.
    pub geometry: Geometry,
}

/// The argument of the kernels that quantize. All but the general ones need aligned rows of codes,
/// have no search, and need a stream whose offset and rows are whole groups.
///
/// - A dense kernel takes one row of whole units and blocks, with linear scales, aligned values, and a thread
///   for each [`UNIT`]. Its scales are of short blocks, or there is one.
/// - A tile kernel takes a thread block for each square, of 32 to 512 threads and a power of two.
///   For columns it needs a square of values in shared memory; the general one, a square of `f32`.
/// - A patch kernel takes a thread block for each scale, whose elements its rectangle must hold,
///   and [`REDUCTION_BYTES`].
///
/// For the others, scales that are neither global nor of short blocks must be there beforehand.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct QuantizeArgs {
    /// The input.
    pub values: Values,
    /// The input quantized.
    pub by_rows: Plane,
    /// Its transpose quantized, in a column kernel.
    pub by_columns: Plane,
    /// The scheme and rule.
    pub scaler: Scaler,
    /// The stream, if `is_stochastic`.
    pub seed: Seed,
    /// 1 or 0.
    pub is_stochastic: u32,
    /// The bits of the global scale, if `global_from` is zero, or else zero.
    pub global_bits: u32,
    /// The address of the global scale, which may be an output's own, or zero.
    pub global_from: u64,
}

/// The argument of the kernels that dequantize, or decode a slice as one row. A dense one takes
/// what it does for [`QuantizeArgs`], except that scaled FP8's plane may have any rows of whole units.
/// A patch kernel needs rows of whole, aligned vectors, and codes
/// that start aligned.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DequantizeArgs {
    /// The output.
    pub values: Values,
    /// The input. If its `scales` is zero, `scale` serves for all. No padding code is read.
    pub plane: Plane,
    /// The format, which may be any narrow one, and the method.
    pub scaler: Scaler,
    /// A scale byte, or zero if there are scales.
    pub scale: u32,
}

/// The argument of the kernel that finds largest magnitudes. It is a patch kernel, each of whose
/// rectangles must have one scale, and needs [`REDUCTION_BYTES`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct AmaxArgs {
    /// The input.
    pub values: Values,
    /// Its `scales`, which start as zeros, each get the bits of their elements' largest magnitude.
    pub plane: Plane,
    /// The bits from which a magnitude is left out.
    pub ignore_from: u32,
}

/// The argument of the kernel that makes `f32` scales. It takes a thread for each.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ScalesArgs {
    /// The address of the inputs, which may be `out`, or zero to take `given`.
    pub from: u64,
    /// The address of the scales.
    pub out: u64,
    /// The number of scales.
    pub count: u64,
    /// The scheme.
    pub scaler: Scaler,
    /// The bits of a scale: see `from`.
    pub given: u32,
    /// 1 if the inputs are largest magnitudes, or 0 if they are a caller's scales.
    pub from_amax: u32,
}

/// The argument of the kernels that compute a function. They take whole warps, with a thread for each
/// [`ROUNDS`] elements. Addresses must be aligned for an element.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct MathArgs {
    /// The address of the operands.
    pub input: u64,
    /// The address of the results.
    pub out: u64,
    /// The address of `hypot`'s second operands, or of `sincos`'s cosines.
    pub second: u64,
    /// The number of elements.
    pub len: u64,
}

/// The argument of the kernels that look codes up. They take any address, a thread for each
/// [`look_up_bytes_per_thread`], and shared memory for the table.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct LookUpArgs {
    /// The address of the packed codes.
    pub codes: u64,
    /// The address of the packed results.
    pub out: u64,
    /// The length of each.
    pub bytes: u64,
    /// A byte for each index: an FP6 code, or else a byte of codes.
    pub table: [u32; 64],
    /// The bits of the last byte that are not padding.
    pub last_mask: u32,
}

/// The bytes of sixteen indices, of 6 or 8 bits.
#[inline(always)]
pub const fn look_up_bytes_per_thread(index_bits: u32) -> u64 {
    2 * index_bits as u64
}

/// A codec's options.
pub const fn options(codec: Codec) -> (Scale, Overflow, Rounding) {
    (codec.scale, codec.overflow, codec.rounding)
}
