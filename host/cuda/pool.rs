//! Allocating device memory, and freeing it once the queued work is done, without waiting for that.

use super::context::{Context, Entered};
use super::driver::{self, Handle, call};
use crate::Result;

/// The CUDA version that brought `cuCtxRecordEvent`, as the driver numbers it.
const CONTEXT_EVENTS: u32 = 12_050;

/// What orders the use of the device's memory pool. Its handles are null where there is none to use.
#[derive(Debug)]
pub struct Pool {
    /// This stream never waits for other work, so the host can wait for it.
    allocating: Handle,
    /// This stream waits for all the work that came before each free.
    freeing: Handle,
    earlier_work: Handle,
}

impl Pool {
    pub const NONE: Self =
        Self { allocating: Handle::NULL, freeing: Handle::NULL, earlier_work: Handle::NULL };

    /// Makes the handles, if the device and its driver can free in stream order. The context must be current.
    pub fn open(&mut self, has_pools: bool) -> Result<()> {
        if !has_pools || driver::version()? < CONTEXT_EVENTS {
            return Ok(());
        }
        // SAFETY: each pointer is to a field.
        unsafe {
            call!(cuStreamCreateWithPriority(
                &mut self.allocating,
                driver::STREAM_NON_BLOCKING,
                0
            ))?;
            call!(cuStreamCreateWithPriority(&mut self.freeing, driver::STREAM_NON_BLOCKING, 0))?;
            call!(cuEventCreate(&mut self.earlier_work, driver::EVENT_DISABLE_TIMING))
        }
    }

    /// Pool memory outlives a context, so this sees the last frees through.
    pub fn close(&self, context: &Context) {
        let made = |handle: Handle| (handle != Handle::NULL).then_some(handle);
        // SAFETY: the handles are ours, and no allocation is left to use them.
        context.clean_up(|| unsafe {
            for stream in [self.allocating, self.freeing].into_iter().filter_map(made) {
                _ = call!(cuStreamSynchronize(stream)).and(call!(cuStreamDestroy_v2(stream)));
            }
            made(self.earlier_work).map_or(Ok(()), |event| call!(cuEventDestroy_v2(event)))
        });
    }

    /// Memory that any stream may use at once.
    pub fn allocate(&self, entered: &Entered<'_>, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the pointer is to a local, and the stream is ours. Memory that is not returned is unused.
        unsafe {
            if self.allocating == Handle::NULL {
                return call!(cuMemAlloc_v2(&mut address, bytes)).map(|()| address);
            }
            call!(cuMemAllocAsync(&mut address, bytes, self.allocating))?;
            call!(cuStreamSynchronize(self.allocating))
                .inspect_err(|_| _ = self.free(entered, address))?;
        }
        Ok(address)
    }

    /// # Safety
    /// The address must be from [`Self::allocate`], and no later work may use it.
    pub unsafe fn free(&self, entered: &Entered<'_>, address: u64) -> Result<()> {
        // SAFETY: the handles are ours, and the free comes after all work that can use the memory. If another
        // thread records the event meanwhile, that covers more work, and never less.
        unsafe {
            if self.freeing == Handle::NULL {
                // `cuMemFree` only "may" wait. If waiting fails, the context runs nothing more or a capture is
                // lost, and freeing is still due.
                return call!(cuCtxSynchronize()).and(call!(cuMemFree_v2(address)));
            }
            call!(cuCtxRecordEvent(entered.context.handle, self.earlier_work))
                .and_then(|()| call!(cuStreamWaitEvent(self.freeing, self.earlier_work, 0)))
                .or_else(|_| call!(cuCtxSynchronize()))?;
            call!(cuMemFreeAsync(address, self.freeing))
        }
    }
}
