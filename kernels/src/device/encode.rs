//! The dense kernels that cast a slice.

use super::group::{Group, pack, with_nans};
use super::run::Run;
use super::wide::Wide;
use super::{GROUP, ROUNDS, codes, ptx, stochastic, unrolled};
use crate::internal::{EncodeArgs, Encoder, TF32_PADDING};
use crate::spec::Spec;

/// To an element format.
///
/// # Safety
/// The launch must keep the contract of [`EncodeArgs`] for a dense kernel.
pub unsafe fn dense<W: Wide, const STOCHASTIC: bool>(args: EncodeArgs, format: Spec) {
    let (run, encoder) = (Run::of_thread(args.len), args.encoder);
    // SAFETY: by the launch's contract.
    let groups = unsafe { run.load::<W>(args.values) };
    let (factor, ceiling) = (encoder.scale().recip().to_f32(), format.value_of(encoder.ceiling));
    // The hardware's conversions saturate, and none gives the code of a NaN.
    let by_hardware = cfg!(mxcast_tier = "sm_90") && !STOCHASTIC;
    let may_overflow = by_hardware && format.has_nan();
    let is_exact_past_max = !may_overflow || u64::from(encoder.ceiling) == format.max_code;
    let limit = if is_exact_past_max { f32::INFINITY } else { format.max() };

    unrolled::<(), ROUNDS>(|round| {
        let (group, number) = (groups[round], run.group_in(0, 1, round));
        let scaled = group.widen().map(|value| value * factor);
        let by_software = || pack(format, |index| format.round(scaled[index], ceiling));
        let mut packed = if STOCHASTIC {
            let halves = stochastic::aligned_halves(encoder.seed, number);
            stochastic::encode(format, scaled, ceiling, halves)
        } else if by_hardware || !format.has_nan() {
            group.encode(format, factor)
        } else {
            by_software()
        };
        let is_plain = f32::from_bits(W::Group::amax_bits(group.peak())) * factor <= limit;
        if !is_plain {
            core::hint::cold_path();
            let numbers = if may_overflow { by_software() } else { packed };
            packed = with_nans(numbers, format, |index| scaled[index].is_nan());
        }
        let address = run.group_in(args.codes, format.bits, round);
        // SAFETY: all lanes are here, and the rest is the launch's contract.
        unsafe { codes::store_group(address, format, packed, true) };
    });
}

/// To a scale type or tf32, which scaling in `f32` would round twice, with any rounding.
///
/// # Safety
/// The launch must keep the contract of [`EncodeArgs`] for a dense kernel.
pub unsafe fn dense_exact<W: Wide>(args: EncodeArgs, format: Spec) {
    let (run, encoder) = (Run::of_thread(args.len), Encoder { spec: format, ..args.encoder });
    // SAFETY: by the launch's contract.
    let mut groups = unsafe { run.load::<W>(args.values) };
    // The groups move down, so that one copy of this large body serves all rounds.
    for round in 0..ROUNDS {
        let bits = groups[0].widen().map(f32::to_bits);
        groups = unrolled(|later| groups[(later + 1) % ROUNDS]);
        let addends: [u32; GROUP] = match encoder.stream() {
            None => [encoder.addend; GROUP],
            Some(seed) => {
                let halves = stochastic::aligned_halves(seed, run.group_in(0, 1, round));
                unrolled(|index| stochastic::word(halves, index))
            }
        };
        let quick: [(u32, bool); GROUP] =
            unrolled(|index| encoder.encode_normal(bits[index], addends[index]));
        let mut encoded = quick.map(|(code, _)| code);
        if !quick.iter().fold(true, |all, (_, applies)| all & applies) {
            core::hint::cold_path();
            encoded = unrolled(|index| encoder.encode(bits[index], addends[index]));
        }
        // SAFETY: by the launch's contract.
        unsafe {
            if format.bits == 8 {
                let packed = pack(format, |index| encoded[index]);
                codes::store_group(run.group_in(args.codes, 8, round), format, packed, true);
            } else {
                let address = run.group_in(args.codes, 32, round);
                ptx::store128(address, unrolled(|index| encoded[index] << TF32_PADDING), true);
                ptx::store128(
                    address + 16,
                    unrolled(|index| encoded[index + 4] << TF32_PADDING),
                    true,
                );
            }
        }
    }
}
