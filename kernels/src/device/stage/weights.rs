//! The weights of a lane's elements in a weighted search.

use super::load;
use crate::abi::{Constants, FloatType, QuantizeArgs};
use crate::device::isa::memory;
use crate::device::partition::window::{Place, Rest, Spans};
use crate::device::unroll::{OCTET, unrolled};
use crate::f32_bits::{EXPONENT, NAN};
use crate::weigher::Weigher;

/// The weights of `N` consecutive octets of one block.
#[derive(Clone, Copy)]
pub struct Weights<const N: usize> {
    /// If not, the search is plain.
    pub are_given: bool,
    /// Whether some importance in the block is negative or not finite.
    are_spoiled: bool,
    each: [[f32; OCTET]; N],
}

impl<const N: usize> Weights<N> {
    pub const NONE: Self = Self { are_given: false, are_spoiled: false, each: [[0.0; OCTET]; N] };

    /// The weights from a place on, if the constants ask for any. `over_block` gives the largest of a word
    /// from each lane that has part of the block.
    ///
    /// # Safety
    /// The launch must keep the contract of [`QuantizeArgs`], and `rest` be of its values. Unless
    /// `is_irregular`, the importance must be of whole, aligned octets.
    pub unsafe fn load(
        constants: &Constants,
        args: &QuantizeArgs,
        (rest, place): (Rest, Place),
        is_irregular: bool,
        over_block: impl FnOnce(u32) -> u32,
    ) -> Self {
        if !constants.scaler(0).is_weighted() {
            return Self::NONE;
        }
        let first = args.importance + 4 * (rest.corner.col + u64::from(place.col));
        let at = |index: usize| (first + 4 * index as u64, (index as u32) < rest.left(place));
        // SAFETY: each load is enabled only for columns that exist. The others' importance is zero.
        let words: [[u32; OCTET]; N] = unsafe {
            if is_irregular {
                unrolled(|octet| {
                    unrolled(|index| {
                        let (address, exists) = at(OCTET * octet + index);
                        memory::load32(address, exists)[0]
                    })
                })
            } else {
                let spans = Spans::Regular(unrolled(|octet| at(OCTET * octet)));
                load::octets(FloatType::F32, spans).map(|octet| octet.words)
            }
        };
        // Adding zero clears the sign of -0 alone. Allowed values then order as their bits do, and all
        // others have at least the bits of Inf.
        let importance: [[f32; OCTET]; N] =
            unrolled(|octet| words[octet].map(|word| f32::from_bits(word) + 0.0));
        let peaks: [u32; N] = unrolled(|octet| {
            let [a, b, c, d, e, f, g, h] = importance[octet].map(f32::to_bits);
            a.max(b).max(c).max(d).max(e).max(f).max(g).max(h)
        });
        let largest = over_block(peaks.into_iter().fold(0, u32::max));
        let weigher = Weigher::new(f32::from_bits(largest));
        let each = unrolled(|octet| importance[octet].map(|each| weigher.weight(each)));
        Self { are_given: true, are_spoiled: largest >= EXPONENT, each }
    }

    /// The bits of the largest magnitude to make the block's scale from. The host cannot refuse
    /// importance that it cannot read, so a block with a bad one gets the NaN scale.
    pub fn amax_bits(&self, of_values: u32) -> u32 {
        if self.are_spoiled { NAN } else { of_values }
    }

    /// An octet's squared errors, each times its weight if there are any.
    pub fn apply(&self, octet: usize, squares: [f32; OCTET]) -> [f32; OCTET] {
        match self.are_given {
            true => unrolled(|index| squares[index] * self.each[octet][index]),
            false => squares,
        }
    }
}
