//! Inputs for the block schemes, where an element's result depends on its neighbours.

use mxcast::Scheme;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::bits::ValueBits;
use super::sweep::Lane;

/// A width for a scheme's matrices at which the elements that share a scale are consecutive.
#[derive(Clone, Copy)]
pub struct Blocks {
    scheme: Scheme,
    pub cols: usize,
    /// The elements in a block. Where the whole matrix has one scale, a row counts as a block.
    pub len: usize,
}

impl Blocks {
    pub fn of(scheme: Scheme) -> Self {
        const COLS: usize = 1024;
        let (cols, len) = match scheme.block_shape() {
            (Some(1), Some(block)) => (COLS, block),
            (Some(rows), Some(cols)) => (cols, rows * cols),
            _ => (COLS, COLS),
        };
        Self { scheme, cols, len }
    }

    /// The fewest elements that make whole rows of whole blocks.
    pub fn unit(self) -> usize {
        self.len.max(self.cols)
    }

    /// Puts `T`s of ascending magnitude in blocks, each with one larger value that fixes its scale. That
    /// is at least `headroom` bit patterns above the others, and by chance so much more that they fall
    /// anywhere in the element's range. NaN and Inf, which would hide the rest, have blocks of their own.
    pub fn with_anchors<T: ValueBits>(self, bits: Vec<u32>, headroom: u32) -> Vec<Lane> {
        let magnitude = |bits: u32| bits & !T::SIGN;
        let (finite, others): (Vec<_>, Vec<_>) =
            bits.into_iter().partition(|&bits| magnitude(bits) < T::INFINITY_BITS);
        let (mut rng, mut lanes) = (Xoshiro256PlusPlus::seed_from_u64(1), Vec::new());
        for values in finite.chunks(self.len - 1).chain(others.chunks(self.len - 1)) {
            let largest = values.iter().copied().map(magnitude).max().unwrap_or(0);
            let above = headroom + rng.random_range(0..self.binades() << T::MANTISSA_BITS);
            let anchor = Lane::Fixed((largest + above).min(T::INFINITY_BITS - 1));
            let mut block: Vec<_> = values.iter().copied().map(Lane::Rising).collect();
            block.resize(self.len, anchor);
            block.rotate_right(rng.random_range(0..self.len));
            lanes.extend(block);
        }
        lanes.resize(lanes.len().next_multiple_of(self.unit()), Lane::Fixed(0));
        lanes
    }

    /// From the largest element down to where one rounds to zero.
    fn binades(self) -> u32 {
        let range =
            self.scheme.element_format().map(|format| format.max() / format.min_subnormal());
        range.map_or(self.scheme.element_bits(), |range| range.log2() as u32 + 2)
    }

    /// Blocks whose largest magnitude is on or beside each number of seven mantissa bits, among which is
    /// every threshold of every scale rule: for subnormals, and in the lowest, a middle and the top binade.
    pub fn thresholds<T: ValueBits>(self) -> Vec<T> {
        let top = (T::INFINITY_BITS >> T::MANTISSA_BITS) - 1;
        let mut largest: Vec<u32> = [0, 1, top / 2, top]
            .into_iter()
            .flat_map(|exponent| (0..128).map(move |step| exponent << 7 | step))
            .map(|bits| bits << (T::MANTISSA_BITS - 7))
            .flat_map(|bits| [bits.saturating_sub(1), bits, bits + 1])
            .collect();
        largest.sort_unstable();
        largest.dedup();
        let mut values = Vec::new();
        for (index, &bits) in largest.iter().enumerate() {
            let (sign, amax) = (index as u32 % 2 * T::SIGN, T::of_bits(bits).into());
            let smaller = |place| T::near(amax * (place as f32 / self.len as f32));
            let mut block: Vec<T> = (0..self.len).map(smaller).collect();
            block[index % self.len] = T::of_bits(bits | sign);
            values.extend(block);
        }
        values.resize(values.len().next_multiple_of(self.unit()), T::default());
        values
    }
}

/// Finite values whose size changes from run to run, so that neighbouring blocks have different scales.
pub fn sample<T: ValueBits>(len: usize) -> Vec<T> {
    const RUN: usize = 23;
    let (mut rng, mut values) = (Xoshiro256PlusPlus::seed_from_u64(2), Vec::new());
    while values.len() < len {
        let size =
            rng.random_range(1.0..2.0) * f32::from_bits(rng.random_range(127 - 8..127 + 8) << 23);
        values.extend((0..RUN).map(|_| T::near(size * rng.random_range(-1.0..1.0))));
    }
    values.truncate(len);
    values
}

/// Importance that spans many binades, with columns that were never active, and a whole block of them.
pub fn importance(cols: usize) -> Vec<f32> {
    let each = |(col, value): (usize, f32)| match col % 11 == 0 || (32..64).contains(&col) {
        true => 0.0,
        false => value * value,
    };
    sample(cols).into_iter().enumerate().map(each).collect()
}
