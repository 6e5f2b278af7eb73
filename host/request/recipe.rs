//! What a caller asks for, and which options go together.

use mxcast_kernels::internal::{Method, Scaler};

use super::importance;
use super::parts::Parts;
use super::tensor::{Form, Shape};
use crate::{
    Error, FloatType, Hadamard, Layout, Result, ScaleLayout, ScaleRule, Scheme, Seed,
    with_default_float_mode,
};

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
    /// Until a rule is chosen, the default follows the rounding.
    has_chosen_rule: bool,
    pub(crate) seed: Option<Seed>,
    pub(crate) global_scale: Option<f32>,
    pub(crate) scale_layout: ScaleLayout,
    pub(crate) orientation: Orientation,
    pub(crate) is_square: bool,
    pub(crate) rotation: Option<Hadamard>,
    pub(crate) column_rotation: Option<Hadamard>,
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
            has_chosen_rule: false,
            seed: None,
            global_scale: None,
            scale_layout: ScaleLayout::Linear,
            orientation: Orientation::Rows,
            is_square: false,
            rotation: None,
            column_rotation: None,
        }
    }

    /// The scheme.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// Sets how each block's scale is chosen. Decoding does not depend on it.
    #[must_use]
    pub fn scale_rule(self, scale_rule: ScaleRule) -> Self {
        Self { scale_rule, has_chosen_rule: true, ..self }
    }

    /// Rounds elements stochastically rather than to nearest. Element `i` of the input, in row-major
    /// order, takes word `i` of the stream, whatever the stride and orientation.
    ///
    /// MX's default rule becomes [`ScaleRule::Rceil`]: `Floor` clips a block's largest values, and no
    /// averaging undoes that.
    #[must_use]
    pub fn stochastic(self, seed: Seed) -> Self {
        let follows = !self.has_chosen_rule && self.scheme.method() == Method::PowerOfTwo;
        let scale_rule = if follows { ScaleRule::Rceil } else { self.scale_rule };
        Self { seed: Some(seed), scale_rule, ..self }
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
        let scaler = Self::new(self.scheme).scaler(FloatType::F32);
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

    /// Has 16x16 elements share each scale under NVFP4, and 32x32 under MX, so that both orientations
    /// decode to the same values. Each of a square's rows stores its scale, so the layout is as ever.
    #[must_use]
    pub fn square_blocks(self) -> Self {
        Self { is_square: true, ..self }
    }

    /// Rotates the values along the blocks before they are measured and quantized. The result's layout
    /// records the rotation, and decoding undoes it.
    #[must_use]
    pub fn rotation(self, rotation: Hadamard) -> Self {
        Self { rotation: Some(rotation), ..self }
    }

    /// Sets a rotation for the output by columns alone, which there replaces [`Recipe::rotation`]'s. A
    /// global scale that is computed is then that output's own.
    #[must_use]
    pub fn column_rotation(self, rotation: Hadamard) -> Self {
        Self { column_rotation: Some(rotation), ..self }
    }

    /// The layout that this recipe gives an input of this shape. Fails if the options do not go together.
    pub fn layout(&self, rows: usize, cols: usize) -> Result<Layout> {
        let (scheme, method) = (self.scheme, self.scheme.method());
        let refuse = |option: String| Err(Error::Unsupported { scheme, option });
        let has_rule = match self.scale_rule {
            ScaleRule::Search => !matches!(method, Method::Float | Method::Reciprocal),
            ScaleRule::Amax => method != Method::PowerOfTwo,
            ScaleRule::Rceil => !method.is_nvfp4(),
            _ => method == Method::PowerOfTwo,
        };
        if !has_rule {
            return refuse(format!("the scale rule {}", self.scale_rule));
        } else if self.is_square && method == Method::Float {
            return refuse("square blocks".to_owned());
        } else if self.is_square && self.scale_rule == ScaleRule::Search {
            return refuse("square blocks with the scale rule search".to_owned());
        } else if self.is_square && self.rotation.or(self.column_rotation).is_some() {
            return refuse("square blocks with a rotation".to_owned());
        }
        self.check_global_scale()?;
        let layout = match (self.orientation, scheme.block_shape()) {
            (Orientation::Rows, _) => Layout::new(scheme, rows, cols)?.with_rotation(self.rotation),
            (Orientation::Columns, (Some(1), None)) => refuse("column-wise output".to_owned()),
            (Orientation::Columns, _) => Layout::new(scheme, cols, rows)?
                .with_rotation(self.column_rotation.or(self.rotation)),
        };
        layout?.with_scale_layout(self.scale_layout)
    }

    /// The layout for an input that may be a stack, or have row groups or importance.
    pub(crate) fn layout_of(&self, input: Form) -> Result<Layout> {
        let Form { shape: Shape { rows, cols, .. }, parts, importance_len, .. } = input;
        if input.has_scale {
            self.check_takes_global_scale()?;
        }
        if input.has_seed_offset && !input.has_seed && self.seed.is_none() {
            let option = "a seed's offset with no seed".to_owned();
            return Err(Error::Unsupported { scheme: self.scheme, option });
        }
        if let Some(len) = importance_len {
            self.check_takes_importance()?;
            // The parts may have changed since the importance was given.
            importance::check_len(len, cols, parts)?;
        }
        match parts {
            Parts::One => self.layout(rows, cols),
            Parts::Stack(count) => self.layout(rows / count, cols)?.stacked(count),
            Parts::Groups(_) if self.is_by_columns() => {
                let option = "column-wise output of row groups".to_owned();
                Err(Error::Unsupported { scheme: self.scheme, option })
            }
            Parts::Groups(count) => self.layout(rows, cols)?.grouped(count),
        }
    }

    pub(crate) fn check_global_scale(&self) -> Result<()> {
        let Some(scale) = self.global_scale else { return Ok(()) };
        self.check_takes_global_scale()?;
        // In another mode, a subnormal scale may compare equal to zero.
        match with_default_float_mode(|| scale.is_finite() && scale > 0.0) {
            true => Ok(()),
            false => Err(Error::GlobalScale { given: scale }),
        }
    }

    pub(crate) fn is_by_columns(&self) -> bool {
        self.orientation == Orientation::Columns
    }

    /// This recipe for the elements from number `first` on.
    pub(crate) fn starting_at(&self, first: usize) -> Self {
        Self { seed: self.seed.map(|seed| seed.skip(first as u64)), ..*self }
    }

    /// Whether one `f32` scale serves the whole matrix.
    pub(crate) fn has_one_scale(&self) -> bool {
        self.scheme.has_global_scale() || self.scheme.block_shape() == (None, None)
    }

    fn check_takes_global_scale(&self) -> Result<()> {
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

    pub(crate) fn scaler(&self, input: FloatType) -> Scaler {
        Scaler::new(self.scheme, self.scale_rule, input.infinite_from())
    }
}
