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

/// The simulator, posing as the oldest device of each tier.
pub fn simulated_gpus() -> Vec<Gpu> {
    mxcast_sim::install();
    let gpus = [1, 0].map(|ordinal| Gpu::new(ordinal).unwrap());
    assert_eq!(gpus.each_ref().map(Gpu::tier), Tier::ALL);
    gpus.into()
}

/// The first GPU, once for each tier that it can run.
pub fn tiers_of(gpu: Gpu) -> Vec<Gpu> {
    let older = Tier::ALL.iter().take_while(|&&tier| tier != gpu.tier());
    let mut gpus: Vec<_> = older.map(|&tier| Gpu::with_tier(0, tier).unwrap()).collect();
    gpus.push(gpu);
    gpus
}

pub fn describe(gpu: &Gpu) -> String {
    format!("{} ({} kernels)", gpu.name(), gpu.tier())
}

/// One `Gpu` for each tier, the last of them device 0: real if there is one, else simulated.
pub static GPUS: LazyLock<Vec<Gpu>> = LazyLock::new(|| {
    let gpus = real_gpu().map_or_else(|_| simulated_gpus(), tiers_of);
    announce(&format!(
        "device tests run on {}",
        gpus.iter().map(describe).collect::<Vec<_>>().join(" and ")
    ));
    gpus
});
