//! What x is multiplied by, and the checks that every back end makes of a product.

use crate::error::check_length;
use crate::matrix::Shape;
use crate::{Error, Layout, Quantized, Result, ScaleLayout, Scheme, Storage, Value};

/// The weights of a product `y = x Wᵀ + bias` in host memory, where `y` and the bias are of type `Y`.
///
/// W is in `mxfp4`, either NVFP4, `mxfp6_e2m3` or `mxint8`, with linear scales, and is read where it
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
    pub(crate) global_scales: Option<&'a [f32]>,
}

impl<'a, Y: Value> Linear<'a, Y> {
    /// Weights with a row for each output, and no bias.
    pub fn new(weights: &'a Quantized<impl Storage + AsRef<[u8]>>) -> Self {
        Self { weights: weights.map(AsRef::as_ref), bias: None, experts: None, global_scales: None }
    }

    /// Adds a bias, which has a value for each row of the weights.
    #[must_use]
    pub fn bias(self, bias: &'a [Y]) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Takes the weights' rows, and the bias, as a stack of `count` matrices of equal height. Row `i`
    /// of x is multiplied by matrix `indices[i]`.
    #[must_use]
    pub fn experts<I: ExpertIndex>(self, count: usize, indices: &'a [I]) -> Self {
        let indices = Indices { bytes: bytemuck::cast_slice(indices), size: size_of::<I>() };
        Self { experts: Some((count, indices)), ..self }
    }

    /// Gives each matrix of an NVFP4 stack its own global scale, in place of the weights' one.
    #[must_use]
    pub fn global_scales(self, scales: &'a [f32]) -> Self {
        Self { global_scales: Some(scales), ..self }
    }

    /// Checks everything but the output's length.
    pub(crate) fn check(&self, x: Shape) -> Result<Product> {
        let lengths = Lengths {
            bias: self.bias.map(<[Y]>::len),
            experts: self.experts.map(|(count, indices)| (count, indices.len())),
            global_scales: self.global_scales.map(<[f32]>::len),
        };
        let product = Product::new(self.weights.layout, x, lengths)?;
        if let Some((count, indices)) = self.experts {
            for row in 0..indices.len() {
                let given = indices.get(row);
                if !usize::try_from(given).is_ok_and(|index| index < count) {
                    return Err(Error::NoSuchExpert { row, given, count });
                }
            }
        }
        Ok(product)
    }

    /// The matrix that a row of x is multiplied by, once the request has been checked.
    pub(crate) fn expert_of(&self, row: usize) -> usize {
        self.experts.map_or(0, |(_, indices)| indices.get(row) as usize)
    }

    /// A matrix's global scale; 1 for MX.
    pub(crate) fn global_scale_of(&self, expert: usize) -> f32 {
        let own = self.global_scales.map(|scales| scales[expert]);
        own.or(self.weights.global_scale()).unwrap_or(1.0)
    }
}

/// `i32` or `i64`.
pub trait ExpertIndex: bytemuck::Pod + Sealed {}

pub trait Sealed {}

impl ExpertIndex for i32 {}
impl ExpertIndex for i64 {}
impl Sealed for i32 {}
impl Sealed for i64 {}

/// A slice of either [`ExpertIndex`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Indices<'a> {
    bytes: &'a [u8],
    size: usize,
}

impl Indices<'_> {
    fn len(&self) -> usize {
        self.bytes.len() / self.size
    }

    fn get(&self, row: usize) -> i64 {
        match self.size {
            4 => bytemuck::cast_slice::<u8, i32>(self.bytes)[row].into(),
            _ => bytemuck::cast_slice::<u8, i64>(self.bytes)[row],
        }
    }
}

/// The lengths of a product's optional buffers.
pub(crate) struct Lengths {
    pub bias: Option<usize>,
    /// The number of matrices, and of indices.
    pub experts: Option<(usize, usize)>,
    pub global_scales: Option<usize>,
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
            return refuse("matmul with swizzled scales: quantize with linear ones");
        } else if lengths.global_scales.is_some() && !scheme.has_global_scale() {
            return refuse("global scales");
        }
        check_length("a row of x", weights.cols(), x.cols)?;
        let (count, indices) = lengths.experts.unwrap_or((1, x.rows));
        if count == 0 || !weights.rows().is_multiple_of(count) {
            return Err(Error::NotAStack { rows: weights.rows(), count });
        }
        check_length("the experts' indices", x.rows, indices)?;
        check_length("the bias", weights.rows(), lengths.bias.unwrap_or(weights.rows()))?;
        check_length("the global scales", count, lengths.global_scales.unwrap_or(count))?;

        let (rows, outputs) = (x.rows, weights.rows() / count);
        rows.checked_mul(outputs).ok_or(Error::ShapeOverflow { rows, cols: outputs })?;
        Ok(Self { rows, outputs })
    }

    /// The number of values in y.
    pub fn len(&self) -> usize {
        self.rows * self.outputs
    }
}
