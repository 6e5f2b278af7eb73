//! The dense quantize kernel. Over its rounds a quad of lanes holds four blocks, and each of its
//! lanes chooses and stores the scale of one.

use super::group::{Group, pack};
use super::rounds::{ROUNDS, Share};
use super::wide::Wide;
use super::{ptx, stochastic, unrolled};
use crate::internal::DenseArgs;
use crate::scale::scale_from_carry;
use crate::spec::Spec;

/// # Safety
/// The launch must keep the contract of [`DenseArgs`] for a dense kernel.
#[inline(always)]
pub unsafe fn dense<W: Wide, const STOCHASTIC: bool>(args: DenseArgs, format: Spec) {
    let share = Share::new(args.blocks);
    // SAFETY: by the launch's contract.
    let groups = unsafe { share.load::<W>(args.values) };

    // SAFETY: no lane has left, or leaves before the last shuffle.
    let peak = unsafe {
        merge_across_quad::<W::Group>(unrolled(|round| groups[round].peak()), share.lane)
    };
    let scale = scale_from_carry(format, args.carry, W::Group::amax_bits(peak));
    let own_block = share.block_in(share.lane % 4);
    let address = args.scales + share.first_block + u64::from(own_block);
    // SAFETY: the store is enabled only for a block in range.
    unsafe { ptx::store8(address, [scale.to_bits().into()], own_block < share.blocks) };

    // No finite scale has the factor zero, so that marks a NaN block.
    let factor = if scale.is_nan() { 0 } else { scale.recip().finite_value().to_bits() };
    // SAFETY: all lanes are here.
    let factors = unsafe {
        use ptx::quad_broadcast as from;
        [from::<0>(factor), from::<1>(factor), from::<2>(factor), from::<3>(factor)]
    };
    // SAFETY: all lanes are here, and the rest is the launch's contract.
    unsafe {
        share.store(
            args.codes,
            format,
            #[inline(always)]
            |round| {
                let factor = f32::from_bits(factors[round]);
                let codes = if STOCHASTIC {
                    let (values, words) = (
                        groups[round].widen(),
                        stochastic::aligned_words(args.seed, share.group_in(round)),
                    );
                    pack(
                        format,
                        #[inline(always)]
                        |index| {
                            stochastic::round(
                                format,
                                values[index] * factor,
                                format.max(),
                                words[index],
                            )
                        },
                    )
                } else {
                    groups[round].encode(format, factor)
                };
                core::hint::select_unpredictable(factors[round] == 0, 0, codes)
            },
        );
    }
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
        G::merge(kept, unsafe { ptx::lane_xor::<BIT>(sent) })
    }
    // SAFETY: by the caller's promise.
    unsafe {
        let low = exchange::<G, 1>(peaks[0], peaks[1], lane);
        let high = exchange::<G, 1>(peaks[2], peaks[3], lane);
        exchange::<G, 2>(low, high, lane)
    }
}
