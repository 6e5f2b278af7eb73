//! Opening a GPU.

use std::sync::Arc;

use mxcast_kernels::internal::BLOCK_THREADS;

use super::context::{Context, Device};
use super::modules::Modules;
use super::{Tier, probe};
use crate::{Error, Result};

/// One GPU, and the kernels loaded on it. It can be shared between threads.
///
/// Conversions are queued on a stream and return at once, so a failure inside a kernel shows in a
/// later call. The first use of a kernel has the driver compile it; after that, `_into` calls neither
/// allocate nor synchronize. Which kernel a call uses follows from its recipe, type, shape and stride,
/// its addresses modulo 16, and its seed's offset modulo 8.
#[derive(Debug)]
pub struct Gpu {
    pub(super) context: Arc<Context>,
    tier: Tier,
    fallback: Option<Error>,
    pub(super) modules: Modules,
    pub(super) block_threads: u32,
}

impl Gpu {
    /// The number of GPUs that the driver sees.
    pub fn count() -> Result<usize> {
        Device::count()
    }

    /// Opens a GPU with the newest tier that it can run, and checks that on a small input. If the tier
    /// fails to load or differs from the reference, the portable one is used, and
    /// [`fallback`](Self::fallback) says why.
    pub fn new(ordinal: usize) -> Result<Self> {
        let device = Device::get(ordinal)?;
        let newest = Tier::ALL.iter().rfind(|tier| tier.runs_on(device.capability));
        let mut gpu = Self::open(device, newest.copied().unwrap_or(Tier::Portable))?;
        match if gpu.tier == Tier::Portable { Ok(()) } else { probe::check(&gpu) } {
            Err(reason @ (Error::Jit { .. } | Error::ProbeDiffers { .. })) => {
                gpu.modules.unload(&gpu.context);
                (gpu.tier, gpu.fallback) = (Tier::Portable, Some(reason));
            }
            result => result?,
        }
        Ok(gpu)
    }

    /// Opens a GPU with the given tier, if it can run that. There is no check and no fallback.
    pub fn with_tier(ordinal: usize, tier: Tier) -> Result<Self> {
        Self::open(Device::get(ordinal)?, tier)
    }

    fn open(device: Device, tier: Tier) -> Result<Self> {
        let (needed, given) = (tier.capability(), device.capability);
        if given < needed {
            return Err(Error::GpuTooOld { name: device.name, needed, given });
        } else if !tier.runs_on(given) {
            return Err(Error::WrongFamily { name: device.name, tier: tier.to_string() });
        }
        Ok(Self {
            context: Arc::new(Context::retain(device)?),
            tier,
            fallback: None,
            modules: Modules::default(),
            block_threads: BLOCK_THREADS,
        })
    }

    /// The sizes of thread block that a benchmark can compare. This is not public API.
    #[doc(hidden)]
    pub const BLOCK_SIZES: [u32; 4] = [64, 128, 256, 512];

    /// Uses the first of [`Self::BLOCK_SIZES`] that is as large, or the last. This is not public API.
    #[doc(hidden)]
    pub fn set_block_threads(&mut self, threads: u32) {
        let [smallest, .., largest] = Self::BLOCK_SIZES;
        self.block_threads = threads.clamp(smallest, largest).next_power_of_two();
    }

    /// Why [`Gpu::new`] did not use the newest tier, if it did not.
    pub fn fallback(&self) -> Option<&Error> {
        self.fallback.as_ref()
    }

    /// The device's name, such as "NVIDIA H100 80GB HBM3".
    pub fn name(&self) -> &str {
        &self.context.device.name
    }

    /// The tier in use.
    pub fn tier(&self) -> Tier {
        self.tier
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.modules.unload(&self.context);
    }
}
