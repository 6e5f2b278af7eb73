//! What an operation writes.

use super::{Buffer, Memory, MemoryMut, Role};
use crate::request::error::check_length;
use crate::request::memory::{Lend, lend, replaced};
use crate::{Error, FloatType, Layout, Quantized, Result, Storage};

const PLAIN: Role = Role::items("the output", 1);
const SECOND: Role = Role::items("the second output", 1);

/// The outputs of an [`Op`](super::Op), in buffers of type `B`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Output<B> {
    /// One array.
    Plain(B),
    /// Two arrays of one shape.
    Pair([B; 2]),
    /// A quantized matrix.
    Quantized(Quantized<B>),
    /// A matrix that is quantized by rows, and by columns.
    Both([Quantized<B>; 2]),
}

/// The type and shape of a buffer that is yet to be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extent {
    /// The type of its items; `None` for bytes.
    pub dtype: Option<FloatType>,
    /// The number of rows.
    pub rows: usize,
    /// The number of items in a row.
    pub cols: usize,
}

impl Extent {
    pub(super) fn new(dtype: Option<FloatType>, rows: usize, cols: usize) -> Result<Self> {
        let extent = Self { dtype, rows, cols };
        let bytes = rows.checked_mul(cols).and_then(|len| len.checked_mul(extent.item_bytes()));
        bytes.map(|_| extent).ok_or(Error::ShapeOverflow { rows, cols })
    }

    /// The size of one item.
    pub fn item_bytes(&self) -> usize {
        self.dtype.map_or(1, FloatType::size)
    }

    /// The size of the buffer.
    pub fn bytes(&self) -> usize {
        self.rows * self.cols * self.item_bytes()
    }

    fn check_fits(&self, role: Role, out: &MemoryMut<'_>) -> Result<()> {
        let role = Role::items(role.name, self.item_bytes());
        check_length(role.name, self.rows * self.cols, role.count(out)?)?;
        role.check_aligned(out.lend())
    }
}

lend!(Extent => |extent| Memory::Absent(extent.bytes()));

impl Quantized<Extent> {
    pub(super) fn extents(layout: Layout) -> Result<Self> {
        Self::make(layout, |cols| Ok(Extent { dtype: None, rows: 1, cols }))
    }
}

impl<B: Storage> Output<B> {
    /// These outputs in other buffers, each of which must be as long as the one that it replaces.
    pub fn try_map<'a, C: Storage>(
        &'a self,
        mut each: impl FnMut(Role, &'a B) -> Result<C>,
    ) -> Result<Output<C>> {
        let borrowed = match self {
            Self::Plain(out) => Output::Plain(out),
            Self::Pair(outs) => Output::Pair(outs.each_ref()),
            Self::Quantized(out) => Output::Quantized(out.map(|buffer| buffer)),
            Self::Both(outs) => Output::Both(outs.each_ref().map(|out| out.map(|buffer| buffer))),
        };
        borrowed.convert(|role, buffer| replaced(role, buffer, &mut each))
    }

    /// [`try_map`](Self::try_map), with exclusive borrows.
    pub fn try_map_mut<'a, C: Storage>(
        &'a mut self,
        mut each: impl FnMut(Role, &'a mut B) -> Result<C>,
    ) -> Result<Output<C>> {
        let borrowed = match self {
            Self::Plain(out) => Output::Plain(out),
            Self::Pair(outs) => Output::Pair(outs.each_mut()),
            Self::Quantized(out) => Output::Quantized(out.map_mut(|buffer| buffer)),
            Self::Both(outs) => {
                Output::Both(outs.each_mut().map(|out| out.map_mut(|buffer| buffer)))
            }
        };
        borrowed.convert(|role, buffer| {
            let (len, new) = (buffer.byte_len(), each(role, buffer)?);
            check_length(role.name, len, new.byte_len()).map(|()| new)
        })
    }
}

impl<B> Output<B> {
    fn convert<C>(self, mut each: impl FnMut(Role, B) -> Result<C>) -> Result<Output<C>> {
        Ok(match self {
            Self::Plain(out) => Output::Plain(each(PLAIN, out)?),
            Self::Pair([first, second]) => {
                Output::Pair([each(PLAIN, first)?, each(SECOND, second)?])
            }
            Self::Quantized(out) => Output::Quantized(out.convert(each)?),
            Self::Both([first, second]) => {
                Output::Both([first.convert(&mut each)?, second.convert(each)?])
            }
        })
    }

    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Plain(_) => "one array",
            Self::Pair(_) => "two arrays",
            Self::Quantized(_) => "a quantized matrix",
            Self::Both(_) => "two quantized matrices",
        }
    }
}

impl Output<Extent> {
    /// The size of the one array. Any other output has none, and is refused when the operation runs.
    pub(crate) fn plain_bytes(&self) -> usize {
        if let Self::Plain(extent) = self { extent.bytes() } else { 0 }
    }
}

impl Output<Buffer> {
    /// Borrows its buffers, for a [`Device`](super::Device) to write.
    pub fn lend_mut(&mut self) -> Output<MemoryMut<'_>> {
        self.try_map_mut(|_, buffer| Ok(buffer.memory_mut()))
            .expect("a buffer is as long as its memory")
    }
}

impl<'a> Output<MemoryMut<'a>> {
    /// One array: a slice, or a view of device memory.
    pub fn plain(out: impl Into<MemoryMut<'a>>) -> Self {
        Self::Plain(out.into())
    }

    /// Checks that these are the outputs that an operation makes.
    pub(crate) fn check_is(&self, expected: &Output<Extent>) -> Result<()> {
        match (self, expected) {
            (Self::Plain(out), Output::Plain(extent)) => extent.check_fits(PLAIN, out),
            (Self::Pair([first, second]), Output::Pair([extent, _])) => {
                extent.check_fits(PLAIN, first).and(extent.check_fits(SECOND, second))
            }
            (Self::Quantized(out), Output::Quantized(expected)) => {
                out.layout.check_is(expected.layout)
            }
            (Self::Both(outs), Output::Both(expected)) => {
                (0..2).try_for_each(|side| outs[side].layout.check_is(expected[side].layout))
            }
            _ => Err(Error::WrongOutput { expected: expected.kind(), given: self.kind() }),
        }
    }

    /// The outputs in host memory, once they have been checked.
    pub(crate) fn on_host(&mut self) -> Result<Output<&mut [u8]>> {
        self.try_map_mut(|role, memory| memory.on_host(role))
    }
}
