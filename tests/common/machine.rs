//! Chooses between a real GPU and the simulator, and says which.

use std::io::Write;
use std::sync::LazyLock;

use mxcast::Error;
use mxcast::cuda::{Gpu, Tier};

/// Prints past the test harness's capture.
pub fn announce(text: &str) {
    std::io::stderr().write_all(format!("\nmxcast: {text}\n").as_bytes()).unwrap();
}

/// The first GPU, or why there is none that can run the kernels. Any other failure is a failure.
pub fn real_gpu() -> Result<Gpu, Error> {
    let required = std::env::var_os("MXCAST_REQUIRE_GPU")
        .is_some_and(|value| !value.is_empty() && value != "0");
    match Gpu::new(0) {
        Err(error) if required => panic!("MXCAST_REQUIRE_GPU is set, but {error}"),
        result @ (Ok(_)
        | Err(Error::NoDriver | Error::NoDevice { .. } | Error::GpuTooOld { .. })) => result,
        Err(error) => panic!("the GPU cannot be opened: {error}"),
    }
}

/// The simulator, posing as the first of its devices that can run a tier.
pub fn simulated_gpu(tier: Tier) -> Gpu {
    mxcast_sim::install();
    (0..mxcast_sim::DEVICES.len()).find_map(|ordinal| Gpu::with_tier(ordinal, tier).ok()).unwrap()
}

/// One for each set of instructions. The later Blackwell tiers differ from the first only in their
/// modules' headers, as `tests/kernel_use.rs` shows.
pub fn simulated_gpus() -> Vec<Gpu> {
    let tiers = Tier::ALL.iter().filter(|tier| !matches!(tier, Tier::Sm110 | Tier::Sm120));
    tiers.copied().map(simulated_gpu).collect()
}

pub fn wants_every_tier() -> bool {
    std::env::var_os("MXCAST_TEST_EVERY_TIER").is_some()
}

/// The first GPU with its own tier, or if every tier is asked for, once with each that it can run.
pub fn tiers_of(gpu: Gpu) -> Vec<Gpu> {
    assert_eq!(gpu.warnings(), [""; 0]);
    if !wants_every_tier() {
        return vec![gpu];
    }
    let open = |&tier| match Gpu::with_tier(0, tier) {
        Err(Error::GpuTooOld { .. } | Error::WrongFamily { .. }) => None,
        result => Some(result.unwrap()),
    };
    Tier::ALL.iter().filter_map(open).collect()
}

pub fn describe(gpu: &Gpu) -> String {
    format!("{} ({} kernels)", gpu.name(), gpu.tier())
}

/// The [tiers of](tiers_of) a real GPU if there is one, else the simulator's.
pub static GPUS: LazyLock<Vec<Gpu>> = LazyLock::new(|| {
    let gpus = real_gpu().map_or_else(|_| simulated_gpus(), tiers_of);
    announce(&format!(
        "device tests run on {}",
        gpus.iter().map(describe).collect::<Vec<_>>().join(", ")
    ));
    gpus
});
