//! The contract between mxcast's host code and its kernels. It is not public API.

pub use crate::scale::scale_from_carry;
use crate::{Format, ScaleRule};

/// Threads that work on one MX block in a general kernel.
pub const GENERAL_THREADS_PER_BLOCK: u64 = 4;
/// Threads that a dense kernel needs for each MX block.
pub const DENSE_THREADS_PER_BLOCK: u64 = 1;
/// The alignment in bytes that a dense kernel needs of its values.
pub const DENSE_VALUES_ALIGN: u64 = 16;
/// The alignment in bytes that a dense kernel needs of its codes.
pub const DENSE_CODES_ALIGN: u64 = 8;

/// The one argument of every MX kernel. Addresses are in global memory.
///
/// A dense kernel also needs rows of whole blocks; a general kernel takes any shape and address.
/// Both need whole warps, and ignore threads past the last block.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct MxArgs {
    /// The address of the wide values.
    pub values: u64,
    /// The address of the packed codes.
    pub codes: u64,
    /// The address of the scale bytes.
    pub scales: u64,
    /// The number of MX blocks in all rows.
    pub blocks: u64,
    /// The number of values in a row.
    pub cols: u64,
    /// The element format, which a dense kernel has built in.
    pub format: Format,
    /// The scale rule, from [`carry`]. Dequantizing ignores it.
    pub carry: u32,
}

/// The form in which a kernel takes a scale rule.
pub const fn carry(rule: ScaleRule, format: Format) -> u32 {
    rule.carry(format)
}
