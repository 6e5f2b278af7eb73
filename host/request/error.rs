//! The one error type.

use super::simd_level::SimdLevel;
use crate::{CodecError, Format, Layout, Scheme, UnknownName};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request was refused, or failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields mean")]
pub enum Error {
    /// A buffer does not have the length that the shape needs.
    #[error("wrong length for {what}: expected {expected}, got {given}")]
    #[non_exhaustive]
    Length { what: &'static str, expected: usize, given: usize },

    /// A shape has more elements than can be addressed.
    #[error("the shape {rows}x{cols} overflows the address space")]
    #[non_exhaustive]
    ShapeOverflow { rows: usize, cols: usize },

    /// The output of an `_into` call was made for another scheme or shape.
    #[error("the output is {given}, but the request makes {expected}")]
    #[non_exhaustive]
    LayoutMismatch { expected: Layout, given: Layout },

    /// An operation was given another kind of [`Output`](crate::call::Output) than it makes.
    #[error("this operation's output is {expected}, not {given}")]
    #[non_exhaustive]
    WrongOutput { expected: &'static str, given: &'static str },

    /// Values cannot be stacked or joined.
    #[error("cannot {call} these: {reason}")]
    #[non_exhaustive]
    Unjoinable { call: &'static str, reason: String },

    /// A device has no such operation.
    #[error("{device} does not have {operation}")]
    #[non_exhaustive]
    NoOperation { device: &'static str, operation: &'static str },

    /// A scheme does not have an option that was asked for.
    #[error("{scheme} does not support {option}")]
    #[non_exhaustive]
    Unsupported { scheme: Scheme, option: String },

    /// A matrix has an option that the call has no use for.
    #[error("{call} takes no matrix with {option}")]
    #[non_exhaustive]
    Unused { call: &'static str, option: &'static str },

    /// Some rows were to be written under a scale that was computed from other values.
    #[error(
        "these rows would take a global scale that was computed from earlier values, under which larger ones saturate: make the cache with a global scale or an amax that you choose"
    )]
    ComputedScale,

    /// A given global scale cannot be one.
    #[error("a global scale must be finite and positive, not {given}")]
    #[non_exhaustive]
    GlobalScale { given: f32 },

    /// A column's importance cannot be a weight.
    #[error("importance must be finite and not negative, but number {index} is {given}")]
    #[non_exhaustive]
    Importance { index: usize, given: f32 },

    /// Some numbers cannot be a [`Factor`](crate::feedback::Factor), or not that of a layer's inputs.
    #[error("this is no factor for error feedback: {reason}")]
    #[non_exhaustive]
    Factor { reason: &'static str },

    /// A matrix has NaN or Inf, or a value that error feedback could move out of its type's range.
    #[error("rounding with feedback takes magnitudes up to {limit}, not {amax}")]
    #[non_exhaustive]
    FeedbackRange { amax: f32, limit: f32 },

    /// There is no such rotation.
    #[error(
        "a Hadamard rotation has 16, 32, 64 or 128 values and a sign for each, not {size} with the signs {signs:#x}"
    )]
    #[non_exhaustive]
    Hadamard { size: usize, signs: u128 },

    /// A row or column that is to be rotated ends within a run.
    #[error("{len} values are not whole rotations of {size}")]
    #[non_exhaustive]
    RaggedRotation { size: usize, len: usize },

    /// A row group ends before it starts, or after the last row.
    #[error(
        "row group {group} ends at {given}, which is not from its start, {start}, to the {rows} rows"
    )]
    #[non_exhaustive]
    GroupEnd { group: usize, given: i32, start: usize, rows: usize },

    /// An index is neither a row's nor -1.
    #[error("index {position} is {given}, but there are {rows} rows, and only -1 picks none")]
    #[non_exhaustive]
    NoSuchRow { position: usize, given: i64, rows: usize },

    /// There are more rows than `u32` indices can pick.
    #[error("u32 indices pick among at most 2^31, not {count}: use i64")]
    #[non_exhaustive]
    IndexTooNarrow { count: usize },

    /// Rows would overlap.
    #[error("a stride of {stride} is less than a row's {cols} values")]
    #[non_exhaustive]
    Stride { cols: usize, stride: usize },

    /// Rows cannot be cut into as many matrices as were named.
    #[error("{rows} rows do not divide into a stack of {count} matrices of equal height")]
    #[non_exhaustive]
    NotAStack { rows: usize, count: usize },

    /// An index is not that of a matrix in the stack.
    #[error("row {row} of x asks for expert {given}, but there are {count}")]
    #[non_exhaustive]
    NoSuchExpert { row: usize, given: i64, count: usize },

    /// A product has weights for its experts, and no indices of them.
    #[error("expert_weights needs the experts' indices")]
    NoExpertsToWeigh,

    /// The indices of experts cannot be shared out equally among tokens.
    #[error("{indices} indices of experts do not divide into tokens of {per_token} each")]
    #[non_exhaustive]
    UnevenTokens { indices: usize, per_token: usize },

    /// A matrix cannot be in ggml's layout.
    #[error("this does not fit ggml's layout: {reason}")]
    #[non_exhaustive]
    Ggml { reason: String },

    /// A slice cast was asked for with f16, bf16, f32 or f64 as its narrow side.
    #[error("a slice is cast to and from a narrow format, and {format} is not one")]
    #[non_exhaustive]
    NotNarrow { format: Format },

    /// A function was asked for on codes of a format that has none.
    #[error(
        "functions apply to the codes of signed 4-, 6- and 8-bit floats, and {format} is not one"
    )]
    #[non_exhaustive]
    NoFunctions { format: Format },

    /// A [`Codec`](crate::Codec) refused a value or an option.
    #[error(transparent)]
    Codec(#[from] CodecError),

    /// Text is not the name of a scheme, a format or an option.
    #[error(transparent)]
    UnknownName(#[from] UnknownName),

    /// A range does not lie within a buffer.
    #[error("the range {start}..{end} is not within a buffer of length {len}")]
    #[non_exhaustive]
    Range { start: usize, end: usize, len: usize },

    /// The host could not allocate.
    #[error("out of host memory: cannot allocate {bytes} bytes")]
    #[non_exhaustive]
    OutOfHostMemory { bytes: u128 },

    /// A SIMD level was asked for that this CPU lacks.
    #[error("this CPU does not support {level}")]
    #[non_exhaustive]
    SimdUnavailable { level: SimdLevel },

    /// The NVIDIA driver is not installed, or only its link-time stub was found.
    #[error("no NVIDIA driver was found: libcuda.so.1 is missing, or is only a stub")]
    NoDriver,

    /// There is no GPU of that number.
    #[error("there is no CUDA device {ordinal}: the driver sees {count}")]
    #[non_exhaustive]
    NoDevice { ordinal: usize, count: usize },

    /// The GPU cannot run the kernels, or not the tier that was asked for.
    #[error(
        "{name} is too old: it has compute capability {}.{}, and the kernels need {}.{}",
        given.0, given.1, needed.0, needed.1
    )]
    #[non_exhaustive]
    GpuTooOld { name: String, needed: (u32, u32), given: (u32, u32) },

    /// A tier was asked for whose instructions only another family of GPUs has.
    #[error("{name} is not of the family that the {tier} kernels are for")]
    #[non_exhaustive]
    WrongFamily { name: String, tier: String },

    /// The GPU could not allocate.
    #[error("out of memory on CUDA device {ordinal}: cannot allocate {bytes} bytes")]
    #[non_exhaustive]
    OutOfDeviceMemory { ordinal: usize, bytes: u128 },

    /// A buffer belongs to another GPU.
    #[error(
        "the buffer for {what} is on CUDA device {given}, but the call is for device {expected}"
    )]
    #[non_exhaustive]
    WrongDevice { what: &'static str, expected: usize, given: usize },

    /// A buffer or stream belongs to a context other than the GPU's primary one.
    #[error("the CUDA context of {what} is not the primary context of device {ordinal}")]
    #[non_exhaustive]
    WrongContext { what: &'static str, ordinal: usize },

    /// A buffer is not a GPU's: it is on the host, has been freed, or reaches past its allocation.
    #[error("the buffer for {what} is not within a live allocation of device memory")]
    #[non_exhaustive]
    NotDeviceMemory { what: &'static str },

    /// A buffer that the host was to read or write is elsewhere.
    #[error("the buffer for {what} is not in host memory")]
    #[non_exhaustive]
    NotHostMemory { what: &'static str },

    /// A buffer does not start at a multiple of its items' size.
    #[error("the buffer for {what} holds {}-bit values, but is not aligned to {item_bytes} bytes", 8 * item_bytes)]
    #[non_exhaustive]
    Misaligned { what: &'static str, item_bytes: usize },

    /// A tier's kernels did not give the reference's bytes when the GPU was opened.
    #[error("the {tier} kernels differ from the reference for {scheme} on this GPU")]
    #[non_exhaustive]
    ProbeDiffers { tier: String, scheme: Scheme },

    /// The tensor cores did not give the right sums when the GPU was opened.
    #[error("its tensor cores gave wrong sums in a test")]
    TensorCoresDiffer,

    /// A GPU had to be opened, or a kernel loaded, while a CUDA graph was being captured.
    #[error(
        "a CUDA graph cannot capture a first call, which loads kernels: warm up by making the same call once before the capture"
    )]
    ColdCapture,

    /// An output shares memory with another buffer of the same call.
    #[error("the buffers for {first} and {second} overlap")]
    #[non_exhaustive]
    Overlap { first: &'static str, second: &'static str },

    /// One call has more blocks than a launch can have threads for.
    #[error("the input is too large for one launch: it needs {threads} threads")]
    #[non_exhaustive]
    TooLargeToLaunch { threads: u64 },

    /// One call has more matrices or row groups than a launch can take.
    #[error("a GPU takes at most {most} matrices, or row groups and runs of 128 rows, not {given}")]
    #[non_exhaustive]
    TooManyParts { most: u64, given: u64 },

    /// The GPU back end has no kernel for a format or a shape of block.
    #[error("there is no GPU kernel for {kernel}")]
    #[non_exhaustive]
    NoKernel { kernel: String },

    /// The driver could not load a PTX module.
    #[error("the driver cannot load {module}: {name} ({code}); its log says: {log}")]
    #[non_exhaustive]
    Jit { module: String, code: u32, name: String, log: String },

    /// Any other failure of a driver call, with the driver's own code.
    #[error("{call} failed: {name} ({code})")]
    #[non_exhaustive]
    Driver { call: &'static str, code: u32, name: String },
}

pub(crate) fn check_length(what: &'static str, expected: usize, given: usize) -> Result<()> {
    if expected == given { Ok(()) } else { Err(Error::Length { what, expected, given }) }
}

/// `vec![0; len]`, with an error where that would abort.
pub(crate) fn zeroed_vec<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    let bytes = len as u128 * size_of::<T>() as u128;
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| Error::OutOfHostMemory { bytes })
}
