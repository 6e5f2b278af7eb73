//! The devices under test, and how a report names them.

use std::num::NonZeroUsize;

use anyhow::Result;
use mxcast::cpu::{Cpu, SimdLevel};

use super::backend::Backend;
use crate::codec_options::usage_error;
use crate::device::{Named, Options};
use crate::report::warn;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Cpu,
    Gpu,
}

/// A device, with a back end for each of its SIMD levels or PTX tiers.
pub struct Subject {
    pub kind: Kind,
    pub name: String,
    pub driver: Option<String>,
    pub backends: Vec<Backend>,
}

/// `auto` is the CPU, and then the first GPU if one can run the kernels or `tiers` names any.
pub fn open(options: &Options, tiers: &[String]) -> Result<Vec<Subject>> {
    Ok(match options.device {
        Named::Cpu if tiers.is_empty() => vec![cpu()?],
        Named::Cpu => return Err(usage_error("--tier chooses GPU kernels, but --device is cpu")),
        Named::Cuda(ordinal) => vec![gpu::open(ordinal, tiers)?],
        Named::Auto => match gpu::open(0, tiers) {
            Ok(gpu) => vec![cpu()?, gpu],
            Err(error) if !tiers.is_empty() => return Err(error),
            Err(error) if means_no_gpu(&error) => {
                warn(format_args!("no GPU is checked: {error}"));
                vec![cpu()?]
            }
            Err(error) => {
                return Err(error.context("cannot open the GPU; --device cpu leaves it out"));
            }
        },
    })
}

/// A GPU that is there but broken must not pass by being left out.
fn means_no_gpu(error: &anyhow::Error) -> bool {
    use mxcast::Error::{GpuTooOld, NoDevice, NoDriver};
    !cfg!(feature = "cuda")
        || matches!(error.downcast_ref(), Some(NoDriver | NoDevice { .. } | GpuTooOld { .. }))
}

/// The harness shares batches among threads, so each call stays on its own.
pub fn one_thread() -> Cpu {
    Cpu::new().threads(NonZeroUsize::MIN)
}

fn cpu() -> Result<Subject> {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let name = match model {
        Some((_, model)) => format!("the CPU ({})", model.trim()),
        None => format!("the CPU ({})", std::env::consts::ARCH),
    };
    let backend = |level: SimdLevel| {
        Ok(Backend { name: level.to_string(), device: Box::new(one_thread().simd(level)?) })
    };
    let backends = SimdLevel::available().map(backend);
    Ok(Subject { kind: Kind::Cpu, name, driver: None, backends: backends.collect::<Result<_>>()? })
}

#[cfg(feature = "cuda")]
mod gpu {
    use mxcast::Error;
    use mxcast::cuda::{DeviceMatrix, Gpu, OnStream, Tier};

    use super::{Backend, Kind, Result, Subject, usage_error, warn};

    /// `CUDA_ERROR_UNSUPPORTED_PTX_VERSION`
    const DRIVER_TOO_OLD: u32 = 222;

    /// Tiers are opened by name, since `Gpu::new` would fall back from one that is wrong.
    pub fn open(ordinal: usize, names: &[String]) -> Result<Subject> {
        let is_named = |tier: &Tier| names.contains(&tier.to_string());
        let known: Vec<_> = Tier::ALL.iter().map(Tier::to_string).chain(["all".into()]).collect();
        if let Some(name) = names.iter().find(|name| !known.contains(name)) {
            let known = known.join(", ");
            return Err(usage_error(format_args!("`{name}` is not a tier: choose from {known}")));
        }
        let name = Gpu::with_tier(ordinal, Tier::Portable)?.name().to_owned();
        let mut gpus = Vec::new();
        for tier in Tier::ALL {
            match Gpu::with_tier(ordinal, *tier) {
                Err(Error::GpuTooOld { .. } | Error::WrongFamily { .. }) if !is_named(tier) => {}
                result => gpus.push(result?),
            }
        }
        if names.is_empty() {
            while let [_, .., newest] = &gpus[..]
                && is_too_new_for_the_driver(newest)
            {
                warn(format_args!("the driver is too old for the {} kernels", newest.tier()));
                gpus.pop();
            }
            gpus.drain(..gpus.len() - 1);
        } else if !names.iter().any(|name| name == "all") {
            gpus.retain(|gpu| is_named(&gpu.tier()));
        }
        let backend = |gpu: Gpu| {
            Ok(Backend {
                name: gpu.tier().to_string(),
                device: Box::new(OnStream { stream: gpu.stream()?, gpu }),
            })
        };
        let backends = gpus.into_iter().map(backend).collect::<Result<_>>()?;
        Ok(Subject { kind: Kind::Gpu, name, driver: Some(driver()), backends })
    }

    /// Any other failure is for the suites to report.
    fn is_too_new_for_the_driver(gpu: &Gpu) -> bool {
        let launched = gpu.stream().and_then(|stream| {
            gpu.amax(DeviceMatrix::new(&gpu.zeroed::<f32>(1, &stream)?, 1, 1)?, &stream)
        });
        matches!(launched, Err(Error::Jit { code: DRIVER_TOO_OLD, .. }))
    }

    /// The driver's API tells only which CUDA it supports. Linux also tells its release.
    fn driver() -> String {
        let Ok((major, minor)) = Gpu::driver_version() else {
            return "of unknown version".to_owned();
        };
        let cuda = format!("for CUDA {major}.{minor}");
        match std::fs::read_to_string("/sys/module/nvidia/version") {
            Ok(release) => format!("{} {cuda}", release.trim()),
            Err(_) => cuda,
        }
    }
}

#[cfg(not(feature = "cuda"))]
mod gpu {
    pub fn open(_: usize, _: &[String]) -> super::Result<super::Subject> {
        anyhow::bail!(crate::device::NO_GPU_SUPPORT)
    }
}
