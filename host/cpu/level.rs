//! Which SIMD instructions to use.

use fearless_simd::Level;

use crate::request::simd_level::SimdLevel;
use crate::{Error, Result};

impl SimdLevel {
    /// The levels that this CPU has, best first.
    pub fn available() -> impl Iterator<Item = Self> {
        Token::available().map(|token| token.level)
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
