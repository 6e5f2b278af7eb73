//! Borrowed device memory.
//!
//! `cust`'s `DeviceSlice` is `Copy` and has no lifetime, so it can outlive its buffer and proves no
//! exclusive access. These views borrow, and each call still checks them against the driver.

use std::marker::PhantomData;
use std::ops::{Range, RangeBounds};

use cust::memory::{DeviceBuffer, DeviceSlice};
use half::{bf16, f16};

use super::context::Entered;
use super::driver::Handle;
use super::region::Region;
use crate::Result;
use crate::quantized::byte_len;
use crate::rows::{Split, within};

/// Device memory that can be read as `T`.
///
/// `cust` cannot hold `half`'s types, so its buffers of `u16` serve for both: name the type, as in
/// `DeviceMatrix::<bf16>::new(&buffer, rows, cols)`.
///
/// Wait for the stream before dropping a buffer of `cust`'s. The driver does not promise that freeing
/// waits for queued work, and for memory from a pool it does not wait. A kernel may then fault, or
/// write to whichever device buffer gets that memory next. A [`DeviceVec`](super::DeviceVec) always waits.
pub trait AsDeviceView<T> {
    /// Borrows all of it.
    fn view(&self) -> DeviceView<'_, T>;
}

/// Device memory that can be written as `T`.
pub trait AsDeviceViewMut<T>: AsDeviceView<T> {
    /// Borrows all of it.
    fn view_mut(&mut self) -> DeviceViewMut<'_, T>;
}

/// A shared borrow of device memory.
#[derive(Clone, Copy, Debug)]
pub struct DeviceView<'a, T> {
    address: u64,
    len: usize,
    /// The context that is known to hold this memory alive, or null if the driver must be asked.
    owner: Handle,
    borrow: PhantomData<&'a [T]>,
}

/// An exclusive borrow of device memory.
#[derive(Debug)]
pub struct DeviceViewMut<'a, T>(DeviceView<'a, T>, PhantomData<&'a mut [T]>);

impl<'a, T> DeviceView<'a, T> {
    pub(super) fn new(address: u64, len: usize, owner: Handle) -> Self {
        Self { address, len, owner, borrow: PhantomData }
    }

    /// Borrows a `cust` slice that is not a whole buffer.
    ///
    /// # Safety
    /// The slice's buffer must stay allocated until the work that is queued with this view is done.
    pub unsafe fn from_slice(slice: &'a DeviceSlice<T::Bits>) -> Self
    where
        T: Stored,
    {
        Self::new(slice.as_device_ptr().as_raw(), slice.len(), Handle::NULL)
    }

    /// Borrows memory that something else owns. Each call checks it against the driver.
    ///
    /// # Safety
    /// `address` must be that of `len` aligned values, which stay allocated and unchanged until the
    /// work that is queued with this view is done.
    pub unsafe fn from_raw_parts(address: u64, len: usize) -> Self {
        Self::new(address, len, Handle::NULL)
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

    /// The same memory as bytes.
    pub(super) fn bytes(self) -> DeviceView<'a, u8> {
        DeviceView::new(self.address, self.len * size_of::<T>(), self.owner)
    }

    /// Checks that this is live memory of the entered context.
    pub(super) fn region(&self, entered: &Entered<'_>, what: &'static str) -> Result<Region> {
        let region = Region { what, address: self.address, bytes: self.len * size_of::<T>() };
        if region.bytes > 0 && self.owner != entered.context.handle {
            region.ask_driver(entered)?;
        }
        Ok(region)
    }
}

impl<'a, T> DeviceViewMut<'a, T> {
    pub(super) fn new(view: DeviceView<'a, T>) -> Self {
        Self(view, PhantomData)
    }

    /// Borrows a `cust` slice that is not a whole buffer.
    ///
    /// # Safety
    /// The slice's buffer must stay allocated, and this part of it be used by nothing else, until the
    /// work that is queued with this view is done.
    pub unsafe fn from_slice(slice: &'a mut DeviceSlice<T::Bits>) -> Self
    where
        T: Stored,
    {
        // SAFETY: by the caller's promise.
        Self::new(unsafe { DeviceView::from_slice(slice) })
    }

    /// Borrows memory that something else owns. Each call checks it against the driver.
    ///
    /// # Safety
    /// `address` must be that of `len` aligned values, which stay allocated and are used by nothing
    /// else until the work that is queued with this view is done.
    pub unsafe fn from_raw_parts(address: u64, len: usize) -> Self {
        Self::new(DeviceView::new(address, len, Handle::NULL))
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

/// A type that `cust` can hold, as itself or as its bits.
pub trait Stored {
    type Bits: cust::memory::DeviceCopy;
}

macro_rules! stored_as {
    ($($type:ty => $bits:ty),+) => {$(
        impl Stored for $type {
            type Bits = $bits;
        }

        impl AsDeviceView<$type> for DeviceBuffer<$bits> {
            fn view(&self) -> DeviceView<'_, $type> {
                DeviceView::new(self.as_device_ptr().as_raw(), self.len(), Handle::NULL)
            }
        }

        impl AsDeviceViewMut<$type> for DeviceBuffer<$bits> {
            fn view_mut(&mut self) -> DeviceViewMut<'_, $type> {
                DeviceViewMut::new(AsDeviceView::<$type>::view(self))
            }
        }
    )+};
}

stored_as!(u8 => u8, u64 => u64, i32 => i32, i64 => i64, f32 => f32, f16 => u16, bf16 => u16);
byte_len!(DeviceBuffer<u8>, DeviceView<'_, u8>, DeviceViewMut<'_, u8>);
