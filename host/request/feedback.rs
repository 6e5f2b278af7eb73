//! What rounding with error feedback is told of a layer, and the requests that it takes.

use std::num::NonZeroUsize;
use std::ops::Range;

use half::bf16;
use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::Method;

use super::error::{check_length, zeroed_vec};
use super::parts::Parts;
use super::tensor::Form;
use crate::{Error, FloatType, Quantized, Recipe, Result, ScaleLayout, ScaleRule};

/// With these limits, no sum of errors can overflow.
const LARGEST_COEFFICIENT: bf16 = bf16::from_f32_const((1 << 24) as f32);
const LARGEST_VALUE: f32 = (1_u64 << 32) as f32;

/// A positive definite matrix, reordered and factored as `U · diag(pivots) · Uᵀ`, where `U` is upper
/// triangular with ones on its diagonal.
#[derive(Clone, Copy, Debug)]
pub struct Factor<'a> {
    pub(crate) order: &'a [u32],
    pub(crate) pivots: &'a [f32],
    coefficients: &'a [bf16],
}

impl<'a> Factor<'a> {
    /// `order` has the index that stands at each place. `coefficients` are `U`'s entries above the diagonal,
    /// column by column: none for place 0, one for place 1, and so on.
    ///
    /// # Errors
    /// Unless `order` is a permutation, the lengths agree, each pivot is finite and not negative, and no
    /// coefficient's magnitude is over 2^24.
    pub fn new(order: &'a [u32], pivots: &'a [f32], coefficients: &'a [bf16]) -> Result<Self> {
        let len = order.len();
        check_length("the pivots", len, pivots.len())?;
        let triangle = len.saturating_mul(len.saturating_sub(1)) / 2;
        check_length("the coefficients", triangle, coefficients.len())?;
        let mut is_placed = zeroed_vec::<u8>(len)?;
        let is_new = |&index: &u32| {
            is_placed.get_mut(index as usize).is_some_and(|was| std::mem::replace(was, 1) == 0)
        };
        // Magnitudes order as their bits do, with NaN above the rest, in any floating-point mode.
        let largest = coefficients.iter().fold(0, |most, each| most.max(each.to_bits() & 0x7fff));
        let reason = if !order.iter().all(is_new) {
            "its order is no permutation"
        } else if super::importance::check_values(pivots).is_err() {
            "a pivot is negative, NaN or Inf"
        } else if largest > LARGEST_COEFFICIENT.to_bits() {
            "a coefficient is NaN, or its magnitude is over 2^24"
        } else {
            return Ok(Self { order, pivots, coefficients });
        };
        Err(Error::Factor { reason })
    }

    /// The coefficients by which the earlier places' errors are added to the value at this place.
    #[inline(always)]
    pub(crate) fn coefficients_at(&self, place: usize) -> &'a [bf16] {
        &self.coefficients[place * place.saturating_sub(1) / 2..][..place]
    }

    /// The runs of places whose indices lie in one block of this width.
    pub(crate) fn blocks(&self, width: usize) -> impl Iterator<Item = Range<usize>> + use<'a> {
        let runs = self.order.chunk_by(move |&a, &b| a as usize / width == b as usize / width);
        runs.scan(0, |end, run| Some(std::mem::replace(end, *end + run.len())..*end))
    }
}

/// How a layer's rounding errors are passed on, so that later weights make up for earlier ones.
///
/// ```
/// use mxcast::feedback::{Factor, Feedback};
/// use mxcast::{Matrix, Recipe, ScaleRule, Scheme, bf16, cpu};
///
/// // The last two inputs are almost always equal, so the sum of their weights is what matters.
/// let coefficients = [0.0, 0.0, 1.0].map(bf16::from_f32);
/// let inputs = Factor::new(&[0, 1, 2], &[1.0, 0.01, 1.0], &coefficients)?;
/// let recipe = Recipe::new(Scheme::Mxfp4).scale_rule(ScaleRule::Search);
/// let weights = Matrix::new(&[6.0_f32, 1.2, 1.2], 1, 3)?;
///
/// assert_eq!(cpu::fake_quantize(&recipe, weights)?, [6.0, 1.0, 1.0]);
/// let rounded = cpu::quantize_with_feedback(&recipe, weights, &Feedback::new(inputs)?)?;
/// assert_eq!(cpu::dequantize::<f32>(&rounded.quantized)?, [6.0, 1.0, 1.5]);
/// # Ok::<(), mxcast::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Feedback<'a> {
    pub(crate) inputs: Factor<'a>,
    pub(crate) outputs: Option<(Factor<'a>, NonZeroUsize)>,
}

impl<'a> Feedback<'a> {
    /// Feedback moves no value beyond this many times the matrix's largest magnitude. A global scale that you
    /// give NVFP4 should be that of a matrix which reaches so far. As a power of two, it leaves values that NVFP4
    /// already holds on its grid.
    pub const HEADROOM: f32 = 2.0;

    /// Passes errors along each row, by the factor of the inputs' second moments.
    ///
    /// # Errors
    /// If its order splits a block: an aligned run of 16 or of 32 columns.
    pub fn new(inputs: Factor<'a>) -> Result<Self> {
        let is_whole = |width| inputs.blocks(width).count() == inputs.order.len().div_ceil(width);
        match is_whole(MX_BLOCK) && is_whole(MX_BLOCK / 2) {
            true => Ok(Self { inputs, outputs: None }),
            false => Err(Error::Factor { reason: "its order splits a block of 16 or 32 columns" }),
        }
    }

    /// Passes errors between rows too, by the factor of the second moments of the outputs' gradients. The rows are
    /// rounded in waves of `wave` places, so the factor should have identities of that size on its diagonal.
    #[must_use]
    pub fn between_rows(self, outputs: Factor<'a>, wave: NonZeroUsize) -> Self {
        Self { outputs: Some((outputs, wave)), ..self }
    }

    /// Checks a request, and returns the recipe that gives its global scale or its FP8 scales. `amax` is NaN
    /// or Inf if a value is.
    pub(crate) fn plain_recipe(
        &self,
        recipe: &Recipe,
        (input, dtype): (Form, FloatType),
        amax: f32,
    ) -> Result<Recipe> {
        let (scheme, layout) = (recipe.scheme, recipe.layout_of(input)?);
        input.check_is_bare("rounding with feedback")?;
        check_length("the inputs' order", input.shape.cols, self.inputs.order.len())?;
        if let Some((outputs, _)) = &self.outputs {
            check_length("the outputs' order", input.shape.rows, outputs.order.len())?;
        }
        let has_fixed_scales = scheme.method() == Method::Float;
        let options = [
            (
                !has_fixed_scales && recipe.scale_rule != ScaleRule::Search,
                "a rule other than search",
            ),
            (recipe.seed.is_some(), "stochastic rounding"),
            (recipe.is_by_columns(), "column-wise output"),
            (recipe.rotation.or(recipe.column_rotation).is_some(), "a rotation"),
            (layout.scale_layout() != ScaleLayout::Linear, "scales that are not linear"),
            (input.parts != Parts::One, "a stack"),
        ];
        if let Some((_, option)) = options.iter().find(|(is_given, _)| *is_given) {
            return Err(Error::Unsupported { scheme, option: format!("feedback with {option}") });
        }
        // A code's value is at most twice the value that was rounded to it, so this leaves room to spare.
        let limit = (dtype.infinite_from() / 8.0).min(LARGEST_VALUE);
        if amax.is_nan() || amax > limit {
            return Err(Error::FeedbackRange { amax, limit });
        }
        let plain = Recipe::new(scheme);
        Ok(match recipe.global_scale {
            _ if has_fixed_scales => *recipe,
            Some(scale) => plain.global_scale(scale),
            None if scheme.has_global_scale() => plain.global_scale_for(Self::HEADROOM * amax),
            None => plain,
        })
    }
}

/// A matrix that was rounded with [`Feedback`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rounded {
    /// Its codes and scales, which decode as any others do.
    pub quantized: Quantized,
    /// The error that each row leaves in the layer's output, as the factors measure it.
    pub losses: Vec<f32>,
}
