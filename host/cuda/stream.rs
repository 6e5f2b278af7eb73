//! Streams, and timing on them.

use std::sync::Arc;
use std::time::Duration;

use super::Gpu;
use super::context::{Context, Entered};
use super::driver::{Handle, call};
use crate::{Error, Result};

/// A stream to queue work on: this module's, `cust`'s, `cudarc`'s, or through [`ForeignStream`] anyone's.
///
/// `cust`'s streams do not keep their context alive, and as in `cust`'s own calls, one must not be used
/// once the last holder of its context is gone. A [`Stream`] has no such limit.
pub trait AsStream: RawStream {}

impl<S: RawStream> AsStream for S {}

/// Seals [`AsStream`] to types that do not destroy their handle while they are borrowed.
pub trait RawStream {
    fn raw(&self) -> Handle;
}

impl<S: RawStream> RawStream for &S {
    fn raw(&self) -> Handle {
        S::raw(self)
    }
}

/// A `CUstream` that something else owns.
#[derive(Clone, Copy, Debug)]
pub struct ForeignStream(Handle);

impl ForeignStream {
    /// Takes a driver's `CUstream` or a runtime's `cudaStream_t`. Null is the default stream.
    ///
    /// # Safety
    /// The stream must not be destroyed while this, or a copy of it, is in use.
    pub unsafe fn new(stream: *mut std::ffi::c_void) -> Self {
        Self(Handle(stream))
    }
}

impl RawStream for ForeignStream {
    fn raw(&self) -> Handle {
        self.0
    }
}

/// A stream that keeps its GPU's context alive, from [`Gpu::stream`].
///
/// Like `cust`'s streams, it is ordered with the default stream.
#[derive(Debug)]
pub struct Stream {
    handle: Handle,
    context: Arc<Context>,
}

impl Stream {
    /// The `CUstream`, to launch other kernels on. It is valid while this is.
    pub fn as_raw(&self) -> *mut std::ffi::c_void {
        self.handle.0
    }
}

impl RawStream for Stream {
    fn raw(&self) -> Handle {
        self.handle
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours. The driver lets queued work finish.
        self.context.clean_up(|| unsafe { call!(cuStreamDestroy_v2(self.handle)) });
    }
}

impl Gpu {
    /// Makes a stream.
    pub fn stream(&self) -> Result<Stream> {
        let _entered = self.context.enter()?;
        let mut handle = Handle::NULL;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuStreamCreateWithPriority(&mut handle, 0, 0)) }?;
        Ok(Stream { handle, context: Arc::clone(&self.context) })
    }

    /// Waits for all that is queued on a stream.
    pub fn synchronize(&self, stream: &impl AsStream) -> Result<()> {
        let (_entered, stream) = self.enter_on(stream)?;
        // SAFETY: the stream is borrowed, so it is live.
        unsafe { call!(cuStreamSynchronize(stream)) }
    }

    /// Whether a stream is capturing a CUDA graph.
    pub fn is_capturing(&self, stream: &impl AsStream) -> Result<bool> {
        let (_entered, stream) = self.enter_on(stream)?;
        // SAFETY: the stream is borrowed, and its context is current.
        unsafe { is_capturing(stream) }
    }

    /// Waits for what `queue` puts on the stream, and returns the time that the GPU took over it.
    pub fn time(
        &self,
        stream: &impl AsStream,
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<Duration> {
        let start = Event::record(self, stream)?;
        queue()?;
        let end = Event::record(self, stream)?;
        let _entered = self.context.enter()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are live and recorded, and the pointer is to a local.
        unsafe {
            call!(cuEventSynchronize(end.handle))?;
            call!(cuEventElapsedTime(&mut milliseconds, start.handle, end.handle))?;
        }
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }

    /// Enters this GPU's context, and checks that the stream belongs to it, or to a green context of it.
    pub(super) fn enter_on(&self, stream: &dyn RawStream) -> Result<(Entered<'_>, Handle)> {
        let entered = self.context.enter()?;
        let mut owner = Handle::NULL;
        // SAFETY: the stream is borrowed, so it is live, and the pointer is to a local.
        unsafe { call!(cuStreamGetCtx(stream.raw(), &mut owner)) }?;
        // SAFETY: as above.
        let is_green = || unsafe { self.context.has_green_stream(stream.raw(), owner) };
        if owner != self.context.handle && !is_green()? {
            return Err(Error::WrongContext {
                what: "the stream",
                ordinal: self.context.device.ordinal,
            });
        }
        Ok((entered, stream.raw()))
    }
}

/// Fails, and leaves the capture as it is, if a stream is capturing a graph. It guards first-use work.
///
/// # Safety
/// The stream must be live. The default stream also needs a current context.
pub(super) unsafe fn refuse_capture(stream: Handle) -> Result<()> {
    // SAFETY: by the caller's promise.
    if unsafe { is_capturing(stream) }? { Err(Error::ColdCapture) } else { Ok(()) }
}

/// # Safety
/// As for [`refuse_capture`].
unsafe fn is_capturing(stream: Handle) -> Result<bool> {
    let mut status = 0;
    // SAFETY: by the caller's promise; the pointer is to a local.
    unsafe { call!(cuStreamIsCapturing(stream, &mut status)) }.map(|()| status != 0)
}

struct Event<'a> {
    handle: Handle,
    context: &'a Context,
}

impl<'a> Event<'a> {
    fn record(gpu: &'a Gpu, stream: &impl AsStream) -> Result<Self> {
        let (_entered, stream) = gpu.enter_on(stream)?;
        let mut handle = Handle::NULL;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuEventCreate(&mut handle, 0)) }?;
        let event = Self { handle, context: &gpu.context };
        // SAFETY: the event and the stream are live, and of one context.
        unsafe { call!(cuEventRecord(handle, stream)) }?;
        Ok(event)
    }
}

impl Drop for Event<'_> {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        self.context.clean_up(|| unsafe { call!(cuEventDestroy_v2(self.handle)) });
    }
}
