//! The table of block schemes.

use crate::Format;
use crate::names::named;
use crate::spec::Spec;

/// A way to store a tensor: an element format, and how elements share scales.
///
/// In the MX schemes, each run of 32 elements along a row shares one E8M0 scale.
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
}

named! { Scheme, "scheme",
    Mxfp8E4m3 => "mxfp8_e4m3" | "mxfp8" | "mxfp8_e4m3fn",
    Mxfp8E5m2 => "mxfp8_e5m2",
    Mxfp6E2m3 => "mxfp6_e2m3" | "mxfp6",
    Mxfp6E3m2 => "mxfp6_e3m2",
    Mxfp4 => "mxfp4" | "mxfp4_e2m1",
    Mxint8 => "mxint8",
}

impl Scheme {
    /// The width of one element's code.
    pub const fn element_bits(self) -> u32 {
        self.element().bits
    }

    #[doc(hidden)]
    pub const fn element(self) -> Spec {
        match self {
            Self::Mxfp8E4m3 => Format::E4m3fn.spec(),
            Self::Mxfp8E5m2 => Format::E5m2.spec(),
            Self::Mxfp6E2m3 => Format::E2m3.spec(),
            Self::Mxfp6E3m2 => Format::E3m2.spec(),
            Self::Mxfp4 => Format::E2m1.spec(),
            Self::Mxint8 => Spec::MXINT8,
        }
    }
}
