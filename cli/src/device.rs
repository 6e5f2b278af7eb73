//! Where the work is done: `--device` and `--threads`.

use std::num::NonZeroUsize;
use std::str::FromStr;

use anyhow::Result;
use mxcast::call::Device;
use mxcast::cpu::Cpu;
#[cfg(feature = "cuda")]
use mxcast::cuda::{Gpu, OnStream, Stream};
use mxcast_checkpoint::Workers;

use crate::session::Session;

pub type AnyDevice = Box<dyn Device + Send + Sync>;

#[cfg(not(feature = "cuda"))]
pub const NO_GPU_SUPPORT: &str =
    "this mxcast was built without GPU support; build it with `--features cuda`";

/// What `--device` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Named {
    Auto,
    Cpu,
    Cuda(usize),
}

impl FromStr for Named {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "auto" => Some(Self::Auto),
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            other => {
                other.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok()).map(Self::Cuda)
            }
        }
        .ok_or("expected auto, cpu, cuda or cuda:N")
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// Where to compute: auto, cpu, cuda or cuda:N. The result is the same
    #[arg(long, default_value = "auto")]
    pub device: Named,
    /// The most CPU threads to use [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl Options {
    pub fn threads(&self) -> NonZeroUsize {
        let cores = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        self.threads.map_or(cores, |threads| threads.min(cores))
    }

    pub fn cpu(&self) -> Cpu {
        Cpu::new().threads(self.threads())
    }

    /// Threads that convert pieces side by side, each piece on one thread.
    pub fn workers(&self, session: &Session) -> Result<Workers> {
        let workers = self.gpu(session)?.map_or_else(Workers::cpu, Workers::on);
        Ok(workers.threads(self.threads()).cancelled_by(&session.canceller))
    }

    /// The GPU for data in host memory, if one is named. The CPU converts that about as fast as it can copy
    /// it, so `auto` does not send it to a GPU and back.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn gpu(&self, session: &Session) -> Result<Option<AnyDevice>> {
        match self.device {
            Named::Auto | Named::Cpu => Ok(None),
            #[cfg(feature = "cuda")]
            Named::Cuda(ordinal) => Ok(Some(Box::new(open_gpu(ordinal, session)?))),
            #[cfg(not(feature = "cuda"))]
            Named::Cuda(_) => anyhow::bail!(NO_GPU_SUPPORT),
        }
    }
}

#[cfg(feature = "cuda")]
pub fn open_gpu(ordinal: usize, session: &Session) -> mxcast::Result<OnStream<Gpu, Stream>> {
    let gpu = Gpu::new(ordinal)?;
    gpu.warnings()
        .iter()
        .for_each(|text| session.warn(mxcast_checkpoint::WarningKind::SlowerKernels, text));
    Ok(OnStream { stream: gpu.stream()?, gpu })
}
