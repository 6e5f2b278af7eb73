//! From a request to the launches that serve it. Planning is a pure function: it reads no memory and
//! calls no driver.
//!
//! If a request's buffers are live, apart, and of the sizes that it describes, then each launch keeps the
//! whole contract of its argument.

mod cast;
mod dequantize;
mod launch;
mod matmul;
mod matrix;
mod quantize;
mod scales;

pub use launch::{Launch, NoKernel};
pub use matmul::{MatmulRequest, scratch_bytes};
use mxcast_kernels::internal::{Constants, Generation, ValueKind};
pub use quantize::{GlobalScale, QuantizePlan, QuantizeRequest};
pub use scales::AmaxPass;

/// What every plan of a call has in common.
#[derive(Clone, Copy, Debug)]
pub struct Planner {
    pub generation: Generation,
    pub values: ValueKind,
    /// The size of a thread block, where a kernel leaves that open: a power of two from 64 to 512.
    pub block_threads: u32,
}

impl Planner {
    /// With no narrow format, and no option.
    pub fn constants(&self) -> Constants {
        Constants::new(self.generation, self.values)
    }
}
