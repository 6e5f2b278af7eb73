//! The dense quantize kernel.
//!
//! A warp takes 32 blocks in four rounds. In each, its lanes load consecutive groups of eight
//! values, so a quad of lanes holds one block. Over the rounds a quad holds four blocks, and each
//! of its lanes chooses and stores the scale of one.

use super::group::Group;
use super::wide::Wide;
use super::{GROUP, WARP, codes, ptx, unrolled};
use crate::Format;
use crate::launch::MxArgs;
use crate::scale::scale_from_carry;

const ROUNDS: usize = 4;
const QUADS: u32 = WARP as u32 / 4;

/// # Safety
/// The launch must keep the contract of [`MxArgs`] for a dense kernel.
#[inline(always)]
pub unsafe fn dense<W: Wide>(args: MxArgs, format: Format) {
    let thread = ptx::thread_index();
    let lane = (thread % WARP) as u32;
    let first_block = thread - u64::from(lane);
    let blocks = args.blocks.saturating_sub(first_block).min(WARP) as u32;
    let block_in = |round: u32| round * QUADS + lane / 4;
    let first_group = first_block * 4 + u64::from(lane);
    let group_in = |round: usize| first_group + round as u64 * WARP;
    let in_range = |round: usize| block_in(round as u32) < blocks;

    // All loads start before any is used.
    let groups: [W::Group; ROUNDS] = unrolled(
        #[inline(always)]
        |round| {
            // SAFETY: groups are whole vectors from an aligned start.
            unsafe {
                W::load_group(
                    args.values + group_in(round) * GROUP as u64 * W::BYTES,
                    in_range(round),
                )
            }
        },
    );

    // SAFETY: no lane has left, or leaves before the last shuffle.
    let peak =
        unsafe { merge_across_quad::<W::Group>(unrolled(|round| groups[round].peak()), lane) };
    let scale = scale_from_carry(format, args.carry, W::Group::amax_bits(peak));
    let own_block = block_in(lane % 4);
    let address = args.scales + first_block + u64::from(own_block);
    // SAFETY: the store is enabled only for a block in range.
    unsafe { ptx::store8(address, [scale.to_bits().into()], own_block < blocks) };

    // No finite scale has the factor zero, so that marks a NaN block.
    let factor = if scale.is_nan() { 0 } else { scale.recip().finite_value().to_bits() };
    // SAFETY: all lanes are here.
    let factors = unsafe {
        use ptx::quad_broadcast as from;
        [from::<0>(factor), from::<1>(factor), from::<2>(factor), from::<3>(factor)]
    };
    unrolled::<(), ROUNDS>(
        #[inline(always)]
        |round| {
            let codes = groups[round].encode(format, f32::from_bits(factors[round]));
            let codes = core::hint::select_unpredictable(factors[round] == 0, 0, codes);
            // SAFETY: all lanes are here with consecutive groups, and a quad shares its block.
            unsafe {
                codes::store_group(args.codes, group_in(round), format, codes, in_range(round))
            };
        },
    );
}

/// Merges the quad's peaks so that its lane `i` gets that of round `i`. Each exchange halves what a
/// lane is responsible for, which takes three shuffles where four separate reductions take eight.
///
/// # Safety
/// The whole warp must call this.
#[inline(always)]
unsafe fn merge_across_quad<G: Group>(peaks: [u32; ROUNDS], lane: u32) -> u32 {
    /// # Safety
    /// The whole warp must call this.
    #[inline(always)]
    unsafe fn exchange<G: Group, const BIT: u32>(even: u32, odd: u32, lane: u32) -> u32 {
        let (kept, sent) = if lane & BIT == 0 { (even, odd) } else { (odd, even) };
        // SAFETY: by the caller's promise.
        G::merge(kept, unsafe { ptx::quad_xor::<BIT>(sent) })
    }
    // SAFETY: by the caller's promise.
    unsafe {
        let low = exchange::<G, 1>(peaks[0], peaks[1], lane);
        let high = exchange::<G, 1>(peaks[2], peaks[3], lane);
        exchange::<G, 2>(low, high, lane)
    }
}
