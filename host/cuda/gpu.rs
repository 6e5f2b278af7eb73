//! Opening a GPU.

use std::sync::{Arc, Mutex};

use mxcast_kernels::internal::{BLOCK_THREADS, Generation, Key};

use super::context::{Context, Device};
use super::driver::Handle;
use super::loader::Loader;
use super::staging::Stage;
use super::stream::refuse_capture;
use super::tier::Target;
use super::{AsStream, Tier, bind, driver, probe};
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
    tensor_core_failure: Option<Error>,
    pub(super) loader: Loader,
    pub(super) block_threads: u32,
    /// The staging buffers that no thread is using.
    pub(super) stages: Mutex<Vec<Stage>>,
}

impl Gpu {
    /// The number of GPUs that the driver sees.
    pub fn count() -> Result<usize> {
        Device::count()
    }

    /// The newest CUDA version that the driver supports, as its major and minor numbers.
    pub fn driver_version() -> Result<(u32, u32)> {
        driver::version().map(|version| (version / 1000, version % 1000 / 10))
    }

    /// Opens a GPU with the newest tier that it can run, and checks that on a small input. If the tier
    /// fails to load or differs from the reference, the next older one is tried, and so on down to the
    /// portable one; [`fallback`](Self::fallback) then says why. Any other failure, such as running out of
    /// memory, is an error.
    ///
    /// The check allocates and waits, so during a graph's capture this gives [`Error::ColdCapture`].
    pub fn new(ordinal: usize) -> Result<Self> {
        let mut gpu = Self::open(Device::get(ordinal)?, Tier::Portable)?;
        match gpu.choose_kernels() {
            Err(Error::Driver { code: driver::CAPTURE_UNSUPPORTED, .. }) => Err(Error::ColdCapture),
            result => result.map(|()| gpu),
        }
    }

    /// [`Gpu::new`] for a first call on a stream, whose capture it does not spoil. This is not public API.
    #[doc(hidden)]
    pub fn for_first_call(ordinal: usize, stream: &impl AsStream) -> Result<Self> {
        // The default stream cannot capture.
        if stream.raw() != Handle::NULL {
            let context = Context::retain(Device::get(ordinal)?)?;
            let _entered = context.enter()?;
            // SAFETY: the stream is borrowed, and a context is current.
            unsafe { refuse_capture(stream.raw()) }?;
        }
        Self::new(ordinal)
    }

    fn choose_kernels(&mut self) -> Result<()> {
        let capability = self.context.device.capability;
        for &tier in Tier::ALL.iter().rev().filter(|tier| tier.runs_on(capability)) {
            self.tier = tier;
            match if tier == Tier::Portable { Ok(()) } else { probe::conversions(self) } {
                Ok(()) => break,
                Err(reason) if is_the_kernels_fault(&reason) => {
                    self.loader.unload(&self.context);
                    self.fallback.get_or_insert(reason);
                }
                Err(error) => return Err(error),
            }
        }
        match if self.uses_tensor_cores() { probe::tensor_cores(self) } else { Ok(()) } {
            Err(reason) if is_the_kernels_fault(&reason) => self.tensor_core_failure = Some(reason),
            result => result?,
        }
        Ok(())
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
            tensor_core_failure: None,
            loader: Loader::default(),
            block_threads: BLOCK_THREADS,
            stages: Mutex::default(),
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

    /// The name of the target that modules are bound for, and its instructions. This is not public API.
    #[doc(hidden)]
    pub fn target_and_generation(&self) -> (&'static str, Generation) {
        (self.target().name, self.tier.generation())
    }

    /// The text that the driver would get for a kernel. This is not public API.
    #[doc(hidden)]
    pub fn module_text(&self, key: &Key) -> Option<String> {
        bind::module(self.target(), key).map(|module| module.text)
    }

    pub(super) fn target(&self) -> Target {
        self.tier.target(self.context.device.capability)
    }

    /// Why [`Gpu::new`] did not use the newest tier, if it did not.
    pub fn fallback(&self) -> Option<&Error> {
        self.fallback.as_ref()
    }

    /// A sentence for each way in which [`Gpu::new`] settled for slower kernels than the device should run.
    /// Each names the tier in use and the cause. Results are the same either way.
    pub fn warnings(&self) -> Vec<String> {
        let (name, tier) = (self.name(), self.tier);
        let of_tier = (self.fallback.iter())
            .map(|reason| format!("{name} is using the slower {tier} kernels, because {reason}"));
        let of_tensor_cores = self.tensor_core_failure.iter().map(|reason| {
            format!("{name} is using the {tier} kernels without tensor cores, because {reason}")
        });
        of_tier.chain(of_tensor_cores).collect()
    }

    /// The device's name, such as "NVIDIA H100 80GB HBM3".
    pub fn name(&self) -> &str {
        &self.context.device.name
    }

    /// Whether a product of many rows runs on tensor cores. That needs Ampere, and [`Gpu::new`] tries them
    /// first; if they fail, `dp4a` gives the same bytes, and [`warnings`](Self::warnings) says why.
    pub fn uses_tensor_cores(&self) -> bool {
        self.tier.generation() >= Generation::Ampere && self.tensor_core_failure.is_none()
    }

    /// The tier in use.
    pub fn tier(&self) -> Tier {
        self.tier
    }
}

/// Running out of memory says nothing about a tier, and may not last.
fn is_the_kernels_fault(error: &Error) -> bool {
    match error {
        Error::Jit { code, .. } => *code != driver::OUT_OF_MEMORY,
        _ => matches!(error, Error::ProbeDiffers { .. } | Error::TensorCoresDiffer),
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.loader.unload(&self.context);
    }
}
