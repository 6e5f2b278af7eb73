//! How much a lane, a warp and a thread block take.

/// The lanes in a warp.
pub const WARP: u32 = 32;
/// The threads in a thread block, unless a kernel's contract says otherwise.
pub const BLOCK_THREADS: u32 = 256;
/// The most threads in a thread block.
pub const MAX_BLOCK_THREADS: u32 = 1024;
/// The neighbouring elements that a lane quantizes at a time.
pub const OCTET: u64 = 8;
/// The octets, or in a patch that is dequantized the vectors, that a lane holds at once.
pub const SLOTS: u32 = 4;
/// A dense kernel has a lane for each unit of this many elements, from one warp's to [`MAX_UNITS`].
pub const UNIT: u64 = OCTET * SLOTS as u64;
/// As many units as leave every thread a 32-bit number.
pub const MAX_UNITS: u64 = (1 << 32) - MAX_BLOCK_THREADS as u64;
/// The bytes of values that a lane loads or stores at once, if they are aligned to that.
pub const VECTOR_BYTES: u64 = 16;
/// The alignment in bytes that all but general kernels need of each row of codes.
pub const CODES_ALIGN: u64 = 8;
/// The side of a tile.
pub const TILE: u64 = 128;
/// The lanes across a tile, or across a patch that is a stack.
pub const LANES_ACROSS: u32 = (TILE / OCTET) as u32;
/// The shared memory that a thread block needs to find a largest magnitude: a word for each warp.
pub const REDUCTION_BYTES: u32 = 4 * MAX_BLOCK_THREADS / WARP;
/// The shared memory that holds a tile of `f32`, or of 16-bit values and their random words.
pub const TILE_BYTES: u32 = 4 * (TILE * TILE) as u32;
/// The threads that hold a whole tile between them.
pub const SQUARE_THREADS: u32 = TILE as u32 * LANES_ACROSS / SLOTS;
/// The shared memory in which they find the largest magnitudes of square blocks.
pub const SQUARE_BYTES: u32 = 4 * LANES_ACROSS * LANES_ACROSS;
/// The shared memory in which an NVFP4 search keeps a vector for each scale code, one from each thread.
pub const SEARCH_BYTES: u32 = BLOCK_THREADS * VECTOR_BYTES as u32;
/// The shared memory that holds a table of codes.
pub const TABLE_BYTES: u32 = 256;

/// The bytes of codes that a thread looks up: sixteen indices, of 6 or 8 bits.
#[inline(always)]
pub const fn look_up_bytes_per_thread(index_bits: u32) -> u64 {
    2 * index_bits as u64
}
