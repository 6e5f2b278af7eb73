//! The plan to quantize and dequantize in one launch.

use mxcast_kernels::internal::{
    Constants, FakeArgs, Geometry, OCTET, Plane, SQUARE_BYTES, UNIT, VECTOR_BYTES, kernels,
};

use super::launch::{Launch, NoKernel};
use super::matrix::{SQUARE, any_patch, has_whole_octets, row_patch};
use super::quantize::has_whole_words;
use super::{GlobalScalePlan, Planner, QuantizeRequest};

/// The longest FP8 row that one thread block holds.
pub const LONGEST_FAKE_ROW: u64 = kernels::FAKE_ROWS.id().bounds().threads as u64 * UNIT;

impl Planner {
    /// The request is by rows, with no search, and is not empty. Its plane gives the shape, and scratch:
    /// 11 bytes of codes, and any global scales.
    pub fn fake(
        &self,
        request: &QuantizeRequest,
        out: u64,
    ) -> Result<(GlobalScalePlan, Launch<FakeArgs>), NoKernel> {
        let (constants, mut input, global) = self.prepare(request)?;
        let geometry = &mut { input.by_rows.geometry };
        input.by_rows = Plane::default();
        let (kernel, patch) = match (geometry.row_shift, geometry.col_shift) {
            (0, Geometry::ALL) => {
                let most = kernels::FAKE_ROWS.id().bounds().threads;
                (kernels::FAKE_ROWS, row_patch(input.values.cols, UNIT, most))
            }
            (1..Geometry::ALL, _) => (kernels::FAKE, SQUARE),
            _ if request.is_square => (kernels::FAKE, SQUARE),
            _ => {
                self.join_rows(&mut input.values, geometry);
                (kernels::FAKE, any_patch(&input.values, UNIT, self.block_threads))
            }
        };
        let is_regular = has_whole_octets(&input.values, self.values)
            && out.is_multiple_of(VECTOR_BYTES)
            && has_whole_words(&constants, &input);
        let (is_irregular, is_square) = (!is_regular, request.is_square);
        let launch = Launch {
            kernel,
            constants: Constants { patch: patch.shape, is_irregular, is_square, ..constants },
            blocks: patch.cover(&mut input.values, OCTET),
            threads: patch.threads,
            shared_bytes: SQUARE_BYTES,
            args: FakeArgs { input, out },
        };
        Ok((global, launch))
    }
}
