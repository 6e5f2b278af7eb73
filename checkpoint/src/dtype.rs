//! The types of stored elements.

use std::fmt;
use std::str::FromStr;

use mxcast::{FloatType, Scheme};
use safetensors::Dtype as Safetensors;

use crate::error::{Error, Result, error};

/// The type of a plain tensor's elements. It displays as safetensors names it, such as `BF16`, or
/// for one of GGUF's own types as ggml does, such as `Q4_K`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dtype(pub(crate) Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Elements(Safetensors),
    Blocks(&'static BlockType),
}

/// One of ggml's quantized types, whose elements are stored in blocks with their scales.
#[derive(Debug, PartialEq, Eq)]
pub struct BlockType {
    pub name: &'static str,
    pub elements: usize,
    pub bytes: usize,
}

impl Dtype {
    /// IEEE single precision.
    pub const F32: Self = Self::of(Safetensors::F32);
    /// IEEE half precision.
    pub const F16: Self = Self::of(Safetensors::F16);
    /// bfloat16.
    pub const BF16: Self = Self::of(Safetensors::BF16);
    pub(crate) const E4M3: Self = Self::of(Safetensors::F8_E4M3);
    pub(crate) const E5M2: Self = Self::of(Safetensors::F8_E5M2);
    pub(crate) const E8M0: Self = Self::of(Safetensors::F8_E8M0);
    pub(crate) const U8: Self = Self::of(Safetensors::U8);
    pub(crate) const I8: Self = Self::of(Safetensors::I8);
    pub(crate) const U32: Self = Self::of(Safetensors::U32);
    pub(crate) const I32: Self = Self::of(Safetensors::I32);
    pub(crate) const I64: Self = Self::of(Safetensors::I64);

    /// ggml's blocks of 32 integers of 8 bits, with an f16 scale.
    pub const Q8_0: Self = Self(Kind::Blocks(&BlockType { name: "Q8_0", elements: 32, bytes: 34 }));
    pub(crate) const GGML_MXFP4: Self =
        Self(Kind::Blocks(&BlockType { name: "MXFP4", elements: 32, bytes: 17 }));
    pub(crate) const GGML_NVFP4: Self =
        Self(Kind::Blocks(&BlockType { name: "NVFP4", elements: 64, bytes: 36 }));

    /// ggml's type for a scheme that it has.
    pub(crate) fn in_ggml(scheme: Scheme) -> Self {
        if scheme.has_global_scale() { Self::GGML_NVFP4 } else { Self::GGML_MXFP4 }
    }

    /// This type as a [`FloatType`], if it is one that tensors are quantized from.
    pub fn float(self) -> Option<FloatType> {
        FloatType::ALL.iter().copied().find(|&float| Self::from(float) == self)
    }

    pub(crate) const fn of(dtype: Safetensors) -> Self {
        Self(Kind::Elements(dtype))
    }

    /// The width of an element. In a quantized type, that is its share of a block, rounded up.
    pub fn bits(self) -> usize {
        match self.0 {
            Kind::Elements(dtype) => dtype.bitsize(),
            Kind::Blocks(block) => (8 * block.bytes).div_ceil(block.elements),
        }
    }

    /// Whether it is one of ggml's types of block, such as `Q4_K`. mxcast copies a tensor of such a type, and
    /// decodes only [`Q8_0`](Self::Q8_0). A tensor in ggml's FP4 has a [scheme](crate::Tensor::scheme) instead.
    pub fn is_ggml_block(self) -> bool {
        self.in_safetensors().is_none()
    }

    pub(crate) fn in_safetensors(self) -> Option<Safetensors> {
        if let Kind::Elements(dtype) = self.0 { Some(dtype) } else { None }
    }

    /// The elements and the bytes of the shortest run that can be stored.
    pub(crate) fn block(self) -> (usize, usize) {
        match self.0 {
            Kind::Elements(_) => {
                let elements = 8 >> self.bits().trailing_zeros().min(3);
                (elements, elements * self.bits() / 8)
            }
            Kind::Blocks(block) => (block.elements, block.bytes),
        }
    }

    pub(crate) fn is_integer(self) -> bool {
        use Safetensors::{I8, I16, I32, I64, U8, U16, U32, U64};
        matches!(self.0, Kind::Elements(U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64))
    }

    /// FP8, FP6 or FP4.
    pub(crate) fn is_narrow_float(self) -> bool {
        self.bits() <= 8 && !self.is_integer() && self != Self::of(Safetensors::BOOL)
    }
}

impl From<FloatType> for Dtype {
    fn from(float: FloatType) -> Self {
        match float {
            FloatType::F32 => Self::F32,
            FloatType::F16 => Self::F16,
            FloatType::Bf16 => Self::BF16,
        }
    }
}

impl FromStr for Dtype {
    type Err = Error;

    /// One of safetensors' names.
    fn from_str(name: &str) -> Result<Self> {
        let parsed = serde_json::from_value(name.into()).map(Self::of);
        parsed.map_err(|_| error!(InvalidRequest, "no file holds {name}"))
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Kind::Elements(dtype) => f.pad(&dtype.to_string()),
            Kind::Blocks(block) => f.pad(block.name),
        }
    }
}
