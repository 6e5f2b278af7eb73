//! A `VarBuilder` for any checkpoint that mxcast reads, so that candle's stock models load it.

use candle_core::{DType, Device, Error, Result, Shape, Tensor, bail};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use mxcast_checkpoint::Checkpoint;

/// Decodes each tensor when a model asks for it.
pub fn var_builder(checkpoint: &Checkpoint, dtype: DType, device: Device) -> VarBuilder<'_> {
    VarBuilder::from_backend(Box::new(Decoded(checkpoint)), dtype, device)
}

struct Decoded<'a>(&'a Checkpoint);

impl SimpleBackend for Decoded<'_> {
    fn get(&self, shape: Shape, name: &str, _: Init, dtype: DType, on: &Device) -> Result<Tensor> {
        let tensor = self.get_unchecked(name, dtype, on)?;
        if *tensor.shape() != shape {
            bail!("{name} has the shape {:?}, and the model expects {shape:?}", tensor.shape());
        }
        Ok(tensor)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, on: &Device) -> Result<Tensor> {
        let tensor = self.0.tensor(name).map_err(Error::wrap)?;
        Tensor::from_vec(tensor.to_f32().map_err(Error::wrap)?, tensor.shape(), on)?.to_dtype(dtype)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.0.tensor(name).is_ok()
    }
}
