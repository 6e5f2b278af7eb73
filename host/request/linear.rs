//! What x is multiplied by, and the checks that every back end makes of a product.

use std::marker::PhantomData;

use super::error::check_length;
use super::index::Indices;
use super::matrix::Host;
use super::memory::{Memory, Role, Storage, replaced};
use super::tensor::Form;
use crate::{Error, FloatType, IndexType, Quantized, Result, ScaleLayout, Scheme, Value};

/// The weights of a product `y = x Wᵀ + bias` in the place `P`, where `y` and the bias are of type `Y`: a
/// [`Linear`], or a `cuda::DeviceLinear`.
#[derive(Clone, Debug)]
pub struct LinearIn<'a, Y, P> {
    pub(crate) layer: Layer<Memory<'a>>,
    known: PhantomData<(Y, P)>,
}

impl<'a, Y, P> LinearIn<'a, Y, P> {
    /// The layer must be of `Y`, in `P`.
    pub(crate) fn of(layer: Layer<Memory<'a>>) -> Self {
        Self { layer, known: PhantomData }
    }
}

/// The weights of a product `y = x Wᵀ + bias` in host memory, where `y` and the bias are of type `Y`.
///
/// W is in `mxfp4`, any NVFP4, `mxfp6_e2m3` or `mxint8`, with linear scales, and is read where it
/// lies. `docs/matmul.md` defines the result.
///
/// ```
/// use mxcast::{Linear, Matrix, Recipe, Scheme, cpu};
///
/// let weights = [1.0_f32, 2.0, 0.5, -6.0, 0.0, 3.0];
/// let q = cpu::quantize(&Recipe::new(Scheme::Mxfp4), Matrix::new(&weights, 2, 3)?)?;
/// let x = Matrix::new(&[127.0_f32, 10.0, -4.0], 1, 3)?;
/// let y = cpu::matmul(x, Linear::new(&q).bias(&[0.5_f32, 0.0]))?;
/// assert_eq!(y, [145.5, -774.0]);
/// # Ok::<(), mxcast::Error>(())
/// ```
pub type Linear<'a, Y> = LinearIn<'a, Y, Host>;

impl<'a, Y: Value> Linear<'a, Y> {
    /// Weights with a row for each output, and no bias.
    pub fn new(weights: &'a Quantized<impl Storage + AsRef<[u8]>>) -> Self {
        Self::of(Layer::new(weights.lend(), Y::TYPE))
    }

    /// Adds a bias, which has a value for each row of the weights.
    #[must_use]
    pub fn bias(self, bias: &'a [Y]) -> Self {
        Self::of(self.layer.bias(bias))
    }

    /// Takes the weights' rows, and the bias, as a stack of `count` matrices of equal height. Row `i`
    /// of x is multiplied by matrix `indices[i]`. If the weights were quantized as a stack, `count` must be
    /// its own, and each matrix has its own global scale.
    #[must_use]
    pub fn experts<I: IndexType>(self, count: usize, indices: &'a [I]) -> Self {
        Self::of(self.layer.experts(count, indices.into()))
    }
}

/// The weights of a product, whose type and place are known only at run time. Its methods are those of
/// [`Linear`], which wraps it.
#[derive(Clone, Debug)]
pub struct Layer<B> {
    pub(crate) weights: Quantized<B>,
    /// The type of y, and of the bias.
    pub(crate) dtype: FloatType,
    pub(crate) bias: Option<B>,
    /// The number of matrices in the weights, and which one each row of x takes.
    pub(crate) experts: Option<(usize, Indices<B>)>,
}

impl<'a> Layer<Memory<'a>> {
    /// Weights with a row for each output, whose results are of `dtype`.
    pub fn new(weights: Quantized<Memory<'a>>, dtype: FloatType) -> Self {
        Self { weights, dtype, bias: None, experts: None }
    }

    /// Adds a bias of the results' type.
    #[must_use]
    pub fn bias(self, bias: impl Into<Memory<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Multiplies row `i` of x by matrix `indices[i]` of `count`.
    #[must_use]
    pub fn experts(self, count: usize, indices: Indices<Memory<'a>>) -> Self {
        Self { experts: Some((count, indices)), ..self }
    }
}

impl<B: Storage> Layer<B> {
    fn bias_role(&self) -> Role {
        Role::items("the bias", self.dtype.size())
    }

    pub(crate) fn try_map<'a, C: Storage>(
        &'a self,
        each: &mut impl FnMut(Role, &'a B) -> Result<C>,
    ) -> Result<Layer<C>> {
        let (weights, role) = (self.weights.try_map(&mut *each)?, self.bias_role());
        let bias = self.bias.as_ref().map(|bias| replaced(role, bias, each)).transpose()?;
        let experts = match &self.experts {
            Some((count, indices)) => Some((*count, indices.try_map(each)?)),
            None => None,
        };
        Ok(Layer { weights, dtype: self.dtype, bias, experts })
    }

    /// The number of matrices in the weights.
    pub(crate) fn matrices(&self) -> usize {
        self.experts.as_ref().map_or(1, |(count, _)| *count)
    }

    /// The values in a row of y, and so the rows of one matrix, once the product has been checked.
    pub(crate) fn outputs(&self) -> usize {
        self.weights.layout.rows() / self.matrices()
    }

    /// Checks that x can be multiplied by this.
    pub(crate) fn check(&self, x: Form) -> Result<()> {
        x.check_is_bare("matmul")?;
        let (weights, count) = (self.weights.layout, self.matrices());
        if !weights.scheme().has_matmul() {
            let taken = Scheme::ALL.iter().filter(|scheme| scheme.has_matmul());
            let names = taken.map(|scheme| scheme.name()).collect::<Vec<_>>().join(", ");
            return Err(weights.refusal(format!("matmul, whose weights must be one of {names}")));
        } else if weights.scale_layout() != ScaleLayout::Linear {
            return Err(weights.refusal("matmul with swizzled scales: reorder them to linear"));
        } else if weights.rotation().is_some() || weights.groups().is_some() {
            return Err(weights.refusal("matmul with rotated weights or row groups"));
        }
        check_length("a row of x", weights.cols(), x.shape.cols)?;
        if count == 0 || !weights.rows().is_multiple_of(count) {
            return Err(Error::NotAStack { rows: weights.rows(), count });
        }
        if let Some((_, indices)) = &self.experts {
            check_length("the experts' indices", x.shape.rows, indices.len())?;
            indices.check_reach(count)?;
        }
        if let Some(bias) = &self.bias {
            check_length("the bias", weights.rows(), self.bias_role().count(bias)?)?;
        }
        check_length("the stack of experts", count, weights.matrices().unwrap_or(count))
    }
}

impl Layer<&[u8]> {
    /// Checks that each row of x names a matrix.
    pub(crate) fn check_experts(&self) -> Result<()> {
        let Some((count, indices)) = self.experts else { return Ok(()) };
        match (0..indices.len()).find(|&row| indices.below(row, count).is_none()) {
            Some(row) => Err(Error::NoSuchExpert { row, given: indices.get(row), count }),
            None => Ok(()),
        }
    }

    /// The matrix that a row of x is multiplied by, once the experts have been checked.
    pub(crate) fn expert_of(&self, row: usize) -> usize {
        self.experts.map_or(0, |(_, indices)| indices.get(row) as usize)
    }

    /// A matrix's global scale; 1 for MX.
    pub(crate) fn global_scale_of(&self, expert: usize) -> f32 {
        let own = if self.weights.layout.matrices().is_some() { expert } else { 0 };
        self.weights.global_scale.map_or(1.0, |all| f32::from_le_bytes(all.as_chunks().0[own]))
    }
}
