//! Names `f32`, `f16` or `bf16` at run time.

use crate::names::named;

/// A type that values are quantized from, and decoded to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum FloatType {
    /// IEEE 754 binary32.
    #[default]
    F32,
    /// IEEE 754 binary16.
    F16,
    /// bfloat16, the upper half of an `f32`.
    Bf16,
}

named!(
    FloatType, "float type",
    F32 => "f32" | "float32" | "fp32",
    F16 => "f16" | "float16" | "fp16",
    Bf16 => "bf16" | "bfloat16",
);

impl FloatType {
    /// The lowest `f32` that rounds to Inf in this type.
    #[inline(always)]
    pub const fn infinite_from(self) -> f32 {
        match self {
            Self::F32 => f32::INFINITY,
            Self::F16 => 65520.0,
            Self::Bf16 => f32::from_bits(0x7f7f_8000),
        }
    }

    /// The bytes of one value.
    #[inline(always)]
    pub const fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for FloatType {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for FloatType {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Name;

        impl serde::de::Visitor<'_> for Name {
            type Value = FloatType;

            fn expecting(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.write_str("the name of a float type")
            }

            fn visit_str<E: serde::de::Error>(self, name: &str) -> Result<FloatType, E> {
                name.parse().map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Name)
    }
}
