//! A linear layer whose weights stay as the checkpoint has them.

use candle_core::{CpuStorage, CustomOp1, Error, Layout, Module, Result, Shape, Tensor};
use mxcast::{Linear, Matrix, Quantized, cpu};
use mxcast_checkpoint::Checkpoint;

/// `x Wᵀ`, for f32 tensors on the CPU.
pub struct PackedLinear(Quantized);

impl PackedLinear {
    pub fn load(checkpoint: &Checkpoint, weight: &str) -> Result<Self> {
        checkpoint.quantized(weight).map(Self).map_err(Error::wrap)
    }
}

impl Module for PackedLinear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.contiguous()?.apply_op1_no_bwd(self)
    }
}

/// An operation of candle's can borrow a tensor's values, where `to_vec1` would copy them.
impl CustomOp1 for PackedLinear {
    fn name(&self) -> &'static str {
        "mxcast-linear"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let (start, end) = layout.contiguous_offsets().ok_or(Error::msg("x is strided"))?;
        let (cols, leading) = layout.dims().split_last().ok_or(Error::msg("x has no axis"))?;
        let values = &storage.as_slice::<f32>()?[start..end];

        let x = Matrix::new(values, leading.iter().product(), *cols).map_err(Error::wrap)?;
        let y = cpu::matmul(x, Linear::new(&self.0)).map_err(Error::wrap)?;
        Ok((CpuStorage::F32(y), Shape::from([leading, &[self.0.layout().rows()]].concat())))
    }
}
