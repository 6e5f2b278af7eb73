//! The plan to dequantize a matrix.

use mxcast_kernels::Scheme;
use mxcast_kernels::internal::{
    BLOCK_THREADS, BlockShape, CODES_ALIGN, Constants, DequantizeArgs, Method, Plane, ReorderArgs,
    SLOTS, Signs, UNIT, VECTOR_BYTES, Values, kernels,
};

use super::Planner;
use super::launch::{Launch, NoKernel, check_scheme};
use super::matrix::{any_patch, fits_dense, is_dense};

impl Planner {
    /// The rows of `values` must have no gaps.
    pub fn dequantize(
        &self,
        scheme: Scheme,
        (row_rotation, signs): (u32, Signs),
        mut plane: Plane,
        mut values: Values,
    ) -> Result<Launch<DequantizeArgs>, NoKernel> {
        let (format, method, block) =
            (scheme.element(), scheme.method(), BlockShape::of(&plane.geometry));
        let constants = Constants { format, method, block, row_rotation, ..self.constants() };
        check_scheme(kernels::DEQUANTIZE_GENERAL, constants)?;
        self.join_rows(&mut values, &mut plane.geometry);
        let args =
            |values| DequantizeArgs { values, plane, scale: 0, signs, table: self.parts.table };

        let (len, per_vector) =
            (values.rows * values.cols, VECTOR_BYTES / self.values.size() as u64);
        let has_aligned_codes = plane.codes.is_multiple_of(CODES_ALIGN);
        let is_aligned = has_aligned_codes && values.address.is_multiple_of(VECTOR_BYTES);
        // Scaled FP8 has no padding, so its units are in order whatever its blocks are.
        let is_dense_fp8 = method == Method::Float
            && plane.geometry.is_row_major()
            && block.col_shift >= UNIT.ilog2()
            && values.cols.is_multiple_of(UNIT)
            && fits_dense(len);
        let may_be_dense = is_aligned && row_rotation == 0 && self.has_even_parts();
        Ok(if may_be_dense && (is_dense_fp8 || is_dense(&values, &plane.geometry)) {
            let args = args(Values::row(values.address, len));
            Launch::covering(
                kernels::DEQUANTIZE_DENSE,
                constants,
                len / UNIT,
                self.block_threads,
                args,
            )
        } else if row_rotation == 0 && (has_aligned_codes || method == Method::Float) {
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

    /// Copies the scales of a scheme whose blocks are at most a tile wide to another order.
    pub fn reorder(&self, scheme: Scheme, from: Plane, to: Plane) -> Launch<ReorderArgs> {
        let (geometry, block) = (from.geometry, BlockShape::of(&from.geometry));
        let per_row = geometry.cols.div_ceil(1 << block.col_shift);
        let threads = geometry.rows.div_ceil(1 << block.row_shift) * per_row;
        let constants = Constants { method: scheme.method(), block, ..self.constants() };
        let args = ReorderArgs { from, to, per_row, table: self.parts.table };
        Launch::covering(kernels::REORDER, constants, threads, BLOCK_THREADS, args)
    }
}
