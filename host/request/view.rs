//! Borrowed device memory.

use std::marker::PhantomData;
use std::ops::{Range, RangeBounds};

use super::rows::{Split, within};
use crate::Result;

/// Device memory that can be read as `T`.
///
/// `cust` cannot hold `half`'s types, so its buffers of `u16` serve for both: name the type, as in
/// `DeviceMatrix::<bf16>::new(&buffer, rows, cols)`.
///
/// Wait for the stream before dropping a buffer of `cust`'s. The driver does not promise that freeing
/// waits for queued work, and for memory from a pool it does not wait. A kernel may then fault, or
/// write to whichever device buffer gets that memory next. A `DeviceVec` is freed only after that work.
pub trait AsDeviceView<T> {
    /// Borrows all of it.
    fn view(&self) -> DeviceView<'_, T>;
}

/// Device memory that can be written as `T`.
pub trait AsDeviceViewMut<T>: AsDeviceView<T> {
    /// Borrows all of it.
    fn view_mut(&mut self) -> DeviceViewMut<'_, T>;
}

/// The owner of memory about which each call must ask the driver.
pub(crate) const UNKNOWN_OWNER: usize = 0;

/// A shared borrow of device memory.
#[derive(Clone, Copy, Debug)]
pub struct DeviceView<'a, T> {
    address: u64,
    len: usize,
    /// The handle of the context that is known to hold this memory alive, or [`UNKNOWN_OWNER`].
    pub(crate) owner: usize,
    borrow: PhantomData<&'a [T]>,
}

/// An exclusive borrow of device memory.
#[derive(Debug)]
pub struct DeviceViewMut<'a, T>(DeviceView<'a, T>, PhantomData<&'a mut [T]>);

impl<'a, T> DeviceView<'a, T> {
    pub(crate) fn new(address: u64, len: usize, owner: usize) -> Self {
        Self { address, len, owner, borrow: PhantomData }
    }

    /// Borrows memory that something else owns. Each call checks it against the driver.
    ///
    /// # Safety
    /// `address` must be that of `len` aligned values, which stay allocated and unchanged until the
    /// work that is queued with this view is done.
    pub unsafe fn from_raw_parts(address: u64, len: usize) -> Self {
        Self::new(address, len, UNKNOWN_OWNER)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device address of the first element, to pass to other CUDA code.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Narrows the view. It may start at any element.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let Range { start, end } = within(range, self.len)?;
        Ok(Self::new(self.address + (start * size_of::<T>()) as u64, end - start, self.owner))
    }

    /// This view's memory as bytes.
    pub(crate) fn bytes(self) -> DeviceView<'a, u8> {
        DeviceView::new(self.address, self.len * size_of::<T>(), self.owner)
    }
}

impl<'a, T> DeviceViewMut<'a, T> {
    pub(crate) fn new(view: DeviceView<'a, T>) -> Self {
        Self(view, PhantomData)
    }

    /// Borrows memory that something else owns. Each call checks it against the driver.
    ///
    /// # Safety
    /// `address` must be that of `len` aligned values, which stay allocated and are used by nothing
    /// else until the work that is queued with this view is done.
    pub unsafe fn from_raw_parts(address: u64, len: usize) -> Self {
        Self::new(DeviceView::new(address, len, UNKNOWN_OWNER))
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Narrows the view. It may start at any element.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.slice(range).map(Self::new)
    }

    /// This view's memory as bytes.
    pub(crate) fn bytes(self) -> DeviceViewMut<'a, u8> {
        DeviceViewMut::new(self.0.bytes())
    }
}

impl<T> AsDeviceView<T> for DeviceView<'_, T> {
    fn view(&self) -> DeviceView<'_, T> {
        DeviceView::new(self.address, self.len, self.owner)
    }
}

impl<T> AsDeviceView<T> for DeviceViewMut<'_, T> {
    fn view(&self) -> DeviceView<'_, T> {
        self.0.view()
    }
}

impl<T> AsDeviceViewMut<T> for DeviceViewMut<'_, T> {
    fn view_mut(&mut self) -> DeviceViewMut<'_, T> {
        DeviceViewMut::new(self.0.view())
    }
}

impl Split for DeviceView<'_, u8> {
    fn take_front(&mut self, len: usize) -> Self {
        assert!(len <= self.len);
        let front = Self { len, ..*self };
        (self.address, self.len) = (self.address + len as u64, self.len - len);
        front
    }
}

impl Split for DeviceViewMut<'_, u8> {
    fn take_front(&mut self, len: usize) -> Self {
        Self::new(self.0.take_front(len))
    }
}
