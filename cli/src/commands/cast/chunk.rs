//! Casting one chunk of a stream from any format to any other.

use anyhow::Result;
use half::slice::HalfFloatSliceExt;
use mxcast::call::{Device, Memory, Op};
use mxcast::{Codec, FloatType, Format, bf16, f16};

/// The buffers between two wide formats stay in the first cache at this length.
const RUN_ELEMENTS: usize = 2048;

/// The codec is of `to`, unless that is wide and `from` is narrow.
pub fn convert(
    device: &dyn Device,
    codec: Codec,
    [from, to]: [Format; 2],
    bytes: &[u8],
    len: usize,
) -> Result<Vec<u8>> {
    let encode = |values: Memory<'_>, dtype| Op::Encode { codec, values, dtype }.values_on(device);
    let decoding = |codec, dtype| Op::Decode { codec, codes: bytes.into(), len, dtype };
    // Only a stochastic codec has a stream to skip in, and it needs more bits than an f32 keeps.
    let is_exact_by_way_of_f32 = codec.scale_exponent(0) == codec && codec.skip(1) == codec;
    Ok(match [from, to].map(|format| format.name().parse::<FloatType>()) {
        [Ok(dtype), _] if to.is_narrow() => encode(bytes.into(), dtype)?,
        [_, Ok(dtype)] if from.is_narrow() => decoding(codec, dtype).values_on(device)?,
        // An f32 holds every narrow value exactly, so this rounds once.
        _ if from.is_narrow() && to.is_narrow() => {
            let values: Vec<f32> = decoding(Codec::new(from), FloatType::F32).values_on(device)?;
            encode(values[..].into(), FloatType::F32)?
        }
        _ if to.is_narrow() && is_exact_by_way_of_f32 => {
            encode(to_f32(from, bytes)[..].into(), FloatType::F32)?
        }
        [_, Ok(FloatType::F32)] if from == Format::F64 && codec == Codec::new(to) => {
            bytemuck::cast_slice(&Vec::from_iter(
                doubles(bytes).map(|value| canonical(value as f32)),
            ))
            .into()
        }
        [_, Ok(dtype)] if codec == Codec::new(to) => {
            let mut out = Vec::with_capacity(len * dtype.size());
            for run in bytes.chunks(RUN_ELEMENTS * from.storage_bits() as usize / 8) {
                append_as(dtype, to_f32(from, run), &mut out);
            }
            out
        }
        _ => one_by_one(codec, from, to, bytes, len),
    })
}

fn doubles(bytes: &[u8]) -> impl Iterator<Item = f64> {
    bytes.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes))
}

fn canonical(value: f32) -> f32 {
    if value.is_nan() { mxcast::Scale::NAN.to_f32() } else { value }
}

/// Widens exactly, or rounds an f64 to odd: toward zero, with the last bit set if anything was lost.
///
/// Rounding that again, to a format whose steps are at least four times as long, gives what rounding once
/// would (Boldo and Melquiond). A finite value stays finite, and one that is not zero stays so.
fn to_f32(from: Format, bytes: &[u8]) -> Vec<f32> {
    let to_odd = |value: f64| {
        let nearest = value as f32;
        let (back, exact) = (f64::from(nearest).abs(), value.abs());
        f32::from_bits((nearest.to_bits() - u32::from(back > exact)) | u32::from(back != exact))
    };
    match from {
        Format::F64 => doubles(bytes).map(to_odd).collect(),
        Format::F16 => bytemuck::pod_collect_to_vec::<_, f16>(bytes).to_f32_vec(),
        Format::Bf16 => bytemuck::pod_collect_to_vec::<_, bf16>(bytes).to_f32_vec(),
        _ => bytemuck::pod_collect_to_vec(bytes),
    }
}

/// Rounds to nearest even, and overflows to Inf. Narrowing keeps the high bits of the canonical NaN.
fn append_as(to: FloatType, mut values: Vec<f32>, out: &mut Vec<u8>) {
    values.iter_mut().for_each(|value| *value = canonical(*value));
    let mut halves = vec![0_u16; if to == FloatType::F32 { 0 } else { values.len() }];
    match to {
        FloatType::F32 => return out.extend_from_slice(bytemuck::cast_slice(&values)),
        FloatType::F16 => {
            bytemuck::cast_slice_mut::<_, f16>(&mut halves).convert_from_f32_slice(&values)
        }
        FloatType::Bf16 => {
            bytemuck::cast_slice_mut::<_, bf16>(&mut halves).convert_from_f32_slice(&values)
        }
    }
    out.extend_from_slice(bytemuck::cast_slice(&halves));
}

/// Casts with the scalar codec, which takes every option.
fn one_by_one(codec: Codec, from: Format, to: Format, bytes: &[u8], len: usize) -> Vec<u8> {
    let [(width, padding), (out_width, out_padding)] = [from, to]
        .map(|format| (format.storage_bits() as usize, format.storage_bits() - format.bits()));
    let mut out = vec![0; (len * out_width).div_ceil(8)];
    for index in 0..len {
        let (start, out_start) = (index * width, index * out_width);
        let field = bytes[start / 8..(start + width).div_ceil(8)]
            .iter()
            .rev()
            .fold(0, |field, &byte| field << 8 | u64::from(byte));
        let code = field >> (start % 8) >> padding;
        let cast = if codec.format() == to {
            codec.skip(index as u64).encode_from(from, code)
        } else {
            codec.decode_to(to, code)
        };
        let shifted = (cast << out_padding << (out_start % 8)).to_le_bytes();
        out[out_start / 8..(out_start + out_width).div_ceil(8)]
            .iter_mut()
            .zip(shifted)
            .for_each(|(byte, bits)| *byte |= bits);
    }
    out
}
