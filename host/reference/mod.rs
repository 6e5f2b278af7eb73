//! The definition of every result, as slow and plain code.
//!
//! It works in `f64` wherever the result is defined as exact, and finds a code by searching the
//! format's values. It shares no arithmetic and no format table with the other back ends.
//!
//! ```
//! use mxcast::{Matrix, Recipe, Scheme, cpu, reference};
//!
//! let (recipe, matrix) = (Recipe::new(Scheme::Nvfp4), Matrix::new(&[0.1_f32, -7.0, 3.3], 1, 3)?);
//! assert_eq!(cpu::quantize(&recipe, matrix)?, reference::quantize(&recipe, matrix)?);
//! # Ok::<(), mxcast::Error>(())
//! ```

mod blocks;
mod format;
mod matmul;
mod matrices;
mod philox;
mod rotation;
mod scales;

pub use blocks::amax;
use half::{bf16, f16};
pub use matmul::matmul;
pub use matrices::{
    dequantize, dequantize_rows, fake_quantize, quantize, quantize_rows_into, reorder_scales,
};
use mxcast_kernels::internal::options;

use self::format::Table;
use self::scales::mx_value;
use crate::cast::check_codes;
use crate::error::zeroed_vec;
use crate::value::ValueKind;
use crate::{Codec, Result, Value, packed_len, with_default_float_mode};

/// Encodes a slice to a narrow format's packed codes.
pub fn encode<T: Value>(codec: &Codec, input: &[T]) -> Result<Vec<u8>> {
    let mut out = zeroed_vec(packed_len(codec.format(), input.len())?)?;
    with_default_float_mode(|| {
        let (table, (scale, overflow, rounding)) = (Table::of(codec.format()), options(*codec));
        for (index, &value) in input.iter().enumerate() {
            let code = table.encode(
                f64::from(value.into()) / mx_value(scale.to_bits()),
                rounding,
                overflow,
                index,
            );
            put_code(&mut out, index, table.width, code);
        }
    });
    Ok(out)
}

/// Decodes `len` packed codes.
pub fn decode<T: Value>(codec: &Codec, codes: &[u8], len: usize) -> Result<Vec<T>> {
    check_codes(codec, len, codes.len())?;
    let mut out = zeroed_vec(len)?;
    with_default_float_mode(|| {
        let (table, (scale, ..)) = (Table::of(codec.format()), options(*codec));
        for (index, value) in out.iter_mut().enumerate() {
            let unscaled = table.decode(get_code(codes, index, table.width));
            *value = narrow((unscaled * mx_value(scale.to_bits())) as f32);
        }
    });
    Ok(out)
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
