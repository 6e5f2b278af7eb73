//! The table of block schemes.

use crate::Format;
use crate::names::named;
use crate::scaler::Method;
use crate::spec::Spec;

/// A way to store a matrix: an element format, and how elements share scales.
///
/// - MX: 32 elements of a row share an E8M0 scale.
/// - NVFP4: 16 E2M1 elements of a row share an E4M3 scale, and the matrix has one global `f32`.
/// - Scaled FP8: the elements of a tile share an `f32` scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scheme {
    /// MX with E4M3 elements.
    Mxfp8E4m3,
    /// MX with E5M2 elements.
    Mxfp8E5m2,
    /// MX with E2M3 elements.
    Mxfp6E2m3,
    /// MX with E3M2 elements.
    Mxfp6E3m2,
    /// MX with E2M1 elements.
    Mxfp4,
    /// MX with 8-bit integer elements that count sixty-fourths.
    Mxint8,
    /// NVFP4 as torchao computes it: decoding multiplies by the global scale. Its name is
    /// `nvfp4_torchao`.
    Nvfp4,
    /// NVFP4 as compressed-tensors computes it: decoding divides by the global scale.
    Nvfp4CompressedTensors,
    /// E4M3 with one scale.
    Fp8Tensor,
    /// E4M3 with a scale for each row.
    Fp8Row,
    /// E4M3 with a scale for each 128 elements of a row.
    Fp8Tile1x128,
    /// E4M3 with a scale for each 128 rows of 128 elements.
    Fp8Tile128x128,
    /// E5M2 with one scale.
    Fp8E5m2Tensor,
    /// E5M2 with a scale for each row.
    Fp8E5m2Row,
    /// E5M2 with a scale for each 128 elements of a row.
    Fp8E5m2Tile1x128,
    /// E5M2 with a scale for each 128 rows of 128 elements.
    Fp8E5m2Tile128x128,
    /// NVFP4 as Transformer Engine computes it: decoding multiplies by one over the global scale.
    Nvfp4TransformerEngine,
}

named! { Scheme, "scheme",
    Mxfp8E4m3 => "mxfp8_e4m3" | "mxfp8" | "mxfp8_e4m3fn",
    Mxfp8E5m2 => "mxfp8_e5m2",
    Mxfp6E2m3 => "mxfp6_e2m3" | "mxfp6",
    Mxfp6E3m2 => "mxfp6_e3m2",
    Mxfp4 => "mxfp4" | "mxfp4_e2m1",
    Mxint8 => "mxint8",
    Nvfp4 => "nvfp4_torchao" | "nvfp4",
    Nvfp4CompressedTensors => "nvfp4_compressed_tensors",
    Fp8Tensor => "fp8_tensor" | "fp8" | "fp8_e4m3_tensor",
    Fp8Row => "fp8_row" | "fp8_e4m3_row",
    Fp8Tile1x128 => "fp8_1x128" | "fp8_e4m3_1x128",
    Fp8Tile128x128 => "fp8_128x128" | "fp8_e4m3_128x128",
    Fp8E5m2Tensor => "fp8_e5m2_tensor",
    Fp8E5m2Row => "fp8_e5m2_row",
    Fp8E5m2Tile1x128 => "fp8_e5m2_1x128",
    Fp8E5m2Tile128x128 => "fp8_e5m2_128x128",
    Nvfp4TransformerEngine => "nvfp4_transformer_engine",
}

impl Scheme {
    /// The element format (`None` for MXINT8's), the method, and the rows and columns of a scale.
    #[inline]
    const fn row(self) -> (Option<Format>, Method, Option<usize>, Option<usize>) {
        use Format::{E2m1, E2m3, E3m2, E4m3fn, E5m2};
        use Method::{Divisor, Float, Multiplier, PowerOfTwo, Reciprocal};
        match self {
            Self::Mxfp8E4m3 => (Some(E4m3fn), PowerOfTwo, Some(1), Some(32)),
            Self::Mxfp8E5m2 => (Some(E5m2), PowerOfTwo, Some(1), Some(32)),
            Self::Mxfp6E2m3 => (Some(E2m3), PowerOfTwo, Some(1), Some(32)),
            Self::Mxfp6E3m2 => (Some(E3m2), PowerOfTwo, Some(1), Some(32)),
            Self::Mxfp4 => (Some(E2m1), PowerOfTwo, Some(1), Some(32)),
            Self::Mxint8 => (None, PowerOfTwo, Some(1), Some(32)),
            Self::Nvfp4 => (Some(E2m1), Multiplier, Some(1), Some(16)),
            Self::Nvfp4CompressedTensors => (Some(E2m1), Divisor, Some(1), Some(16)),
            Self::Nvfp4TransformerEngine => (Some(E2m1), Reciprocal, Some(1), Some(16)),
            Self::Fp8Tensor => (Some(E4m3fn), Float, None, None),
            Self::Fp8Row => (Some(E4m3fn), Float, Some(1), None),
            Self::Fp8Tile1x128 => (Some(E4m3fn), Float, Some(1), Some(128)),
            Self::Fp8Tile128x128 => (Some(E4m3fn), Float, Some(128), Some(128)),
            Self::Fp8E5m2Tensor => (Some(E5m2), Float, None, None),
            Self::Fp8E5m2Row => (Some(E5m2), Float, Some(1), None),
            Self::Fp8E5m2Tile1x128 => (Some(E5m2), Float, Some(1), Some(128)),
            Self::Fp8E5m2Tile128x128 => (Some(E5m2), Float, Some(128), Some(128)),
        }
    }

    /// Whether a text is the bare `nvfp4`. That names the family and leaves the convention open, though
    /// it parses as [`Scheme::Nvfp4`].
    #[doc(hidden)]
    #[inline]
    pub fn names_family(text: &str) -> bool {
        crate::names::matches(text, "nvfp4")
    }

    /// The format of the elements; `None` for MXINT8, whose element is no [`Format`].
    #[inline]
    pub const fn element_format(self) -> Option<Format> {
        self.row().0
    }

    /// The width of one element's code.
    #[inline]
    pub const fn element_bits(self) -> u32 {
        self.element().bits
    }

    /// The format of the scales: e8m0fnu for MX, e4m3fn for NVFP4, and f32 for scaled FP8.
    #[inline]
    pub const fn scale_format(self) -> Format {
        match self.method() {
            Method::PowerOfTwo => Format::E8m0fnu,
            Method::Multiplier | Method::Divisor | Method::Reciprocal => Format::E4m3fn,
            Method::Float => Format::F32,
        }
    }

    /// How many rows and columns share a scale; `None` for all of them.
    #[inline]
    pub const fn block_shape(self) -> (Option<usize>, Option<usize>) {
        (self.row().2, self.row().3)
    }

    /// Whether there is a global scale beside the scales, as in NVFP4.
    #[inline]
    pub const fn has_global_scale(self) -> bool {
        self.method().is_nvfp4()
    }

    /// Whether weights in this scheme can be multiplied by. Those can whose products with int8 sum
    /// exactly in an `i32`: all with elements of E2M1, E2M3 or E4M3, and MXINT8.
    #[inline]
    pub const fn has_matmul(self) -> bool {
        matches!(self.element_format(), None | Some(Format::E2m1 | Format::E2m3 | Format::E4m3fn))
    }

    #[doc(hidden)]
    #[inline]
    pub const fn method(self) -> Method {
        self.row().1
    }

    #[doc(hidden)]
    #[inline]
    pub const fn element(self) -> Spec {
        if let Some(format) = self.element_format() { format.spec() } else { Spec::MXINT8 }
    }
}
