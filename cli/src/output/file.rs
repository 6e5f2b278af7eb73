//! One file of an output, which any number of threads may write.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};

/// The disk is set to work whenever so much more has been written.
const WRITEBACK_BYTES: u64 = 8 << 20;

pub struct OutputFile {
    file: File,
    /// Where it will be once it is finished.
    pub(super) path: PathBuf,
    written: AtomicU64,
}

impl OutputFile {
    pub(super) fn create(staged: &Path, path: PathBuf) -> io::Result<Self> {
        let file = File::create_new(staged)?;
        if let Ok(replaced) = fs::metadata(&path) {
            file.set_permissions(replaced.permissions())?;
        }
        Ok(Self { file, path, written: AtomicU64::new(0) })
    }

    /// Runs a write, and names the destination if it fails.
    pub fn write(&self, write: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        write(&self.file).with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write(|file| file.write_all_at(bytes, offset))?;
        let len = bytes.len() as u64;
        let before = self.written.fetch_add(len, Ordering::Relaxed);
        if before % WRITEBACK_BYTES + len >= WRITEBACK_BYTES {
            hints::start_writeback(&self.file);
        }
        Ok(())
    }

    /// Claims the file's room now where that can be done, so that a full disk shows at once.
    pub fn reserve(&self, bytes: u64) -> Result<()> {
        self.write(|file| hints::allocate(file, bytes))
    }
}

#[cfg(target_os = "linux")]
mod hints {
    use std::fs::File;
    use std::io::{self, ErrorKind};
    use std::os::fd::AsRawFd;

    pub fn start_writeback(file: &File) {
        // SAFETY: the descriptor is open, and the call takes no pointer. The final sync reports errors.
        unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
    }

    pub fn allocate(file: &File, bytes: u64) -> io::Result<()> {
        let len = bytes.try_into().map_err(|_| ErrorKind::FileTooLarge)?;
        // SAFETY: as above.
        let failed = unsafe { libc::fallocate(file.as_raw_fd(), 0, 0, len) } != 0;
        let error = io::Error::last_os_error();
        let no_room = [ErrorKind::StorageFull, ErrorKind::QuotaExceeded, ErrorKind::FileTooLarge];
        if failed && no_room.contains(&error.kind()) { Err(error) } else { Ok(()) }
    }
}

#[cfg(not(target_os = "linux"))]
mod hints {
    pub fn start_writeback(_: &std::fs::File) {}

    pub fn allocate(_: &std::fs::File, _: u64) -> std::io::Result<()> {
        Ok(())
    }
}
