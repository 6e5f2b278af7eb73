//! Threads that each read, convert and write one piece at a time, so that the three overlap.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::Result;

use crate::engine::Engine;

/// More would add memory, and no disk keeps up with these.
const MAX_WORKERS: usize = 16;

pub struct Workers {
    pub engine: Engine,
    count: usize,
}

impl Workers {
    pub fn new(engine: Engine, threads: usize) -> Self {
        Self { engine, count: threads.min(MAX_WORKERS) }
    }

    /// Starts the items in order, and returns their results in order. After a failure no more start,
    /// and the error is that of the first item that fails, however many threads there are.
    pub fn map<Item, Done: Send>(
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
                let result = work(item);
                failed.fetch_or(result.is_err(), Ordering::Relaxed);
                results.push((index, result));
            }
            results
        };
        let mut results = thread::scope(|scope| {
            // A thread that cannot start leaves its share to the others.
            let start = |_| thread::Builder::new().spawn_scoped(scope, worker).ok();
            let others: Vec<_> = (1..self.count).filter_map(start).collect();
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
