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
mod casts;
mod feedback;
mod format;
mod matmul;
mod matrices;
mod philox;
mod rotation;
mod scales;
mod typed;

pub use feedback::quantize_with_feedback;
use half::{bf16, f16};
pub use typed::*;

use crate::call::{Device, Memory, MemoryMut, Op, Output, Tensor};
use crate::{Error, FloatType, Result, with_default_float_mode};

/// The reference as a [`Device`]. It has no elementary functions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reference;

impl Device for Reference {
    fn name(&self) -> String {
        "the reference".to_owned()
    }

    fn run(
        &self,
        op: &Op<Memory<'_>>,
        mut out: Output<MemoryMut<'_>>,
        _: Option<MemoryMut<'_>>,
    ) -> Result<()> {
        let (op, out) = (op.on_host(&out)?, out.on_host()?);
        with_default_float_mode(|| run(&op, out))
    }
}

fn run(op: &Op<&[u8]>, out: Output<&mut [u8]>) -> Result<()> {
    match (op, out) {
        (Op::Quantize { recipe, input }, Output::Quantized(out)) => {
            matrices::quantize_into(&input.settle(recipe)?, input, out)?
        }
        (Op::QuantizeBoth { recipe, input }, Output::Both(outs)) => {
            for (recipe, out) in input.settle(recipe)?.both().iter().zip(outs) {
                out.check_is_only_output(out.shares_global_scale)?;
                matrices::quantize_into(recipe, input, out)?;
            }
        }
        (Op::QuantizeRows { recipe, input, indices, .. }, Output::Quantized(out)) => {
            matrices::quantize_rows(&input.settle(recipe)?, input, indices, out)?
        }
        (Op::Fake { recipe, input }, Output::Plain(out)) => {
            let whole = Tensor { values: input.values.or(Some(out)), ..*input };
            let q = matrices::quantize(&input.settle(recipe)?, &whole)?;
            store(&matrices::dequantize(q.map(AsRef::as_ref))?, input.dtype, out)
        }
        (Op::Amax { input }, Output::Plain(out)) => {
            store(&[blocks::amax(input)], FloatType::F32, out)
        }
        (Op::Dequantize { input, dtype }, Output::Plain(out)) => {
            store(&matrices::dequantize(input.clone())?, *dtype, out)
        }
        (Op::DequantizeRows { input, indices, dtype }, Output::Plain(out)) => {
            store(&matrices::dequantize_rows(input, indices)?, *dtype, out)
        }
        (Op::ReorderScales { input, scale_layout }, Output::Plain(out)) => {
            matrices::reorder_scales(input, *scale_layout, out)?
        }
        (Op::Encode { codec, values, dtype }, Output::Plain(out)) => {
            casts::encode(codec, values, *dtype, out)
        }
        (Op::Decode { codec, codes, len, dtype }, Output::Plain(out)) => {
            store(&casts::decode(codec, codes, *len), *dtype, out)
        }
        (Op::Matmul { x, layer }, Output::Plain(out)) => {
            store(&matmul::matmul(x, layer)?, layer.dtype, out)
        }
        _ => {
            return Err(Error::NoOperation {
                device: "the reference",
                operation: "elementary functions",
            });
        }
    }
    Ok(())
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

/// One of some values, exactly.
fn load(values: &[u8], dtype: FloatType, index: usize) -> f32 {
    match dtype {
        FloatType::F32 => bytemuck::cast_slice(values)[index],
        FloatType::F16 => bytemuck::cast_slice::<u8, f16>(values)[index].into(),
        FloatType::Bf16 => bytemuck::cast_slice::<u8, bf16>(values)[index].into(),
    }
}

fn value_at(matrix: &Tensor<&[u8]>, row: usize, col: usize) -> f32 {
    load(matrix.values.unwrap_or_default(), matrix.dtype, row * matrix.shape.stride + col)
}

/// Rounds each value to a type, in which NaN has all bits set but the sign.
fn store(values: &[f32], dtype: FloatType, out: &mut [u8]) {
    for (&value, out) in values.iter().zip(out.chunks_mut(dtype.size())) {
        match dtype {
            FloatType::F32 if value.is_nan() => out.copy_from_slice(&0x7fff_ffff_u32.to_ne_bytes()),
            _ if value.is_nan() => out.copy_from_slice(&0x7fff_u16.to_ne_bytes()),
            FloatType::F32 => out.copy_from_slice(&value.to_ne_bytes()),
            FloatType::F16 => out.copy_from_slice(&f16::from_f32(value).to_ne_bytes()),
            FloatType::Bf16 => out.copy_from_slice(&bf16::from_f32(value).to_ne_bytes()),
        }
    }
}

/// The nearest value that a type has.
fn rounded(value: f32, dtype: FloatType) -> f32 {
    match dtype {
        FloatType::F32 => value,
        FloatType::F16 => f16::from_f32(value).into(),
        FloatType::Bf16 => bf16::from_f32(value).into(),
    }
}
