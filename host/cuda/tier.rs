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
    /// FP4 and FP6 conversion in hardware, for 12.x (consumer Blackwell) alone.
    Sm120,
    /// Packed arithmetic on f16 and bf16, for 8.0 (Ampere) and later.
    Sm80,
    /// All of [`Tier::Sm80`], and FP8 conversion in hardware, for 8.9 (Ada) and later.
    Sm89,
    /// The instructions of [`Sm100`](Self::Sm100), for 11.x (Jetson Thor) alone.
    Sm110,
}

struct Row {
    name: &'static str,
    /// The first that can run it.
    capability: (u32, u32),
    generation: Generation,
}

/// What a module's header says.
#[derive(Clone, Copy, Debug)]
pub(super) struct Target {
    pub name: &'static str,
    /// The oldest version of PTX that has the target and its instructions.
    pub ptx_version: &'static str,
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
        let (name, capability, generation) = match self {
            Self::Portable => ("sm_75", (7, 5), Generation::Turing),
            Self::Sm80 => ("sm_80", (8, 0), Generation::Ampere),
            Self::Sm89 => ("sm_89", (8, 9), Generation::Ada),
            Self::Sm90 => ("sm_90", (9, 0), Generation::Hopper),
            Self::Sm100 => ("sm_100", (10, 0), Generation::Blackwell),
            Self::Sm110 => ("sm_110", (11, 0), Generation::Blackwell),
            Self::Sm120 => ("sm_120", (12, 0), Generation::Blackwell),
        };
        Row { name, capability, generation }
    }

    /// The target for a device that can run this tier.
    ///
    /// Blackwell's conversions need a target for one chip (`a`) or one family (`f`). Family targets came
    /// with CUDA 12.9, so the chips that CUDA 12.8 knows take their own.
    pub(super) fn target(self, capability: (u32, u32)) -> Target {
        let (name, ptx_version) = match (self, capability) {
            (Self::Portable, _) => ("sm_75", "6.3"),
            (Self::Sm80, _) => ("sm_80", "7.0"),
            (Self::Sm89, _) => ("sm_89", "8.1"),
            (Self::Sm90, _) => ("sm_90", "8.0"),
            (Self::Sm100, (10, 0)) => ("sm_100a", "8.6"),
            (Self::Sm100, _) => ("sm_100f", "8.8"),
            (Self::Sm110, _) => ("sm_110f", "9.0"),
            (Self::Sm120, (12, 0)) => ("sm_120a", "8.7"),
            (Self::Sm120, _) => ("sm_120f", "8.8"),
        };
        Target { name, ptx_version }
    }

    pub(super) fn capability(self) -> (u32, u32) {
        self.row().capability
    }

    pub(super) fn generation(self) -> Generation {
        self.row().generation
    }

    pub(super) fn runs_on(self, given: (u32, u32)) -> bool {
        let Row { capability, generation, .. } = self.row();
        // CUDA 12 gave Jetson Thor the number 10.1, though it is not of the family of 10.0.
        let is_of_family = given.0 == capability.0 && given != (10, 1);
        given >= capability && (is_of_family || generation < Generation::Blackwell)
    }
}

/// `sm_` and the first compute capability that runs the tier, such as `sm_90`.
impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.row().name)
    }
}
