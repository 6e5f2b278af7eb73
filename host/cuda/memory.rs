//! Owned device memory, and copies.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;

use super::context::Context;
use super::driver::{self, call};
use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceView, DeviceViewMut, Gpu};
use crate::error::{check_length, zeroed_vec};
use crate::quantized::byte_len;
use crate::{Error, Layout, Quantized, Result, Storage};

/// Device memory that keeps its GPU's context alive, and can be dropped on any thread.
///
/// Dropping it waits for the work that is queued on the GPU.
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
        DeviceView::new(self.address, self.len, self.context.handle)
    }
}

impl<T> AsDeviceViewMut<T> for DeviceVec<T> {
    fn view_mut(&mut self) -> DeviceViewMut<'_, T> {
        DeviceViewMut::new(self.view())
    }
}

byte_len!(DeviceVec<u8>);

impl<T> Drop for DeviceVec<T> {
    fn drop(&mut self) {
        if self.bytes() > 0 {
            // SAFETY: the allocation is ours. Freeing only "may" wait for queued work, so this waits first.
            // If that fails, the context runs nothing more or a capture is lost, and freeing is still due.
            self.context.clean_up(|| unsafe {
                call!(cuCtxSynchronize()).and(call!(cuMemFree_v2(self.address)))
            });
        }
    }
}

impl Gpu {
    /// Allocates memory that the caller is about to fill.
    pub(super) fn allocate<T: Pod>(&self, len: usize) -> Result<DeviceVec<T>> {
        let wanted = len as u128 * size_of::<T>() as u128;
        let exhausted =
            Error::OutOfDeviceMemory { ordinal: self.context.device.ordinal, bytes: wanted };
        let mut address = 0;
        if wanted > 0 {
            let Ok(bytes) = isize::try_from(wanted) else { return Err(exhausted) };
            let _entered = self.context.enter()?;
            // SAFETY: the pointer is to a local.
            match unsafe { call!(cuMemAlloc_v2(&mut address, bytes as usize)) } {
                Err(Error::Driver { code: driver::OUT_OF_MEMORY, .. }) => return Err(exhausted),
                result => result?,
            }
        }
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
        let (out, (entered, stream)) = (out.view_mut(), self.enter_on(stream)?);
        check_length("the output", values.len(), out.len())?;
        let to = out.view().region(&entered, "the output")?;
        if to.bytes > 0 {
            // SAFETY: both sides have this size, and the copy ends before the borrow does.
            unsafe {
                call!(cuMemcpyHtoDAsync_v2(to.address, values.as_ptr().cast(), to.bytes, stream))?;
                call!(cuStreamSynchronize(stream))?;
            }
        }
        Ok(())
    }

    /// Waits for the stream, and copies device memory to the host.
    pub fn download<T: Pod>(
        &self,
        input: &impl AsDeviceView<T>,
        stream: &impl AsStream,
    ) -> Result<Vec<T>> {
        let (entered, stream) = self.enter_on(stream)?;
        let input = input.view();
        let from = input.region(&entered, "the input")?;
        let mut out = zeroed_vec::<T>(input.len())?;
        if from.bytes > 0 {
            // SAFETY: both sides have this size, and any bits are a `T`. A copy to pageable memory
            // has ended when the call returns, so nothing writes to `out` after an early return.
            unsafe {
                call!(cuMemcpyDtoHAsync_v2(
                    out.as_mut_ptr().cast(),
                    from.address,
                    from.bytes,
                    stream
                ))?;
                call!(cuStreamSynchronize(stream))?;
            }
        }
        Ok(out)
    }

    /// [`Gpu::upload`] for a quantized matrix.
    pub fn upload_quantized(
        &self,
        input: &Quantized<impl Storage + AsRef<[u8]>>,
        stream: &impl AsStream,
    ) -> Result<Quantized<DeviceVec<u8>>> {
        input.map(|bytes| self.upload(bytes.as_ref(), stream)).transpose()
    }

    /// [`Gpu::download`] for a quantized matrix.
    pub fn download_quantized(
        &self,
        input: &Quantized<impl Storage + AsDeviceView<u8>>,
        stream: &impl AsStream,
    ) -> Result<Quantized> {
        input.map(|bytes| self.download(bytes, stream)).transpose()
    }

    /// Queues a copy between two buffers of equal length on this GPU.
    pub fn copy_into<T: Pod>(
        &self,
        input: &impl AsDeviceView<T>,
        out: &mut impl AsDeviceViewMut<T>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let (input, out) = (input.view(), out.view_mut());
        check_length("the output", input.len(), out.len())?;
        let (entered, stream) = self.enter_on(stream)?;
        let (from, to) =
            (input.region(&entered, "the input")?, out.view().region(&entered, "the output")?);
        from.check_apart(to)?;
        if from.bytes > 0 {
            // SAFETY: both regions are live, apart, and of this size.
            unsafe { call!(cuMemcpyDtoDAsync_v2(to.address, from.address, from.bytes, stream)) }?;
        }
        Ok(())
    }
}

impl<B> Quantized<Result<B>> {
    fn transpose(self) -> Result<Quantized<B>> {
        Ok(Quantized {
            layout: self.layout,
            codes: self.codes?,
            scales: self.scales?,
            global_scale: self.global_scale.transpose()?,
            group_ends: self.group_ends.transpose()?,
            shares_global_scale: false,
            origin: self.origin,
        })
    }
}
