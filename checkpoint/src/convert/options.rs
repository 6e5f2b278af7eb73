//! What the caller decides about quantizing a checkpoint.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::Workers;
use crate::{Activations, Calibration, Engine};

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
    pub(super) engines: Option<Vec<Engine>>,
    pub(super) recorded: Map<String, Value>,
    pub(super) workers: Arc<Workers>,
}

impl QuantizeOptions {
    /// Sets what the config says of activations.
    #[must_use]
    pub fn activations(self, activations: Activations) -> Self {
        Self { activations, ..self }
    }

    /// Rounds FP8, and whatever has [`ScaleRule::Search`](mxcast::ScaleRule::Search), with [error
    /// feedback](mxcast::feedback::Feedback). Where the file has no factors for that, it weights the search by the
    /// importance of the layer's inputs. It measures each layer's [share of the
    /// error](crate::Outcome::error_share). Statistics of another model are refused: by their names and
    /// shapes in planning, and by the weights' magnitudes once those are read.
    #[must_use]
    pub fn calibration(self, calibration: &Calibration) -> Self {
        Self { calibration: Some(calibration.clone()), ..self }
    }

    /// Names the engines that the model is for. Planning fails unless each of them will run it, and says
    /// nothing of the others. By default, it fails only if an engine would run the model wrongly.
    #[must_use]
    pub fn engines(self, engines: &[Engine]) -> Self {
        Self { engines: Some(engines.to_vec()), ..self }
    }

    /// Adds an option of the caller's to those that a model's config records. This is not public API.
    #[doc(hidden)]
    #[must_use]
    pub fn record(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.recorded.insert(name.to_owned(), value.into());
        self
    }

    /// Sets the threads that read weights during planning, and what cancels them. By default there is
    /// one for each core.
    #[must_use]
    pub fn workers(self, workers: Workers) -> Self {
        Self { workers: Arc::new(workers), ..self }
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
