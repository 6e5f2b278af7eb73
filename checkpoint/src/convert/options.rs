//! What the caller decides about quantizing a checkpoint.

use mxcast::{Format, Recipe, ScaleRule, Scheme};

use crate::Calibration;
use crate::error::Result;
use crate::form::Encoding;

/// How one tensor is quantized.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TensorRecipe {
    scheme: Scheme,
    scale_rule: ScaleRule,
}

impl TensorRecipe {
    /// A scheme, with the scale rule that gives it the least error.
    ///
    /// Safetensors files hold NVFP4 in the convention of compressed-tensors, whose names they use. So
    /// any NVFP4 stands for [`Scheme::Nvfp4CompressedTensors`] here. A plan for a GGUF file, whose
    /// global scales multiply, makes that [`Scheme::Nvfp4`].
    pub fn new(scheme: Scheme) -> Self {
        let scheme =
            if scheme.has_global_scale() { Scheme::Nvfp4CompressedTensors } else { scheme };
        let has_one_rule = scheme.scale_format() == Format::F32;
        Self { scheme, scale_rule: if has_one_rule { ScaleRule::Amax } else { ScaleRule::Search } }
    }

    /// The same with another scale rule.
    ///
    /// # Errors
    /// If the scheme has no such rule.
    pub fn with_scale_rule(self, scale_rule: ScaleRule) -> Result<Self> {
        Recipe::new(self.scheme).scale_rule(scale_rule).layout(0, 0)?;
        Ok(Self { scale_rule, ..self })
    }

    /// Its scheme. [`Fate::Quantized`](crate::Fate::Quantized) has the convention that the file will hold.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// How a block's scale is chosen.
    pub fn scale_rule(&self) -> ScaleRule {
        self.scale_rule
    }
}

impl From<&Encoding> for TensorRecipe {
    fn from(encoding: &Encoding) -> Self {
        let scale_rule = encoding.scale_rule.unwrap_or(Self::new(encoding.scheme).scale_rule);
        Self { scheme: encoding.scheme, scale_rule }
    }
}

/// What the caller wants for a tensor. One that is no matrix of floats is kept in any case.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Choice {
    /// Leave it as it is.
    Keep,
    /// In a model, quantize it if it is a linear layer or a stack of experts that engines take
    /// quantized. In a lone file, quantize it.
    Linear(TensorRecipe),
    /// The same, but also if it is an embedding or an output head.
    Matrix(TensorRecipe),
}

/// Whether a model's config asks engines to quantize activations too. The weights are the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activations {
    /// For the FP8 schemes and MXFP8, which engines then run with their fastest kernels.
    #[default]
    Auto,
    /// For no scheme.
    None,
    /// For every scheme. NVFP4 cannot, because its activations need calibration. In a GGUF file it
    /// can: llama.cpp is then free to quantize activations to 4 bits.
    Dynamic,
    /// As `Auto`, and for NVFP4 too, with global scales from mxcast's own [`Calibration`] file.
    Static,
}

/// What to do with a checkpoint that has quantized tensors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IfQuantized {
    /// Fail.
    #[default]
    Refuse,
    /// Keep them and quantize more, if it is a lone file that mxcast wrote. Otherwise fail.
    Extend,
    /// Write what decoding the checkpoint and then quantizing it would.
    Requantize,
}

/// The settings of [`Plan::quantize`](crate::Plan::quantize) that hold for all tensors.
#[derive(Clone, Debug, Default)]
pub struct QuantizeOptions {
    pub(super) activations: Activations,
    pub(super) if_quantized: IfQuantized,
    pub(super) allows_non_finite: bool,
    pub(super) calibration: Option<Calibration>,
}

impl QuantizeOptions {
    /// Sets what the config says of activations.
    #[must_use]
    pub fn activations(self, activations: Activations) -> Self {
        Self { activations, ..self }
    }

    /// Weights each [`ScaleRule::Search`] by the importance of the layer's inputs, and measures each
    /// layer's [share of the error](crate::Outcome::error_share). Statistics of another model are refused: by their names
    /// and shapes in planning, and by the weights' magnitudes once those are read.
    #[must_use]
    pub fn calibration(self, calibration: &Calibration) -> Self {
        Self { calibration: Some(calibration.clone()), ..self }
    }

    /// Sets what happens if the checkpoint is already quantized.
    #[must_use]
    pub fn if_quantized(self, if_quantized: IfQuantized) -> Self {
        Self { if_quantized, ..self }
    }

    /// Goes on, with a warning, if a weight is NaN or Inf. Its whole block will decode to NaN.
    #[must_use]
    pub fn allow_non_finite(self, allows_non_finite: bool) -> Self {
        Self { allows_non_finite, ..self }
    }
}
