//! Stopping a conversion from another thread.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Result;
use crate::error::ensure;

/// A handle that stops the conversions that were given a clone of it.
#[derive(Clone, Debug, Default)]
pub struct Canceller(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    is_cancelled: AtomicBool,
    staging_folders: Mutex<Vec<PathBuf>>,
}

impl Canceller {
    /// Removes whatever the conversions have written so far, and makes them fail with
    /// [`Cancelled`](crate::ErrorKind::Cancelled). One that is moving its output into place finishes
    /// that first. So once this returns, the process may exit and leave nothing half done.
    pub fn cancel(&self) {
        let mut folders = self.staging_folders();
        self.0.is_cancelled.store(true, Ordering::Relaxed);
        for folder in folders.drain(..) {
            let _ = fs::remove_dir_all(folder);
        }
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(Ordering::Relaxed)
    }

    pub(crate) fn check(&self) -> Result<()> {
        ensure!(!self.is_cancelled(), Cancelled, "the conversion was cancelled");
        Ok(())
    }

    /// The folders that cancelling removes. It waits while they are held.
    pub(crate) fn staging_folders(&self) -> MutexGuard<'_, Vec<PathBuf>> {
        self.0.staging_folders.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
