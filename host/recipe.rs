//! What a caller asks for, and which options go together.

use mxcast_kernels::internal::{Method, Scaler};

use crate::value::ValueKind;
use crate::{Error, Layout, Result, ScaleLayout, ScaleRule, Scheme, Seed, with_default_float_mode};

/// Which way blocks run through the input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Orientation {
    /// Along its rows.
    #[default]
    Rows,
    /// Down its columns. The result is what quantizing the transpose gives, and has that shape.
    Columns,
}

/// A scheme, and the options for quantizing to it.
///
/// An option that the scheme does not have is refused when the recipe is used, before anything runs.
///
/// ```
/// use mxcast::{Recipe, ScaleLayout, ScaleRule};
///
/// let recipe = Recipe::new("nvfp4".parse()?).scale_layout(ScaleLayout::Swizzled);
/// assert_eq!(recipe.layout(100, 64)?.scale_bytes(), 128 * 4);
/// assert!(recipe.scale_rule(ScaleRule::Floor).layout(100, 64).is_err());
/// # Ok::<(), mxcast::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Recipe {
    pub(crate) scheme: Scheme,
    pub(crate) scale_rule: ScaleRule,
    pub(crate) seed: Option<Seed>,
    pub(crate) global_scale: Option<f32>,
    pub(crate) scale_layout: ScaleLayout,
    pub(crate) orientation: Orientation,
}

impl Recipe {
    /// The scheme with its default options. The scale rule is [`ScaleRule::Floor`] for MX, as the OCP
    /// specification has it, and [`ScaleRule::Amax`] for the rest.
    pub fn new(scheme: Scheme) -> Self {
        Self {
            scheme,
            scale_rule: if scheme.method() == Method::PowerOfTwo {
                ScaleRule::Floor
            } else {
                ScaleRule::Amax
            },
            seed: None,
            global_scale: None,
            scale_layout: ScaleLayout::Linear,
            orientation: Orientation::Rows,
        }
    }

    /// The scheme.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// Sets how each block's scale is chosen. Decoding does not depend on it.
    #[must_use]
    pub fn scale_rule(self, scale_rule: ScaleRule) -> Self {
        Self { scale_rule, ..self }
    }

    /// Rounds elements stochastically rather than to nearest. Element `i` of the input, in row-major
    /// order, takes word `i` of the stream, whatever the stride and orientation. Scales do not change.
    #[must_use]
    pub fn stochastic(self, seed: Seed) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Gives NVFP4 its global scale, or per-tensor FP8 its scale, which saves a pass over the input.
    /// It must be finite and positive.
    #[must_use]
    pub fn global_scale(self, scale: f32) -> Self {
        Self { global_scale: Some(scale), ..self }
    }

    /// Gives the global scale that a matrix with this largest magnitude would get: to share one scale
    /// among several matrices, or among the pieces of one.
    #[must_use]
    pub fn global_scale_for(self, amax: f32) -> Self {
        let scaler = self.scaler(ValueKind::F32);
        let bits = with_default_float_mode(|| scaler.float_scale(amax.to_bits()));
        self.global_scale(f32::from_bits(bits))
    }

    /// Sets the order of the scales.
    #[must_use]
    pub fn scale_layout(self, scale_layout: ScaleLayout) -> Self {
        Self { scale_layout, ..self }
    }

    /// Sets which way blocks run.
    #[must_use]
    pub fn orientation(self, orientation: Orientation) -> Self {
        Self { orientation, ..self }
    }

    /// The layout that this recipe gives an input of this shape. Fails if the options do not go together.
    pub fn layout(&self, rows: usize, cols: usize) -> Result<Layout> {
        let scheme = self.scheme;
        let has_rule = match self.scale_rule {
            ScaleRule::Search => scheme.method() != Method::Float,
            ScaleRule::Amax => scheme.method() != Method::PowerOfTwo,
            _ => scheme.method() == Method::PowerOfTwo,
        };
        if !has_rule {
            return Err(Error::Unsupported {
                scheme,
                option: format!("the scale rule {}", self.scale_rule),
            });
        }
        if let Some(scale) = self.global_scale {
            self.check_takes_global_scale()?;
            // In another mode, a subnormal scale may compare equal to zero.
            if !with_default_float_mode(|| scale.is_finite() && scale > 0.0) {
                return Err(Error::GlobalScale { given: scale });
            }
        }
        let layout = match (self.orientation, scheme.block_shape()) {
            (Orientation::Rows, _) => Layout::new(scheme, rows, cols),
            (Orientation::Columns, (Some(1), Some(_))) => Layout::new(scheme, cols, rows),
            (Orientation::Columns, _) => {
                Err(Error::Unsupported { scheme, option: "column-wise output".to_owned() })
            }
        };
        layout?.with_scale_layout(self.scale_layout)
    }

    /// Whether one `f32` scale serves the whole matrix.
    pub(crate) fn has_one_scale(&self) -> bool {
        self.scheme.has_global_scale() || self.scheme.block_shape() == (None, None)
    }

    pub(crate) fn check_takes_global_scale(&self) -> Result<()> {
        let option = || "a given global scale".to_owned();
        if self.has_one_scale() {
            Ok(())
        } else {
            Err(Error::Unsupported { scheme: self.scheme, option: option() })
        }
    }

    /// The recipes for the two outputs of `quantize_both`.
    pub(crate) fn both(&self) -> [Self; 2] {
        [Orientation::Rows, Orientation::Columns].map(|orientation| self.orientation(orientation))
    }

    /// Puts one output in its place among the two orientations.
    pub(crate) fn oriented<T>(&self, output: T) -> [Option<T>; 2] {
        if self.orientation == Orientation::Rows {
            [Some(output), None]
        } else {
            [None, Some(output)]
        }
    }

    pub(crate) fn scaler(&self, input: ValueKind) -> Scaler {
        Scaler::new(self.scheme, self.scale_rule, input.infinite_from())
    }
}
