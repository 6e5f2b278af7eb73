//! The dense dequantize kernel.
//!
//! A warp takes 32 blocks in rounds. In each, its lanes store consecutive 16-byte vectors. The
//! arithmetic assumes finite codes and scales; a lane that meets others redoes its share afterwards.

use super::codes::{Runs, load_code};
use super::wide::Wide;
use super::{WARP, ptx, unrolled};
use crate::launch::MxArgs;
use crate::{Format, MX_BLOCK, Scale};

const BLOCK: u64 = MX_BLOCK as u64;

/// `ROUNDS` is the number of vectors that a block fills.
///
/// # Safety
/// The launch must keep the contract of [`MxArgs`] for a dense kernel.
#[inline(always)]
pub unsafe fn dense<W: Wide, const ROUNDS: usize>(args: MxArgs, format: Format) {
    const { assert!(ROUNDS as u64 * 16 == BLOCK * W::BYTES) };
    let per_vector = 16 / W::BYTES;
    let thread = ptx::thread_index();
    let lane = (thread % WARP) as u32;
    let first_block = thread - u64::from(lane);
    let vectors = args.blocks.saturating_sub(first_block).min(WARP) as u32 * ROUNDS as u32;
    let first_vector = first_block * ROUNDS as u64 + u64::from(lane);
    let in_range = |round: usize| lane + round as u32 * (WARP as u32) < vectors;

    let runs = Runs::new(args.codes, first_vector, per_vector, format);
    let scales = args.scales + first_block + u64::from(lane / ROUNDS as u32);
    // All loads start before any is used.
    let loaded: [(u64, u32); ROUNDS] = unrolled(
        #[inline(always)]
        |round| {
            let later = round as u64 * WARP;
            let enabled = in_range(round);
            // SAFETY: the loads are enabled only if the vector's block is in range.
            unsafe {
                (runs.load(later, enabled), ptx::load8(scales + later / ROUNDS as u64, enabled)[0])
            }
        },
    );

    let (mut largest_scale, mut non_finite) = (0, 0);
    unrolled::<(), ROUNDS>(
        #[inline(always)]
        |round| {
            let (codes, scale) = loaded[round];
            largest_scale = scale.max(largest_scale);
            non_finite |= past_max(format, codes as u32) | past_max(format, (codes >> 32) as u32);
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
                let scale =
                    Scale::from_bits(ptx::load8(args.scales + index / BLOCK, true)[0] as u8);
                let bits = format.decode_to_bits(load_code(args.codes, index, format), scale);
                W::store(args.values + index * W::BYTES, bits, true);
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
fn past_max(format: Format, codes: u32) -> u32 {
    match format.magnitude_mask() - u32::from(format.max_code()) {
        0 => 0,
        // The highest finite magnitude plus this is 0x7f, so only higher ones carry.
        non_finite_codes => (codes & 0x7f7f_7f7f) + non_finite_codes * 0x0101_0101,
    }
}
