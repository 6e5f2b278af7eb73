//! The plan to dequantize a matrix.

use mxcast_kernels::Scheme;
use mxcast_kernels::internal::{
    BLOCK_THREADS, BlockShape, CODES_ALIGN, Constants, DequantizeArgs, Method, Plane, SLOTS, UNIT,
    VECTOR_BYTES, Values, kernels,
};

use super::Planner;
use super::launch::{Launch, NoKernel, check_scheme};
use super::matrix::{any_patch, fits_dense, is_dense, join_rows};

impl Planner {
    /// The rows of `values` must have no gaps.
    pub fn dequantize(
        &self,
        scheme: Scheme,
        mut plane: Plane,
        mut values: Values,
    ) -> Result<Launch<DequantizeArgs>, NoKernel> {
        let (format, method, block) =
            (scheme.element(), scheme.method(), BlockShape::of(&plane.geometry));
        let constants = Constants { format, method, block, ..self.constants() };
        check_scheme(kernels::DEQUANTIZE_GENERAL, constants)?;
        join_rows(&mut values, &mut plane.geometry);
        let args = |values| DequantizeArgs { values, plane, scale: 0 };

        let (len, per_vector) =
            (values.rows * values.cols, VECTOR_BYTES / self.values.size() as u64);
        let has_aligned_codes = plane.codes.is_multiple_of(CODES_ALIGN);
        let is_aligned = has_aligned_codes && values.address.is_multiple_of(VECTOR_BYTES);
        // Scaled FP8 has no padding, so its units are in order whatever its blocks are.
        let is_dense_fp8 = method == Method::Float
            && block.col_shift >= UNIT.ilog2()
            && values.cols.is_multiple_of(UNIT)
            && fits_dense(len);
        Ok(if is_aligned && (is_dense_fp8 || is_dense(&values, &plane.geometry)) {
            let args = args(Values::row(values.address, len));
            Launch::covering(
                kernels::DEQUANTIZE_DENSE,
                constants,
                len / UNIT,
                self.block_threads,
                args,
            )
        } else if has_aligned_codes || method == Method::Float {
            let is_irregular = !is_aligned || !values.cols.is_multiple_of(per_vector);
            let patch = any_patch(&values, u64::from(SLOTS) * per_vector, self.block_threads);
            Launch {
                kernel: kernels::DEQUANTIZE_PATCHES,
                constants: Constants { patch: patch.shape, is_irregular, ..constants },
                blocks: patch.cover(&mut values, per_vector),
                threads: patch.threads,
                shared_bytes: 0,
                args: args(values),
            }
        } else {
            let threads = values.rows * values.per_row;
            Launch::covering(
                kernels::DEQUANTIZE_GENERAL,
                constants,
                threads,
                BLOCK_THREADS,
                args(values),
            )
        })
    }
}
