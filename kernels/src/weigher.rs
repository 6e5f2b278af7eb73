//! From the importance of a block's columns to the weights of their errors in a search.

/// What a weight is raised by, as a share of the block's largest. It must be small: in real models one
/// column of a block can matter thousands of times as much as the others.
const FLOOR: f32 = 1.0 / 65536.0;
/// The least weight of a column that calibration never saw active. That shows little of what it will be in
/// use, so clipping it must have a cost.
const FLOOR_IF_INACTIVE: f32 = 1.0 / 256.0;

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
        importance * self.0 + if importance == 0.0 { FLOOR_IF_INACTIVE } else { FLOOR }
    }
}
