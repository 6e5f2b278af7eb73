//! Working on several threads.

use super::Cpu;
use crate::with_default_float_mode;

/// How many threads to use for work that could keep `useful` busy; `None` for the caller's alone, in
/// which case the pool is not started.
pub fn count(cpu: &Cpu, useful: usize) -> Option<usize> {
    let wanted = cpu.threads.get().min(useful);
    (wanted > 1).then(|| wanted.min(rayon::current_num_threads()))
}

/// Calls `work` once on each thread. The caller is one, so a helper that is slow to wake costs it little.
///
/// A pool's thread may be in any floating-point mode, whatever the caller's is.
pub fn run(count: usize, work: impl Fn() + Sync) {
    let work = || with_default_float_mode(&work);
    rayon::in_place_scope(|scope| {
        (1..count).for_each(|_| scope.spawn(|_| work()));
        work();
    });
}
