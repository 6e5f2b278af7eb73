//! What the `mxcast` crate shares with its kernels. It is not public API.

pub use crate::abi::*;
pub use crate::encoder::Encoder;
pub use crate::geometry::Geometry;
pub use crate::rotation::{Signs, rotation_factor};
pub use crate::scale::scale_from_carry;
pub use crate::scaler::{Method, Scaler};
pub use crate::spec::{Encoding, Spec};
pub use crate::weigher::Weigher;
pub use crate::wide::Sealed as Narrowing;
use crate::{Codec, Format, Overflow, Rounding, Scale};

/// The arithmetic of the matrix product.
pub mod product {
    pub use crate::product::*;
}

/// The zero bits below a stored tf32 code.
pub const TF32_PADDING: u32 = Format::Tf32.storage_bits() - Format::Tf32.bits();

/// A codec's options.
pub const fn options(codec: Codec) -> (Scale, Overflow, Rounding) {
    (codec.scale, codec.overflow, codec.rounding)
}
