//! Copying a matrix into its transpose.

use super::Cpu;
use super::buffers::{Shared, Stage};
use super::input::Input;
use super::quantize::turned;
use super::tiles::Tiling;
use crate::Result;
use crate::call::{Memory, Tensor};
use crate::request::error::check_length;
use crate::request::tensor::Shape;

impl Cpu {
    /// Writes a matrix's transpose, with no gaps. This is not public API.
    #[doc(hidden)]
    pub fn transpose_into(&self, input: &Tensor<Memory<'_>>, out: &mut [u8]) -> Result<()> {
        let tensor = input.try_map(&mut |role, memory| memory.on_host(role))?;
        let (input, size) = (Input::new(&tensor), tensor.dtype.size());
        let Shape { rows, cols, .. } = input.shape;
        check_length("the transpose", rows * cols * size, out.len())?;
        let (out, shape) = (Shared::new(out), Shape { rows: cols, cols: rows, stride: rows });
        Tiling::squares(input.shape).for_each(self, |[copy, stage]: &mut [Stage; 2], tile| {
            let values = turned(self.simd.proof, &tile, input.read(&tile, copy), stage);
            // SAFETY: each tile is visited once, and their transposes tile the transpose.
            unsafe { tile.transposed().values(shape, size).copy_from(values, &out) };
        });
        Ok(())
    }
}
