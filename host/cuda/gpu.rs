//! Opening a GPU.

use std::sync::Arc;

use mxcast_kernels::internal::{BLOCK_THREADS, Generation, Key};

use super::context::{Context, Device};
use super::loader::Loader;
use super::{Tier, driver, probe};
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
    uses_tensor_cores: bool,
    pub(super) loader: Loader,
    pub(super) block_threads: u32,
}

impl Gpu {
    /// The number of GPUs that the driver sees.
    pub fn count() -> Result<usize> {
        Device::count()
    }

    /// Opens a GPU with the newest tier that it can run, and checks that on a small input. If the tier
    /// fails to load or differs from the reference, the next older one is tried, and so on down to the
    /// portable one; [`fallback`](Self::fallback) then says why. Any other failure, such as running out of
    /// memory, is an error.
    pub fn new(ordinal: usize) -> Result<Self> {
        let device = Device::get(ordinal)?;
        let capability = device.capability;
        let mut gpu = Self::open(device, Tier::Portable)?;
        for &tier in Tier::ALL.iter().rev().filter(|tier| tier.runs_on(capability)) {
            gpu.tier = tier;
            match if tier == Tier::Portable { Ok(()) } else { probe::check(&gpu) } {
                Ok(()) => break,
                Err(reason) if is_the_tiers_fault(&reason) => {
                    gpu.loader.unload(&gpu.context);
                    gpu.fallback.get_or_insert(reason);
                }
                Err(error) => return Err(error),
            }
        }
        gpu.uses_tensor_cores = gpu.try_tensor_cores()?;
        Ok(gpu)
    }

    /// Whether the tier has tensor cores, and they pass their check. This is not public API.
    #[doc(hidden)]
    pub fn try_tensor_cores(&self) -> Result<bool> {
        if self.tier.generation() < Generation::Ampere {
            return Ok(false);
        }
        probe::tensor_cores_agree(self)
            .or_else(|error| if is_the_tiers_fault(&error) { Ok(false) } else { Err(error) })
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
            uses_tensor_cores: tier.generation() >= Generation::Ampere,
            loader: Loader::default(),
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

    /// The kernels that have been loaded, for tests to tell their budgets. This is not public API.
    #[doc(hidden)]
    pub fn loaded_kernels(&self) -> Vec<Key> {
        self.loader.keys()
    }

    /// Why [`Gpu::new`] did not use the newest tier, if it did not.
    pub fn fallback(&self) -> Option<&Error> {
        self.fallback.as_ref()
    }

    /// The device's name, such as "NVIDIA H100 80GB HBM3".
    pub fn name(&self) -> &str {
        &self.context.device.name
    }

    /// Whether a product of many rows runs on tensor cores. That needs Ampere, and [`Gpu::new`] tries them
    /// first; if they fail, `dp4a` gives the same bytes.
    pub fn uses_tensor_cores(&self) -> bool {
        self.uses_tensor_cores
    }

    /// The tier in use.
    pub fn tier(&self) -> Tier {
        self.tier
    }
}

/// Running out of memory says nothing about a tier, and may not last.
fn is_the_tiers_fault(error: &Error) -> bool {
    match error {
        Error::Jit { code, .. } => *code != driver::OUT_OF_MEMORY,
        _ => matches!(error, Error::ProbeDiffers { .. }),
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.loader.unload(&self.context);
    }
}
