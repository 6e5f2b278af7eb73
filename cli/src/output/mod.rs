//! An output, one file or a folder of them, that appears whole or not at all.

mod file;
mod staging;
mod target;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use self::file::OutputFile;
use self::staging::Staging;
use self::target::Destination;
pub use self::target::{Existing, Force, Target, check_may_fill};
use crate::report::cannot_create;

/// Dropping it before [`commit`](Self::commit) leaves nothing behind.
pub struct Output {
    pub files: Vec<OutputFile>,
    /// The files' names within the staged output.
    names: Vec<PathBuf>,
    path: PathBuf,
    destination: Destination,
    staging: Staging,
}

/// The name of the file or folder within the staging folder.
const STAGED: &str = "output";

impl Output {
    pub fn create(Target { path, names, destination }: Target) -> Result<Self> {
        let create = || {
            let beside = path.file_name().map(|name| path.with_file_name(Staging::name(name)));
            let staging = match (&destination, beside) {
                // Renaming works only within a file system, and a folder that exists may be on its own.
                (Destination::OldFolder(_), beside) => {
                    beside.as_deref().map_or(Ok(()), staging::remove_abandoned)?;
                    path.join(Staging::name(STAGED.as_ref()))
                }
                (Destination::NewFolder, Some(beside)) => {
                    fs::create_dir_all(folder_of(&beside))?;
                    beside
                }
                (_, beside) => beside.ok_or(ErrorKind::NotFound)?,
            };
            let staging = Staging::create(staging)?;
            let files = staging.change(|staging| {
                let create = |name: &PathBuf| {
                    let staged = within(&staging.join(STAGED), name);
                    fs::create_dir_all(folder_of(&staged))?;
                    OutputFile::create(&staged, within(&path, name))
                };
                names.iter().map(create).collect()
            })?;
            io::Result::Ok((files, staging))
        };
        let (files, staging) = create().with_context(|| cannot_create(&path))?;
        Ok(Self { files, names, path, destination, staging })
    }

    pub fn commit(self) -> Result<()> {
        self.files.iter().try_for_each(|file| file.write(File::sync_all))?;
        let path = &self.path;
        self.staging
            .change(|staging| self.move_into_place(&staging.join(STAGED)))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    fn move_into_place(&self, staged: &Path) -> io::Result<()> {
        let stale = match &self.destination {
            Destination::File(Existing::Refuse) => {
                // Unlike a rename, a link fails if the name was taken meanwhile.
                return match fs::hard_link(staged, &self.path) {
                    Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                        fs::rename(staged, &self.path)
                    }
                    linked => linked,
                };
            }
            Destination::File(Existing::Replace) | Destination::NewFolder => {
                return fs::rename(staged, &self.path);
            }
            Destination::OldFolder(stale) => stale,
        };
        self.files.iter().try_for_each(|file| fs::create_dir_all(folder_of(&file.path)))?;
        // The last file goes first and comes last, so a mix of old and new never looks finished.
        for name in self.names.last().into_iter().chain(stale) {
            match fs::remove_file(self.path.join(name)) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        let mut files = self.names.iter().zip(&self.files);
        files.try_for_each(|(name, file)| fs::rename(staged.join(name), &file.path))
    }
}

/// A lone file has the empty name.
fn within(output: &Path, name: &Path) -> PathBuf {
    if name == "" { output.to_owned() } else { output.join(name) }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
