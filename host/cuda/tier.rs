//! The sets of instructions that kernels are loaded for.

use std::fmt;

use mxcast_kernels::internal::Generation;

/// A set of instructions for the kernels to use. All tiers give the same bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tier {
    /// Plain `f32` and integer arithmetic, for compute capability 7.5 (Turing) and later.
    Portable,
    /// FP8 conversion in hardware and all the packed 16-bit arithmetic, for 9.0 (Hopper) and later.
    Sm90,
    /// FP4 and FP6 conversion in hardware too, for 10.x (data-centre Blackwell) alone, but not 10.1.
    Sm100,
    /// The same for 12.x (consumer Blackwell) alone.
    Sm120,
    /// Packed arithmetic on f16 and bf16, for 8.0 (Ampere) and later.
    Sm80,
    /// That, and FP8 conversion in hardware, for 8.9 (Ada) and later.
    Sm89,
    /// The instructions of [`Sm100`](Self::Sm100), for 11.x (Jetson Thor) alone.
    Sm110,
}

struct Row {
    /// The first that can run it.
    capability: (u32, u32),
    /// A name that ends in `f` is for one family of GPUs alone.
    target: &'static str,
    /// The oldest version of PTX that has the target and its instructions.
    ptx_version: &'static str,
    generation: Generation,
}

impl Tier {
    /// Every tier, oldest first.
    pub const ALL: &'static [Self] = &[
        Self::Portable,
        Self::Sm80,
        Self::Sm89,
        Self::Sm90,
        Self::Sm100,
        Self::Sm110,
        Self::Sm120,
    ];

    fn row(self) -> Row {
        let (capability, target, ptx_version, generation) = match self {
            Self::Portable => ((7, 5), "sm_75", "6.3", Generation::Turing),
            Self::Sm80 => ((8, 0), "sm_80", "7.0", Generation::Ampere),
            Self::Sm89 => ((8, 9), "sm_89", "8.1", Generation::Ada),
            Self::Sm90 => ((9, 0), "sm_90", "8.0", Generation::Hopper),
            Self::Sm100 => ((10, 0), "sm_100f", "8.8", Generation::Blackwell),
            Self::Sm110 => ((11, 0), "sm_110f", "9.0", Generation::Blackwell),
            Self::Sm120 => ((12, 0), "sm_120f", "8.8", Generation::Blackwell),
        };
        Row { capability, target, ptx_version, generation }
    }

    pub(super) fn capability(self) -> (u32, u32) {
        self.row().capability
    }

    pub(super) fn generation(self) -> Generation {
        self.row().generation
    }

    pub(super) fn ptx_version(self) -> &'static str {
        self.row().ptx_version
    }

    pub(super) fn runs_on(self, given: (u32, u32)) -> bool {
        let Row { capability, target, .. } = self.row();
        // CUDA 12 gave Jetson Thor the number 10.1, though it is not of the family of 10.0.
        let is_of_family = given.0 == capability.0 && given != (10, 1);
        given >= capability && (is_of_family || !target.ends_with('f'))
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.row().target)
    }
}
