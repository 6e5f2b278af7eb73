//! The hidden folder in which an output is made. An error or a [`Canceller`] removes it; after a kill,
//! the next run for the same output does.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::{Canceller, Result};

pub struct Staging {
    path: PathBuf,
    canceller: Canceller,
    /// Locked for as long as this process lives, which tells other runs that it does.
    _folder: File,
}

impl Staging {
    /// The staging folder's name for an output's. A hash keeps it short.
    pub fn name(output: &OsStr) -> String {
        let mut hasher = DefaultHasher::new();
        output.hash(&mut hasher);
        format!(".mxcast-{:016x}.partial", hasher.finish())
    }

    /// Only its owner may enter it, so its files need their final permissions no sooner than they leave.
    pub fn create(path: PathBuf, canceller: &Canceller) -> Result<Self> {
        let mut folders = canceller.staging_folders();
        canceller.check()?;
        remove_abandoned(&path)?;
        fs::DirBuilder::new().mode(0o700).create(&path)?;
        let folder = lock(&path)?;
        folders.push(path.clone());
        Ok(Self { path, canceller: canceller.clone(), _folder: folder })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Moves the folder if it can be moved. That fails across mounts, and into a read-only folder.
    pub fn try_moving_to(&mut self, path: PathBuf) -> bool {
        let mut folders = self.canceller.staging_folders();
        let is_moved = fs::rename(&self.path, &path).is_ok();
        if is_moved {
            folders.retain(|folder| *folder != self.path);
            folders.push(path.clone());
            self.path = path;
        }
        is_moved
    }

    /// Changes the folder's entries, and is not cancelled midway.
    pub fn change<T>(&self, change: impl FnOnce() -> io::Result<T>) -> Result<T> {
        let _held = self.canceller.staging_folders();
        self.canceller.check()?;
        Ok(change()?)
    }

    /// Passes a result on, unless the files are gone because the work was cancelled.
    pub fn unless_cancelled<T>(&self, result: Result<T>) -> Result<T> {
        self.canceller.check().and(result)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let mut folders = self.canceller.staging_folders();
        // After a cancellation, the name may be another run's.
        for folder in folders.extract_if(.., |folder| *folder == self.path) {
            let _ = fs::remove_dir_all(folder);
        }
    }
}

/// Removes a staging folder that a killed run has left, and fails if its run is alive.
pub fn remove_abandoned(path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|status| status.is_dir()) {
        let _abandoned = lock(path)?;
        fs::remove_dir_all(path)?;
    }
    Ok(())
}

fn lock(folder: &Path) -> io::Result<File> {
    let folder = File::open(folder)?;
    match folder.try_lock() {
        Err(TryLockError::WouldBlock) => Err(io::Error::other("another mxcast is writing it")),
        // Some network file systems have no locks.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(folder),
    }
}
