//! Loading one chain's groups from a row of weights, a pass at a time.

use super::load;
use crate::abi::{Constants, PASS_LAPS, Plane};
use crate::device::isa::memory;
use crate::device::lane::integers::PackedGroup;
use crate::device::unroll::unrolled;
use crate::product::{CHAINS, GROUP};

/// With `IS_REGULAR`, it needs what all but the general kernel need of a `MatmulArgs`.
pub struct WeightReader<const IS_REGULAR: bool> {
    codes: u64,
    scales: u64,
    /// The blocks from this lane's next group to the end of the row.
    blocks_left: i32,
    group_bytes: u64,
    blocks_in_group: i32,
}

impl<const IS_REGULAR: bool> WeightReader<IS_REGULAR> {
    /// With no row, it reads nothing.
    pub fn new(constants: &Constants, weights: &Plane, row: Option<u64>, chain: u32) -> Self {
        let (geometry, blocks_in_group) =
            (weights.geometry, 1 + i32::from(constants.method.is_nvfp4()));
        let (group_bytes, first_block) =
            (GROUP as u64 * u64::from(constants.format.bits) / 8, chain as i32 * blocks_in_group);
        let (blocks, row) = row.map_or((0, 0), |row| (geometry.scale_cols as i32, row));
        Self {
            codes: weights.codes + row * geometry.code_row_bytes + u64::from(chain) * group_bytes,
            scales: weights.scales + row * geometry.scale_cols + first_block as u64,
            blocks_left: blocks - first_block,
            group_bytes,
            blocks_in_group,
        }
    }

    /// Past the end of the row it gives zeros, which add nothing to a chain.
    ///
    /// # Safety
    /// The row must be readable.
    pub unsafe fn next_pass(&mut self) -> [PackedGroup; PASS_LAPS] {
        // SAFETY: by the caller's promise.
        let groups = unrolled(|lap| unsafe { self.group(lap * CHAINS) });
        const GROUPS: usize = PASS_LAPS * CHAINS;
        self.codes += GROUPS as u64 * self.group_bytes;
        self.scales += GROUPS as u64 * self.blocks_in_group as u64;
        self.blocks_left -= GROUPS as i32 * self.blocks_in_group;
        groups
    }

    /// # Safety
    /// As for [`Self::next_pass`].
    unsafe fn group(&self, later: usize) -> PackedGroup {
        let (codes, blocks_before) =
            (self.codes + later as u64 * self.group_bytes, later as i32 * self.blocks_in_group);
        let (scales, exists) =
            (self.scales + blocks_before as u64, self.blocks_left > blocks_before);
        // SAFETY: only blocks that exist are loaded. A regular group is whole and aligned: to 16 bytes,
        // or with FP6's 24 to 8.
        unsafe {
            if !IS_REGULAR {
                let blocks =
                    (self.blocks_left - blocks_before).clamp(0, self.blocks_in_group) as u32;
                let bytes = blocks * (self.group_bytes as u32 / self.blocks_in_group as u32);
                let pairs: [u64; 4] = unrolled(|pair| match 8 * pair as u64 {
                    offset if offset >= self.group_bytes => 0,
                    offset => {
                        load::bytes(codes + offset, if bytes > offset as u32 { 8 } else { 0 })
                    }
                });
                let ([first], [second]) =
                    (memory::load8(scales, exists), memory::load8(scales + 1, blocks == 2));
                let codes = unrolled(|word| (pairs[word / 2] >> (word % 2 * 32)) as u32);
                return PackedGroup { codes, scales: first | second << 8 };
            }
            let codes = if self.group_bytes == 24 {
                let pairs: [[u32; 2]; 3] =
                    unrolled(|pair| memory::load64(codes + 8 * pair as u64, exists));
                unrolled(|word| pairs.get(word / 2).map_or(0, |pair| pair[word % 2]))
            } else {
                let first = memory::load128(codes, exists);
                let vectors = [
                    first,
                    if self.group_bytes == 32 {
                        memory::load128(codes + 16, exists)
                    } else {
                        [0; 4]
                    },
                ];
                unrolled(|word| vectors[word / 4][word % 4])
            };
            let [scales] = match self.blocks_in_group {
                1 => memory::load8(scales, exists),
                _ => memory::load16(scales, exists),
            };
            PackedGroup { codes, scales }
        }
    }
}
