//! The names of SIMD instruction sets.

use std::fmt;

/// A set of SIMD instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SimdLevel {
    /// AVX-512 as Ice Lake and Zen 4 have it.
    Avx512,
    /// AVX2, with FMA and F16C.
    Avx2,
    /// SSE4.2.
    Sse42,
    /// Arm's NEON.
    Neon,
    /// What the build's target guarantees: on x86-64, SSE2.
    Baseline,
}

impl fmt::Display for SimdLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Avx512 => "AVX-512",
            Self::Avx2 => "AVX2",
            Self::Sse42 => "SSE4.2",
            Self::Neon => "NEON",
            Self::Baseline => "baseline",
        })
    }
}
