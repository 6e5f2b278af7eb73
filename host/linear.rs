//! What x is multiplied by, and the checks that every back end makes of a product.

use crate::error::check_length;
use crate::index::Indices;
use crate::matrix::{Form, Shape};
use crate::{Error, IndexType, Layout, Quantized, Result, ScaleLayout, Scheme, Storage, Value};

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
#[derive(Clone, Debug)]
pub struct Linear<'a, Y> {
    pub(crate) weights: Quantized<&'a [u8]>,
    pub(crate) bias: Option<&'a [Y]>,
    pub(crate) experts: Option<(usize, Indices<'a>)>,
}

impl<'a, Y: Value> Linear<'a, Y> {
    /// Weights with a row for each output, and no bias.
    pub fn new(weights: &'a Quantized<impl Storage + AsRef<[u8]>>) -> Self {
        Self { weights: weights.map(AsRef::as_ref), bias: None, experts: None }
    }

    /// Adds a bias, which has a value for each row of the weights.
    #[must_use]
    pub fn bias(self, bias: &'a [Y]) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Takes the weights' rows, and the bias, as a stack of `count` matrices of equal height. Row `i`
    /// of x is multiplied by matrix `indices[i]`. If the weights were quantized as a stack, `count` must be
    /// its own, and each matrix has its own global scale.
    #[must_use]
    pub fn experts<I: IndexType>(self, count: usize, indices: &'a [I]) -> Self {
        Self { experts: Some((count, Indices::new(indices))), ..self }
    }

    /// Checks everything but the output's length.
    pub(crate) fn check(&self, x: Form) -> Result<Product> {
        x.check_is_bare("matmul")?;
        let lengths = Lengths {
            bias: self.bias.map(<[Y]>::len),
            experts: self.experts.map(|(count, indices)| (count, indices.len())),
        };
        let product = Product::new(self.weights.layout, x.shape, lengths)?;
        if let Some((count, indices)) = self.experts
            && let Some(row) = (0..indices.len()).find(|&row| indices.below(row, count).is_none())
        {
            return Err(Error::NoSuchExpert { row, given: indices.get(row), count });
        }
        Ok(product)
    }

    /// The matrix that a row of x is multiplied by, once the request has been checked.
    pub(crate) fn expert_of(&self, row: usize) -> usize {
        self.experts.map_or(0, |(_, indices)| indices.get(row) as usize)
    }

    /// A matrix's global scale; 1 for MX.
    pub(crate) fn global_scale_of(&self, expert: usize) -> f32 {
        let own = if self.weights.layout.matrices().is_some() { expert } else { 0 };
        self.weights.global_scale.map_or(1.0, |all| f32::from_le_bytes(all.as_chunks().0[own]))
    }
}

/// The lengths of a product's optional buffers.
pub(crate) struct Lengths {
    pub bias: Option<usize>,
    /// The number of matrices, and of indices.
    pub experts: Option<(usize, usize)>,
}

/// The shape of a product that has been checked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Product {
    /// The rows of x, and of y.
    pub rows: usize,
    /// The values in a row of y, and so the rows of one matrix of weights.
    pub outputs: usize,
}

impl Product {
    pub fn new(weights: Layout, x: Shape, lengths: Lengths) -> Result<Self> {
        let scheme = weights.scheme();
        let refuse = |option: &str| Err(Error::Unsupported { scheme, option: option.to_owned() });
        if !scheme.has_matmul() {
            let taken = Scheme::ALL.iter().filter(|scheme| scheme.has_matmul());
            let names = taken.map(|scheme| scheme.name()).collect::<Vec<_>>().join(", ");
            return refuse(&format!("matmul, whose weights must be one of {names}"));
        } else if weights.scale_layout() != ScaleLayout::Linear {
            return refuse("matmul with swizzled scales: reorder them to linear");
        } else if weights.rotation().is_some() || weights.groups().is_some() {
            return refuse("matmul with rotated weights or row groups");
        }
        check_length("a row of x", weights.cols(), x.cols)?;
        let (count, indices) = lengths.experts.unwrap_or((1, x.rows));
        if count == 0 || !weights.rows().is_multiple_of(count) {
            return Err(Error::NotAStack { rows: weights.rows(), count });
        }
        check_length("the experts' indices", x.rows, indices)?;
        check_length("the bias", weights.rows(), lengths.bias.unwrap_or(weights.rows()))?;
        check_length("the stack of experts", count, weights.matrices().unwrap_or(count))?;

        let (rows, outputs) = (x.rows, weights.rows() / count);
        rows.checked_mul(outputs).ok_or(Error::ShapeOverflow { rows, cols: outputs })?;
        Ok(Self { rows, outputs })
    }

    /// The number of values in y.
    pub fn len(&self) -> usize {
        self.rows * self.outputs
    }
}
