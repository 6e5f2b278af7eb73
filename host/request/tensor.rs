//! A matrix of any float type, in any place, with what says how to quantize it.

use super::error::check_length;
use super::importance;
use super::memory::{Memory, Role, Storage, replaced};
use super::parts::{Parts, check_ends};
use crate::{Error, FloatType, Recipe, Result, Seed};

pub(crate) const GROUP_ENDS: Role = Role::stored("the groups' ends", 4);
const IMPORTANCE: Role = Role::items("the importance", 4);
const GIVEN_SCALE: Role = Role::stored("the given scale", 4);
const SEED: Role = Role::stored("the seed", 8);
const SEED_OFFSET: Role = Role::stored("the seed's offset", 8);

/// A row-major matrix whose type and place are known only at run time.
///
/// Its methods are those of [`Matrix`](crate::Matrix) and `cuda::DeviceMatrix`, which wrap it. A scale or a
/// seed in memory is read when the call runs, on any device.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<B> {
    /// `None` if they are in the call's output.
    pub(crate) values: Option<B>,
    pub(crate) dtype: FloatType,
    pub(crate) shape: Shape,
    pub(crate) parts: Parts,
    pub(crate) group_ends: Option<B>,
    pub(crate) importance: Option<B>,
    pub(crate) given_scale: Option<B>,
    /// Whether the given scale is a largest magnitude, from which the global scale follows.
    pub(crate) is_amax: bool,
    pub(crate) seed: Option<B>,
    pub(crate) seed_offset: Option<B>,
}

impl<'a> Tensor<Memory<'a>> {
    /// Fails unless there are exactly `rows * cols` values.
    pub fn new(
        values: impl Into<Memory<'a>>,
        dtype: FloatType,
        rows: usize,
        cols: usize,
    ) -> Result<Self> {
        let (values, matrix) = (values.into(), Self::in_output(dtype, rows, cols)?);
        check_length("the input", rows * cols, matrix.role().count(&values)?)?;
        Ok(Self { values: Some(values), ..matrix })
    }

    /// A matrix whose rows start `stride` values apart.
    pub fn strided(
        values: impl Into<Memory<'a>>,
        dtype: FloatType,
        rows: usize,
        cols: usize,
        stride: usize,
    ) -> Result<Self> {
        let values = values.into();
        let len = Role::items("the values", dtype.size()).count(&values)?;
        let shape = Shape::strided(len, rows, cols, stride)?;
        Ok(Self::alone(Some(values), dtype, shape))
    }

    /// A matrix with no gaps that lies in the output of [`Op::Fake`](crate::call::Op::Fake), whose result
    /// replaces it.
    pub fn in_output(dtype: FloatType, rows: usize, cols: usize) -> Result<Self> {
        rows.checked_mul(cols).ok_or(Error::ShapeOverflow { rows, cols })?;
        Ok(Self::alone(None, dtype, Shape { rows, cols, stride: cols }))
    }

    /// Has its rows quantized as `count` matrices of equal height.
    pub fn stacked(self, count: usize) -> Result<Self> {
        Ok(Self { parts: Parts::stack(self.shape.rows, count)?, group_ends: None, ..self })
    }

    /// Has each run of rows quantized as if it were alone. The ends are `i32`s.
    pub fn group_ends(self, ends: impl Into<Memory<'a>>) -> Result<Self> {
        let ends = ends.into();
        Ok(self.with_groups(GROUP_ENDS.count(&ends)?, ends))
    }

    pub(crate) fn with_groups(self, count: usize, ends: Memory<'a>) -> Self {
        Self { parts: Parts::Groups(count), group_ends: Some(ends), ..self }
    }

    /// Has a search weigh each column's errors by an `f32`.
    pub fn importance(self, importance: impl Into<Memory<'a>>) -> Result<Self> {
        let importance = importance.into();
        importance::check_len(IMPORTANCE.count(&importance)?, self.shape.cols, self.parts)?;
        Ok(Self { importance: Some(importance), ..self })
    }

    /// Gives the global scale as one `f32`, which outranks the recipe's.
    pub fn global_scale(self, scale: impl Into<Memory<'a>>) -> Result<Self> {
        let scale = one(Role::stored("the global scale", 4), scale.into())?;
        Ok(Self { given_scale: scale, is_amax: false, ..self })
    }

    /// Gives the global scale that a matrix would get whose largest magnitude is this one `f32`.
    pub fn global_scale_for(self, amax: impl Into<Memory<'a>>) -> Result<Self> {
        let amax = one(Role::stored("the largest magnitude", 4), amax.into())?;
        Ok(Self { given_scale: amax, is_amax: true, ..self })
    }

    /// Rounds stochastically, by the stream that one `u64` names.
    pub fn seed(self, seed: impl Into<Memory<'a>>) -> Result<Self> {
        Ok(Self { seed: one(SEED, seed.into())?, ..self })
    }

    /// Skips as many more of the seed's words as one `u64` says.
    pub fn seed_offset(self, offset: impl Into<Memory<'a>>) -> Result<Self> {
        Ok(Self { seed_offset: one(SEED_OFFSET, offset.into())?, ..self })
    }
}

fn one(role: Role, memory: Memory<'_>) -> Result<Option<Memory<'_>>> {
    check_length(role.name, 1, role.count(&memory)?).map(|()| Some(memory))
}

impl<B: Storage> Tensor<B> {
    pub(crate) fn alone(values: Option<B>, dtype: FloatType, shape: Shape) -> Self {
        let (group_ends, importance, given_scale, seed, seed_offset) = Default::default();
        let (parts, is_amax) = (Parts::One, false);
        Self {
            values,
            dtype,
            shape,
            parts,
            group_ends,
            importance,
            given_scale,
            is_amax,
            seed,
            seed_offset,
        }
    }

    /// The type of the values.
    pub fn dtype(&self) -> FloatType {
        self.dtype
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.shape.rows
    }

    /// The number of values in a row.
    pub fn cols(&self) -> usize {
        self.shape.cols
    }

    pub(crate) fn role(&self) -> Role {
        Role::items("the values", self.dtype.size())
    }

    pub(crate) fn try_map<'a, C: Storage>(
        &'a self,
        each: &mut impl FnMut(Role, &'a B) -> Result<C>,
    ) -> Result<Tensor<C>> {
        let mut new = |role, old: &'a Option<B>| {
            old.as_ref().map(|old| replaced(role, old, each)).transpose()
        };
        Ok(Tensor {
            values: new(self.role(), &self.values)?,
            dtype: self.dtype,
            shape: self.shape,
            parts: self.parts,
            group_ends: new(GROUP_ENDS, &self.group_ends)?,
            importance: new(IMPORTANCE, &self.importance)?,
            given_scale: new(GIVEN_SCALE, &self.given_scale)?,
            is_amax: self.is_amax,
            seed: new(SEED, &self.seed)?,
            seed_offset: new(SEED_OFFSET, &self.seed_offset)?,
        })
    }

    pub(crate) fn form(&self) -> Form {
        Form {
            shape: self.shape,
            parts: self.parts,
            importance_len: self.importance.as_ref().map(|floats| floats.byte_len() / 4),
            has_scale: self.given_scale.is_some(),
            has_seed: self.seed.is_some(),
            has_seed_offset: self.seed_offset.is_some(),
        }
    }

    /// Whether the caller chooses the global scale, here or in the recipe.
    pub(crate) fn is_given_scale(&self, recipe: &Recipe) -> bool {
        self.given_scale.is_some() || recipe.global_scale.is_some()
    }
}

impl Tensor<Memory<'_>> {
    /// Checks those of the groups' ends and the importance that the host can read.
    pub(crate) fn check_values(&self) -> Result<()> {
        if let Some(Memory::Host(ends)) = self.group_ends {
            check_ends(ends, self.shape.rows)?;
        }
        match self.importance {
            Some(floats @ Memory::Host(_)) => {
                importance::check_values(bytemuck::cast_slice(floats.on_host(IMPORTANCE)?))
            }
            _ => Ok(()),
        }
    }
}

impl Tensor<&[u8]> {
    /// The recipe with this matrix's scale and seed in it.
    pub(crate) fn settle(&self, recipe: &Recipe) -> Result<Recipe> {
        let word = |bytes: Option<&[u8]>| bytes.map(bytemuck::pod_read_unaligned::<u64>);
        let mut recipe = match self.given_scale.map(bytemuck::pod_read_unaligned) {
            Some(amax) if self.is_amax => recipe.global_scale_for(amax),
            Some(scale) => recipe.global_scale(scale),
            None => *recipe,
        };
        if let Some(key) = word(self.seed).or(recipe.seed.map(Seed::key)) {
            let seed = Seed::new(key).skip(recipe.seed.map_or(0, Seed::offset));
            recipe = recipe.stochastic(seed.skip(word(self.seed_offset).unwrap_or(0)));
        }
        recipe.check_global_scale().map(|()| recipe)
    }

    /// The rows that quantizing reads, which are not those after the last group.
    pub(crate) fn rows_read(&self) -> usize {
        let parts = self.parts.rows(self.shape.rows, self.group_ends.unwrap_or_default());
        parts.last().map_or(0, |rows| rows.end)
    }
}

/// All of an input that decides whether a recipe takes it, and the result's layout.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Form {
    pub shape: Shape,
    pub parts: Parts,
    pub importance_len: Option<usize>,
    pub has_scale: bool,
    pub has_seed: bool,
    pub has_seed_offset: bool,
}

impl Form {
    /// Fails if there is a scale or a seed, for a call that rounds nothing by them.
    pub fn check_has_no_recipe(self, call: &'static str) -> Result<()> {
        match self.has_scale || self.has_seed || self.has_seed_offset {
            true => Err(Error::Unused { call, option: "a global scale or a seed" }),
            false => Ok(()),
        }
    }

    /// Fails if there is more than values, for a call that would have to pass over the rest.
    pub fn check_is_bare(self, call: &'static str) -> Result<()> {
        match (self.parts, self.importance_len) {
            (Parts::Groups(_), _) => Err(Error::Unused { call, option: "row groups" }),
            (_, Some(_)) => Err(Error::Unused { call, option: "importance" }),
            _ => self.check_has_no_recipe(call),
        }
    }
}

/// A shape that has been checked against a buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub rows: usize,
    pub cols: usize,
    pub stride: usize,
}

impl Shape {
    pub fn strided(len: usize, rows: usize, cols: usize, stride: usize) -> Result<Self> {
        if stride < cols {
            return Err(Error::Stride { cols, stride });
        } else if rows == 0 || cols == 0 {
            return Ok(Self { rows, cols, stride: cols });
        }
        match (rows - 1).checked_mul(stride).and_then(|start| start.checked_add(cols)) {
            None => Err(Error::ShapeOverflow { rows, cols: stride }),
            Some(expected) if expected > len => {
                Err(Error::Length { what: "the input", expected, given: len })
            }
            Some(_) => Ok(Self { rows, cols, stride: if rows == 1 { cols } else { stride } }),
        }
    }

    /// This shape as one row, if there are no gaps between them.
    pub fn as_one_row(self) -> Option<Self> {
        let cols = self.rows * self.cols;
        (self.stride == self.cols).then_some(Self { rows: 1, cols, stride: cols })
    }
}
