//! Owned device memory, and copies.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;

use super::context::Context;
use super::driver::{self, call};
use super::region::Region;
use super::stream::RawStream;
use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceView, DeviceViewMut, Gpu};
use crate::call::{Allocation, Memory, MemoryMut, Role};
use crate::request::error::{check_length, zeroed_vec};
use crate::request::memory::{Lend, copy_on_host, lend};
use crate::{Error, Layout, Quantized, Result, Storage};

/// Device memory that keeps its GPU's context alive, and can be dropped on any thread.
///
/// It is freed once the work that was queued before its drop is done. Dropping does not wait for that, unless
/// the driver is from before CUDA 12.5 or the device has no memory pools.
#[derive(Debug)]
pub struct DeviceVec<T> {
    address: u64,
    len: usize,
    context: Arc<Context>,
    element: PhantomData<T>,
}

impl<T> DeviceVec<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }
}

impl<T> AsDeviceView<T> for DeviceVec<T> {
    fn view(&self) -> DeviceView<'_, T> {
        DeviceView::new(self.address, self.len, self.context.handle.0.addr())
    }
}

impl<T> AsDeviceViewMut<T> for DeviceVec<T> {
    fn view_mut(&mut self) -> DeviceViewMut<'_, T> {
        DeviceViewMut::new(self.view())
    }
}

lend!(DeviceVec<u8> => |bytes| Memory::Device(bytes.view()));

impl Allocation for DeviceVec<u8> {
    fn lend_mut(&mut self) -> MemoryMut<'_> {
        MemoryMut::Device(self.view_mut())
    }
}

impl<T> Drop for DeviceVec<T> {
    fn drop(&mut self) {
        if self.bytes() > 0
            && let Ok(entered) = self.context.enter()
        {
            // SAFETY: the allocation is ours, and every borrow of it has ended.
            _ = unsafe { self.context.pool.free(&entered, self.address) };
        }
    }
}

impl Gpu {
    /// Allocates memory that the caller is about to fill.
    pub(super) fn allocate<T: Pod>(&self, len: usize) -> Result<DeviceVec<T>> {
        let wanted = len as u128 * size_of::<T>() as u128;
        let exhausted =
            Error::OutOfDeviceMemory { ordinal: self.context.device.ordinal, bytes: wanted };
        let address = match isize::try_from(wanted) {
            Ok(0) => 0,
            Ok(bytes) => match self.context.pool.allocate(&self.context.enter()?, bytes as usize) {
                Err(Error::Driver { code: driver::OUT_OF_MEMORY, .. }) => return Err(exhausted),
                address => address?,
            },
            Err(_) => return Err(exhausted),
        };
        Ok(DeviceVec { address, len, context: Arc::clone(&self.context), element: PhantomData })
    }

    /// Allocates, and queues a fill with zeros.
    pub fn zeroed<T: Pod>(&self, len: usize, stream: &impl AsStream) -> Result<DeviceVec<T>> {
        let out = self.allocate(len)?;
        let (_entered, stream) = self.enter_on(stream)?;
        if out.bytes() > 0 {
            // SAFETY: this is the new allocation, whole.
            unsafe { call!(cuMemsetD8Async(out.address, 0, out.bytes(), stream)) }?;
        }
        Ok(out)
    }

    /// Allocates zeroed buffers, to pass to [`Gpu::quantize_into`].
    pub fn zeroed_quantized(
        &self,
        layout: Layout,
        stream: &impl AsStream,
    ) -> Result<Quantized<DeviceVec<u8>>> {
        Quantized::make(layout, |len| self.zeroed(len, stream))
    }

    /// Copies a slice to the GPU, and waits for the stream.
    pub fn upload<T: Pod>(&self, values: &[T], stream: &impl AsStream) -> Result<DeviceVec<T>> {
        let mut out = self.allocate(values.len())?;
        self.upload_into(values, &mut out, stream)?;
        Ok(out)
    }

    /// [`Gpu::upload`] into a buffer of the same length.
    pub fn upload_into<T: Pod>(
        &self,
        values: &[T],
        out: &mut impl AsDeviceViewMut<T>,
        stream: &impl AsStream,
    ) -> Result<()> {
        check_length("the output", values.len(), out.view().len())?;
        self.copy(values.into(), out.view_mut().into(), stream)
    }

    /// Waits for the stream, and copies device memory to the host.
    pub fn download<T: Pod>(
        &self,
        input: &impl AsDeviceView<T>,
        stream: &impl AsStream,
    ) -> Result<Vec<T>> {
        let mut out = zeroed_vec(input.view().len())?;
        self.download_into(input, &mut out, stream).map(|()| out)
    }

    /// [`Gpu::download`] into a slice of the same length.
    pub fn download_into<T: Pod>(
        &self,
        input: &impl AsDeviceView<T>,
        out: &mut [T],
        stream: &impl AsStream,
    ) -> Result<()> {
        check_length("the output", input.view().len(), out.len())?;
        self.copy(input.view().into(), out.into(), stream)
    }

    /// [`Gpu::upload`] for a quantized matrix.
    pub fn upload_quantized(
        &self,
        input: &Quantized<impl Storage + AsRef<[u8]>>,
        stream: &impl AsStream,
    ) -> Result<Quantized<DeviceVec<u8>>> {
        let copy = input.try_map(|_, bytes| self.upload(bytes.as_ref(), stream))?;
        Ok(Quantized { shares_global_scale: false, ..copy })
    }

    /// [`Gpu::download`] for a quantized matrix.
    pub fn download_quantized(
        &self,
        input: &Quantized<impl Storage + AsDeviceView<u8>>,
        stream: &impl AsStream,
    ) -> Result<Quantized> {
        let copy = input.try_map(|_, bytes| self.download(bytes, stream))?;
        Ok(Quantized { shares_global_scale: false, ..copy })
    }

    /// Queues a copy between two buffers of equal length on this GPU.
    pub fn copy_into<T: Pod>(
        &self,
        input: &impl AsDeviceView<T>,
        out: &mut impl AsDeviceViewMut<T>,
        stream: &impl AsStream,
    ) -> Result<()> {
        check_length("the output", input.view().len(), out.view().len())?;
        self.copy(input.view().into(), out.view_mut().into(), stream)
    }

    /// Copies between any two places, and waits for the stream if one is the host.
    pub(super) fn copy(
        &self,
        from: Memory<'_>,
        to: MemoryMut<'_>,
        stream: &dyn RawStream,
    ) -> Result<()> {
        let (bytes, (entered, stream)) = (from.len(), self.enter_on(stream)?);
        check_length("the output", bytes, to.byte_len())?;
        let input = || Region::of(&entered, Role::items("the input", 1), from);
        let output =
            |to: &MemoryMut<'_>| Region::of(&entered, Role::items("the output", 1), to.lend());
        // SAFETY: both sides are live, apart and of this size. A copy to or from pageable memory has finished
        // with it when the call returns, and any other has once the stream has been waited for.
        unsafe {
            match (from, to) {
                _ if bytes == 0 => return Ok(()),
                (Memory::Host(_), to @ MemoryMut::Host(_)) => return copy_on_host(from, to),
                (Memory::Host(from), to) => {
                    let to = output(&to)?.address;
                    call!(cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), bytes, stream))?
                }
                (_, MemoryMut::Host(to)) => {
                    let from = input()?.address;
                    call!(cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, bytes, stream))?
                }
                (_, to) => {
                    let (from, to) = (input()?, output(&to)?);
                    from.check_apart(to)?;
                    return call!(cuMemcpyDtoDAsync_v2(to.address, from.address, bytes, stream));
                }
            }
            call!(cuStreamSynchronize(stream))
        }
    }
}
