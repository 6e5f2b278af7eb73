//! The matrix product: x is rounded once, and then threads share out panels of weights.
//!
//! `mxcast_kernels::internal::product` has the words and the arithmetic.

mod isa;
#[cfg(target_arch = "aarch64")]
mod neon;
mod outputs;
mod panel;
mod rounding;
mod weights;
mod work;
#[cfg(target_arch = "x86_64")]
mod x86;

use self::work::{Layer, Work};
use super::Cpu;
use super::input::Input;
use crate::error::{check_length, zeroed_vec};
use crate::{Linear, Matrix, Result, Value, with_default_float_mode};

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
        let mut out = zeroed_vec(linear.check(x.form())?.len())?;
        self.matmul_into(x, linear, &mut out)?;
        Ok(out)
    }

    /// See [`matmul_into`].
    pub fn matmul_into<X: Value, Y: Value>(
        &self,
        x: Matrix<'_, X>,
        linear: Linear<'_, Y>,
        out: &mut [Y],
    ) -> Result<()> {
        let product = linear.check(x.form())?;
        check_length("the output", product.len(), out.len())?;
        if out.is_empty() {
            return Ok(());
        }
        let layer = Layer {
            weights: &linear.weights,
            outputs: product.outputs,
            kind: Y::KIND,
            bias: linear.bias.map(bytemuck::cast_slice),
            expert_of: &|row| linear.expert_of(row),
            global_scale_of: &|expert| linear.global_scale_of(expert),
        };
        with_default_float_mode(|| {
            Work::new(self, layer, Input::new(x))?.run(bytemuck::cast_slice_mut(out))
        })
    }
}
