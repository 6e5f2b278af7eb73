//! What a caller wants for each tensor, and for activations.

use std::str::FromStr;

use mxcast::{Recipe, ScaleRule, Scheme, UnknownName};

use crate::error::Result;
use crate::form::Encoding;

/// How one tensor is quantized.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TensorRecipe {
    scheme: Scheme,
    scale_rule: ScaleRule,
    /// Whether the file's format is to choose NVFP4's convention.
    is_family: bool,
}

impl TensorRecipe {
    /// A scheme, with the scale rule that gives it the least error.
    ///
    /// [`Scheme::Nvfp4`] stands for the family here, as the bare name `nvfp4` does: safetensors gets
    /// [`Scheme::Nvfp4CompressedTensors`], and GGUF no global scale. Any other scheme is honoured or
    /// refused. For torchao's own convention, parse `nvfp4_torchao`.
    pub fn new(scheme: Scheme) -> Self {
        match scheme {
            Scheme::Nvfp4 => {
                Self { is_family: true, ..Self::exactly(Scheme::Nvfp4CompressedTensors) }
            }
            _ => Self::exactly(scheme),
        }
    }

    pub(crate) fn exactly(scheme: Scheme) -> Self {
        let has_search = Recipe::new(scheme).scale_rule(ScaleRule::Search).layout(0, 0).is_ok();
        let scale_rule = if has_search { ScaleRule::Search } else { ScaleRule::Amax };
        Self { scheme, scale_rule, is_family: false }
    }

    pub(crate) fn is_family(&self) -> bool {
        self.is_family
    }

    /// This recipe with another scale rule.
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
        let scale_rule = encoding.scale_rule.unwrap_or(Self::exactly(encoding.scheme).scale_rule);
        Self { scheme: encoding.scheme, scale_rule, is_family: false }
    }
}

impl FromStr for TensorRecipe {
    type Err = UnknownName;

    /// A scheme's name, with its usual scale rule.
    fn from_str(text: &str) -> Result<Self, UnknownName> {
        text.parse().map(if Scheme::names_family(text) { Self::new } else { Self::exactly })
    }
}

/// What the caller wants for a tensor. One that is no matrix of floats is kept in any case.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Choice {
    /// Leave it as it is.
    Keep,
    /// In a model, quantize it if it is a linear layer or a stack of experts that engines take
    /// quantized. In a lone file, quantize it. A GGUF file's embedding and output head get Q8_0.
    Linear(TensorRecipe),
    /// Quantize it as [`Choice::Linear`] does, and also if it is an embedding or an output head.
    Matrix(TensorRecipe),
    /// Give it ggml's Q8_0, if llama.cpp takes it so. Only a GGUF file has that type.
    Q8_0,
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
    /// As `Auto`, and for NVFP4 too, with global scales from mxcast's own [`Calibration`](crate::Calibration) file.
    Static,
}
