//! An output, one file or a folder of them, that appears whole or not at all.

mod readers;
mod replace;
mod staging;
mod system;
mod target;

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use self::replace::Replacement;
pub use self::replace::UNFINISHED;
use self::staging::Staging;
use self::target::Destination;
pub use self::target::{Existing, Target, check_may_fill};
use crate::error::Context;
use crate::open_files::OpenFiles;
use crate::{Canceller, Result};

/// The name of the file or folder within the staging folder.
const STAGED: &str = "output";
/// The disk is set to work whenever so much more has been written.
const WRITEBACK_BYTES: u64 = 8 << 20;

/// Files, known by their place among the target's names, that any number of threads may write. Dropping
/// it before [`commit`](Self::commit) leaves nothing behind.
pub struct Output {
    target: Target,
    staged: PathBuf,
    /// Only a folder that is staged beside the old one can be swapped with it.
    is_beside: bool,
    open: OpenFiles,
    written: AtomicU64,
    staging: Staging,
}

impl Output {
    /// Creates the files, empty and hidden.
    pub fn create(target: Target, canceller: &Canceller) -> Result<Self> {
        let (staging, is_beside) = stage(&target, canceller).creating(&target.path)?;
        let staged = staging.path().join(STAGED);
        let create = |name: &PathBuf| {
            let file = within(&staged, name);
            fs::create_dir_all(folder_of(&file))?;
            File::create_new(file).map(drop)
        };
        staging.change(|| target.names.iter().try_for_each(create)).creating(&target.path)?;
        let (open, written) = Default::default();
        Ok(Self { target, staged, is_beside, open, written, staging })
    }

    /// Runs a write, and names the destination if it fails. The file's position may be anywhere.
    pub fn write<T>(&self, file: usize, write: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        let name = &self.target.names[file];
        let staged = within(&self.staged, name);
        let opened = self.open.get(&staged, || Ok(File::options().write(true).open(&staged)?));
        let written = opened.and_then(|file| Ok(write(&file)?));
        self.staging.unless_cancelled(written.writing(&within(&self.target.path, name)))
    }

    /// Writes bytes at an offset.
    pub fn write_at(&self, file: usize, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write(file, |file| {
            file.write_all_at(bytes, offset)?;
            let len = bytes.len() as u64;
            if self.written.fetch_add(len, Ordering::Relaxed) % WRITEBACK_BYTES + len
                >= WRITEBACK_BYTES
            {
                system::start_writeback(file);
            }
            Ok(())
        })
    }

    /// Claims the file's room now where that can be done, so that a full disk shows at once.
    pub fn reserve(&self, file: usize, bytes: u64) -> Result<()> {
        self.write(file, |file| system::allocate(file, bytes))
    }

    /// Makes the files durable, and moves them into place.
    pub fn commit(self) -> Result<()> {
        // The disk then works on all the files at once, rather than waiting for each in turn.
        for index in 0..self.target.names.len() {
            self.write(index, |file| {
                system::start_writeback(file);
                Ok(())
            })?;
        }
        for (index, name) in self.target.names.iter().enumerate() {
            self.write(index, |file| {
                self.set_permissions(file, name)?;
                file.sync_all()
            })?;
        }
        self.staging.change(|| self.move_into_place()).writing(&self.target.path)
    }

    /// A file takes the permissions of the one that it replaces, less those that its origin lacks.
    fn set_permissions(&self, file: &File, name: &Path) -> io::Result<()> {
        let (Target { path, origins, .. }, new) = (&self.target, file.metadata()?);
        let replaced = within(path, name).symlink_metadata().ok().filter(fs::Metadata::is_file);
        let mut mode = replaced.as_ref().unwrap_or(&new).mode();
        for (origin, name) in origins.iter().flat_map(|at| name.ancestors().map(move |up| (at, up)))
        {
            mode &= readers::allowed_bits(&within(origin, name), new.gid());
        }
        // Some file systems have fixed permissions, and refuse any call to set them.
        if mode == new.mode() { Ok(()) } else { file.set_permissions(Permissions::from_mode(mode)) }
    }

    fn move_into_place(&self) -> io::Result<()> {
        let (staged, Target { path, names, destination, .. }) = (&self.staged, &self.target);
        match destination {
            // Unlike a rename, a link fails if the name was taken meanwhile.
            Destination::File(Existing::Refuse) => match fs::hard_link(staged, path) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => fs::rename(staged, path),
                linked => linked,
            },
            Destination::File(Existing::Replace) | Destination::NewFolder => {
                fs::rename(staged, path)
            }
            Destination::OldFolder(stale) => {
                let replacement = Replacement { staged, folder: path, names, stale };
                if self.is_beside && replacement.try_swap() {
                    Ok(())
                } else {
                    replacement.move_each_file()
                }
            }
        }
    }
}

/// A staging folder on the output's file system, and whether it lies beside the output.
fn stage(
    Target { path, destination, .. }: &Target,
    canceller: &Canceller,
) -> Result<(Staging, bool)> {
    let beside = path.file_name().map(|name| path.with_file_name(Staging::name(name)));
    if let Destination::OldFolder(_) = destination {
        // A folder that exists may be a mount of its own, so the staging folder starts inside it.
        beside.as_deref().map_or(Ok(()), staging::remove_abandoned)?;
        let mut staging = Staging::create(path.join(Staging::name(STAGED.as_ref())), canceller)?;
        let is_beside = beside.is_some_and(|beside| staging.try_moving_to(beside));
        return Ok((staging, is_beside));
    }
    let beside = beside.ok_or(io::Error::from(ErrorKind::NotFound))?;
    if let Destination::NewFolder = destination {
        fs::create_dir_all(folder_of(&beside))?;
    }
    Ok((Staging::create(beside, canceller)?, true))
}

/// A lone file has the empty name.
fn within(output: &Path, name: &Path) -> PathBuf {
    if name == "" { output.to_owned() } else { output.join(name) }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
