//! What the `mxcast` crate shares with its kernels. It is not public API.
//!
//! Addresses are in global memory. Every kernel needs whole warps, and ignores spare threads.

pub use crate::encoder::Encoder;
pub use crate::geometry::Geometry;
pub use crate::scale::scale_from_carry;
pub use crate::scaler::{Method, Scaler};
pub use crate::spec::{Encoding, Spec};
pub use crate::wide::Sealed as Narrowing;
use crate::{Codec, Overflow, Rounding, Scale, Seed};

/// The threads in a thread block.
pub const BLOCK_THREADS: u32 = 256;
/// The elements that a thread of a general kernel converts at a time.
pub const GROUP: u64 = 8;
/// The alignment in bytes that a dense kernel needs of its values.
pub const DENSE_VALUES_ALIGN: u64 = 16;
/// The alignment in bytes that a dense kernel needs of its codes.
pub const DENSE_CODES_ALIGN: u64 = 8;
/// What a stream's offset must be a multiple of for a dense kernel.
pub const DENSE_OFFSET_ALIGN: u64 = 8;
/// The side of the square that a thread block of a column kernel takes.
pub const TILE: u64 = 128;
/// The dynamic shared memory that a column kernel needs.
pub const TILE_BYTES: u32 = (4 * TILE * TILE) as u32;

/// The argument of the dense kernels that quantize to MX, dequantize from it, and decode a slice.
/// They take a thread for each block of 32, and need the alignments above.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DenseArgs {
    /// The address of the wide values.
    pub values: u64,
    /// The address of the packed codes.
    pub codes: u64,
    /// The address of the scale bytes, or for decoding zero, to use `scale` for every block.
    pub scales: u64,
    /// The number of blocks.
    pub blocks: u64,
    /// The element format, all or some of which is built in.
    pub format: Spec,
    /// The stream of a stochastic kernel.
    pub seed: Seed,
    /// The scale rule: see [`Scaler`].
    pub carry: u32,
    /// A scale byte: see `scales`.
    pub scale: u32,
}

/// The argument of the kernels that encode a slice. A dense one takes threads and alignments as for
/// [`DenseArgs`]; the general one takes a thread for each [`GROUP`], and any address.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct EncodeArgs {
    /// The address of the wide values.
    pub values: u64,
    /// The address of the packed codes.
    pub codes: u64,
    /// The number of values, which for a dense kernel must be whole blocks.
    pub len: u64,
    /// The format and options.
    pub encoder: Encoder,
}

/// A matrix of wide values, and how a general kernel's threads cover it.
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
    /// The threads for each row, or in a column kernel the thread blocks for each row of tiles. It is
    /// not zero. Threads cover whole blocks and the scales' padding, and in `amax` whole runs of 128.
    pub per_row: u64,
}

/// A quantized matrix. Addresses of `f32`s must be aligned for them.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Plane {
    /// The address of the codes, or zero for an output that is not wanted.
    pub codes: u64,
    /// The address of the scales. Those that are not of short blocks are there before quantizing.
    pub scales: u64,
    /// The address of NVFP4's global scale, which is there before quantizing.
    pub global_scale: u64,
    /// The shape.
    pub geometry: Geometry,
}

/// The argument of the general kernels that quantize.
///
/// The dense NVFP4 kernel takes it too, with one row of a multiple of 32 values, linear scales, and
/// threads and alignments as for [`DenseArgs`]. It has no search and no stochastic rounding.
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
}

/// The argument of the general kernels that dequantize, or decode a slice as one row.
///
/// The dense NVFP4 kernel takes it too, with one row of a multiple of 32 values, linear scales, and
/// threads and alignments as for [`DenseArgs`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DequantizeArgs {
    /// The output.
    pub values: Values,
    /// The input. If its `scales` is zero, `scale` serves for all. No padding code is read.
    pub plane: Plane,
    /// The format, which may be any narrow one, and the method.
    pub scaler: Scaler,
    /// A scale byte: see `plane`.
    pub scale: u32,
}

/// The argument of the kernel that finds largest magnitudes. It takes any number of threads.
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

/// A codec's options.
pub const fn options(codec: Codec) -> (Scale, Overflow, Rounding) {
    (codec.scale, codec.overflow, codec.rounding)
}
