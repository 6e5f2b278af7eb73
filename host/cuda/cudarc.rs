//! `cudarc`'s memory and streams, with the `cudarc` feature.
//!
//! Its streams serve as they are. Its slices are lent to one stream for a while, with [`lend`] and
//! [`lend_mut`], so that `cudarc` can order other streams' use of them, and their freeing, after that.
//!
//! ```no_run
//! use cudarc::driver::CudaContext;
//! use mxcast::cuda::cudarc::{lend, lend_mut};
//! use mxcast::cuda::Gpu;
//! use mxcast::{Codec, Format};
//!
//! let (gpu, stream) = (Gpu::new(0)?, CudaContext::new(0)?.new_stream()?);
//! let (values, mut codes) = (stream.clone_htod(&[1.0_f32; 64])?, stream.alloc_zeros::<u8>(64)?);
//! let codec = Codec::new(Format::E4m3fn);
//! gpu.encode_into(&codec, &lend(&values, &stream), &mut lend_mut(&mut codes, &stream), &stream)?;
//! assert_eq!(stream.clone_dtoh(&codes)?, [0x38; 64]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::sync::Arc;

use ::cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop};

use super::driver::Handle;
use super::stream::RawStream;
use super::{AsDeviceView, AsDeviceViewMut, DeviceView, DeviceViewMut};
use crate::call::Memory;
use crate::request::memory::lend;
use crate::request::view::UNKNOWN_OWNER;

/// A slice that calls on one stream may read. When this is dropped, `cudarc` notes their work.
#[derive(Debug)]
pub struct Lent<'a, T> {
    view: DeviceView<'a, T>,
    _record: SyncOnDrop<'a>,
}

/// A slice that calls on one stream may write.
#[derive(Debug)]
pub struct LentMut<'a, T>(Lent<'a, T>);

/// Has the stream wait for what writes the slice. Use the result with that stream alone.
pub fn lend<'a, T>(slice: &'a impl DevicePtr<T>, stream: &'a CudaStream) -> Lent<'a, T> {
    let (address, _record) = slice.device_ptr(stream);
    Lent { view: DeviceView::new(address, slice.len(), UNKNOWN_OWNER), _record }
}

/// Has the stream wait for what reads or writes the slice. Use the result with that stream alone.
pub fn lend_mut<'a, T>(
    slice: &'a mut impl DevicePtrMut<T>,
    stream: &'a CudaStream,
) -> LentMut<'a, T> {
    let len = slice.len();
    let (address, _record) = slice.device_ptr_mut(stream);
    LentMut(Lent { view: DeviceView::new(address, len, UNKNOWN_OWNER), _record })
}

impl<T> AsDeviceView<T> for Lent<'_, T> {
    fn view(&self) -> DeviceView<'_, T> {
        self.view.view()
    }
}

impl<T> AsDeviceView<T> for LentMut<'_, T> {
    fn view(&self) -> DeviceView<'_, T> {
        self.0.view()
    }
}

impl<T> AsDeviceViewMut<T> for LentMut<'_, T> {
    fn view_mut(&mut self) -> DeviceViewMut<'_, T> {
        DeviceViewMut::new(self.0.view())
    }
}

lend!(Lent<'_, u8>, LentMut<'_, u8> => |lent| Memory::Device(lent.view()));

impl RawStream for CudaStream {
    fn raw(&self) -> Handle {
        Handle(self.cu_stream().cast())
    }
}

impl RawStream for Arc<CudaStream> {
    fn raw(&self) -> Handle {
        CudaStream::raw(self)
    }
}
