//! What x is multiplied by, and the checks that every back end makes of a product.
//!
//! A *route* is a row of x and the matrix that it is multiplied by, and gives a row of outputs.

use std::marker::PhantomData;

use super::error::check_length;
use super::index::Indices;
use super::matrix::Host;
use super::memory::{Memory, Role, Storage, replaced};
use super::parts::{check_ends, end_of};
use super::tensor::{Form, GROUP_ENDS};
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
/// W is in a scheme that [has a product](Scheme::has_matmul), with linear scales, and is read where it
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

    /// Takes the weights' rows, and the bias, as a stack of `count` matrices of equal height. If they were
    /// quantized as a stack, `count` must be its own, and each matrix has its own global scale.
    ///
    /// Each row of x has as many neighbouring `indices`, and y has a row for each index: the product with that
    /// matrix, or zeros for -1.
    ///
    /// ```
    /// use mxcast::{Linear, Matrix, Recipe, Scheme, cpu};
    ///
    /// let experts = Matrix::new(&[1.0_f32, 2.0, 4.0], 3, 1)?.stacked(3)?;
    /// let q = cpu::quantize(&Recipe::new(Scheme::Mxfp4), experts)?;
    /// let x = Matrix::new(&[127.0_f32, 254.0], 2, 1)?;
    ///
    /// let two_each = Linear::<f32>::new(&q).experts(3, &[2, 0, 1, -1]);
    /// assert_eq!(cpu::matmul(x, two_each.clone())?, [508.0, 127.0, 508.0, 0.0]);
    /// let mixed = two_each.expert_weights(2, &[0.25_f32, 0.75, 0.5, 0.5]);
    /// assert_eq!(cpu::matmul(x, mixed)?, [222.25, 254.0]);
    /// # Ok::<(), mxcast::Error>(())
    /// ```
    #[must_use]
    pub fn experts<I: IndexType>(self, count: usize, indices: &'a [I]) -> Self {
        Self::of(self.layer.experts(count, indices.into()))
    }

    /// Takes the place of [`experts`](Self::experts) for rows of x that are sorted by expert. There is an end
    /// for each matrix, whose rows stop before it. Rows after the last end give zeros.
    #[must_use]
    pub fn group_ends(self, ends: &'a [i32]) -> Self {
        Self::of(self.layer.group_ends(ends))
    }

    /// Gives each index of the [`experts`](Self::experts) a weight. The results of each `per_token`
    /// neighbouring indices, times their weights, are summed into one row of y.
    #[must_use]
    pub fn expert_weights<W: Value>(self, per_token: usize, weights: &'a [W]) -> Self {
        Self::of(self.layer.expert_weights(per_token, weights, W::TYPE))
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
    pub(crate) routing: Routing<B>,
    pub(crate) mixing: Option<Mixing<B>>,
}

/// Which matrices the rows of x go to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Routing<B> {
    /// There is only one.
    Dense,
    /// The number of matrices, and each route's.
    Indices(usize, Indices<B>),
    /// An `i32` for each matrix.
    Ends(B),
}

/// How routes are summed into the rows of y.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mixing<B> {
    pub routes_in_sum: usize,
    /// One for each route.
    pub weights: B,
    pub dtype: FloatType,
}

impl<B> Mixing<B> {
    fn role(&self) -> Role {
        Role::items("the experts' weights", self.dtype.size())
    }
}

impl<'a> Layer<Memory<'a>> {
    /// Weights with a row for each output, whose results are of `dtype`.
    pub fn new(weights: Quantized<Memory<'a>>, dtype: FloatType) -> Self {
        Self { weights, dtype, bias: None, routing: Routing::Dense, mixing: None }
    }

    /// Adds a bias of the results' type.
    #[must_use]
    pub fn bias(self, bias: impl Into<Memory<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Multiplies each row of x by those of `count` matrices that its indices name.
    #[must_use]
    pub fn experts(self, count: usize, indices: Indices<Memory<'a>>) -> Self {
        Self { routing: Routing::Indices(count, indices), ..self }
    }

    /// Multiplies each run of rows by its own matrix. The ends are `i32`s.
    #[must_use]
    pub fn group_ends(self, ends: impl Into<Memory<'a>>) -> Self {
        Self { routing: Routing::Ends(ends.into()), ..self }
    }

    /// Sums the results of each `per_token` indices, times weights of `dtype`.
    #[must_use]
    pub fn expert_weights(
        self,
        per_token: usize,
        weights: impl Into<Memory<'a>>,
        dtype: FloatType,
    ) -> Self {
        Self {
            mixing: Some(Mixing { routes_in_sum: per_token, weights: weights.into(), dtype }),
            ..self
        }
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
        let routing = match &self.routing {
            Routing::Dense => Routing::Dense,
            Routing::Indices(count, indices) => Routing::Indices(*count, indices.try_map(each)?),
            Routing::Ends(ends) => Routing::Ends(replaced(GROUP_ENDS, ends, each)?),
        };
        let mixing = match &self.mixing {
            Some(mixing @ Mixing { routes_in_sum, weights, dtype }) => {
                let weights = replaced(mixing.role(), weights, each)?;
                Some(Mixing { routes_in_sum: *routes_in_sum, weights, dtype: *dtype })
            }
            None => None,
        };
        Ok(Layer { weights, dtype: self.dtype, bias, routing, mixing })
    }

    /// The number of matrices in the weights.
    pub(crate) fn matrices(&self) -> usize {
        match &self.routing {
            Routing::Dense => 1,
            Routing::Indices(count, _) => *count,
            Routing::Ends(ends) => ends.byte_len() / GROUP_ENDS.item_bytes,
        }
    }

    /// The routes of so many rows of x.
    pub(crate) fn routes(&self, rows: usize) -> usize {
        if let Routing::Indices(_, indices) = &self.routing { indices.len() } else { rows }
    }

    /// The neighbouring routes that share one of so many rows of x.
    pub(crate) fn routes_in_row(&self, rows: usize) -> usize {
        self.routes(rows).checked_div(rows).unwrap_or(1).max(1)
    }

    /// The rows of y for so many of x, once the product has been checked.
    pub(crate) fn rows_of_y(&self, rows: usize) -> usize {
        self.routes(rows) / self.mixing.as_ref().map_or(1, |mixing| mixing.routes_in_sum)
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
            return Err(weights.refusal(format!(
                "matmul with {}: reorder them to linear",
                weights.scale_layout().description()
            )));
        } else if weights.rotation().is_some() || weights.groups().is_some() {
            return Err(weights.refusal("matmul with rotated weights or row groups"));
        }
        check_length("a row of x", weights.cols(), x.shape.cols)?;
        if count == 0 || !weights.rows().is_multiple_of(count) {
            return Err(Error::NotAStack { rows: weights.rows(), count });
        }
        let (rows, routes) = (x.shape.rows, self.routes(x.shape.rows));
        match &self.routing {
            Routing::Dense => {}
            Routing::Indices(_, indices) => {
                check_length("the experts' indices", rows * self.routes_in_row(rows), routes)?;
                indices.check_reach(count)?;
            }
            Routing::Ends(ends) => drop(GROUP_ENDS.count(ends)?),
        }
        if let Some(mixing) = &self.mixing {
            if !matches!(self.routing, Routing::Indices(..)) {
                return Err(Error::NoExpertsToWeigh);
            } else if mixing.routes_in_sum == 0 || !routes.is_multiple_of(mixing.routes_in_sum) {
                return Err(Error::UnevenTokens {
                    indices: routes,
                    per_token: mixing.routes_in_sum,
                });
            }
            check_length(mixing.role().name, routes, mixing.role().count(&mixing.weights)?)?;
        }
        if let Some(bias) = &self.bias {
            check_length("the bias", weights.rows(), self.bias_role().count(bias)?)?;
        }
        check_length("the stack of experts", count, weights.matrices().unwrap_or(count))
    }
}

impl Layer<&[u8]> {
    /// Checks that each route of so many rows of x names a matrix, or none.
    pub(crate) fn check_routes(&self, rows: usize) -> Result<()> {
        match self.routing {
            Routing::Dense => Ok(()),
            Routing::Ends(ends) => check_ends(ends, rows),
            Routing::Indices(count, indices) => {
                indices.first_astray(count).map_or(Ok(()), |route| {
                    Err(Error::NoSuchExpert {
                        row: route / self.routes_in_row(rows),
                        given: indices.get(route),
                        count,
                    })
                })
            }
        }
    }

    /// A route's matrix, if it has one, once the routes have been checked.
    pub(crate) fn expert_of(&self, route: usize) -> Option<usize> {
        match self.routing {
            Routing::Dense => Some(0),
            Routing::Indices(count, indices) => indices.below(route, count),
            Routing::Ends(ends) => {
                let ends = ends.as_chunks().0;
                Some(ends.partition_point(|end| end_of(end) as usize <= route))
                    .filter(|&expert| expert < ends.len())
            }
        }
    }

    /// A matrix's global scale; 1 but for NVFP4.
    pub(crate) fn global_scale_of(&self, expert: usize) -> f32 {
        let own = if self.weights.layout.matrices().is_some() { expert } else { 0 };
        self.weights.global_scale.map_or(1.0, |all| f32::from_le_bytes(all.as_chunks().0[own]))
    }
}
