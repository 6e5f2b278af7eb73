//! Loading one chain's groups from a row of weights, a pass at a time.

use super::load;
use crate::abi::{Constants, MatmulArgs, PASS, PASS_LAPS};
use crate::device::isa::memory;
use crate::device::lane::integers::PackedGroup;
use crate::device::partition::product::{WeightRow, scale_offset};
use crate::device::unroll::unrolled;
use crate::product::{GROUP, LAP, term_len};
use crate::scaler::Method;

/// With `IS_REGULAR`, it needs what all but the general kernel need of a `MatmulArgs`.
pub struct WeightReader<'a, const IS_REGULAR: bool> {
    constants: &'a Constants,
    /// The column of this lane's first group in a pass.
    first_col: u32,
    codes: u64,
    scales: u64,
    /// The columns from this lane's next group to the end of the row.
    cols_left: u32,
}

impl<'a, const IS_REGULAR: bool> WeightReader<'a, IS_REGULAR> {
    /// With no row, it reads nothing.
    pub fn new(
        constants: &'a Constants,
        args: &MatmulArgs,
        row: Option<WeightRow>,
        chain: u32,
    ) -> Self {
        let cols_left = row.map_or(0, |_| args.weights.geometry.cols as u32);
        let (WeightRow { codes, scales, .. }, first_col) =
            (row.unwrap_or_default(), chain * GROUP as u32);
        let mut reader = Self { constants, first_col, codes, scales, cols_left };
        reader.advance(first_col);
        reader
    }

    fn code_bytes(&self, cols: u32) -> u32 {
        cols * self.constants.format.bits / 8
    }

    fn advance(&mut self, cols: u32) {
        self.codes += u64::from(self.code_bytes(cols));
        self.scales += scale_offset(self.constants, cols.into());
        self.cols_left = self.cols_left.saturating_sub(cols);
    }

    /// Past the end of the row it gives zeros, which add nothing to a chain.
    ///
    /// # Safety
    /// The row must be readable.
    pub unsafe fn next_pass(&mut self) -> [PackedGroup; PASS_LAPS] {
        // SAFETY: by the caller's promise.
        let groups = unsafe {
            if IS_REGULAR {
                self.prefetch_following_pass();
            }
            unrolled(|lap| self.group((lap * LAP) as u32))
        };
        self.advance(PASS as u32);
        groups
    }

    /// `ptxas` moves a turn's loads to its end, to save registers, so they would wait for the memory itself.
    /// A prefetch needs no register. Each of a row's eight lanes takes an eighth of the pass, which is at
    /// most a line, and names its last byte: if that starts in another line, so did the eighth before end.
    ///
    /// # Safety
    /// As for [`Self::next_pass`], and the row must be of whole groups.
    unsafe fn prefetch_following_pass(&self) {
        let last_group =
            PASS as u32 + PASS_LAPS as u32 * self.first_col + ((PASS_LAPS - 1) * GROUP) as u32;
        let ahead = last_group - self.first_col;
        let offset = |col: u32| scale_offset(self.constants, col.into());
        let codes = self.codes + u64::from(self.code_bytes(ahead + GROUP as u32) - 1);
        // SAFETY: both are enabled only for a group that exists.
        unsafe {
            memory::prefetch(codes, self.cols_left > ahead);
            memory::prefetch(
                self.scales + (offset(last_group) - offset(self.first_col)),
                self.cols_left > ahead,
            );
        }
    }

    /// The group that starts so many columns on.
    ///
    /// # Safety
    /// As for [`Self::next_pass`].
    unsafe fn group(&self, ahead: u32) -> PackedGroup {
        let Constants { format, method, .. } = *self.constants;
        let (codes, exists) =
            (self.codes + u64::from(self.code_bytes(ahead)), self.cols_left > ahead);
        let scales = self.scales + scale_offset(self.constants, ahead.into());
        let cols = self.cols_left.saturating_sub(ahead).min(GROUP as u32);
        // SAFETY: only blocks that exist are loaded. A regular group is whole and aligned: to 16 bytes,
        // or with FP6's 24 to 8.
        unsafe {
            let codes = if !IS_REGULAR {
                // Narrow codes come in whole blocks. FP8 has no padding, or may have NaN there.
                let cols = if format.bits == 8 {
                    cols
                } else {
                    cols.next_multiple_of(term_len(method) as u32)
                };
                let pairs: [u64; 4] = unrolled(|pair| match 8 * pair as u32 {
                    at if at >= self.code_bytes(GROUP as u32) => 0,
                    at => load::bytes(
                        codes + u64::from(at),
                        self.code_bytes(cols).saturating_sub(at).min(8),
                    ),
                });
                unrolled(|word| (pairs[word / 2] >> (word % 2 * 32)) as u32)
            } else if format.bits == 6 {
                let pairs: [[u32; 2]; 3] =
                    unrolled(|pair| memory::load64(codes + 8 * pair as u64, exists));
                unrolled(|word| pairs.get(word / 2).map_or(0, |pair| pair[word % 2]))
            } else {
                let first = memory::load128(codes, exists);
                let vectors = [
                    first,
                    if format.bits == 8 { memory::load128(codes + 16, exists) } else { [0; 4] },
                ];
                unrolled(|word| vectors[word / 4][word % 4])
            };
            let [scales] = match method {
                Method::PowerOfTwo => memory::load8(scales, exists),
                Method::Float => memory::load32(scales, exists),
                _ if IS_REGULAR => memory::load16(scales, exists),
                _ => [memory::load8(scales, exists)[0]
                    | memory::load8(scales + 1, cols > GROUP as u32 / 2)[0] << 8],
            };
            PackedGroup { codes, scales }
        }
    }
}
