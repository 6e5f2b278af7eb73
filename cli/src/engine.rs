//! Where the work is done: `--device` and `--threads`.

use std::num::NonZeroUsize;
use std::str::FromStr;

use anyhow::Result;
use mxcast::cpu::Cpu;
#[cfg(feature = "cuda")]
use mxcast::cuda::{Gpu, Stream};
use mxcast::{Codec, Value};
use mxcast_checkpoint::Workers;

use crate::output::canceller;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Auto,
    Cpu,
    Cuda(usize),
}

impl FromStr for Device {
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
    pub device: Device,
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
    pub fn workers(&self) -> Result<Workers> {
        let workers = match self.open()? {
            Engine::Cpu(_) => Workers::cpu(),
            #[cfg(feature = "cuda")]
            Engine::Gpu(gpu, _) => Workers::gpu(gpu)?,
        };
        Ok(workers.threads(self.threads()).cancelled_by(canceller()))
    }

    /// The engine for data in host memory. The CPU converts that about as fast as it can copy it, so
    /// `auto` does not send it to a GPU and back.
    pub fn open(&self) -> Result<Engine> {
        match self.device {
            Device::Auto | Device::Cpu => Ok(Engine::Cpu(self.cpu())),
            #[cfg(feature = "cuda")]
            Device::Cuda(ordinal) => {
                let gpu = open_gpu(ordinal)?;
                let stream = gpu.stream()?;
                Ok(Engine::Gpu(gpu, stream))
            }
            #[cfg(not(feature = "cuda"))]
            Device::Cuda(_) => anyhow::bail!(
                "this mxcast was built without GPU support; build it with `--features cuda`"
            ),
        }
    }
}

#[cfg(feature = "cuda")]
pub fn open_gpu(ordinal: usize) -> mxcast::Result<Gpu> {
    let gpu = Gpu::new(ordinal)?;
    gpu.warnings().into_iter().for_each(crate::report::warn);
    Ok(gpu)
}

/// Converts data that starts and ends in host memory.
pub enum Engine {
    Cpu(Cpu),
    #[cfg(feature = "cuda")]
    Gpu(Gpu, Stream),
}

impl Engine {
    pub fn encode<T: Value>(&self, codec: &Codec, values: &[T]) -> Result<Vec<u8>> {
        Ok(match self {
            Self::Cpu(cpu) => cpu.encode(codec, values)?,
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu, stream) => {
                gpu.download(&gpu.encode(codec, &gpu.upload(values, stream)?, stream)?, stream)?
            }
        })
    }

    pub fn decode<T: Value>(&self, codec: &Codec, codes: &[u8], len: usize) -> Result<Vec<T>> {
        Ok(match self {
            Self::Cpu(cpu) => cpu.decode(codec, codes, len)?,
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu, stream) => {
                gpu.download(&gpu.decode(codec, &gpu.upload(codes, stream)?, len, stream)?, stream)?
            }
        })
    }
}
