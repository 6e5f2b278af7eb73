//! The definition of every result, as slow and plain code.
//!
//! It works in `f64`, where every step is exact, and finds a code by searching the format's values.
//! It shares no arithmetic and no format table with the other back ends.

mod format;
mod philox;

use half::{bf16, f16};
use mxcast_kernels::internal::options;

use self::format::{Table, floor_log2, two_to};
use crate::cast::check_codes;
use crate::error::zeroed_vec;
use crate::value::ValueKind;
use crate::{
    Codec, Matrix, Overflow, Quantized, Recipe, Result, Rounding, ScaleRule, Storage, Value,
    packed_len,
};

const BLOCK: usize = 32;
const SCALE_BIAS: i32 = 127;
const NAN_SCALE: u8 = 255;

/// Quantizes a matrix.
pub fn quantize<T: Value>(recipe: &Recipe, input: Matrix<'_, T>) -> Result<Quantized> {
    let mut out = Quantized::zeroed(recipe.layout(input.rows, input.cols)?)?;
    let element = Table::of_scheme(recipe.scheme);
    let rounding = recipe.seed.map_or(Rounding::NearestEven, Rounding::Stochastic);
    let mut position = 0;
    let blocks = input.values.chunks(input.cols.max(1)).flat_map(|row| row.chunks(BLOCK));
    for (index, block) in blocks.enumerate() {
        let first = position;
        position += block.len();
        let block: Vec<f64> = block.iter().map(|&value| f64::from(value.into())).collect();
        if block.iter().any(|value| !value.is_finite()) {
            out.scales[index] = NAN_SCALE;
            continue;
        }
        let amax = block.iter().fold(0.0, |amax, value| value.abs().max(amax));
        let exponent = scale_exponent(&element, recipe.scale_rule, amax);
        out.scales[index] = (exponent + SCALE_BIAS) as u8;
        for (offset, value) in block.iter().enumerate() {
            let code = element.encode(
                value / two_to(exponent),
                rounding,
                Overflow::Saturate,
                first + offset,
            );
            put_code(&mut out.codes, index * BLOCK + offset, element.width, code);
        }
    }
    Ok(out)
}

/// Decodes a matrix.
pub fn dequantize<T: Value>(input: &Quantized<impl Storage + AsRef<[u8]>>) -> Result<Vec<T>> {
    let mut out = zeroed_vec(input.layout.elements())?;
    let element = Table::of_scheme(input.layout.scheme());
    let blocks = out.chunks_mut(input.layout.cols().max(1)).flat_map(|row| row.chunks_mut(BLOCK));
    for (index, block) in blocks.enumerate() {
        let scale = scale_value(input.scales.as_ref()[index]);
        for (offset, value) in block.iter_mut().enumerate() {
            let code = get_code(input.codes.as_ref(), index * BLOCK + offset, element.width);
            *value = narrow((element.decode(code) * scale) as f32);
        }
    }
    Ok(out)
}

/// Encodes a slice to a narrow format's packed codes.
pub fn encode<T: Value>(codec: &Codec, input: &[T]) -> Result<Vec<u8>> {
    let mut out = zeroed_vec(packed_len(codec.format(), input.len())?)?;
    let (table, (scale, overflow, rounding)) = (Table::of(codec.format()), options(*codec));
    for (index, &value) in input.iter().enumerate() {
        let code = table.encode(
            f64::from(value.into()) / scale_value(scale.to_bits()),
            rounding,
            overflow,
            index,
        );
        put_code(&mut out, index, table.width, code);
    }
    Ok(out)
}

/// Decodes `len` packed codes.
pub fn decode<T: Value>(codec: &Codec, codes: &[u8], len: usize) -> Result<Vec<T>> {
    check_codes(codec, len, codes.len())?;
    let (table, (scale, ..)) = (Table::of(codec.format()), options(*codec));
    let mut out = zeroed_vec(len)?;
    for (index, value) in out.iter_mut().enumerate() {
        *value = narrow(
            (table.decode(get_code(codes, index, table.width)) * scale_value(scale.to_bits()))
                as f32,
        );
    }
    Ok(out)
}

fn scale_value(byte: u8) -> f64 {
    if byte == NAN_SCALE { f64::NAN } else { two_to(i32::from(byte) - SCALE_BIAS) }
}

fn scale_exponent(element: &Table, rule: ScaleRule, amax: f64) -> i32 {
    if amax == 0.0 {
        return -SCALE_BIAS;
    }
    let floor = floor_log2(amax) - floor_log2(element.max());
    let significand = amax / two_to(floor_log2(amax));
    let doubles = match rule {
        ScaleRule::Floor => false,
        ScaleRule::Ceil => significand > 1.0,
        ScaleRule::Even => significand >= 2.0 - two_to(-element.mantissa_bits - 1),
        ScaleRule::Rceil => amax > element.max() * two_to(floor),
        _ => unreachable!("the tests run the reference on every rule"),
    };
    (floor + i32::from(doubles)).clamp(-SCALE_BIAS, SCALE_BIAS)
}

fn put_code(stream: &mut [u8], index: usize, width: usize, code: u32) {
    for bit in 0..width {
        let position = index * width + bit;
        stream[position / 8] |= ((code >> bit & 1) as u8) << (position % 8);
    }
}

fn get_code(stream: &[u8], index: usize, width: usize) -> u32 {
    let bit_at = |position: usize| u32::from(stream[position / 8] >> (position % 8) & 1);
    (0..width).map(|bit| bit_at(index * width + bit) << bit).sum()
}

fn narrow<T: Value>(value: f32) -> T {
    match T::KIND {
        ValueKind::F32 if value.is_nan() => bytemuck::cast(0x7fff_ffff_u32),
        _ if value.is_nan() => bytemuck::cast(0x7fff_u16),
        ValueKind::F32 => bytemuck::cast(value),
        ValueKind::F16 => bytemuck::cast(f16::from_f32(value)),
        ValueKind::Bf16 => bytemuck::cast(bf16::from_f32(value)),
    }
}
