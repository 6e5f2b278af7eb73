//! A device's primary context, held for as long as anything made in it lives.

use std::ffi::c_int;
use std::marker::PhantomData;

use super::driver::{self, Handle, call};
use super::pool::Pool;
use crate::{Error, Result};

/// A device, before any context is made on it.
#[derive(Debug)]
pub struct Device {
    raw: c_int,
    pub ordinal: usize,
    pub name: String,
    pub capability: (u32, u32),
    has_pools: bool,
}

impl Device {
    pub fn count() -> Result<usize> {
        let mut count = 0;
        // SAFETY: the first call takes no pointer, and the second a valid one.
        match unsafe { call!(cuInit(0)).and_then(|()| call!(cuDeviceGetCount(&mut count))) } {
            Err(Error::Driver { code: driver::NO_DEVICE, .. }) => Ok(0),
            result => result.map(|()| count as usize),
        }
    }

    pub fn get(ordinal: usize) -> Result<Self> {
        let count = Self::count()?;
        if ordinal >= count {
            return Err(Error::NoDevice { ordinal, count });
        }
        let (mut raw, mut major, mut minor, mut pools, mut name) = (0, 0, 0, 0, [0_u8; 256]);
        // SAFETY: each pointer is to a local of the right type, and `name` comes with its length.
        unsafe {
            call!(cuDeviceGet(&mut raw, ordinal as c_int))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, raw))?;
            call!(cuDeviceGetAttribute(&mut major, driver::COMPUTE_CAPABILITY_MAJOR, raw))?;
            call!(cuDeviceGetAttribute(&mut minor, driver::COMPUTE_CAPABILITY_MINOR, raw))?;
            // A driver from before pools does not know the attribute.
            _ = call!(cuDeviceGetAttribute(&mut pools, driver::MEMORY_POOLS_SUPPORTED, raw));
        }
        Ok(Self {
            raw,
            ordinal,
            name: driver::text(&name),
            capability: (major as u32, minor as u32),
            has_pools: pools != 0,
        })
    }
}

/// Unlike `cust`'s context, this is current only while it is [entered](Self::enter).
#[derive(Debug)]
pub struct Context {
    pub handle: Handle,
    pub device: Device,
    pub pool: Pool,
}

impl Context {
    pub fn retain(device: Device) -> Result<Self> {
        let mut handle = Handle::NULL;
        // SAFETY: the pointer is to a local, and the device came from the driver.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, device.raw)) }?;
        let (mut context, mut pool) = (Self { handle, device, pool: Pool::NONE }, Pool::NONE);
        let opened = context.enter().and_then(|_entered| pool.open(context.device.has_pools));
        context.pool = pool;
        opened.map(|()| context)
    }

    /// Makes this the thread's current context until the guard is dropped.
    pub fn enter(&self) -> Result<Entered<'_>> {
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxPushCurrent_v2(self.handle)) }?;
        Ok(Entered { context: self, on_this_thread: PhantomData })
    }

    /// Whether a stream, whose context is `owner`, is of a green context on this device. Such a context
    /// is this one with a share of the multiprocessors, and has the same memory and modules.
    ///
    /// # Safety
    /// The stream must be live.
    #[cold]
    pub unsafe fn has_green_stream(&self, stream: Handle, owner: Handle) -> Result<bool> {
        let (mut green, mut device, mut popped) = (Handle::NULL, -1, Handle::NULL);
        // SAFETY: each pointer is to a local, and the stream keeps its context alive.
        unsafe {
            match call!(cuStreamGetGreenCtx(stream, &mut green)) {
                // Green contexts came with CUDA 12.4.
                Err(Error::Driver { code: driver::NOT_FOUND, .. }) => return Ok(false),
                Ok(()) if green == Handle::NULL => return Ok(false),
                result => result?,
            }
            call!(cuCtxPushCurrent_v2(owner))?;
            call!(cuCtxGetDevice(&mut device)).and(call!(cuCtxPopCurrent_v2(&mut popped)))?;
        }
        Ok(device == self.device.raw)
    }

    /// Frees a resource from `Drop`, which has nobody to report a failure to.
    pub fn clean_up(&self, free: impl FnOnce() -> Result<()>) {
        if let Ok(_entered) = self.enter() {
            let _ = free();
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.pool.close(self);
        // SAFETY: this gives back the one reference that `retain` took.
        let _ = unsafe { call!(cuDevicePrimaryCtxRelease_v2(self.device.raw)) };
    }
}

/// Proof that a context is current on this thread.
pub struct Entered<'a> {
    pub context: &'a Context,
    on_this_thread: PhantomData<*const ()>,
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        let mut popped = Handle::NULL;
        // SAFETY: this undoes the push in `enter`, on the same thread.
        let _ = unsafe { call!(cuCtxPopCurrent_v2(&mut popped)) };
    }
}
