//! What the `mxcast` crate shares with its kernels. It is not public API.

pub use crate::encoder::Encoder;
pub use crate::scale::scale_from_carry;
pub use crate::spec::{Encoding, Spec};
pub use crate::wide::Sealed as Narrowing;
use crate::{Codec, Overflow, Rounding, Scale, ScaleRule, Seed};

/// The elements that one thread of a general kernel converts.
pub const GENERAL_ELEMENTS: u64 = 8;
/// The alignment in bytes that a dense kernel needs of its values.
pub const DENSE_VALUES_ALIGN: u64 = 16;
/// The alignment in bytes that a dense kernel needs of its codes.
pub const DENSE_CODES_ALIGN: u64 = 8;
/// What a stream's offset must be a multiple of for a dense kernel.
pub const DENSE_OFFSET_ALIGN: u64 = 8;

/// The argument of the kernels that quantize, dequantize and decode. Addresses are in global memory.
///
/// A dense kernel takes a thread for each block, and needs rows of whole blocks and the alignments
/// above. A general kernel takes any shape and address. Both need whole warps, and ignore threads past
/// the last block.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct BlockArgs {
    /// The address of the wide values.
    pub values: u64,
    /// The address of the packed codes. Decoding reads none that only pad a row.
    pub codes: u64,
    /// The address of the scale bytes, or for decoding zero, to use `scale` for every block.
    pub scales: u64,
    /// The number of blocks in all rows.
    pub blocks: u64,
    /// The number of values in a row.
    pub cols: u64,
    /// The element format. A dense kernel has all or some of it built in.
    pub format: Spec,
    /// The stream of a stochastic kernel.
    pub seed: Seed,
    /// The scale rule, from [`carry`].
    pub carry: u32,
    /// A scale byte: see `scales`.
    pub scale: u32,
}

/// The argument of the kernels that encode a slice. They take threads as for [`BlockArgs`].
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

/// The form in which a kernel takes a scale rule.
pub const fn carry(rule: ScaleRule, format: Spec) -> u32 {
    rule.carry(format)
}

/// A codec's options.
pub const fn options(codec: Codec) -> (Scale, Overflow, Rounding) {
    (codec.scale, codec.overflow, codec.rounding)
}
