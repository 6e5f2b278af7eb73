//! Where an output is to go, and whether it may.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::STAGED;
use super::staging::Staging;
use crate::report::{cannot_create, list, warn};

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

pub(super) enum Destination {
    File(Existing),
    NewFolder,
    /// With the files to remove from it.
    OldFolder(Vec<PathBuf>),
}

/// A place that has been checked. Nothing has been written yet.
pub struct Target {
    pub(super) path: PathBuf,
    pub(super) names: Vec<PathBuf>,
    pub(super) destination: Destination,
}

impl Target {
    /// Fails if it is one of the `inputs`, by any path. A symbolic link is written through.
    pub fn file(path: &Path, inputs: &[PathBuf], existing: Existing) -> Result<Self> {
        check_replaceable(path, inputs)?;
        ensure!(
            existing == Existing::Replace || path.symlink_metadata().is_err(),
            "{} exists; pass --force to overwrite it",
            path.display()
        );
        let linked = path.canonicalize().ok().filter(|_| path.is_symlink());
        let (path, names) = (linked.unwrap_or(path.to_owned()), vec![PathBuf::new()]);
        Ok(Self { path, names, destination: Destination::File(existing) })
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
        let target =
            |destination| Self { path: path.to_owned(), names: names.to_vec(), destination };
        if path.symlink_metadata().is_err() {
            return Ok(target(Destination::NewFolder));
        }
        check_not_input(path, inputs)?;
        check_may_fill(path, existing)?;
        let (stale, mut others) = (stale()?, entries(path)?);
        for name in names.iter().chain(&stale) {
            check_replaceable(&path.join(name), inputs)?;
            others.retain(|other| !name.starts_with(other));
        }
        if !others.is_empty() {
            warn(format_args!("these files stay in {}: {}", path.display(), list(&others)));
        }
        Ok(target(Destination::OldFolder(stale)))
    }
}

/// Fails if something is in the way of a new folder.
pub fn check_may_fill(path: &Path, existing: Existing) -> Result<()> {
    if path.symlink_metadata().is_ok() {
        ensure!(path.is_dir(), "{} exists, and is not a folder", path.display());
        ensure!(
            existing == Existing::Replace || entries(path)?.is_empty(),
            "{} exists, and is not empty; pass --force to write into it",
            path.display()
        );
    }
    Ok(())
}

/// The names in a folder, but for what a killed run has left.
fn entries(folder: &Path) -> Result<Vec<String>> {
    let (staging, mut names) = (Staging::name(STAGED.as_ref()), Vec::new());
    for entry in fs::read_dir(folder).with_context(|| cannot_create(folder))? {
        let name = entry.with_context(|| cannot_create(folder))?.file_name();
        names.extend((name != *staging).then(|| name.display().to_string()));
    }
    names.sort();
    Ok(names)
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
