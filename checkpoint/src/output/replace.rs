//! Putting a staged folder's files in the place of an older folder's.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{folder_of, system};

/// The file that is in a folder while it may hold both old and new files.
pub const UNFINISHED: &str = ".mxcast-unfinished";

pub struct Replacement<'a> {
    pub staged: &'a Path,
    pub folder: &'a Path,
    /// The new files. The last marks the folder as finished.
    pub names: &'a [PathBuf],
    /// Old files that go, though no new one has their name.
    pub stale: &'a [PathBuf],
}

impl Replacement<'_> {
    /// Swaps the folders in one step, if nobody could tell that from replacing each file.
    pub fn try_swap(&self) -> bool {
        let swap = || {
            let (old, new) = (self.folder.symlink_metadata()?, self.staged.metadata()?);
            let is_working_folder =
                std::env::current_dir()?.starts_with(self.folder.canonicalize()?);
            let names = self.names.iter().chain(self.stale).map(PathBuf::as_path);
            let replaced = names.chain([Path::new(UNFINISHED)]).flat_map(Path::ancestors).collect();
            if !old.is_dir()
                || (old.uid(), old.gid()) != (new.uid(), new.gid())
                || is_working_folder
                || !self.holds_only(Path::new(""), &replaced)?
            {
                return Ok(false);
            }
            fs::set_permissions(self.staged, old.permissions())?;
            system::exchange(self.staged, self.folder).map(|()| true)
        };
        swap().unwrap_or(false)
    }

    fn holds_only(&self, subfolder: &Path, replaced: &HashSet<&Path>) -> io::Result<bool> {
        for entry in fs::read_dir(self.folder.join(subfolder))? {
            let entry = entry?;
            let name = subfolder.join(entry.file_name());
            let is_folder = entry.file_type()?.is_dir();
            let is_linked_folder = !is_folder && entry.path().is_dir();
            if !replaced.contains(&*name)
                || is_linked_folder
                || is_folder && !self.holds_only(&name, replaced)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A kill midway leaves a mark that mxcast refuses, and no last file, which other loaders need.
    pub fn move_each_file(&self) -> io::Result<()> {
        let Self { staged, folder, names, stale } = *self;
        for name in names {
            // The outermost first, so that no link is looked at through another.
            let subfolders = Vec::from_iter(name.ancestors().skip(1).filter(|at| *at != ""));
            for subfolder in subfolders.iter().rev().map(|at| folder.join(at)) {
                if subfolder.is_symlink() {
                    fs::remove_file(subfolder)?;
                }
            }
        }
        names.iter().try_for_each(|name| fs::create_dir_all(folder_of(&folder.join(name))))?;
        remove_if_there(&folder.join(UNFINISHED))?;
        File::create_new(folder.join(UNFINISHED))?;
        names
            .last()
            .into_iter()
            .chain(stale)
            .try_for_each(|name| remove_if_there(&folder.join(name)))?;
        names.iter().try_for_each(|name| fs::rename(staged.join(name), folder.join(name)))?;
        fs::remove_file(folder.join(UNFINISHED))
    }
}

fn remove_if_there(file: &Path) -> io::Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
