//! The definition of every result, as slow and plain code.
//!
//! It works in `f64`, where every step is exact, and finds a code by searching the format's values.
//! It shares no arithmetic and no format table with the other back ends.

use half::{bf16, f16};

use crate::error::zeroed_vec;
use crate::value::ValueKind;
use crate::{Matrix, Quantized, Recipe, Result, ScaleRule, Scheme, Storage, Value};

const BLOCK: usize = 32;
const SCALE_BIAS: i32 = 127;
const NAN_SCALE: u8 = 255;

/// Quantizes a matrix.
pub fn quantize<T: Value>(recipe: &Recipe, input: Matrix<'_, T>) -> Result<Quantized> {
    let mut out = Quantized::zeroed(recipe.layout(input.rows, input.cols)?)?;
    let element = Element::of(recipe.scheme);
    let blocks = input.values.chunks(input.cols.max(1)).flat_map(|row| row.chunks(BLOCK));
    for (index, block) in blocks.enumerate() {
        let block: Vec<f64> = block.iter().map(|&value| f64::from(value.into())).collect();
        if block.iter().any(|value| !value.is_finite()) {
            out.scales[index] = NAN_SCALE;
            continue;
        }
        let amax = block.iter().fold(0.0, |amax, value| value.abs().max(amax));
        let exponent = element.scale_exponent(recipe.scale_rule, amax);
        out.scales[index] = (exponent + SCALE_BIAS) as u8;
        for (offset, value) in block.iter().enumerate() {
            let code = element.encode(value / two_to(exponent));
            put_code(&mut out.codes, index * BLOCK + offset, element.width, code);
        }
    }
    Ok(out)
}

/// Decodes a matrix.
pub fn dequantize<T: Value>(input: &Quantized<impl Storage + AsRef<[u8]>>) -> Result<Vec<T>> {
    let mut out = zeroed_vec(input.layout.elements())?;
    let element = Element::of(input.layout.scheme());
    let blocks = out.chunks_mut(input.layout.cols().max(1)).flat_map(|row| row.chunks_mut(BLOCK));
    for (index, block) in blocks.enumerate() {
        let scale = match input.scales.as_ref()[index] {
            NAN_SCALE => f64::NAN,
            byte => two_to(i32::from(byte) - SCALE_BIAS),
        };
        for (offset, value) in block.iter_mut().enumerate() {
            let code = get_code(input.codes.as_ref(), index * BLOCK + offset, element.width);
            *value = narrow((element.decode(code) * scale) as f32);
        }
    }
    Ok(out)
}

struct Element {
    width: usize,
    mantissa_bits: i32,
    /// The finite values that are not negative, in the order of their codes.
    magnitudes: Vec<f64>,
    has_infinity: bool,
    twos_complement: bool,
}

impl Element {
    fn of(scheme: Scheme) -> Self {
        // Width, mantissa bits, smallest normal value, largest value.
        let (width, mantissa_bits, min_normal, max) = match scheme {
            Scheme::Mxfp8E4m3 => (8, 3, two_to(-6), 448.0),
            Scheme::Mxfp8E5m2 => (8, 2, two_to(-14), 57344.0),
            Scheme::Mxfp6E2m3 => (6, 3, 1.0, 7.5),
            Scheme::Mxfp6E3m2 => (6, 2, 0.25, 28.0),
            Scheme::Mxfp4 => (4, 1, 1.0, 6.0),
            Scheme::Mxint8 => (8, 6, 1.0, 127.0 / 64.0),
            _ => unreachable!("the tests run the reference on every scheme"),
        };
        let next = |&value: &f64| {
            let step = two_to(floor_log2(value.max(min_normal)) - mantissa_bits);
            (value < max).then_some(value + step)
        };
        Self {
            width,
            mantissa_bits,
            magnitudes: std::iter::successors(Some(0.0), next).collect(),
            has_infinity: scheme == Scheme::Mxfp8E5m2,
            twos_complement: scheme == Scheme::Mxint8,
        }
    }

    fn scale_exponent(&self, rule: ScaleRule, amax: f64) -> i32 {
        if amax == 0.0 {
            return -SCALE_BIAS;
        }
        let max = self.magnitudes[self.magnitudes.len() - 1];
        let floor = floor_log2(amax) - floor_log2(max);
        let significand = amax / two_to(floor_log2(amax));
        let doubles = match rule {
            ScaleRule::Floor => false,
            ScaleRule::Ceil => significand > 1.0,
            ScaleRule::Even => significand >= 2.0 - two_to(-self.mantissa_bits - 1),
            ScaleRule::Rceil => amax > max * two_to(floor),
            _ => unreachable!("the tests run the reference on every rule"),
        };
        (floor + i32::from(doubles)).clamp(-SCALE_BIAS, SCALE_BIAS)
    }

    fn encode(&self, value: f64) -> u8 {
        if self.twos_complement {
            return (value * 64.0).round_ties_even().clamp(-128.0, 127.0) as i8 as u8;
        }
        let magnitude = value.abs();
        let below = self.magnitudes.partition_point(|&candidate| candidate <= magnitude) - 1;
        let rounds_up = self.magnitudes.get(below + 1).is_some_and(|above| {
            let middle = (self.magnitudes[below] + above) / 2.0;
            magnitude > middle || (magnitude == middle && below % 2 == 1)
        });
        let sign = u8::from(value.is_sign_negative()) << (self.width - 1);
        sign + below as u8 + u8::from(rounds_up)
    }

    fn decode(&self, code: u8) -> f64 {
        if self.twos_complement {
            return f64::from(code as i8) / 64.0;
        }
        let sign_bit = 1 << (self.width - 1);
        let index = usize::from(code % sign_bit);
        let magnitude = match self.magnitudes.get(index) {
            Some(&finite) => finite,
            None if self.has_infinity && index == self.magnitudes.len() => f64::INFINITY,
            None => f64::NAN,
        };
        if code >= sign_bit { -magnitude } else { magnitude }
    }
}

fn two_to(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// For a positive normal `f64`, which every positive `f32` is.
fn floor_log2(value: f64) -> i32 {
    (value.to_bits() >> 52) as i32 - 1023
}

fn put_code(stream: &mut [u8], index: usize, width: usize, code: u8) {
    for bit in 0..width {
        let position = index * width + bit;
        stream[position / 8] |= (code >> bit & 1) << (position % 8);
    }
}

fn get_code(stream: &[u8], index: usize, width: usize) -> u8 {
    let bit_at = |position: usize| stream[position / 8] >> (position % 8) & 1;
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
