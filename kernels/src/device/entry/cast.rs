//! The kernels that encode a slice, and the one that decodes tf32.

use crate::abi::{Constants, DequantizeArgs, EncodeArgs, Values};
use crate::device::isa::{memory, thread};
use crate::device::lane::encode::{self, Way};
use crate::device::lane::pack::{pack, with_nans};
use crate::device::lane::{random, scale_type, stochastic};
use crate::device::partition::run::Run;
use crate::device::partition::window::{Corner, Spans};
use crate::device::stage::{load, store, transform};
use crate::device::unroll::{OCTET, SLOTS, unrolled};
use crate::encoder::Encoder;
use crate::f32_bits::EXPONENT;
use crate::internal::TF32_PADDING;
use crate::{Format, Scale};

/// The argument's encoder, with all that is bound made constant.
fn encoder(constants: &Constants, args: &EncodeArgs) -> Encoder {
    Encoder {
        spec: constants.format,
        is_stochastic: constants.is_stochastic.into(),
        ..args.encoder
    }
}

/// To an element format.
///
/// # Safety
/// The launch must keep the contract of [`EncodeArgs`] for a dense kernel.
pub unsafe fn dense_elements(constants: &Constants, args: EncodeArgs) {
    let Constants { generation, values: kind, format, is_stochastic, .. } = *constants;
    let (run, EncodeArgs { encoder, factor, .. }) = (Run::of_thread(args.len), args);
    // SAFETY: by the launch's contract.
    let input =
        transform::apply(constants, unsafe { load::octets(kind, run.spans(args.values, kind)) });
    let ceiling = if format.has_nan() { format.value_of(encoder.ceiling) } else { format.max() };
    // The hardware's conversions saturate, so if overflow is to give NaN or Inf, software redoes an
    // octet that may have some. No way gives the code of a NaN.
    let way = Way::of(generation, format);
    let may_redo = !is_stochastic & (way == Way::Fp8Instruction);
    let saturates = u64::from(encoder.ceiling) == format.max_code;
    let limit = if may_redo & !saturates { format.max() } else { f32::INFINITY };

    unrolled::<(), SLOTS>(|slot| {
        let octet = input.octets[slot];
        // Each use has its own copy, so that the rare one costs nothing on the way past.
        let scaled = || octet.widen().map(|value| value * factor);
        let mut codes = if is_stochastic {
            let halves = random::aligned_halves(encoder.seed, run.octet_number(slot));
            stochastic::encode(format, scaled(), ceiling, halves)
        } else if way == Way::Software {
            encode::in_software(format, scaled(), ceiling)
        } else {
            encode::nearest(generation, format, octet, factor)
        };
        let is_plain = f32::from_bits(input.form.amax_bits(input.peaks[slot])) * factor <= limit;
        if !is_plain {
            core::hint::cold_path();
            let scaled = scaled();
            let numbers =
                if may_redo { encode::in_software(format, scaled, ceiling) } else { codes };
            codes = with_nans(numbers, format, |index| scaled[index].is_nan());
        }
        // SAFETY: all lanes are here, and the rest is the launch's contract.
        unsafe {
            store::codes(run.octet_in(args.codes, format.bits, slot), format.bits, codes, true)
        };
    });
}

/// To a scale type or tf32, which scaling in `f32` would round twice, with any rounding.
///
/// # Safety
/// The launch must keep the contract of [`EncodeArgs`] for a dense kernel.
pub unsafe fn dense_non_elements(constants: &Constants, args: EncodeArgs) {
    let (run, encoder, kind) =
        (Run::of_thread(args.len), encoder(constants, &args), constants.values);
    // SAFETY: by the launch's contract.
    let mut octets = unsafe { load::octets(kind, run.spans(args.values, kind)) };
    let is_finite = || transform::apply(constants, octets).amax_bits < EXPONENT;
    if scale_type::applies(constants) && is_finite() & !args.factor.is_nan() {
        unrolled::<(), SLOTS>(|slot| {
            let halves = encoder
                .stream()
                .map_or([0; _], |seed| random::aligned_halves(seed, run.octet_number(slot)));
            let codes = scale_type::encode(&encoder, octets[slot].widen(), args.factor, halves);
            // SAFETY: by the launch's contract. No other lane takes part in a store of 8-bit codes.
            unsafe { store::codes(run.octet_in(args.codes, 8, slot), 8, codes, true) };
        });
        return;
    }
    // The octets move down, so that one copy of this large body serves all slots.
    for slot in 0..SLOTS {
        let bits = octets[0].widen().map(f32::to_bits);
        octets = unrolled(|later| octets[(later + 1) % SLOTS]);
        let addends: [u32; OCTET] = match encoder.stream() {
            None => [encoder.addend; OCTET],
            Some(seed) => {
                let halves = random::aligned_halves(seed, run.octet_number(slot));
                unrolled(|index| random::word(halves, index))
            }
        };
        let quick: [(u32, bool); OCTET] =
            unrolled(|index| encoder.encode_normal(bits[index], addends[index]));
        let mut codes = quick.map(|(code, _)| code);
        if !quick.iter().fold(true, |all, (_, applies)| all & applies) {
            core::hint::cold_path();
            codes = unrolled(|index| encoder.encode(bits[index], addends[index]));
        }
        // SAFETY: by the launch's contract.
        unsafe {
            if encoder.spec.bits == 8 {
                let packed = pack(encoder.spec, |index| codes[index]);
                store::codes(run.octet_in(args.codes, 8, slot), 8, packed, true);
            } else {
                let (address, stored) =
                    (run.octet_in(args.codes, 32, slot), codes.map(|code| code << TF32_PADDING));
                memory::store128(address, unrolled(|index| stored[index]), true);
                memory::store128(address + 16, unrolled(|index| stored[index + 4]), true);
            }
        }
    }
}

/// To any format, at any address.
///
/// # Safety
/// The launch must keep the contract of [`EncodeArgs`].
pub unsafe fn general(constants: &Constants, args: EncodeArgs) {
    let (thread, encoder, format) =
        (thread::thread_index(), encoder(constants, &args), constants.format);
    let first = thread * OCTET as u64;
    let span =
        Corner { row: 0, col: first }.span(&Values::row(args.values, args.len), constants.values);
    let count = span.count();
    // SAFETY: by the launch's contract.
    let values = unsafe { load::octets(constants.values, Spans::Any([span])) }[0].widen();
    let halves = encoder.stream().map_or([0; _], |seed| random::halves_from(seed, first, true));
    let codes: [u32; OCTET] =
        unrolled(|index| encoder.encode(values[index].to_bits(), random::word(halves, index)));
    // SAFETY: there is room for the codes of the first `count` values.
    unsafe {
        if format.bits > 8 {
            store::tf32_codes(
                args.codes + 4 * first,
                codes.map(|code| code << TF32_PADDING),
                count,
            );
        } else {
            let packed =
                pack(format, |index| if (index as u32) < count { codes[index] } else { 0 });
            let address = args.codes + thread * u64::from(format.bits);
            store::bytes(address, packed, (count * format.bits).div_ceil(8));
        }
    }
}

/// # Safety
/// The launch must keep the contract of [`DequantizeArgs`], with one row of tf32 and no scales.
pub unsafe fn decode_tf32(constants: &Constants, args: DequantizeArgs) {
    let corner = Corner { row: 0, col: thread::thread_index() * OCTET as u64 };
    let span = corner.span(&args.values, constants.values);
    let (address, count, scale) = (span.address, span.count(), Scale::from_bits(args.scale as u8));
    // SAFETY: the first `count` values and their codes exist.
    unsafe {
        let stored = load::tf32_codes(args.plane.codes + 4 * corner.col, count);
        let decoded = stored.map(|code| Format::Tf32.spec().decode(code >> TF32_PADDING, scale));
        store::values(constants.values, address, decoded, count);
    }
}
