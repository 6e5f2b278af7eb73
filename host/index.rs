//! Indices that pick rows or experts.

use mxcast_kernels::internal::NO_ROW;

use crate::{Error, Result};

/// `i32` or `i64`.
pub trait IndexType: bytemuck::Pod + Sealed {}

pub trait Sealed {}

impl IndexType for i32 {}
impl IndexType for i64 {}
impl Sealed for i32 {}
impl Sealed for i64 {}

/// A slice of either [`IndexType`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Indices<'a> {
    bytes: &'a [u8],
    size: usize,
}

impl<'a> Indices<'a> {
    pub fn new<I: IndexType>(indices: &'a [I]) -> Self {
        Self { bytes: bytemuck::cast_slice(indices), size: size_of::<I>() }
    }

    /// Fails unless each is one of so many rows, or picks none.
    pub fn of_rows<I: IndexType>(indices: &'a [I], rows: usize) -> Result<Self> {
        let indices = Self::new(indices);
        let is_astray =
            |&at: &usize| indices.get(at) != NO_ROW && indices.below(at, rows).is_none();
        match (0..indices.len()).find(is_astray) {
            Some(position) => {
                Err(Error::NoSuchRow { position, given: indices.get(position), rows })
            }
            None => Ok(indices),
        }
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.size
    }

    pub fn get(&self, position: usize) -> i64 {
        match self.size {
            4 => bytemuck::cast_slice::<u8, i32>(self.bytes)[position].into(),
            _ => bytemuck::cast_slice::<u8, i64>(self.bytes)[position],
        }
    }

    /// An index, if it is from zero to below `count`.
    pub fn below(&self, position: usize, count: usize) -> Option<usize> {
        usize::try_from(self.get(position)).ok().filter(|&index| index < count)
    }
}
