//! The matrix product: x is rounded once, and then threads share out panels of weights.
//!
//! `mxcast_kernels::internal::product` has the words and the arithmetic.

mod fold;
mod isa;
mod mixing;
#[cfg(target_arch = "aarch64")]
mod neon;
mod one_row;
mod outputs;
mod panel;
mod rounding;
mod sweep;
mod tiles;
mod weights;
mod work;
#[cfg(target_arch = "x86_64")]
mod x86;

use self::work::Work;
use super::Cpu;
use super::input::Input;
use crate::call::{Device, Layer, Op, Output};
use crate::request::error::zeroed_vec;
use crate::{Error, FloatType, Linear, Matrix, Result, Value};

/// Computes `x Wᵀ + bias`, in row-major order. [`Linear`] has an example.
pub fn matmul<X: Value, Y: Value>(x: Matrix<'_, X>, linear: Linear<'_, Y>) -> Result<Vec<Y>> {
    Cpu::new().matmul(x, linear)
}

/// [`matmul()`] into a slice of exactly the result's length.
pub fn matmul_into<X: Value, Y: Value>(
    x: Matrix<'_, X>,
    linear: Linear<'_, Y>,
    out: &mut [Y],
) -> Result<()> {
    Cpu::new().matmul_into(x, linear, out)
}

impl Cpu {
    /// See [`matmul()`].
    pub fn matmul<X: Value, Y: Value>(
        &self,
        x: Matrix<'_, X>,
        linear: Linear<'_, Y>,
    ) -> Result<Vec<Y>> {
        Op::Matmul { x: x.tensor, layer: linear.layer }.values_on(self)
    }

    /// See [`matmul_into`].
    pub fn matmul_into<X: Value, Y: Value>(
        &self,
        x: Matrix<'_, X>,
        linear: Linear<'_, Y>,
        out: &mut [Y],
    ) -> Result<()> {
        self.run(&Op::Matmul { x: x.tensor, layer: linear.layer }, Output::plain(out), None)
    }
}

pub fn run(cpu: &Cpu, x: Input<'_>, layer: &Layer<&[u8]>, out: &mut [u8]) -> Result<()> {
    match layer.mixing {
        _ if out.is_empty() => Ok(()),
        None => Work::new(cpu, layer, x)?.run(layer.dtype, out),
        Some(mixing) => {
            let (rows, cols) = (layer.routes(x.shape.rows), layer.outputs());
            let mut routed: Vec<f32> =
                zeroed_vec(rows.checked_mul(cols).ok_or(Error::ShapeOverflow { rows, cols })?)?;
            Work::new(cpu, layer, x)?.run(FloatType::F32, bytemuck::cast_slice_mut(&mut routed))?;
            mixing::sum_routes(cpu, &routed, cols, mixing, layer.dtype, out);
            Ok(())
        }
    }
}
