//! From a request to the launches that serve it. Planning is a pure function: it reads no memory and
//! calls no driver.
//!
//! If a request's buffers are live, apart, and of the sizes that it describes, then each launch keeps the
//! whole contract of its argument.

mod cast;
mod dequantize;
mod fake;
mod launch;
mod matmul;
mod matrix;
mod quantize;
mod scales;

pub use fake::LONGEST_FAKE_ROW;
pub use launch::{Launch, NoKernel};
pub use matmul::{Choices, MatmulRequest, ScratchShape};
use mxcast_kernels::internal::{Constants, Cut, FloatType, Generation, PartTable};
pub use quantize::{Importance, QuantizeRequest};
pub use scales::{AmaxPass, GlobalScale, GlobalScalePlan};

/// What every plan of a call has in common.
#[derive(Clone, Copy, Debug)]
pub struct Planner {
    pub generation: Generation,
    pub values: FloatType,
    /// The size of a thread block, where a kernel leaves that open: a power of two from 64 to 512.
    pub block_threads: u32,
    pub parts: PartPlan,
}

/// The parts of a call's launches. Each request then has the shape of one part.
#[derive(Clone, Copy, Debug)]
pub struct PartPlan {
    pub cut: Cut,
    /// The rows of the grid of each launch whose constants have this cut.
    pub grid_rows: u32,
    /// How many an output has, if it has any.
    pub global_scales: u64,
    pub table: PartTable,
}

impl PartPlan {
    pub const WHOLE: Self = Self {
        cut: Cut::Whole,
        grid_rows: 1,
        global_scales: 1,
        table: PartTable { address: 0, rows: 0, len: 0, entry_bytes: 0 },
    };
}

impl Planner {
    /// With no narrow format, and no option.
    pub fn constants(&self) -> Constants {
        Constants { cut: self.parts.cut, ..Constants::new(self.generation, self.values) }
    }

    /// Whether each part has the request's shape and lies where the plan can foresee.
    fn has_even_parts(&self) -> bool {
        matches!(self.parts.cut, Cut::Whole | Cut::Stack)
    }
}
