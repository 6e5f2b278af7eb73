//! Indices that pick rows or experts.

use mxcast_kernels::internal::NO_ROW;

use super::memory::{Memory, Role, Storage, replaced};
use super::view::DeviceView;
use crate::{Error, Result};

/// `i32`, `u32` or `i64`. Where -1 picks nothing, so does `u32::MAX`.
pub trait IndexType: bytemuck::Pod + Sealed {}

pub trait Sealed {
    const KIND: IndexKind;
}

/// Names an [`IndexType`] at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the type of its name")]
#[non_exhaustive]
pub enum IndexKind {
    I32,
    U32,
    I64,
}

macro_rules! index_types {
    ($($type:ty => $kind:ident),+) => {$(
        impl IndexType for $type {}

        impl Sealed for $type {
            const KIND: IndexKind = IndexKind::$kind;
        }
    )+};
}

index_types!(i32 => I32, u32 => U32, i64 => I64);

/// Indices of any [`IndexType`], in any place.
#[derive(Clone, Copy, Debug)]
pub struct Indices<B> {
    pub(crate) entries: B,
    kind: IndexKind,
}

impl<'a> Indices<Memory<'a>> {
    /// Fails if the memory ends within an index.
    pub fn new(entries: Memory<'a>, kind: IndexKind) -> Result<Self> {
        let indices = Self { entries, kind };
        indices.role().count(&entries).map(|_| indices)
    }
}

impl<'a, I: IndexType> From<&'a [I]> for Indices<Memory<'a>> {
    fn from(indices: &'a [I]) -> Self {
        Self { entries: indices.into(), kind: I::KIND }
    }
}

impl<'a, I: IndexType> From<DeviceView<'a, I>> for Indices<Memory<'a>> {
    fn from(indices: DeviceView<'a, I>) -> Self {
        Self { entries: indices.into(), kind: I::KIND }
    }
}

impl<B: Storage> Indices<B> {
    pub(crate) fn role(&self) -> Role {
        Role::items("the indices", if self.kind == IndexKind::I64 { 8 } else { 4 })
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.byte_len() / self.role().item_bytes
    }

    pub(crate) fn try_map<'a, C: Storage>(
        &'a self,
        each: &mut impl FnMut(Role, &'a B) -> Result<C>,
    ) -> Result<Indices<C>> {
        Ok(Indices { entries: replaced(self.role(), &self.entries, each)?, kind: self.kind })
    }

    /// Checks that these can pick any of so many. A GPU reads a `u32` as the `i32` of the same bits.
    pub(crate) fn check_reach(&self, count: usize) -> Result<()> {
        match self.kind == IndexKind::U32 && count > 1 << 31 {
            true => Err(Error::IndexTooNarrow { count }),
            false => Ok(()),
        }
    }
}

impl Indices<&[u8]> {
    /// Fails unless each is one of so many rows, or picks none.
    pub(crate) fn check_rows(&self, rows: usize) -> Result<()> {
        match self.first_astray(rows) {
            Some(position) => Err(Error::NoSuchRow { position, given: self.get(position), rows }),
            None => Ok(()),
        }
    }

    /// The position of the first that is neither below `count` nor -1.
    pub(crate) fn first_astray(&self, count: usize) -> Option<usize> {
        (0..self.len()).find(|&at| self.get(at) != NO_ROW && self.below(at, count).is_none())
    }

    pub(crate) fn get(&self, position: usize) -> i64 {
        match self.kind {
            IndexKind::I32 => bytemuck::cast_slice::<u8, i32>(self.entries)[position].into(),
            IndexKind::U32 => match bytemuck::cast_slice::<u8, u32>(self.entries)[position] {
                u32::MAX => NO_ROW,
                index => index.into(),
            },
            IndexKind::I64 => bytemuck::cast_slice::<u8, i64>(self.entries)[position],
        }
    }

    /// An index, if it is from zero to below `count`.
    pub(crate) fn below(&self, position: usize, count: usize) -> Option<usize> {
        usize::try_from(self.get(position)).ok().filter(|&index| index < count)
    }
}
