//! `cust`'s memory and streams, with the `cuda` feature.
//!
//! Its `DeviceSlice` is `Copy` and has no lifetime, so it can outlive its buffer and proves no exclusive
//! access. Views borrow a whole buffer, and each call still checks them against the driver.

use std::ops::Range;

use cust::memory::{DeviceBuffer, DeviceSlice};
use half::{bf16, f16};

use super::driver::Handle;
use super::stream::RawStream;
use super::{AsDeviceView, AsDeviceViewMut, DeviceView, DeviceViewMut};
use crate::call::Memory;
use crate::request::memory::lend;
use crate::request::view::UNKNOWN_OWNER;
use crate::{Error, Result};

impl<'a, T: Stored> DeviceView<'a, T> {
    /// Narrows the view to where a `cust` slice of it lies. Fails if the slice is elsewhere.
    ///
    /// ```no_run
    /// use mxcast::cuda::cust::memory::DeviceBuffer;
    /// use mxcast::cuda::{AsDeviceView, DeviceMatrix};
    ///
    /// let buffer = DeviceBuffer::<f32>::zeroed(4 * 32)?;
    /// let last_row = buffer.view().narrow_to(&buffer.index(96..))?;
    /// let matrix = DeviceMatrix::new(&last_row, 1, 32)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn narrow_to(self, slice: &DeviceSlice<T::Bits>) -> Result<Self> {
        let range = self.range_of(slice)?;
        self.slice(range)
    }

    fn range_of(&self, slice: &DeviceSlice<T::Bits>) -> Result<Range<usize>> {
        let (size, address) = (size_of::<T>() as u64, slice.as_device_ptr().as_raw());
        match address.checked_sub(self.address()).filter(|offset| offset.is_multiple_of(size)) {
            Some(offset) => {
                Ok((offset / size) as usize..((offset / size) as usize).saturating_add(slice.len()))
            }
            None => Err(Error::NotDeviceMemory { what: "the slice" }),
        }
    }

    /// Borrows a `cust` slice whose buffer is not at hand for [`narrow_to`](Self::narrow_to).
    ///
    /// # Safety
    /// The slice's buffer must stay allocated until the work that is queued with this view is done.
    pub unsafe fn from_slice(slice: &'a DeviceSlice<T::Bits>) -> Self {
        Self::new(slice.as_device_ptr().as_raw(), slice.len(), UNKNOWN_OWNER)
    }
}

impl<'a, T: Stored> DeviceViewMut<'a, T> {
    /// Narrows the view to where a `cust` slice of it lies. Fails if the slice is elsewhere.
    pub fn narrow_to(self, slice: &DeviceSlice<T::Bits>) -> Result<Self> {
        let range = self.view().range_of(slice)?;
        self.slice(range)
    }

    /// Borrows a `cust` slice whose buffer is not at hand for [`narrow_to`](Self::narrow_to).
    ///
    /// # Safety
    /// The slice's buffer must stay allocated, and this part of it be used by nothing else, until the
    /// work that is queued with this view is done.
    pub unsafe fn from_slice(slice: &'a mut DeviceSlice<T::Bits>) -> Self {
        // SAFETY: by the caller's promise.
        Self::new(unsafe { DeviceView::from_slice(slice) })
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
                DeviceView::new(self.as_device_ptr().as_raw(), self.len(), UNKNOWN_OWNER)
            }
        }

        impl AsDeviceViewMut<$type> for DeviceBuffer<$bits> {
            fn view_mut(&mut self) -> DeviceViewMut<'_, $type> {
                DeviceViewMut::new(AsDeviceView::<$type>::view(self))
            }
        }
    )+};
}

stored_as!(u8 => u8, u32 => u32, u64 => u64, i32 => i32, i64 => i64, f32 => f32, f16 => u16, bf16 => u16);
lend!(DeviceBuffer<u8> => |buffer| Memory::Device(buffer.view()));

impl RawStream for cust::stream::Stream {
    fn raw(&self) -> Handle {
        Handle(self.as_inner().cast())
    }
}
