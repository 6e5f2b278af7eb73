//! The reference's operations on slices of known types. Each does what [`cpu`](crate::cpu)'s of its name does.

use super::Reference;
use crate::call::{Device, Op, Output};
use crate::{
    Codec, IndexType, Linear, Matrix, Quantized, Recipe, Result, ScaleLayout, Storage, Value,
};

/// Quantizes a matrix.
pub fn quantize<T: Value>(recipe: &Recipe, input: Matrix<'_, T>) -> Result<Quantized> {
    Op::Quantize { recipe: *recipe, input: input.tensor }.quantized_on(&Reference)
}

/// Decodes a matrix.
pub fn dequantize<T: Value>(input: &Quantized<impl Storage + AsRef<[u8]>>) -> Result<Vec<T>> {
    Op::Dequantize { input: input.lend(), dtype: T::TYPE }.values_on(&Reference)
}

/// [`quantize`], and then [`dequantize`].
pub fn fake_quantize<T: Value>(recipe: &Recipe, input: Matrix<'_, T>) -> Result<Vec<T>> {
    Op::Fake { recipe: *recipe, input: input.tensor }.values_on(&Reference)
}

/// See [`cpu::amax`](crate::cpu::amax).
pub fn amax<T: Value>(input: Matrix<'_, T>) -> f32 {
    input.amax_on(&Reference)
}

/// See [`cpu::reorder_scales`](crate::cpu::reorder_scales).
pub fn reorder_scales(
    input: &Quantized<impl Storage + AsRef<[u8]>>,
    scale_layout: ScaleLayout,
) -> Result<Vec<u8>> {
    Op::ReorderScales { input: input.lend(), scale_layout }.values_on(&Reference)
}

/// See [`cpu::quantize_rows_into`](crate::cpu::quantize_rows_into).
pub fn quantize_rows_into<T: Value>(
    recipe: &Recipe,
    input: Matrix<'_, T>,
    indices: &[impl IndexType],
    out: &mut Quantized<impl Storage + AsMut<[u8]>>,
) -> Result<()> {
    let (input, indices, layout) = (input.tensor, indices.into(), out.layout);
    let op = Op::QuantizeRows { recipe: *recipe, input, indices, layout };
    Reference.run(&op, Output::Quantized(out.lend_mut()), None)
}

/// See [`cpu::dequantize_rows`](crate::cpu::dequantize_rows).
pub fn dequantize_rows<T: Value>(
    input: &Quantized<impl Storage + AsRef<[u8]>>,
    indices: &[impl IndexType],
) -> Result<Vec<T>> {
    Op::DequantizeRows { input: input.lend(), indices: indices.into(), dtype: T::TYPE }
        .values_on(&Reference)
}

/// Encodes a slice to a narrow format's packed codes.
pub fn encode<T: Value>(codec: &Codec, input: &[T]) -> Result<Vec<u8>> {
    Op::Encode { codec: *codec, values: input.into(), dtype: T::TYPE }.values_on(&Reference)
}

/// Decodes `len` packed codes.
pub fn decode<T: Value>(codec: &Codec, codes: &[u8], len: usize) -> Result<Vec<T>> {
    Op::Decode { codec: *codec, codes: codes.into(), len, dtype: T::TYPE }.values_on(&Reference)
}

/// Computes `x Wᵀ + bias`, in row-major order.
pub fn matmul<X: Value, Y: Value>(x: Matrix<'_, X>, linear: Linear<'_, Y>) -> Result<Vec<Y>> {
    Op::Matmul { x: x.tensor, layer: linear.layer }.values_on(&Reference)
}
