//! The ways in which a template narrows its constants, so that LLVM leaves out what it cannot need.
//!
//! A template serves exactly the constants that its functions leave unchanged. The device applies them
//! to what was bound, and the host chooses a template by that test, so the two cannot disagree.

use super::constants::{BlockShape, Constants, PatchShape, Transform};
use super::parts::Cut;
use crate::FloatType;
use crate::geometry::Geometry;
use crate::scaler::Method;
use crate::spec::{Encoding, Spec};
use crate::{Format, Scheme};

/// MX, or a slice.
#[inline(always)]
pub fn mx(given: Constants) -> Constants {
    Constants { method: Method::PowerOfTwo, block: within_a_row(given.block), ..given }
}

/// NVFP4, by any convention.
#[inline(always)]
pub fn nvfp4(given: Constants) -> Constants {
    let method = if given.method.is_nvfp4() { given.method } else { Method::Multiplier };
    Constants { method, format: Format::E2m1.spec(), block: within_a_row(given.block), ..given }
}

/// NVFP4 as a product's weights, for which Transformer Engine's convention is compressed-tensors'.
/// LLVM can tell that each of two methods is NVFP4's, and so knows the strides; of three it cannot.
#[inline(always)]
pub fn nvfp4_weights(given: Constants) -> Constants {
    let method = if given.method == Method::Divisor { Method::Divisor } else { Method::Multiplier };
    Constants { method, ..nvfp4(given) }
}

/// NVFP4 by torchao's convention.
#[inline(always)]
pub fn torchao(given: Constants) -> Constants {
    Constants { method: Method::Multiplier, ..nvfp4(given) }
}

/// NVFP4 by compressed-tensors' convention.
#[inline(always)]
pub fn compressed_tensors(given: Constants) -> Constants {
    Constants { method: Method::Divisor, ..nvfp4(given) }
}

/// NVFP4 by Transformer Engine's convention.
#[inline(always)]
pub fn transformer_engine(given: Constants) -> Constants {
    Constants { method: Method::Reciprocal, ..nvfp4(given) }
}

/// Scaled FP8.
#[inline(always)]
pub fn scaled_fp8(given: Constants) -> Constants {
    Constants { method: Method::Float, ..fp8(unrotated(given)) }
}

/// Any signed 8-bit float with a NaN.
#[inline(always)]
pub fn fp8(given: Constants) -> Constants {
    let encoding = match given.format.encoding {
        Encoding::Ieee => Encoding::Ieee,
        Encoding::NanForNegativeZero => Encoding::NanForNegativeZero,
        _ => Encoding::FiniteOrNan,
    };
    Constants { format: Spec { bits: 8, sign_bits: 1, encoding, ..given.format }, ..given }
}

/// Any signed 6-bit float whose codes are all finite.
#[inline(always)]
pub fn fp6(given: Constants) -> Constants {
    let Spec { mantissa_bits, bias, .. } = given.format;
    Constants { format: Spec { mantissa_bits, bias, ..Format::E2m3.spec() }, ..given }
}

macro_rules! one_format {
    ($($name:ident = $format:expr;)+) => {$(
        /// Fixes the constants to one format.
        #[inline(always)]
        pub fn $name(given: Constants) -> Constants {
            Constants { format: $format, ..given }
        }
    )+};
}

one_format! {
    e2m1 = Format::E2m1.spec();
    e2m3 = Format::E2m3.spec();
    e4m3fn = Format::E4m3fn.spec();
    int8 = Spec::MXINT8;
    e8m0fnu = Format::E8m0fnu.spec();
    e5m3fnu = Format::E5m3fnu.spec();
    tf32 = Format::Tf32.spec();
}

#[inline(always)]
fn within_a_row(block: BlockShape) -> BlockShape {
    // No mask of five bits is `Geometry::ALL`, so the block is short.
    BlockShape { row_shift: 0, col_shift: block.col_shift & 31 }
}

/// A scale for each row, which one thread block holds.
#[inline(always)]
pub fn whole_rows(given: Constants) -> Constants {
    let block = BlockShape { row_shift: 0, col_shift: Geometry::ALL };
    Constants { block, patch: PatchShape::Row, is_square: false, ..given }
}

/// Values of 32 bits.
#[inline(always)]
pub fn single(given: Constants) -> Constants {
    Constants { values: FloatType::F32, ..given }
}

/// Values of 16 bits.
#[inline(always)]
pub fn half(given: Constants) -> Constants {
    let values = if given.values == FloatType::F16 { FloatType::F16 } else { FloatType::Bf16 };
    Constants { values, ..given }
}

/// Rounding to nearest, with no search.
#[inline(always)]
pub fn nearest(given: Constants) -> Constants {
    Constants { is_stochastic: false, has_seed_in_memory: false, candidates: 0, ..given }
}

/// Stochastic rounding, with no search.
#[inline(always)]
pub fn stochastic(given: Constants) -> Constants {
    Constants { is_stochastic: true, candidates: 0, ..given }
}

/// A search, plain or weighted, with the method's own block and candidates, and rounding to nearest. It
/// must come after the method.
#[inline(always)]
pub fn searching(given: Constants) -> Constants {
    let scheme = if given.method.is_nvfp4() { Scheme::Nvfp4 } else { Scheme::Mxfp4 };
    let block =
        BlockShape { row_shift: 0, col_shift: scheme.block_shape().1.map_or(0, usize::ilog2) };
    let candidates = match given.scaler(0).is_weighted() {
        true => given.method.weighted_candidates(),
        false => given.method.candidates(),
    };
    Constants { candidates, block, ..nearest(given) }
}

/// No rotation.
#[inline(always)]
pub fn unrotated(given: Constants) -> Constants {
    Constants { row_rotation: 0, column_rotation: 0, ..given }
}

/// One matrix or a stack: parts whose shape the plan knows, and which all exist.
#[inline(always)]
pub fn even_parts(given: Constants) -> Constants {
    Constants { cut: if given.cut == Cut::Stack { Cut::Stack } else { Cut::Whole }, ..given }
}

/// No transform.
#[inline(always)]
pub fn untransformed(given: Constants) -> Constants {
    Constants { transform: Transform::None, ..given }
}
