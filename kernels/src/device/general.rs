//! The general kernels that cast and dequantize: any format, shape and alignment.

use super::group::pack;
use super::place::{Corner, Place, Window};
use super::wide::{Wide, store_any};
use super::{GROUP, codes, decode, ptx, scales, stochastic, unrolled};
use crate::internal::{DequantizeArgs, EncodeArgs, TF32_PADDING, Values};
use crate::{Format, Scale};

/// The address of the group at a corner, and how many of its values exist.
fn span<W: Wide>(values: &Values, corner: Corner) -> (u64, u32) {
    Window::of_values::<W>(values, corner).values::<W>(Place::default())
}

/// # Safety
/// The launch must keep the contract of [`DequantizeArgs`], with a format of at most eight bits.
pub unsafe fn dequantize<W: Wide>(args: DequantizeArgs) {
    let DequantizeArgs { values, plane, scaler, .. } = args;
    let (format, place) = (scaler.format, Corner::of_thread(&values));
    let (address, count) = span::<W>(&values, place);
    if count == 0 {
        return;
    }
    // SAFETY: the first `count` values, their codes and their scale exist.
    unsafe {
        let index = plane.geometry.scale_index_of(place.row, place.col);
        let scale =
            scales::load_or_given(&args, &scaler, plane.scales + index * scales::bytes(&scaler));
        let step = scaler.step(scale, scales::stored_global(&plane, &scaler));
        let packed = codes::load_bytes(
            Window::of_codes(&plane, place, format.bits).at(Place::default()).0,
            (count * format.bits).div_ceil(8),
        );
        let decoded =
            unrolled(|index| decode::canonical_bits(decode::value(format, packed, index) * step));
        store_any::<W>(address, decoded, count);
    }
}

/// # Safety
/// The launch must keep the contract of [`DequantizeArgs`], with one row of tf32 and no scales.
pub unsafe fn decode_tf32<W: Wide>(args: DequantizeArgs) {
    let place = Corner { row: 0, col: ptx::thread_index() * GROUP as u64 };
    let ((address, count), scale) =
        (span::<W>(&args.values, place), Scale::from_bits(args.scale as u8));
    // SAFETY: the first `count` values and their codes exist.
    unsafe {
        let stored = codes::load_words(args.plane.codes + 4 * place.col, count);
        let decoded =
            unrolled(|index| Format::Tf32.spec().decode(stored[index] >> TF32_PADDING, scale));
        store_any::<W>(address, decoded, count);
    }
}

/// # Safety
/// The launch must keep the contract of [`EncodeArgs`].
pub unsafe fn encode<W: Wide>(args: EncodeArgs) {
    let (thread, encoder) = (ptx::thread_index(), args.encoder);
    let (first, format) = (thread * GROUP as u64, encoder.spec);
    let (place, row) = (Corner { row: 0, col: first }, Values::row(args.values, args.len));
    let count = span::<W>(&row, place).1;
    // SAFETY: by the launch's contract.
    let values = unsafe { place.load::<W>(&row) };
    let halves = encoder.stream().map_or([0; _], |seed| stochastic::any_halves(seed, first));
    let encoded: [u32; GROUP] =
        unrolled(|index| encoder.encode(values[index].to_bits(), stochastic::word(halves, index)));
    // SAFETY: there is room for the codes of the first `count` values.
    unsafe {
        if format.bits > 8 {
            codes::store_words(
                args.codes + 4 * first,
                unrolled(|index| encoded[index] << TF32_PADDING),
                count,
            );
        } else {
            let packed =
                pack(format, |index| if (index as u32) < count { encoded[index] } else { 0 });
            codes::store_bytes(
                args.codes + thread * u64::from(format.bits),
                packed,
                (count * format.bits).div_ceil(8),
            );
        }
    }
}
