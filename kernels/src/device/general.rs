//! The general kernels that cast and dequantize: any format, shape and alignment.

use super::group::pack;
use super::wide::{Wide, load_any, store_any};
use super::{GROUP, codes, ptx, stochastic, unrolled};
use crate::f32_bits::NAN;
use crate::internal::{DequantizeArgs, EncodeArgs, Method, Plane, Values};
use crate::{Format, Scale};

const TF32_PADDING: u32 = Format::Tf32.storage_bits() - Format::Tf32.bits();

/// Where a lane's eight elements start. It may be outside the matrix.
#[derive(Clone, Copy)]
pub struct Place {
    pub row: u64,
    pub col: u64,
}

impl Place {
    #[inline(always)]
    pub fn of(thread: u64, values: &Values) -> Self {
        let row = thread / values.per_row.max(1);
        Self { row, col: (thread - row * values.per_row) * GROUP as u64 }
    }

    /// The address of the first value, and how many of the eight exist.
    #[inline(always)]
    pub fn values<W: Wide>(self, values: &Values) -> (u64, u32) {
        let count = if self.row < values.rows { count_from(self.col, values.cols) } else { 0 };
        (values.address + (self.row * values.stride + self.col) * W::BYTES, count)
    }

    /// The values, padded with zeros.
    ///
    /// # Safety
    /// The matrix must be readable.
    #[inline(always)]
    pub unsafe fn load<W: Wide>(self, values: &Values) -> [f32; GROUP] {
        let (address, count) = self.values::<W>(values);
        // SAFETY: the first `count` values exist.
        unsafe { load_any::<W>(address, count) }
    }

    /// The offset in its row of the first code, whose width is `bits`, and that code's address.
    #[inline(always)]
    pub fn codes(self, plane: &Plane, bits: u32) -> (u64, u64) {
        let offset = self.col / GROUP as u64 * u64::from(bits);
        (offset, plane.codes + self.row * plane.geometry.code_row_bytes + offset)
    }
}

/// How many of eight values from `first` lie before `end`.
#[inline(always)]
fn count_from(first: u64, end: u64) -> u32 {
    end.saturating_sub(first).min(GROUP as u64) as u32
}

/// NVFP4's global scale; junk for other schemes.
///
/// # Safety
/// The plane must be readable.
#[inline(always)]
pub unsafe fn global_scale(plane: &Plane) -> f32 {
    // SAFETY: by the caller's promise.
    f32::from_bits(unsafe { ptx::load32(plane.global_scale, plane.global_scale != 0) }[0])
}

/// # Safety
/// The launch must keep the contract of [`DequantizeArgs`], with a format of at most eight bits.
#[inline(always)]
pub unsafe fn dequantize<W: Wide>(args: DequantizeArgs) {
    let DequantizeArgs { values, plane, scaler, .. } = args;
    let (format, place) = (scaler.format, Place::of(ptx::thread_index(), &values));
    let (address, count) = place.values::<W>(&values);
    if count == 0 {
        return;
    }
    let index = plane.geometry.scale_index_of(place.row, place.col);
    // SAFETY: the first `count` values, their codes and their scale exist.
    unsafe {
        let scale = match scaler.method {
            _ if plane.scales == 0 => args.scale,
            Method::Float => ptx::load32(plane.scales + 4 * index, true)[0],
            _ => ptx::load8(plane.scales + index, true)[0],
        };
        let step = scaler.step(scale, global_scale(&plane));
        let packed = codes::load_bytes(
            place.codes(&plane, format.bits).1,
            (count * format.bits).div_ceil(8),
        );
        let decoded = unrolled(
            #[inline(always)]
            |index| {
                let value = f32::from_bits(
                    format.decode((packed >> (format.bits * index as u32)) as u32, Scale::ONE),
                ) * step;
                if value.is_nan() { NAN } else { value.to_bits() }
            },
        );
        store_any::<W>(address, decoded, count);
    }
}

/// # Safety
/// The launch must keep the contract of [`DequantizeArgs`], with one row of tf32 and no scales.
#[inline(always)]
pub unsafe fn decode_tf32<W: Wide>(args: DequantizeArgs) {
    let place = Place { row: 0, col: ptx::thread_index() * GROUP as u64 };
    let ((address, count), scale) =
        (place.values::<W>(&args.values), Scale::from_bits(args.scale as u8));
    // SAFETY: the first `count` values and their codes exist.
    unsafe {
        let stored = codes::load_words(args.plane.codes + 4 * place.col, count);
        let decoded = unrolled(
            #[inline(always)]
            |index| Format::Tf32.spec().decode(stored[index] >> TF32_PADDING, scale),
        );
        store_any::<W>(address, decoded, count);
    }
}

/// # Safety
/// The launch must keep the contract of [`EncodeArgs`].
#[inline(always)]
pub unsafe fn encode<W: Wide>(args: EncodeArgs) {
    let (thread, encoder) = (ptx::thread_index(), args.encoder);
    let (first, format) = (thread * GROUP as u64, encoder.spec);
    let count = count_from(first, args.len);
    // SAFETY: the first `count` values exist.
    let values = unsafe { load_any::<W>(args.values + first * W::BYTES, count) };
    let words = encoder.stream().map_or(
        [0; GROUP],
        #[inline(always)]
        |seed| stochastic::any_words(seed, first),
    );
    let encoded: [u32; GROUP] = unrolled(
        #[inline(always)]
        |index| encoder.encode(values[index].to_bits(), words[index]),
    );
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
