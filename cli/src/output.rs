//! An output file that appears whole or not at all.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

/// A temporary file beside its destination. Dropping it removes it.
pub struct Output {
    temporary: NamedTempFile,
    path: PathBuf,
    overwrite: bool,
}

impl Output {
    pub fn create(path: &Path, input: &Path, overwrite: bool) -> Result<Self> {
        let existing = fs::metadata(path).ok();
        if let Some(existing) = &existing {
            if !existing.is_file() {
                bail!("{} exists, and is not a regular file", path.display());
            } else if is_same_file(path, input) {
                bail!("{} is the input; choose another name for the output", path.display());
            } else if !overwrite {
                bail!("{} exists; pass --force to overwrite it", path.display());
            }
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix(".mxcast-").suffix(".partial");
        // A temporary file is private by default. The result follows the file it replaces, or the umask.
        #[cfg(unix)]
        builder.permissions(
            existing.map_or(std::os::unix::fs::PermissionsExt::from_mode(0o666), |file| {
                file.permissions()
            }),
        );
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let temporary = builder
            .tempfile_in(folder)
            .with_context(|| format!("cannot create {}", path.display()))?;
        #[cfg(unix)]
        crate::interrupt::remove_on_signal(temporary.path());
        Ok(Self { temporary, path: path.to_owned(), overwrite })
    }

    /// Runs a write, and names the destination if it fails.
    pub fn write(&self, write: impl FnOnce(&File) -> std::io::Result<()>) -> Result<()> {
        write(self.temporary.as_file())
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn commit(self) -> Result<()> {
        self.write(File::sync_all)?;
        let persist =
            if self.overwrite { NamedTempFile::persist } else { NamedTempFile::persist_noclobber };
        persist(self.temporary, &self.path)
            .map_err(|failure| failure.error)
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok(())
    }
}

/// `-` as the input stands for whatever standard input reads.
#[cfg(unix)]
fn is_same_file(path: &Path, input: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(path) == identity(if input == "-" { Path::new("/dev/stdin") } else { input })
}

#[cfg(not(unix))]
fn is_same_file(path: &Path, input: &Path) -> bool {
    fs::canonicalize(path).ok() == fs::canonicalize(input).ok()
}
