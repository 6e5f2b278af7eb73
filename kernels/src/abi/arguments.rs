//! Each kernel's one argument, and the contract that a launch must keep.
//!
//! Addresses are in global memory. Every kernel needs whole warps, and ignores spare threads.

use super::parts::PartTable;
use super::sizes::{OCTET, TABLE_BYTES};
use crate::Seed;
use crate::encoder::Encoder;
use crate::geometry::Geometry;
use crate::rotation::Signs;

/// The argument of the kernels that encode a slice. A dense one takes a thread for each unit, aligned
/// values and codes (tf32's as values are), and a stream whose offset is whole octets. The general one
/// takes a thread for each octet, and any address.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct EncodeArgs {
    /// The address of the wide values.
    pub values: u64,
    /// The address of the packed codes.
    pub codes: u64,
    /// The number of values, which for a dense kernel must be whole units.
    pub len: u64,
    /// The options. Its format, and whether it is stochastic, must be the constants'.
    pub encoder: Encoder,
    /// One over the encoder's scale, which each thread would otherwise work out.
    pub factor: f32,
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
    /// padding. Where thread blocks take tiles or patches, those side by side; for a band, the
    /// lanes that share a row. It is not zero.
    pub per_row: u64,
}

impl Values {
    /// One row, as a dense or general kernel takes it.
    #[inline(always)]
    pub const fn row(address: u64, len: u64) -> Self {
        Self { address, rows: 1, cols: len, stride: len, per_row: len.div_ceil(OCTET) }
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
    /// The shape. A kernel takes that of a block from its constants.
    pub geometry: Geometry,
}

/// The argument of the kernels that quantize. All but the general ones need aligned rows of codes,
/// except of scaled FP8 that is irregular. Unless the constants say irregular, they need rows of whole,
/// aligned octets, and a stream whose offset is whole octets.
///
/// - A dense kernel takes one row of whole units and blocks, with linear scales, and a thread for each
///   unit. Its scales are of short blocks, or there is one. It is never irregular.
/// - A tile kernel takes a thread block for each tile, of 32 to 512 threads and a power of two.
///   For columns it needs a tile of values in shared memory, and as much again if it keeps random words,
///   without which those must be regular. The general one needs a tile of `f32`.
/// - The kernel of squares takes `SQUARE_THREADS` for each tile, and `SQUARE_BYTES` of shared memory, or
///   for columns a tile of values. If it is irregular, codes may lie anywhere.
/// - A patch kernel takes a thread block for each scale, whose elements its patch must hold, and
///   shared memory for a reduction. So does the kernel for long rows, which may be of any length.
/// - A band kernel takes a power of two of lanes for each row, from 1 to 32, whose slots must hold it.
/// - The kernel of whole blocks takes `BLOCK_THREADS` threads for each patch, with a block to a slot.
///   The patches cover the scales' padding. It needs `SEARCH_BYTES` of shared memory, and codes that
///   start aligned to a vector. Only it and the general kernels have a search, and only by rows is that
///   weighted. Unless it is irregular, the importance must start aligned to a vector too.
///
/// For the others, scales that are neither global nor of short blocks must be there beforehand. Only tile
/// and general kernels rotate, and then a row is whole rotations. Any padding of FP8 scales is left alone.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct QuantizeArgs {
    /// The input.
    pub values: Values,
    /// The input quantized.
    pub by_rows: Plane,
    /// Its transpose quantized, where thread blocks take tiles.
    pub by_columns: Plane,
    /// The stream, if rounding is stochastic.
    pub seed: Seed,
    /// The MX rule: see `ScaleRule::carry`.
    pub carry: u32,
    /// The bits of the global scale, if `global_from` is zero, or else zero.
    pub global_bits: u32,
    /// The address of each matrix's or group's global scale, which may be an output's own, or zero.
    pub global_from: u64,
    /// 1 if the output by columns holds a global scale of its own already, or else 0.
    pub has_global_of_columns: u32,
    /// The signs of the rotations by rows and by columns.
    pub signs: [Signs; 2],
    /// The address of a `u64` that takes the place of the seed's key, or zero.
    pub seed_from: u64,
    /// The address of a `u64` to add to its offset, or zero.
    pub offset_from: u64,
    /// Where the parts are.
    pub table: PartTable,
    /// In a weighted search, the address of an `f32` for each column of the values.
    pub importance: u64,
    /// The bytes from one matrix's or group's importance to the next one's; zero if they share it.
    pub importance_pitch: u64,
}

/// The argument of the kernel that quantizes and dequantizes. It takes a thread block for each patch,
/// which must hold any FP8 row or square, and `SQUARE_BYTES` of shared memory. Square blocks need a
/// stack of `SQUARE_THREADS`. Unless the constants say irregular, both sides need rows of whole,
/// aligned octets.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct FakeArgs {
    /// The input, with no planes.
    pub input: QuantizeArgs,
    /// The address of the output, whose rows have no gaps. It is the input's, or apart from all of that.
    pub out: u64,
}

/// The argument of the kernels that dequantize, or decode a slice as one row. A dense one takes
/// what it does for [`QuantizeArgs`], except that scaled FP8's plane may have any rows of whole
/// units. A patch kernel needs rows of whole, aligned vectors unless it is irregular, and codes that
/// start aligned unless they are irregular scaled FP8.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DequantizeArgs {
    /// The output.
    pub values: Values,
    /// The input. If its `scales` is zero, `scale` serves for all. No padding code is read.
    pub plane: Plane,
    /// A scale byte, or zero if there are scales.
    pub scale: u32,
    /// The signs of the rotation to undo, which only the general kernel does.
    pub signs: Signs,
    /// Where the parts are.
    pub table: PartTable,
}

impl DequantizeArgs {
    /// For one matrix with no rotation.
    #[inline(always)]
    pub fn plain(values: Values, plane: Plane, scale: u32) -> Self {
        Self { values, plane, scale, signs: Signs::default(), table: PartTable::default() }
    }
}

/// The argument of the kernels that find largest magnitudes. Each patch must lie within one block, and
/// needs shared memory for a reduction. The kernel of tiles, which is for rotated columns, takes
/// `BLOCK_THREADS` for each, and a tile of values in shared memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct AmaxArgs {
    /// The input.
    pub values: Values,
    /// Its `scales`, which start as zeros, each get the bits of their elements' largest magnitude.
    ///
    /// If it has a `global_scale`, that gets the scale for the one largest magnitude. `scales` is then
    /// scratch: two zero words, which a launch of one thread block does not touch.
    ///
    /// In the kernel of tiles, there is only the one scale, whose address is zero if it is not wanted.
    pub plane: Plane,
    /// In the kernel of tiles, the address of the same for the columns.
    pub of_columns: u64,
    /// The rule for a global scale: see `Scaler::carry`.
    pub carry: u32,
    /// The signs of the rotations by rows and by columns.
    pub signs: [Signs; 2],
    /// Where the parts are.
    pub table: PartTable,
}

/// The argument of the kernel that copies scales to another order. It takes a thread for each scale of
/// a part, and writes no padding.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ReorderArgs {
    /// The scales as they are.
    pub from: Plane,
    /// The scales in the new order.
    pub to: Plane,
    /// The scales in a row, without padding. It is not zero.
    pub per_row: u64,
    /// Where the parts are.
    pub table: PartTable,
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
    /// The bits of a scale: see `from`.
    pub given: u32,
    /// 1 if the inputs are largest magnitudes, or 0 if they are a caller's scales.
    pub from_amax: u32,
    /// The bytes from one input to the next: 4, or 0 if one serves for all.
    pub from_pitch: u32,
    /// The rule: see `Scaler::carry`.
    pub carry: u32,
}

/// The argument of the kernels that compute a function. They take whole warps, with a thread for each
/// four elements. Addresses must be aligned for an element.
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

/// The argument of the kernels that look codes up. They take any address, a thread for each sixteen
/// indices, and shared memory for the table.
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
    pub table: [u32; TABLE_BYTES as usize / 4],
    /// The bits of the last byte that are not padding.
    pub last_mask: u32,
}
