//! Where a checkpoint's files are read from.

mod disk;

use std::path::{Path, PathBuf};

use bytes::Bytes;

pub use self::disk::{Disk, Stamp};
use crate::Result;
use crate::error::{ensure, error};

/// What a name in a folder stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    /// A file, or a link that is not known to be anything else.
    File,
    /// A folder.
    Folder,
    /// A link to a folder.
    LinkedFolder,
    /// A pipe, a socket or a device.
    Special,
}

/// Files that can be read in ranges: a disk's, or a server's. Errors need not name the path.
pub trait Store: Send + Sync {
    /// The names in a folder, in any order.
    fn list(&self, folder: &Path) -> Result<Vec<(PathBuf, Node)>>;

    /// A file's size. It is asked for before the file is read.
    fn size(&self, file: &Path) -> Result<u64>;

    /// Fills `bytes` from a range that lies within the file.
    fn read(&self, file: &Path, offset: u64, bytes: &mut [u8]) -> Result<()>;

    /// Maps a range that lies within a file, if this store can.
    ///
    /// # Safety
    /// Nothing may write to the file or shorten it while the map lives.
    unsafe fn map(&self, file: &Path, offset: u64, len: usize) -> Result<Option<Bytes>> {
        let _ = (file, offset, len);
        Ok(None)
    }

    /// Says that these files' headers are read next, so that a slow store can fetch them together.
    fn expect_headers(&self, files: &[PathBuf]) -> Result<()> {
        let _ = files;
        Ok(())
    }

    /// Says that all of these files' contents are read next.
    fn expect_contents(&self, files: &[PathBuf]) -> Result<()> {
        let _ = files;
        Ok(())
    }

    /// Fails, and names the path, if a name in a model's folder is a link that leads out of the model
    /// and its cache. A model from elsewhere could otherwise have any file copied into its output.
    fn check_within(&self, model: &Path, name: &Path) -> Result<()> {
        let _ = (model, name);
        Ok(())
    }

    /// Fails, and names the path, if a file is not what it was when its size was first asked for.
    fn check_unchanged(&self, file: &Path) -> Result<()> {
        let _ = file;
        Ok(())
    }
}

/// A text file's content, without the byte order mark and carriage returns that editors may add.
pub fn read_text(store: &dyn Store, file: &Path, most_megabytes: u64) -> Result<String> {
    let size = store.size(file)?;
    ensure!(
        size <= most_megabytes * 1_000_000,
        Malformed,
        "it takes {size} bytes, and the limit is {most_megabytes} MB"
    );
    let mut bytes = vec![0; size as usize];
    store.read(file, 0, &mut bytes)?;
    let mut text =
        String::from_utf8(bytes).map_err(|cause| error!(Malformed, "it is not UTF-8: {cause}"))?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(if text.contains('\r') { text.replace("\r\n", "\n") } else { text })
}
