//! The arithmetic of the packed and block routines in a user's kernel, with the `nvptx` feature. Each
//! function gives what its twin in `portable` does, by the code that mxcast's own kernels run.
//!
//! That code takes octets, so a group is cut into up to four, and padded with zeros.

use super::isa::arithmetic::opaque;
use super::isa::generation::TARGET;
use super::lane::encode::{self, Way};
use super::lane::octet::Octet;
use super::lane::operand::Operand;
use super::lane::peak::PeakForm;
use super::lane::{decode as lane_decode, pack};
use super::unroll::{OCTET, unrolled};
use crate::abi::{Constants, FloatType};
use crate::f32_bits::EXPONENT;
use crate::number::Narrow;
use crate::packed::for_each_index;
use crate::scaler::Scaler;
use crate::{Overflow, Packed, Scale, Wide, portable};

/// Word number `index` of the values as they lie in memory. LLVM would split a pair that is put together
/// from its halves, and `ptxas` would not undo that.
#[inline(always)]
fn word<T: Wide, const N: usize>(values: &[T; N], index: usize) -> u32 {
    match values.get(index * 4 / size_of::<T>()..).unwrap_or_default() {
        [] => 0,
        [last] => last.to_word(),
        // SAFETY: two values have at least four bytes, and no padding.
        several => unsafe { several.as_ptr().cast::<u32>().read_unaligned() },
    }
}

#[inline(always)]
fn octet<T: Wide, const N: usize>(values: &[T; N], number: usize) -> Octet {
    match T::FLOAT_TYPE {
        FloatType::F32 => Octet {
            kind: FloatType::F32,
            words: unrolled(|index| word(values, 8 * number + index)),
        },
        kind => Octet::of_pairs(kind, unrolled(|index| word(values, 4 * number + index))),
    }
}

/// The values that lie in some words.
#[inline(always)]
fn values_in<T: Wide, const N: usize>(word: impl Fn(usize) -> u32) -> [T; N] {
    let mut values = [T::default(); N];
    for_each_index!(index < N, {
        let byte = index * size_of::<T>();
        values[index] = T::from_word(word(byte / 4) >> (byte % 4 * 8));
    });
    values
}

/// A fresh copy of some values, for a rare path. LLVM cannot then move any of that path's work to the usual one.
#[inline(always)]
fn afresh<T: Wide, const N: usize>(values: &[T; N]) -> [T; N] {
    values_in(|index| opaque(word(values, index)))
}

/// Joins the packed codes that `codes` gives for each octet's number.
#[inline(always)]
fn by_octets<F: Narrow, const N: usize, const WORDS: usize>(
    codes: impl Fn(usize) -> u64,
) -> Packed<F, N, WORDS> {
    let (mut words, width) = ([0; WORDS], OCTET * F::FORMAT.bits() as usize);
    for_each_index!(number < N.div_ceil(OCTET), {
        // An octet starts at a word, or for FP6 halfway through one, so it lies within two.
        let (first, placed) = (number * width / 32, codes(number) << (number * width % 32));
        words[first] |= placed as u32;
        if let Some(word) = words.get_mut(first + 1) {
            *word |= (placed >> 32) as u32;
        }
    });
    Packed::from_words(words)
}

#[inline(always)]
fn constants(scaler: &Scaler) -> Constants {
    Constants {
        format: scaler.format,
        method: scaler.method,
        ..Constants::new(TARGET, FloatType::F32)
    }
}

#[inline(always)]
pub fn amax_bits<T: Wide, const N: usize>(values: [T; N]) -> u32 {
    if const { N < OCTET } {
        return portable::amax_bits(values);
    }
    let form = PeakForm::new(TARGET, T::FLOAT_TYPE);
    let mut peak = 0;
    for_each_index!(number < N.div_ceil(OCTET), {
        let of_octet = form.of_octet(octet(&values, number));
        peak = if number == 0 { of_octet } else { form.merge(peak, of_octet) };
    });
    form.amax_bits(peak)
}

#[inline(always)]
pub fn nearest<F: Narrow, T: Wide, const N: usize, const WORDS: usize>(
    values: [T; N],
    scale: Scale,
    overflow: Overflow,
) -> Packed<F, N, WORDS> {
    let (format, factor) = (F::FORMAT.spec(), scale.recip().to_f32());
    // The faster ways saturate, and give junk for NaN. The amax tells if either matters, and it is free in
    // a kernel that found its scale from the same values.
    let limit =
        if format.ceiling(overflow) == format.max_code { f32::INFINITY } else { format.max() };
    let is_plain = f32::from_bits(amax_bits(values)) * factor <= limit;
    let mut packed = by_octets(
        #[inline(always)]
        |number| encode::nearest(TARGET, format, octet(&values, number), factor),
    );
    if !is_plain | (Way::of(TARGET, format) == Way::Software) {
        cold_path();
        packed = portable::nearest(afresh(&values), scale, overflow);
    }
    packed
}

#[inline(always)]
pub fn decode<F: Narrow, T: Wide, const N: usize, const WORDS: usize>(
    packed: Packed<F, N, WORDS>,
    scale: Scale,
) -> [T; N] {
    let (format, words) = (F::FORMAT.spec(), packed.to_words());
    let (constants, size) =
        (Constants { format, ..Constants::new(TARGET, T::FLOAT_TYPE) }, size_of::<T>());
    let mut vectors = [[0; 4]; 8];
    for_each_index!(number < size_of::<[T; N]>().div_ceil(16), {
        // A vector's codes lie within two words.
        let start = number * (16 / size) * format.bits as usize;
        let two = unrolled(|word| words.get(start / 32 + word).copied().unwrap_or(0));
        let codes = pack::join_words(two) >> (start % 32);
        vectors[number % 8] = lane_decode::vector(&constants, codes, scale.to_f32());
    });
    values_in(|index| vectors.as_flattened()[index])
}

#[inline(always)]
pub fn default_scale(scaler: &Scaler, amax_bits: u32, global: f32) -> u32 {
    scaler.default_scale_on(&constants(scaler), amax_bits, global)
}

#[inline(always)]
pub fn scaled<F: Narrow, T: Wide, const N: usize, const WORDS: usize>(
    scaler: &Scaler,
    scale: u32,
    global: f32,
    values: [T; N],
) -> Packed<F, N, WORDS> {
    let constants = constants(scaler);
    let operand = Operand::new(&constants, scale, global);
    by_octets(
        #[inline(always)]
        |number| {
            let scaled = operand.apply(&constants, octet(&values, number).widen());
            encode::nearest(TARGET, F::FORMAT.spec(), Octet::of_f32(scaled), 1.0)
        },
    )
}

#[inline(always)]
pub fn with_nans<F: Narrow, T: Wide, const N: usize, const WORDS: usize>(
    packed: Packed<F, N, WORDS>,
    values: [T; N],
) -> Packed<F, N, WORDS> {
    if amax_bits(values) < EXPONENT {
        return packed;
    }
    cold_path();
    portable::with_nans(packed, afresh(&values))
}

/// Marks a branch as seldom taken. `core::hint`'s own is newer than the Rust that rust-cuda pins.
#[cold]
#[inline(always)]
fn cold_path() {}
