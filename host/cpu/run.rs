//! The CPU as a [`Device`].

use super::input::Input;
use super::{Cpu, amax, cast, fake, matmul, parts, picked};
use crate::call::{Device, Memory, MemoryMut, Op, Output};
use crate::{Result, with_default_float_mode};

impl Device for Cpu {
    fn name(&self) -> String {
        format!("the CPU ({})", self.simd_level())
    }

    fn run(
        &self,
        op: &Op<Memory<'_>>,
        mut out: Output<MemoryMut<'_>>,
        _: Option<MemoryMut<'_>>,
    ) -> Result<()> {
        let (op, out) = (op.on_host(&out)?, out.on_host()?);
        with_default_float_mode(|| run(self, &op, out))
    }
}

fn run(cpu: &Cpu, op: &Op<&[u8]>, out: Output<&mut [u8]>) -> Result<()> {
    match (op, out) {
        (Op::Quantize { recipe, input }, Output::Quantized(out)) => {
            parts::quantize(cpu, &input.settle(recipe)?, Input::new(input), recipe.oriented(out))?
        }
        (Op::QuantizeBoth { recipe, input }, Output::Both(outs)) => {
            parts::quantize(cpu, &input.settle(recipe)?, Input::new(input), outs.map(Some))?
        }
        (Op::QuantizeRows { recipe, input, indices, .. }, Output::Quantized(out)) => {
            picked::quantize(cpu, &input.settle(recipe)?, Input::new(input), *indices, out)?
        }
        (Op::Fake { recipe, input }, Output::Plain(out)) => fake::fake(cpu, recipe, input, out)?,
        (Op::Amax { input }, Output::Plain(out)) => {
            let read = Input::new(input).some_rows(0, 0..input.rows_read());
            let bits = amax::of_matrix(
                cpu,
                Input { importance: None, ..read },
                None,
                f32::INFINITY.to_bits(),
            );
            out.copy_from_slice(&bits.to_ne_bytes());
        }
        (Op::Dequantize { input, dtype }, Output::Plain(out)) => {
            parts::dequantize(cpu, input.clone(), *dtype, out)?
        }
        (Op::DequantizeRows { input, indices, dtype }, Output::Plain(out)) => {
            picked::dequantize(cpu, input, *indices, *dtype, out)?
        }
        (Op::ReorderScales { input, scale_layout }, Output::Plain(out)) => parts::reorder_scales(
            input.clone(),
            input.layout.with_scale_layout(*scale_layout)?,
            out,
        )?,
        (Op::Encode { codec, values, dtype }, Output::Plain(out)) => {
            cast::encode(cpu, codec, *dtype, values, out)
        }
        (Op::Decode { codec, codes, dtype, .. }, Output::Plain(out)) => {
            cast::decode(cpu, codec, codes, *dtype, out)
        }
        (Op::Matmul { x, layer }, Output::Plain(out)) => {
            matmul::run(cpu, Input::new(x), layer, out)?
        }
        #[cfg(feature = "math")]
        (op, out) => super::math::run(cpu, op, out),
        #[cfg(not(feature = "math"))]
        _ => unreachable!("the outputs have been checked"),
    }
    Ok(())
}
