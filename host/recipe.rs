//! What a caller asks for.

use crate::{Layout, Result, ScaleRule, Scheme, Seed};

/// A scheme, and the options for quantizing to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Recipe {
    pub(crate) scheme: Scheme,
    pub(crate) scale_rule: ScaleRule,
    pub(crate) seed: Option<Seed>,
}

impl Recipe {
    /// The scheme with its default options: for MX, the OCP specification's [`ScaleRule::Floor`].
    pub fn new(scheme: Scheme) -> Self {
        Self { scheme, scale_rule: ScaleRule::default(), seed: None }
    }

    /// Sets how each block's scale is chosen. Decoding does not depend on it.
    #[must_use]
    pub fn scale_rule(self, scale_rule: ScaleRule) -> Self {
        Self { scale_rule, ..self }
    }

    /// Rounds elements stochastically rather than to nearest. Element `i` of the input, in row-major
    /// order and without padding, takes word `i` of the stream. Scales do not change.
    #[must_use]
    pub fn stochastic(self, seed: Seed) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// The layout that this recipe gives a matrix of this shape.
    pub fn layout(&self, rows: usize, cols: usize) -> Result<Layout> {
        Layout::new(self.scheme, rows, cols)
    }
}
