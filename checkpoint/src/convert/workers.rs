//! Threads that each read, convert and write one piece at a time, so that the three overlap.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use mxcast::call::Device;
use mxcast::cpu::Cpu;

use crate::canceller::Canceller;
use crate::error::Result;
use crate::values::one_core;

/// More would add memory, and no disk keeps up with these.
const MAX_THREADS: usize = 16;

/// Where a conversion is computed. The bits are the same wherever that is.
///
/// Its [`Display`](fmt::Display) names the device.
pub struct Workers {
    pub(crate) device: Box<dyn Device + Send + Sync>,
    pub(crate) canceller: Canceller,
    threads: usize,
}

impl Workers {
    /// The CPU, with a thread for each core.
    pub fn cpu() -> Self {
        Self::on(Box::new(one_core()))
    }

    /// Threads that read and write, and leave the arithmetic to a GPU, except that of error feedback.
    ///
    /// # Errors
    /// If the driver gives no stream.
    #[cfg(feature = "cuda")]
    pub fn gpu(gpu: mxcast::cuda::Gpu) -> Result<Self> {
        Ok(Self::on(Box::new(mxcast::cuda::OnStream { stream: gpu.stream()?, gpu })))
    }

    /// A thread for each core, each of which gives its pieces to this device.
    pub fn on(device: Box<dyn Device + Send + Sync>) -> Self {
        let cores = thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        Self { device, canceller: Canceller::default(), threads: 1 }.threads(cores)
    }

    /// Uses no more threads than this.
    #[must_use]
    pub fn threads(self, threads: NonZeroUsize) -> Self {
        Self { threads: threads.get().min(MAX_THREADS), ..self }
    }

    /// Stops, and removes what is half written, once `canceller` is cancelled.
    #[must_use]
    pub fn cancelled_by(self, canceller: &Canceller) -> Self {
        Self { canceller: canceller.clone(), ..self }
    }

    /// Starts the items in order, and returns their results in order. After a failure no more start,
    /// and the error is that of the first item that fails, however many threads there are.
    pub(crate) fn map<Item, Done: Send>(
        &self,
        items: impl Iterator<Item = Item> + Send,
        work: impl Fn(Item) -> Result<Done> + Sync,
    ) -> Result<Vec<Done>> {
        let (items, failed) = (Mutex::new(items.enumerate()), AtomicBool::new(false));
        let next = || items.lock().ok()?.next();
        let worker = || {
            let mut results = Vec::new();
            while !failed.load(Ordering::Relaxed)
                && let Some((index, item)) = next()
            {
                let work = || mxcast::with_default_float_mode(|| work(item));
                let result = self.canceller.check().and_then(|()| work());
                failed.fetch_or(result.is_err(), Ordering::Relaxed);
                results.push((index, result));
            }
            results
        };
        let mut results = thread::scope(|scope| {
            // A thread that cannot start leaves its share to the others.
            let start = |_| thread::Builder::new().spawn_scoped(scope, worker).ok();
            let others: Vec<_> = (1..self.threads).filter_map(start).collect();
            let mut results = worker();
            for other in others {
                results
                    .extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            results
        });
        results.sort_unstable_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Takes one item at a time, and lets the CPU that `work` is given use all the threads.
    pub(crate) fn map_in_turn<Item, Done: Send>(
        &self,
        items: Vec<Item>,
        work: impl Fn(Item, Cpu) -> Result<Done> + Send,
    ) -> Result<Vec<Done>>
    where
        Item: Send,
    {
        if items.is_empty() {
            return Ok(Vec::new());
        }
        // rayon's global pool has no threads in a process that was forked.
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads).build().ok();
        let cpu = if pool.is_some() { Cpu::new() } else { one_core() };
        let all = move || {
            let each = |item| self.canceller.check().and_then(|()| work(item, cpu));
            mxcast::with_default_float_mode(|| items.into_iter().map(each).collect())
        };
        match pool {
            Some(pool) => pool.install(all),
            None => all(),
        }
    }
}

impl Default for Workers {
    fn default() -> Self {
        Self::cpu()
    }
}

impl fmt::Display for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.device.name())
    }
}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} threads on {self}", self.threads)
    }
}

/// Runs of items that take about 256 MB of input. The page cache can hold that between two passes,
/// and the results of its pieces stay small.
pub fn batches<Item>(
    items: &[Item],
    bytes: impl Fn(&Item) -> u64,
) -> impl Iterator<Item = &[Item]> {
    let mut sum = 0_u64;
    items.split_inclusive(move |item| {
        sum += bytes(item);
        let is_full = sum >= 256 << 20;
        sum *= u64::from(!is_full);
        is_full
    })
}
