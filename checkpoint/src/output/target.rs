//! Where an output is to go, and whether it may.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::staging::Staging;
use super::{STAGED, UNFINISHED};
use crate::error::{Context, ensure};
use crate::observer::warning;
use crate::prose::list;
use crate::{Observer, Result};

/// What to do about an output that is already there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Existing {
    /// Fail, unless it is an empty folder.
    #[default]
    Refuse,
    /// Replace it. In a folder, files other than the old model's weights and the new model's files stay.
    Replace,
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
    /// The files that it is made from, or the folder that has a file for each of its names.
    pub(super) origins: Vec<PathBuf>,
}

impl Target {
    /// Fails if it is one of the `inputs`, by any path. A symbolic link is replaced, and what it
    /// leads to stays. The output is no more readable than the inputs.
    pub fn file(path: &Path, inputs: &[PathBuf], existing: Existing) -> Result<Self> {
        Inputs::new(inputs).check_replaceable(path)?;
        let is_free = existing == Existing::Replace || path.symlink_metadata().is_err();
        ensure!(is_free, OutputExists, "{} exists", path.display());
        let target = Self::new(path, vec![PathBuf::new()], Destination::File(existing));
        Ok(target.made_from(inputs.to_vec()))
    }

    fn new(path: &Path, names: Vec<PathBuf>, destination: Destination) -> Self {
        Self { path: path.to_owned(), names, destination, origins: Vec::new() }
    }

    pub(crate) fn made_from(self, origins: Vec<PathBuf>) -> Self {
        Self { origins, ..self }
    }

    /// A folder of these files, the last of which marks it as finished. If the folder exists, `stale`
    /// gives the other files that must go from it.
    pub(crate) fn folder(
        path: &Path,
        names: Vec<PathBuf>,
        inputs: &[PathBuf],
        existing: Existing,
        stale: impl FnOnce(&[PathBuf]) -> Result<Vec<PathBuf>>,
        observer: &dyn Observer,
    ) -> Result<Self> {
        if path.symlink_metadata().is_err() {
            return Ok(Self::new(path, names, Destination::NewFolder));
        }
        let inputs = Inputs::new(inputs);
        inputs.check_not_among(path)?;
        check_may_fill(path, existing)?;
        let (stale, mut others) = (stale(&names)?, entries(path)?);
        let replaced = || names.iter().chain(&stale);
        replaced().try_for_each(|name| inputs.check_replaceable(&path.join(name)))?;
        let at_top: HashSet<_> =
            replaced().filter_map(|name| name.iter().next()?.to_str()).collect();
        others.retain(|other| !at_top.contains(other.as_str()) && other != UNFINISHED);
        if !others.is_empty() {
            warning!(
                observer,
                OtherFiles,
                "these files stay in {}: {}",
                path.display(),
                list(&others)
            );
        }
        Ok(Self::new(path, names, Destination::OldFolder(stale)))
    }
}

/// Fails if something is in the way of a new folder.
pub fn check_may_fill(path: &Path, existing: Existing) -> Result<()> {
    if path.symlink_metadata().is_ok() {
        ensure!(path.is_dir(), OutputRefused, "{} exists, and is not a folder", path.display());
        let is_free = existing == Existing::Replace || entries(path)?.is_empty();
        ensure!(is_free, OutputExists, "{} exists, and is not empty", path.display());
    }
    Ok(())
}

/// The names in a folder, but for a killed run's staging folder.
fn entries(folder: &Path) -> Result<Vec<String>> {
    let (staging, mut names) = (Staging::name(STAGED.as_ref()), Vec::new());
    for entry in fs::read_dir(folder).creating(folder)? {
        let name = entry.creating(folder)?.file_name();
        names.extend((name != *staging).then(|| name.display().to_string()));
    }
    names.sort();
    Ok(names)
}

/// The devices and inodes of the files and folders that are read.
struct Inputs(HashSet<(u64, u64)>);

impl Inputs {
    fn new(paths: &[PathBuf]) -> Self {
        Self(paths.iter().filter_map(|path| identity(path)).collect())
    }

    fn check_replaceable(&self, path: &Path) -> Result<()> {
        let is_file = !path.exists() || path.is_file();
        ensure!(is_file, OutputRefused, "{} exists, and is not a regular file", path.display());
        self.check_not_among(path)
    }

    fn check_not_among(&self, path: &Path) -> Result<()> {
        ensure!(
            identity(path).is_none_or(|output| !self.0.contains(&output)),
            OutputRefused,
            "{} is the input; choose another name for the output",
            path.display()
        );
        Ok(())
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}
