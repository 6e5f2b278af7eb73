//! The weights of a weighted search, in the order in which its lanes read them.

use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::Weigher;

use super::search::{BATCH, Lanes};

/// A line for each place in a block, with an entry for each block of a padded row. It goes on into
/// the next rows, so that a batch's weights are consecutive wherever it starts. With 3 blocks to a row:
///
/// ```text
/// block      0     1     2     0     1   ...
/// place 0   w0    w16   w32   w0    w16
/// place 1   w1    w17   w33   w1    w17
/// ```
pub struct Weights {
    lines: Vec<f32>,
    block_len: usize,
    blocks_in_row: usize,
}

impl Weights {
    /// There must be at least one column.
    pub fn new(importance: &[f32], block_len: usize) -> Self {
        let blocks_in_row = importance.len().next_multiple_of(MX_BLOCK) / block_len;
        let pitch = blocks_in_row + BATCH;
        // Padding has no error, so any finite weight will do for it.
        let mut lines = vec![0.0; block_len * pitch];
        for (block, importance) in importance.chunks(block_len).enumerate() {
            let weigher = Weigher::new(importance.iter().copied().fold(0.0, f32::max));
            for (line, &importance) in lines.chunks_exact_mut(pitch).zip(importance) {
                line[block] = weigher.weight(importance);
            }
        }
        for line in lines.chunks_exact_mut(pitch) {
            (blocks_in_row..pitch).for_each(|block| line[block] = line[block - blocks_in_row]);
        }
        Self { lines, block_len, blocks_in_row }
    }

    /// The weights of the batch that starts `start` elements after the start of a padded row.
    pub fn of_batch(&self, start: usize, out: &mut [Lanes]) {
        let first = start / self.block_len % self.blocks_in_row;
        for (lanes, line) in out.iter_mut().zip(self.lines.chunks(self.blocks_in_row + BATCH)) {
            lanes.copy_from_slice(&line[first..][..BATCH]);
        }
    }
}
