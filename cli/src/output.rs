//! An output file that appears whole or not at all.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

/// The temporary file to remove if the user interrupts.
static UNFINISHED: Mutex<Option<PathBuf>> = Mutex::new(None);

/// A temporary file beside its destination. Dropping it removes it.
pub struct Output {
    temporary: NamedTempFile,
    path: PathBuf,
    overwrite: bool,
}

impl Output {
    pub fn create(path: &Path, input: &Path, overwrite: bool) -> Result<Self> {
        if let Ok(existing) = fs::metadata(path) {
            if !existing.is_file() {
                bail!("{} exists, and is not a regular file", path.display());
            } else if fs::canonicalize(path).ok() == fs::canonicalize(input).ok() {
                bail!("{} is the input; choose another name for the output", path.display());
            } else if !overwrite {
                bail!("{} exists; pass --force to overwrite it", path.display());
            }
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix(".mxcast-").suffix(".partial");
        // A temporary file is private by default; the result should follow the umask.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));

        let mut unfinished = UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner);
        // This declines if a signal is ignored, as under `nohup`, which must stay so.
        let _ = ctrlc::try_set_handler(|| {
            if let Some(path) = &*UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner) {
                let _ = fs::remove_file(path);
            }
            std::process::exit(130);
        });
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let temporary = builder
            .tempfile_in(folder)
            .with_context(|| format!("cannot create {}", path.display()))?;
        *unfinished = Some(temporary.path().to_owned());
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
