//! Opening a GPU, and launching on it.

use std::sync::Arc;

use super::Tier;
use super::context::{Context, Device, Entered};
use super::driver::{Handle, call};
use super::kernel::Launch;
use super::modules::Modules;
use crate::value::ValueKind;
use crate::{Error, Result};

/// Threads in a thread block. The kernels need only a multiple of a warp.
const BLOCK_THREADS: u32 = 256;

/// One GPU, and the kernels loaded on it. It can be shared between threads.
///
/// Conversions are queued on a stream and return at once, so a failure inside a kernel shows in a
/// later call. The first use of a kernel has the driver compile it; after that, `_into`
/// calls neither allocate nor synchronize.
#[derive(Debug)]
pub struct Gpu {
    pub(super) context: Arc<Context>,
    tier: Tier,
    modules: Modules,
}

impl Gpu {
    /// The number of GPUs that the driver sees.
    pub fn count() -> Result<usize> {
        Device::count()
    }

    /// Opens a GPU, with the newest tier that it can run.
    pub fn new(ordinal: usize) -> Result<Self> {
        let device = Device::get(ordinal)?;
        let newest = Tier::ALL.iter().rfind(|tier| tier.capability() <= device.capability);
        Self::open(device, newest.copied().unwrap_or(Tier::Portable))
    }

    /// Opens a GPU with the given tier, if it can run that.
    pub fn with_tier(ordinal: usize, tier: Tier) -> Result<Self> {
        Self::open(Device::get(ordinal)?, tier)
    }

    fn open(device: Device, tier: Tier) -> Result<Self> {
        let (needed, given) = (tier.capability(), device.capability);
        if given < needed {
            return Err(Error::GpuTooOld { name: device.name, needed, given });
        }
        Ok(Self { context: Arc::new(Context::retain(device)?), tier, modules: Modules::default() })
    }

    /// The device's name, such as "NVIDIA H100 80GB HBM3".
    pub fn name(&self) -> &str {
        &self.context.device.name
    }

    /// The tier in use.
    pub fn tier(&self) -> Tier {
        self.tier
    }

    /// Queues a kernel for a value type, unless it has nothing to do.
    ///
    /// # Safety
    /// `args` must be the kernel's argument type and keep its contract, and the stream must be live.
    pub(super) unsafe fn launch<A: Copy>(
        &self,
        entered: &Entered<'_>,
        Launch { kernel, threads }: Launch,
        value: ValueKind,
        mut args: A,
        stream: Handle,
    ) -> Result<()> {
        let grid = match i32::try_from(threads.div_ceil(BLOCK_THREADS.into())) {
            Ok(0) => return Ok(()),
            Ok(grid) => grid as u32,
            Err(_) => return Err(Error::TooLargeToLaunch { threads }),
        };
        let function = self.modules.function(entered, self.tier, kernel, value)?;
        let mut pointers = [(&raw mut args).cast()];
        // SAFETY: by the caller's promise. The driver copies the argument before it returns.
        unsafe {
            call!(cuLaunchKernel(
                function,
                grid,
                1,
                1,
                BLOCK_THREADS,
                1,
                1,
                0,
                stream,
                pointers.as_mut_ptr(),
                std::ptr::null_mut()
            ))
        }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.modules.unload(&self.context);
    }
}
