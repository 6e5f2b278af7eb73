//! From the importance of a block's columns to the weights of their errors in a search.

/// What every weight is raised by, as a share of the block's largest. Without it, a column that
/// calibration never saw active could be clipped at no cost.
const FLOOR: f32 = 1.0 / 256.0;

/// Brings one block's weights to at most about one, so that importance of any size neither overflows
/// nor underflows an error.
#[derive(Clone, Copy, Debug)]
pub struct Weigher(f32);

impl Weigher {
    /// For a block with this largest importance. If that is zero, all its weights are equal.
    #[inline(always)]
    pub fn new(largest: f32) -> Self {
        Self(1.0 / largest.max(f32::MIN_POSITIVE))
    }

    /// The weight of one of its columns.
    #[inline(always)]
    pub fn weight(self, importance: f32) -> f32 {
        importance * self.0 + FLOOR
    }
}
