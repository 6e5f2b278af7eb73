//! Buffers with no type, on the host or on a GPU.

use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;

use super::rows::within;
use super::view::{AsDeviceView, DeviceView, DeviceViewMut};
use crate::{Error, Result};

/// Bytes that a call reads.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Memory<'a> {
    /// Host memory.
    Host(&'a [u8]),
    /// Device memory.
    Device(DeviceView<'a, u8>),
    /// A length in bytes with no memory behind it, to ask an operation for its [outputs](crate::call::Op::outputs).
    Absent(usize),
}

/// Bytes that a call writes.
#[derive(Debug)]
#[non_exhaustive]
pub enum MemoryMut<'a> {
    /// Host memory.
    Host(&'a mut [u8]),
    /// Device memory.
    Device(DeviceViewMut<'a, u8>),
}

/// What a buffer is to its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Role {
    /// What errors call it, such as "the scales".
    pub name: &'static str,
    /// The size of its items, to which a GPU needs it aligned.
    pub item_bytes: usize,
    /// Whether it holds little-endian bytes, which the host reads at any address.
    is_stored: bool,
}

impl Role {
    pub(crate) const fn items(name: &'static str, item_bytes: usize) -> Self {
        Self { name, item_bytes, is_stored: false }
    }

    pub(crate) const fn stored(name: &'static str, item_bytes: usize) -> Self {
        Self { name, item_bytes, is_stored: true }
    }

    /// The number of items in a buffer. Fails if it ends within one.
    pub(crate) fn count(self, buffer: &impl Storage) -> Result<usize> {
        let (given, expected) =
            (buffer.byte_len(), buffer.byte_len().next_multiple_of(self.item_bytes));
        match given == expected {
            true => Ok(given / self.item_bytes),
            false => Err(Error::Length { what: self.name, expected, given }),
        }
    }

    pub(crate) fn check_aligned(self, memory: Memory<'_>) -> Result<()> {
        let address = match memory {
            Memory::Host(bytes) if !self.is_stored => bytes.as_ptr().addr() as u64,
            Memory::Device(view) => view.address(),
            _ => 0,
        };
        match memory.is_empty() || address.is_multiple_of(self.item_bytes as u64) {
            true => Ok(()),
            false => Err(Error::Misaligned { what: self.name, item_bytes: self.item_bytes }),
        }
    }
}

impl<'a> Memory<'a> {
    /// The number of bytes.
    pub fn len(&self) -> usize {
        match self {
            Self::Host(bytes) => bytes.len(),
            Self::Device(view) => view.len(),
            Self::Absent(len) => *len,
        }
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Some of the bytes.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = within(range, self.len())?;
        Ok(match self {
            Self::Host(bytes) => Self::Host(&bytes[range]),
            Self::Device(view) => Self::Device(view.slice(range)?),
            Self::Absent(_) => Self::Absent(range.len()),
        })
    }

    /// The bytes, which can then be cast to the role's items.
    pub(crate) fn on_host(self, role: Role) -> Result<&'a [u8]> {
        match self {
            // An empty slice of bytes may have any address.
            Self::Host([]) => Ok(bytemuck::cast_slice::<u64, u8>(&[])),
            Self::Host(bytes) => role.check_aligned(self).map(|()| bytes),
            _ => Err(Error::NotHostMemory { what: role.name }),
        }
    }
}

impl<'a> MemoryMut<'a> {
    /// Some of the bytes.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = within(range, self.byte_len())?;
        Ok(match self {
            Self::Host(bytes) => Self::Host(&mut bytes[range]),
            Self::Device(view) => Self::Device(view.slice(range)?),
        })
    }

    /// Lends these bytes for a shorter time.
    pub fn reborrow(&mut self) -> MemoryMut<'_> {
        match self {
            Self::Host(bytes) => MemoryMut::Host(bytes),
            Self::Device(view) => MemoryMut::Device(DeviceViewMut::new(view.view())),
        }
    }

    /// The bytes, whose alignment must have been checked.
    pub(crate) fn on_host(&mut self, role: Role) -> Result<&mut [u8]> {
        match self {
            Self::Host([]) => Ok(bytemuck::cast_slice_mut::<u64, u8>(&mut [])),
            Self::Host(bytes) => Ok(bytes),
            Self::Device(_) => Err(Error::NotHostMemory { what: role.name }),
        }
    }
}

impl<'a, T: Pod> From<&'a [T]> for Memory<'a> {
    fn from(items: &'a [T]) -> Self {
        Self::Host(bytemuck::cast_slice(items))
    }
}

impl<'a, T: Pod> From<&'a mut [T]> for MemoryMut<'a> {
    fn from(items: &'a mut [T]) -> Self {
        Self::Host(bytemuck::cast_slice_mut(items))
    }
}

impl<'a, T: Pod> From<DeviceView<'a, T>> for Memory<'a> {
    fn from(view: DeviceView<'a, T>) -> Self {
        Self::Device(view.bytes())
    }
}

impl<'a, T: Pod> From<DeviceViewMut<'a, T>> for MemoryMut<'a> {
    fn from(view: DeviceViewMut<'a, T>) -> Self {
        Self::Device(view.bytes())
    }
}

/// A buffer that a [`Quantized`](crate::Quantized) can hold: `Vec<u8>`, `&[u8]`, `&mut [u8]`, `Box<[u8]>`,
/// `Arc<[u8]>`, or any device buffer or view of `u8`. With the `bytes` feature there is also `bytes::Bytes`,
/// which can own a memory map.
pub trait Storage: Lend {}

impl<B: Lend> Storage for B {}

/// Seals [`Storage`] to types whose length cannot change behind a shared reference.
pub trait Lend {
    fn lend(&self) -> Memory<'_>;

    fn byte_len(&self) -> usize {
        self.lend().len()
    }
}

macro_rules! lend {
    ($($type:ty),+ => |$buffer:ident| $memory:expr) => {$(
        impl $crate::request::memory::Lend for $type {
            fn lend(&self) -> $crate::request::memory::Memory<'_> {
                let $buffer = self;
                $memory
            }
        }
    )+};
}
pub(crate) use lend;

lend!(Vec<u8>, &[u8], &mut [u8], Box<[u8]>, Arc<[u8]> => |bytes| Memory::Host(bytes));
#[cfg(feature = "bytes")]
lend!(bytes::Bytes => |bytes| Memory::Host(bytes));
lend!(DeviceView<'_, u8>, DeviceViewMut<'_, u8> => |view| Memory::Device(view.view()));
lend!(Memory<'_> => |memory| *memory);
lend!(MemoryMut<'_> => |memory| match memory {
    MemoryMut::Host(bytes) => Memory::Host(bytes),
    MemoryMut::Device(view) => view.lend(),
});

/// What `each` makes of a buffer. Fails unless that is as long, which keeps its owner's checks true.
pub(crate) fn replaced<'a, B: Storage, C: Storage>(
    role: Role,
    buffer: &'a B,
    each: &mut impl FnMut(Role, &'a B) -> Result<C>,
) -> Result<C> {
    let new = each(role, buffer)?;
    super::error::check_length(role.name, buffer.byte_len(), new.byte_len()).map(|()| new)
}

pub(crate) fn copy_on_host(from: Memory<'_>, mut to: MemoryMut<'_>) -> Result<()> {
    super::error::check_length("the output", from.len(), to.byte_len())?;
    let from = from.on_host(Role::stored("the input", 1))?;
    to.on_host(Role::stored("the output", 1)).map(|to| to.copy_from_slice(from))
}
