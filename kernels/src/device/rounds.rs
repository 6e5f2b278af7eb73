//! How the dense kernels that narrow share out their work.
//!
//! A warp takes 32 blocks in four rounds. In each, its lanes load consecutive groups of eight
//! values, so a quad of lanes holds one block.

use super::wide::Wide;
use super::{GROUP, WARP, codes, ptx, unrolled};
use crate::spec::Spec;

pub const ROUNDS: usize = 4;
const QUADS: u32 = WARP as u32 / 4;

/// A lane's place in its warp's blocks.
#[derive(Clone, Copy)]
pub struct Share {
    pub lane: u32,
    pub first_block: u64,
    /// How many of the warp's blocks exist.
    pub blocks: u32,
}

impl Share {
    #[inline(always)]
    pub fn new(all_blocks: u64) -> Self {
        let thread = ptx::thread_index();
        let lane = (thread % WARP) as u32;
        let first_block = thread - u64::from(lane);
        Self { lane, first_block, blocks: all_blocks.saturating_sub(first_block).min(WARP) as u32 }
    }

    /// Which of the warp's blocks this lane's quad holds in a round.
    #[inline(always)]
    pub fn block_in(self, round: u32) -> u32 {
        round * QUADS + self.lane / 4
    }

    /// The number, in the whole input, of the group that this lane holds in a round.
    #[inline(always)]
    pub fn group_in(self, round: usize) -> u64 {
        self.first_block * 4 + u64::from(self.lane) + round as u64 * WARP
    }

    #[inline(always)]
    fn in_range(self, round: usize) -> bool {
        self.block_in(round as u32) < self.blocks
    }

    /// Starts all loads before any is used. Groups that are out of range are junk.
    ///
    /// # Safety
    /// `values` must be aligned to 16 bytes, and hold all blocks.
    #[inline(always)]
    pub unsafe fn load<W: Wide>(self, values: u64) -> [W::Group; ROUNDS] {
        unrolled(
            #[inline(always)]
            |round| {
                // SAFETY: groups are whole vectors from an aligned start.
                unsafe {
                    W::load_group(
                        values + self.group_in(round) * GROUP as u64 * W::BYTES,
                        self.in_range(round),
                    )
                }
            },
        )
    }

    /// Stores the packed codes that `encode` gives for each round.
    ///
    /// # Safety
    /// The whole warp must call this. `codes` must be aligned to 8 bytes, and have room for all blocks.
    #[inline(always)]
    pub unsafe fn store(self, codes: u64, format: Spec, encode: impl Fn(usize) -> u64) {
        unrolled::<(), ROUNDS>(
            #[inline(always)]
            |round| {
                // SAFETY: all lanes are here with consecutive groups, and a quad shares its block.
                unsafe {
                    codes::store_group(
                        codes,
                        self.group_in(round),
                        format,
                        encode(round),
                        self.in_range(round),
                    )
                };
            },
        );
    }
}
