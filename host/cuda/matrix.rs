//! Input in device memory.

use mxcast_kernels::internal::{Plane, Values};

use super::plan::{GlobalScale, Importance, QuantizeRequest};
use super::queue::Queue;
use super::region::Region;
use super::{AsDeviceView, DeviceView};
use crate::error::check_length;
use crate::matrix::{Form, Shape};
use crate::parts::Parts;
use crate::{Error, Layout, Quantized, Recipe, Result, Seed, Value, importance};

/// A row-major matrix in device memory, and whatever else about its quantization is there. All of it is
/// read when the stream gets there, and so at each replay of a CUDA graph. See [`Matrix`](crate::Matrix).
#[derive(Clone, Copy, Debug)]
pub struct DeviceMatrix<'a, T> {
    pub(super) values: DeviceView<'a, T>,
    pub(super) shape: Shape,
    parts: Parts,
    group_ends: Option<DeviceView<'a, i32>>,
    global_scale: Option<(Given, DeviceView<'a, f32>)>,
    seed: Option<DeviceView<'a, u64>>,
    seed_offset: Option<DeviceView<'a, u64>>,
    importance: Option<DeviceView<'a, f32>>,
}

/// What an `f32` in device memory says about the global scale.
#[derive(Clone, Copy, Debug)]
enum Given {
    Scale,
    Amax,
}

impl<'a, T: Value> DeviceMatrix<'a, T> {
    /// Fails unless there are exactly `rows * cols` values.
    pub fn new(values: &'a impl AsDeviceView<T>, rows: usize, cols: usize) -> Result<Self> {
        let values = values.view();
        Ok(Self::alone(values, Shape::dense(values.len(), rows, cols)?))
    }

    /// See [`Matrix::strided`](crate::Matrix::strided).
    pub fn strided(
        values: &'a impl AsDeviceView<T>,
        rows: usize,
        cols: usize,
        stride: usize,
    ) -> Result<Self> {
        let values = values.view();
        Ok(Self::alone(values, Shape::strided(values.len(), rows, cols, stride)?))
    }

    fn alone(values: DeviceView<'a, T>, shape: Shape) -> Self {
        let parts = Parts::One;
        Self {
            values,
            shape,
            parts,
            group_ends: None,
            global_scale: None,
            seed: None,
            seed_offset: None,
            importance: None,
        }
    }

    /// See [`Matrix::stacked`](crate::Matrix::stacked). One call takes up to 65535 matrices.
    pub fn stacked(self, count: usize) -> Result<Self> {
        Ok(Self { parts: Parts::stack(self.shape.rows, count)?, group_ends: None, ..self })
    }

    /// See [`Matrix::group_ends`](crate::Matrix::group_ends). An end that is before its group's start is
    /// taken as that start, and one past the last row as that row's end.
    #[must_use]
    pub fn group_ends(self, ends: &'a impl AsDeviceView<i32>) -> Self {
        let ends = ends.view();
        Self { parts: Parts::Groups(ends.len()), group_ends: Some(ends), ..self }
    }

    /// [`Recipe::global_scale`] from one `f32` in device memory, which outranks the recipe's. If it is not
    /// finite and positive, all output decodes to NaN.
    pub fn global_scale(self, scale: &'a impl AsDeviceView<f32>) -> Result<Self> {
        self.given("the global scale", Given::Scale, scale.view())
    }

    /// The same for [`Recipe::global_scale_for`]: the `f32` is a largest magnitude, such as
    /// [`Gpu::amax`](super::Gpu::amax) gives. If it is negative or not finite, all output decodes to NaN.
    pub fn global_scale_for(self, amax: &'a impl AsDeviceView<f32>) -> Result<Self> {
        self.given("the largest magnitude", Given::Amax, amax.view())
    }

    fn given(
        self,
        what: &'static str,
        meaning: Given,
        floats: DeviceView<'a, f32>,
    ) -> Result<Self> {
        check_length(what, 1, floats.len())?;
        Ok(Self { global_scale: Some((meaning, floats)), ..self })
    }

    /// Rounds stochastically, by the stream that one `u64` in device memory names. It takes the place of
    /// the number in any [`Seed`] of the recipe, whose offset stays.
    pub fn seed(self, seed: &'a impl AsDeviceView<u64>) -> Result<Self> {
        check_length("the seed", 1, seed.view().len())?;
        Ok(Self { seed: Some(seed.view()), ..self })
    }

    /// Skips as many more of the seed's words as one `u64` in device memory says. There must be a seed.
    /// Multiples of 8 are fastest.
    pub fn seed_offset(self, offset: &'a impl AsDeviceView<u64>) -> Result<Self> {
        check_length("the seed's offset", 1, offset.view().len())?;
        Ok(Self { seed_offset: Some(offset.view()), ..self })
    }

    /// See [`Matrix::importance`](crate::Matrix::importance). Only its length is checked here. A block
    /// decodes to NaN if the importance of one of its columns is negative or not finite.
    pub fn importance(self, importance: &'a impl AsDeviceView<f32>) -> Result<Self> {
        let importance = importance.view();
        importance::check_len(importance.len(), self.shape.cols, self.parts)?;
        Ok(Self { importance: Some(importance), ..self })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.shape.rows
    }

    /// The number of values in a row.
    pub fn cols(&self) -> usize {
        self.shape.cols
    }

    pub(super) fn form(&self) -> Form {
        let importance_len = self.importance.map(|importance| importance.len());
        Form { shape: self.shape, parts: self.parts, importance_len }
    }

    /// Whether the caller chooses the global scale, here or in the recipe.
    pub(super) fn is_given_scale(&self, recipe: &Recipe) -> bool {
        self.global_scale.is_some() || recipe.global_scale.is_some()
    }

    /// Fails if it has more than values, for a call that would have to pass over the rest.
    pub(super) fn check_is_bare(&self, call: &'static str) -> Result<()> {
        self.form().check_is_bare(call)?;
        match self.global_scale.is_some() || self.seed.or(self.seed_offset).is_some() {
            true => Err(Error::Unused { call, option: "a global scale or a seed" }),
            false => Ok(()),
        }
    }

    /// The address of any groups' ends.
    pub(super) fn ends_address(&self) -> u64 {
        self.group_ends.map_or(0, |ends| ends.address())
    }

    /// Checks all its buffers. The values come first.
    pub(super) fn regions(&self, queue: &Queue<'_>) -> Result<[Option<Region>; 6]> {
        let word = |view: Option<DeviceView<'_, u64>>, what| {
            view.map(|view| queue.region(&view, what)).transpose()
        };
        Ok([
            Some(queue.region(&self.values, "the values")?),
            self.group_ends.map(|ends| queue.region(&ends, "the groups' ends")).transpose()?,
            self.global_scale
                .map(|(_, given)| queue.region(&given, "the given scale"))
                .transpose()?,
            word(self.seed, "the seed")?,
            word(self.seed_offset, "the seed's offset")?,
            self.importance.map(|view| queue.region(&view, "the importance")).transpose()?,
        ])
    }

    /// See `Recipe::keeping_global_scale`.
    pub(super) fn keeping_global_scale<B>(
        &self,
        recipe: &Recipe,
        out: &Quantized<B>,
    ) -> Result<Recipe> {
        match recipe.has_one_scale() {
            true => recipe.keeping_global_scale(out, self.global_scale.is_some()),
            false => Ok(*recipe),
        }
    }

    /// The request to fill an output by rows, one by columns, or both.
    pub(super) fn request(
        &self,
        recipe: &Recipe,
        outputs: [Option<(Plane, Layout)>; 2],
    ) -> Result<QuantizeRequest> {
        let global_scale = match self.global_scale {
            None => recipe.global_scale.map_or(GlobalScale::Computed, GlobalScale::Given),
            Some((meaning, given)) => {
                recipe.check_takes_global_scale()?;
                GlobalScale::At {
                    address: given.address(),
                    is_amax: matches!(meaning, Given::Amax),
                }
            }
        };
        let seed = recipe.seed.or(self.seed.map(|_| Seed::new(0)));
        let recipe = &seed.map_or(*recipe, |seed| recipe.stochastic(seed));
        if seed.is_none() && self.seed_offset.is_some() {
            let option = "a seed's offset with no seed".to_owned();
            return Err(Error::Unsupported { scheme: recipe.scheme, option });
        }
        let rows = match self.parts {
            Parts::One => self.shape.rows,
            Parts::Stack(count) => self.shape.rows / count,
            Parts::Groups(_) => self.shape.rows.min(crate::layout::TILE_ROWS),
        };
        let [by_rows, by_columns] = outputs.map(|out| out.map(|(plane, _)| plane));
        Ok(QuantizeRequest {
            values: Shape { rows, ..self.shape }.at(self.values.address()),
            by_rows,
            by_columns,
            scaler: recipe.scaler(T::KIND),
            importance: self.importance.map(|view| Importance {
                address: view.address(),
                is_shared: view.len() == self.shape.cols,
            }),
            seed,
            seed_in_memory: [self.seed, self.seed_offset]
                .map(|word| word.map_or(0, |word| word.address())),
            global_scale,
            is_square: recipe.is_square,
            rotations: outputs.map(|out| {
                out.map_or_else(Default::default, |(_, layout)| layout.rotation_constants())
            }),
        })
    }
}

impl Shape {
    /// A matrix of this shape, before its kernel is chosen.
    pub(super) fn at(self, address: u64) -> Values {
        let Self { rows, cols, stride } = self;
        Values { rows: rows as u64, stride: stride as u64, ..Values::row(address, cols as u64) }
    }
}
