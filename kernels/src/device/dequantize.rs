//! The dense kernel that dequantizes, or with one scale for all blocks decodes a slice.
//!
//! A warp takes 32 blocks in rounds. In each, its lanes store consecutive 16-byte vectors. The
//! arithmetic assumes finite codes and scales; a lane that meets others redoes its share afterwards.

use super::codes::{Runs, load_code, load_scale};
use super::rounds::Share;
use super::wide::Wide;
use super::{WARP, ptx, unrolled};
use crate::internal::DenseArgs;
use crate::spec::{Encoding, Spec};
use crate::{MX_BLOCK, Scale};

const BLOCK: u64 = MX_BLOCK as u64;

/// `ROUNDS` is the number of vectors that a block fills.
///
/// # Safety
/// The launch must keep the contract of [`DenseArgs`] for a dense kernel.
#[inline(always)]
pub unsafe fn dense<W: Wide, const ROUNDS: usize>(args: DenseArgs, format: Spec) {
    const { assert!(ROUNDS as u64 * 16 == BLOCK * W::BYTES) };
    let per_vector = 16 / W::BYTES;
    let Share { lane, first_block, blocks } = Share::new(args.blocks);
    let vectors = blocks * ROUNDS as u32;
    let first_vector = first_block * ROUNDS as u64 + u64::from(lane);
    let in_range = |round: usize| lane + round as u32 * (WARP as u32) < vectors;

    let runs = Runs::new(args.codes, first_vector, per_vector, format);
    let block = first_block + u64::from(lane / ROUNDS as u32);
    // All loads start before any is used.
    let loaded: [(u64, u32); ROUNDS] = unrolled(
        #[inline(always)]
        |round| {
            let later = round as u64 * WARP;
            let enabled = in_range(round);
            // SAFETY: the loads are enabled only if the vector's block is in range.
            unsafe {
                (
                    runs.load(later, enabled),
                    load_scale(&args, block + later / ROUNDS as u64, enabled),
                )
            }
        },
    );

    let (mut largest_scale, mut non_finite) = (0, 0);
    unrolled::<(), ROUNDS>(
        #[inline(always)]
        |round| {
            let (codes, scale) = loaded[round];
            largest_scale = scale.max(largest_scale);
            non_finite |= non_finite_bytes(format, codes as u32);
            if per_vector == 8 {
                non_finite |= non_finite_bytes(format, (codes >> 32) as u32);
            }
            let vector =
                W::decode_vector(format, codes, Scale::from_bits(scale as u8).finite_value());
            let address = args.values + (first_vector + round as u64 * WARP) * 16;
            // SAFETY: the store is enabled only for a vector in range, and the values are aligned.
            unsafe { ptx::store128(address, vector, in_range(round)) };
        },
    );

    // Junk from out of range can only lead here needlessly.
    if non_finite & 0x8080_8080 != 0 || largest_scale >= Scale::NAN.to_bits().into() {
        let (mut index, end) =
            (first_vector * per_vector, first_block * BLOCK + u64::from(vectors) * per_vector);
        while index < end {
            // SAFETY: the element is in range, and in a vector that this lane stored.
            unsafe {
                let scale = Scale::from_bits(load_scale(&args, index / BLOCK, true) as u8);
                let bits = format.decode(load_code(args.codes, index, format), scale);
                W::store(args.values + index * W::BYTES, W::narrow_bits(bits), true);
            }
            index += 1;
            if index.is_multiple_of(per_vector) {
                index += (WARP - 1) * per_vector;
            }
        }
    }
}

/// Sets the top bit of each byte that is a NaN or Inf code; other bits are junk. Only FP8 has any.
#[inline(always)]
fn non_finite_bytes(format: Spec, codes: u32) -> u32 {
    // Adding `n` to each byte's magnitude carries into its top bit if that is above 0x7f - n.
    let above = |n: u32| (codes & 0x7f7f_7f7f) + n * 0x0101_0101;
    match format.encoding {
        Encoding::FiniteOrNan | Encoding::Ieee => above(0x7f - format.max_code as u32),
        Encoding::NanForNegativeZero => codes & !above(0x7f),
        _ => 0,
    }
}
