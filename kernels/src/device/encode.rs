//! The dense kernel that casts a slice to an element format.

use super::group::{Group, pack};
use super::rounds::Share;
use super::stochastic;
use super::wide::Wide;
use crate::MX_BLOCK;
use crate::internal::EncodeArgs;
use crate::spec::Spec;

/// # Safety
/// The launch must keep the contract of [`EncodeArgs`] for a dense kernel.
#[inline(always)]
pub unsafe fn dense<W: Wide, const STOCHASTIC: bool>(args: EncodeArgs, format: Spec) {
    let (share, encoder) = (Share::new(args.len / MX_BLOCK as u64), args.encoder);
    // SAFETY: by the launch's contract.
    let groups = unsafe { share.load::<W>(args.values) };
    let (factor, ceiling) = (encoder.scale().recip().to_f32(), format.value_of(encoder.ceiling));
    // The hardware's conversions saturate, and leave the code of a NaN open.
    let saturates = u64::from(encoder.ceiling) == format.max_code;
    let hardware_limit = if saturates { f32::INFINITY } else { format.max() };

    // SAFETY: all lanes are here, and the rest is the launch's contract.
    unsafe {
        share.store(
            args.codes,
            format,
            #[inline(always)]
            |round| {
                let group = groups[round];
                if cfg!(mxcast_tier = "sm_90") && !STOCHASTIC {
                    if f32::from_bits(W::Group::amax_bits(group.peak())) * factor <= hardware_limit
                    {
                        return group.encode(format, factor);
                    }
                    core::hint::cold_path();
                }
                let values = group.widen();
                let words = stochastic::aligned_words(encoder.seed, share.group_in(round));
                pack(
                    format,
                    #[inline(always)]
                    |index| {
                        let scaled = values[index] * factor;
                        let code = if STOCHASTIC {
                            stochastic::round(format, scaled, ceiling, words[index])
                        } else {
                            format.round(scaled, ceiling)
                        };
                        core::hint::select_unpredictable(
                            scaled.is_nan(),
                            format.nan_code() as u32,
                            code,
                        )
                    },
                )
            },
        );
    }
}
