//! An output, one file or a folder of them, that appears whole or not at all.

mod file;
mod staging;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

pub use self::file::OutputFile;
use self::staging::Staging;

/// What to do about an output that is already there.
#[derive(Clone, Copy, PartialEq)]
pub enum Existing {
    Refuse,
    Replace,
}

#[derive(clap::Args)]
pub struct Force {
    /// Replace the output if it exists; in a folder, only the files that mxcast writes
    #[arg(long)]
    force: bool,
}

impl Force {
    pub fn existing(&self) -> Existing {
        if self.force { Existing::Replace } else { Existing::Refuse }
    }
}

enum Destination {
    File(Existing),
    NewFolder,
    /// With the files to remove from it.
    OldFolder(Vec<PathBuf>),
}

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
    /// Fails if it is one of the `inputs`, by any path.
    pub fn file(path: &Path, inputs: &[PathBuf], existing: Existing) -> Result<Self> {
        check_replaceable(path, inputs)?;
        ensure!(
            existing == Existing::Replace || path.symlink_metadata().is_err(),
            "{} exists; pass --force to overwrite it",
            path.display()
        );
        Self::create(path, &[PathBuf::new()], Destination::File(existing))
    }

    /// A folder of these files, the last of which marks it as finished. If the folder exists, `stale`
    /// gives the other files that must go from it.
    pub fn folder(
        path: &Path,
        names: &[PathBuf],
        inputs: &[PathBuf],
        existing: Existing,
        stale: impl FnOnce() -> Result<Vec<PathBuf>>,
    ) -> Result<Self> {
        if path.symlink_metadata().is_err() {
            return Self::create(path, names, Destination::NewFolder);
        }
        check_not_input(path, inputs)?;
        ensure!(path.is_dir(), "{} exists, and is not a folder", path.display());
        let staging = Staging::name(STAGED.as_ref());
        let mut entries = fs::read_dir(path).with_context(|| cannot_create(path))?;
        ensure!(
            existing == Existing::Replace
                || entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == *staging)),
            "{} exists, and is not empty; pass --force to write into it",
            path.display()
        );
        let stale = stale()?;
        for name in names.iter().chain(&stale) {
            check_replaceable(&path.join(name), inputs)?;
        }
        Self::create(path, names, Destination::OldFolder(stale))
    }

    fn create(path: &Path, names: &[PathBuf], destination: Destination) -> Result<Self> {
        let create = || {
            // Renaming works only within a file system, and a folder that exists may be on its own.
            let staging = Staging::create(match destination {
                Destination::OldFolder(_) => path.join(Staging::name(STAGED.as_ref())),
                _ => {
                    path.with_file_name(Staging::name(path.file_name().ok_or(ErrorKind::NotFound)?))
                }
            })?;
            let files = staging.change(|staging| {
                let create = |name: &PathBuf| {
                    let staged = within(&staging.join(STAGED), name);
                    fs::create_dir_all(folder_of(&staged))?;
                    OutputFile::create(&staged, within(path, name))
                };
                names.iter().map(create).collect()
            })?;
            let (names, path) = (names.to_vec(), path.to_owned());
            io::Result::Ok(Self { files, names, path, destination, staging })
        };
        create().with_context(|| cannot_create(path))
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

fn cannot_create(path: &Path) -> String {
    format!("cannot create {}", path.display())
}

/// A lone file has the empty name.
fn within(output: &Path, name: &Path) -> PathBuf {
    if name == "" { output.to_owned() } else { output.join(name) }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn check_replaceable(path: &Path, inputs: &[PathBuf]) -> Result<()> {
    if path.exists() && !path.is_file() {
        bail!("{} exists, and is not a regular file", path.display());
    }
    check_not_input(path, inputs)
}

/// `-` as an input stands for whatever standard input reads.
fn check_not_input(path: &Path, inputs: &[PathBuf]) -> Result<()> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let Some(output) = identity(path) else { return Ok(()) };
    let mut inputs =
        inputs.iter().map(|input| if input == "-" { Path::new("/dev/stdin") } else { input });
    ensure!(
        inputs.all(|input| identity(input) != Some(output)),
        "{} is the input; choose another name for the output",
        path.display()
    );
    Ok(())
}
