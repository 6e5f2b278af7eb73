//! What Linux can do for an output beyond POSIX. Other systems do without.

pub use self::calls::{allocate, exchange, start_writeback};

#[cfg(target_os = "linux")]
mod calls {
    use std::fs::File;
    use std::io::{self, ErrorKind};
    use std::os::fd::AsRawFd;
    use std::path::Path;

    use rustix::fs::{CWD, FallocateFlags, RenameFlags, fallocate, renameat_with};

    pub fn start_writeback(file: &File) {
        // SAFETY: the descriptor is open, and the call takes no pointer. The final sync reports errors.
        unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
    }

    /// Fails only if there is no room, since not every file system can allocate.
    pub fn allocate(file: &File, bytes: u64) -> io::Result<()> {
        let no_room = [ErrorKind::StorageFull, ErrorKind::QuotaExceeded, ErrorKind::FileTooLarge];
        match fallocate(file, FallocateFlags::empty(), 0, bytes).map_err(io::Error::from) {
            Err(error) if no_room.contains(&error.kind()) => Err(error),
            _ => Ok(()),
        }
    }

    /// Swaps two names in one step.
    pub fn exchange(a: &Path, b: &Path) -> io::Result<()> {
        Ok(renameat_with(CWD, a, CWD, b, RenameFlags::EXCHANGE)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod calls {
    use std::fs::File;
    use std::io;
    use std::path::Path;

    pub fn start_writeback(_: &File) {}

    pub fn allocate(_: &File, _: u64) -> io::Result<()> {
        Ok(())
    }

    pub fn exchange(_: &Path, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
