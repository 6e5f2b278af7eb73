//! Local files, watched for changes.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::ErrorKind::UnexpectedEof;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

use super::{Node, Store};
use crate::error::{ensure, error};
use crate::open_files::OpenFiles;
use crate::{Error, Result};

/// What changes when a file is written to or replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl Stamp {
    /// The stamp of a file with this status.
    pub fn of(status: &Metadata) -> Self {
        let modified = (status.mtime(), status.mtime_nsec());
        Self { inode: status.ino(), size: status.len(), modified }
    }

    /// Fails unless the file at this path still has this stamp.
    pub fn check(self, path: &Path) -> Result<()> {
        let is_same = fs::metadata(path).is_ok_and(|status| Self::of(&status) == self);
        ensure!(is_same, InputChanged, "{} changed while it was being read", path.display());
        Ok(())
    }
}

/// The files of this machine.
#[derive(Default)]
pub struct Disk {
    stamps: Mutex<HashMap<PathBuf, Stamp>>,
    open: OpenFiles,
}

impl Disk {
    fn opened(&self, file: &Path) -> Result<Arc<File>> {
        self.open.get(file, || {
            self.check_unchanged(file).map_err(|_| changed())?;
            Ok(File::open(file)?)
        })
    }

    fn stamps(&self) -> MutexGuard<'_, HashMap<PathBuf, Stamp>> {
        self.stamps.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn changed() -> Error {
    error!(InputChanged, "it changed while it was being read")
}

/// Hugging Face's cache keeps a file as `blobs/HASH`, or as `blobs/HA/HASH` if models share it. Only
/// someone who has a file's content can write a link to it there.
fn is_cached_blob(file: &Path) -> bool {
    let mut names = file.iter().rev().map(|name| name.as_encoded_bytes());
    names.next().is_some_and(|name| name.len() >= 40 && name.iter().all(u8::is_ascii_hexdigit))
        && names.take(2).any(|folder| folder == b"blobs")
}

impl Store for Disk {
    fn list(&self, folder: &Path) -> Result<Vec<(PathBuf, Node)>> {
        let describe = |entry: std::io::Result<fs::DirEntry>| {
            let entry = entry?;
            let node = match fs::metadata(entry.path()) {
                Ok(status) if status.is_dir() && entry.path().is_symlink() => Node::LinkedFolder,
                Ok(status) if status.is_dir() => Node::Folder,
                Ok(status) if !status.is_file() => Node::Special,
                // A broken link is a file that is missing, which reading it will say.
                _ => Node::File,
            };
            Ok((entry.file_name().into(), node))
        };
        fs::read_dir(folder)?.map(describe).collect()
    }

    fn size(&self, file: &Path) -> Result<u64> {
        let status = fs::metadata(file)?;
        // Opening a pipe would wait for a writer.
        ensure!(status.is_file(), OtherFormat, "it is not a regular file");
        Ok(self.stamps().entry(file.to_owned()).or_insert(Stamp::of(&status)).size)
    }

    fn read(&self, file: &Path, offset: u64, bytes: &mut [u8]) -> Result<()> {
        match self.opened(file)?.read_exact_at(bytes, offset) {
            Err(error) if error.kind() == UnexpectedEof => Err(changed()),
            read => Ok(read?),
        }
    }

    unsafe fn map(&self, file: &Path, offset: u64, len: usize) -> Result<Option<Bytes>> {
        // SAFETY: by the caller's promise.
        let map = unsafe {
            memmap2::MmapOptions::new().offset(offset).len(len).map(&*self.opened(file)?)
        }?;
        Ok(Some(Bytes::from_owner(map)))
    }

    fn check_within(&self, model: &Path, name: &Path) -> Result<()> {
        let link = model.join(name);
        // A broken link is a file that is missing, which reading it will say.
        let Ok(target) = link.canonicalize() else { return Ok(()) };
        ensure!(
            target.starts_with(model.canonicalize()?) || is_cached_blob(&target),
            LinkOutside,
            "{} is a link to {}, outside the model and its cache; put a copy in its place",
            link.display(),
            target.display()
        );
        Ok(())
    }

    fn check_unchanged(&self, file: &Path) -> Result<()> {
        let stamp = self.stamps().get(file).copied();
        stamp.map_or(Ok(()), |stamp| stamp.check(file))
    }
}
