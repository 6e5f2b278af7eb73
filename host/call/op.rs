//! Each operation's inputs, and the outputs that follow from them.

use super::{Extent, Indices, Layer, Memory, MemoryMut, Output, Role, Tensor};
#[cfg(feature = "math")]
use crate::math::{CodeTable, Function};
use crate::request::error::check_length;
use crate::request::memory::replaced;
use crate::{
    Codec, Error, FloatType, Layout, Quantized, Recipe, Result, ScaleLayout, Storage, packed_len,
};

const CODES: Role = Role::items("the codes", 1);
#[cfg(feature = "math")]
const SECOND_OPERANDS: Role = Role::items("the second operands", FloatType::F16.size());

/// An operation and its inputs, which buffers of type `B` hold. Each does what the function of its name
/// in [`cpu`](crate::cpu) does.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "a field is the typed function's argument of that name")]
pub enum Op<B> {
    /// Gives [`Output::Quantized`].
    Quantize { recipe: Recipe, input: Tensor<B> },
    /// Gives [`Output::Both`].
    QuantizeBoth { recipe: Recipe, input: Tensor<B> },
    /// Writes some rows of an [`Output::Quantized`] of this layout, and leaves the others as they are.
    QuantizeRows { recipe: Recipe, input: Tensor<B>, indices: Indices<B>, layout: Layout },
    /// Quantizes and dequantizes. The input may be [in the output](Tensor::in_output).
    Fake { recipe: Recipe, input: Tensor<B> },
    /// Gives one `f32`.
    Amax { input: Tensor<B> },
    /// Gives values of `dtype`.
    Dequantize { input: Quantized<B>, dtype: FloatType },
    /// Gives a row of `dtype` for each index.
    DequantizeRows { input: Quantized<B>, indices: Indices<B>, dtype: FloatType },
    /// Gives the scales' bytes.
    ReorderScales { input: Quantized<B>, scale_layout: ScaleLayout },
    /// Gives the packed codes of values of `dtype`.
    Encode { codec: Codec, values: B, dtype: FloatType },
    /// Gives `len` values of `dtype`.
    Decode { codec: Codec, codes: B, len: usize, dtype: FloatType },
    /// Gives `x Wᵀ + bias`.
    Matmul { x: Tensor<B>, layer: Layer<B> },
    /// Gives an `f32` for each.
    #[cfg(feature = "math")]
    Apply { function: Function, values: B },
    /// Gives [`Output::Pair`]: the sines and the cosines of `f32`s.
    #[cfg(feature = "math")]
    Sincos { values: B },
    /// Gives an `f16` for each pair.
    #[cfg(feature = "math")]
    HypotF16 { x: B, y: B },
    /// Gives as many packed codes.
    #[cfg(feature = "math")]
    ApplyCodes { function: Function, format: crate::Format, codes: B, len: usize },
}

const fn values_of(dtype: FloatType) -> Role {
    Role::items("the values", dtype.size())
}

impl<B: Storage> Op<B> {
    /// The outputs that this makes. It fails if the inputs do not go together, and reads none of them.
    pub fn outputs(&self) -> Result<Output<Extent>> {
        let quantized = |recipe: &Recipe, input: &Tensor<B>| {
            let mut out = Quantized::extents(recipe.layout_of(input.form())?)?;
            out.note_scale(input.is_given_scale(recipe));
            Ok::<_, Error>(out)
        };
        let plain = |dtype, rows, cols| Extent::new(dtype, rows, cols).map(Output::Plain);
        if !matches!(self, Self::Fake { .. })
            && self.tensor().is_some_and(|input| input.values.is_none())
        {
            return Err(Error::Unused {
                call: "this operation",
                option: "its values in the output",
            });
        }
        match self {
            Self::Quantize { recipe, input } => quantized(recipe, input).map(Output::Quantized),
            Self::QuantizeBoth { recipe, input } => {
                let [by_rows, by_columns] = recipe.both().map(|recipe| quantized(&recipe, input));
                Ok(Output::Both([by_rows?, by_columns?]))
            }
            Self::QuantizeRows { recipe, input, indices, layout } => {
                layout.check_takes_rows(recipe, input.form(), indices.len())?;
                indices.check_reach(layout.rows())?;
                Quantized::extents(*layout).map(Output::Quantized)
            }
            Self::Fake { recipe, input } => {
                let layout = recipe.layout_of(input.form())?;
                plain(Some(input.dtype), layout.rows(), layout.cols())
            }
            Self::Amax { input } => {
                input.form().check_has_no_recipe("amax")?;
                plain(Some(FloatType::F32), 1, 1)
            }
            Self::Dequantize { input, dtype } => {
                plain(Some(*dtype), input.layout.rows(), input.layout.cols())
            }
            Self::DequantizeRows { input, indices, dtype } => {
                input.layout.check_has_rows_to_pick()?;
                indices.check_reach(input.layout.rows())?;
                plain(Some(*dtype), indices.len(), input.layout.cols())
            }
            Self::ReorderScales { input, scale_layout } => {
                plain(None, 1, input.layout.with_scale_layout(*scale_layout)?.scale_bytes())
            }
            Self::Encode { codec, values, dtype } => {
                plain(None, 1, packed_len(codec.format(), values_of(*dtype).count(values)?)?)
            }
            Self::Decode { codec, codes, len, dtype } => {
                check_length(CODES.name, packed_len(codec.format(), *len)?, codes.byte_len())?;
                plain(Some(*dtype), 1, *len)
            }
            Self::Matmul { x, layer } => {
                layer.check(x.form())?;
                plain(Some(layer.dtype), layer.rows_of_y(x.rows()), layer.outputs())
            }
            #[cfg(feature = "math")]
            Self::Apply { values, .. } | Self::Sincos { values } => {
                let each =
                    Extent::new(Some(FloatType::F32), 1, values_of(FloatType::F32).count(values)?)?;
                Ok(if let Self::Apply { .. } = self {
                    Output::Plain(each)
                } else {
                    Output::Pair([each; 2])
                })
            }
            #[cfg(feature = "math")]
            Self::HypotF16 { x, y } => {
                let len = values_of(FloatType::F16).count(x)?;
                check_length(SECOND_OPERANDS.name, len, SECOND_OPERANDS.count(y)?)?;
                plain(Some(FloatType::F16), 1, len)
            }
            #[cfg(feature = "math")]
            Self::ApplyCodes { format, codes, len, .. } => {
                CodeTable::check(*format)?;
                check_length(CODES.name, packed_len(*format, *len)?, codes.byte_len())?;
                plain(None, 1, codes.byte_len())
            }
        }
    }

    /// This operation on other buffers, each of which must be as long as the one that it replaces.
    pub fn try_map<'a, C: Storage>(
        &'a self,
        mut each: impl FnMut(Role, &'a B) -> Result<C>,
    ) -> Result<Op<C>> {
        let each = &mut each;
        Ok(match *self {
            Self::Quantize { recipe, ref input } => {
                Op::Quantize { recipe, input: input.try_map(each)? }
            }
            Self::QuantizeBoth { recipe, ref input } => {
                Op::QuantizeBoth { recipe, input: input.try_map(each)? }
            }
            Self::QuantizeRows { recipe, ref input, ref indices, layout } => {
                let (input, indices) = (input.try_map(each)?, indices.try_map(each)?);
                Op::QuantizeRows { recipe, input, indices, layout }
            }
            Self::Fake { recipe, ref input } => Op::Fake { recipe, input: input.try_map(each)? },
            Self::Amax { ref input } => Op::Amax { input: input.try_map(each)? },
            Self::Dequantize { ref input, dtype } => {
                Op::Dequantize { input: input.try_map(each)?, dtype }
            }
            Self::DequantizeRows { ref input, ref indices, dtype } => {
                let (input, indices) = (input.try_map(&mut *each)?, indices.try_map(each)?);
                Op::DequantizeRows { input, indices, dtype }
            }
            Self::ReorderScales { ref input, scale_layout } => {
                Op::ReorderScales { input: input.try_map(each)?, scale_layout }
            }
            Self::Encode { codec, ref values, dtype } => {
                Op::Encode { codec, values: replaced(values_of(dtype), values, each)?, dtype }
            }
            Self::Decode { codec, ref codes, len, dtype } => {
                Op::Decode { codec, codes: replaced(CODES, codes, each)?, len, dtype }
            }
            Self::Matmul { ref x, ref layer } => {
                Op::Matmul { x: x.try_map(each)?, layer: layer.try_map(each)? }
            }
            #[cfg(feature = "math")]
            Self::Apply { function, ref values } => {
                Op::Apply { function, values: replaced(values_of(FloatType::F32), values, each)? }
            }
            #[cfg(feature = "math")]
            Self::Sincos { ref values } => {
                Op::Sincos { values: replaced(values_of(FloatType::F32), values, each)? }
            }
            #[cfg(feature = "math")]
            Self::HypotF16 { ref x, ref y } => Op::HypotF16 {
                x: replaced(values_of(FloatType::F16), x, each)?,
                y: replaced(SECOND_OPERANDS, y, each)?,
            },
            #[cfg(feature = "math")]
            Self::ApplyCodes { function, format, ref codes, len } => {
                Op::ApplyCodes { function, format, codes: replaced(CODES, codes, each)?, len }
            }
        })
    }

    /// Borrows its buffers, for a [`Device`](super::Device).
    pub fn lend(&self) -> Op<Memory<'_>> {
        self.try_map(|_, buffer| Ok(buffer.lend())).expect("a buffer is as long as its memory")
    }

    /// The matrix of wide values that it reads, if it has one.
    pub(crate) fn tensor(&self) -> Option<&Tensor<B>> {
        match self {
            Self::Quantize { input, .. }
            | Self::QuantizeBoth { input, .. }
            | Self::QuantizeRows { input, .. }
            | Self::Fake { input, .. }
            | Self::Amax { input }
            | Self::Matmul { x: input, .. } => Some(input),
            _ => None,
        }
    }
}

impl<'a> Op<Memory<'a>> {
    /// Checks the call, with the values of its indices, and gives its inputs in host memory.
    pub(crate) fn on_host(&self, out: &Output<MemoryMut<'_>>) -> Result<Op<&'a [u8]>> {
        out.check_is(&self.outputs()?)?;
        let op = self.try_map(|role, memory| memory.on_host(role))?;
        self.tensor().map_or(Ok(()), Tensor::check_values)?;
        match &op {
            Op::QuantizeRows { indices, layout, .. }
            | Op::DequantizeRows { indices, input: Quantized { layout, .. }, .. } => {
                indices.check_rows(layout.rows())?
            }
            Op::Dequantize { input, .. } | Op::ReorderScales { input, .. } => {
                drop(input.rows_of_parts()?)
            }
            Op::Matmul { x, layer } => layer.check_routes(x.rows())?,
            _ => {}
        }
        Ok(op)
    }
}
