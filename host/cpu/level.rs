//! Which SIMD instructions to use.

use std::fmt;

use fearless_simd::Level;

use crate::{Error, Result};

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

impl SimdLevel {
    /// The levels that this CPU has, best first.
    pub fn available() -> impl Iterator<Item = Self> {
        Token::available().map(|token| token.level)
    }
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

/// A level, with the proof that this CPU has it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub level: SimdLevel,
    pub proof: Level,
}

impl Token {
    pub fn best() -> Self {
        Self::available().next().unwrap_or_else(Self::baseline)
    }

    pub fn of(level: SimdLevel) -> Result<Self> {
        Self::available().find(|token| token.level == level).ok_or(Error::SimdUnavailable { level })
    }

    fn baseline() -> Self {
        Self { level: SimdLevel::Baseline, proof: Level::baseline() }
    }

    fn available() -> impl Iterator<Item = Self> {
        let detected: [(SimdLevel, Option<Level>); _] = [
            #[cfg(target_arch = "x86_64")]
            (SimdLevel::Avx512, Level::new().as_avx512().map(Level::Avx512)),
            #[cfg(target_arch = "x86_64")]
            (SimdLevel::Avx2, Level::new().as_avx2().map(Level::Avx2)),
            #[cfg(target_arch = "x86_64")]
            (SimdLevel::Sse42, Level::new().as_sse4_2().map(Level::Sse4_2)),
            #[cfg(target_arch = "aarch64")]
            (SimdLevel::Neon, Level::new().as_neon().map(Level::Neon)),
        ];
        let tokens =
            detected.into_iter().filter_map(|(level, proof)| Some(Self { level, proof: proof? }));
        tokens.chain([Self::baseline()])
    }
}
