//! One model's part of the cache that `huggingface_hub` keeps, and that other tools read.
//!
//! ```text
//! .locks/models--OWNER--NAME/HASH.lock    held by whoever is fetching that blob
//! models--OWNER--NAME/
//!     blobs/HASH                          a file's content, whole and checked
//!     blobs/HASH.incomplete               its start, until then
//!     refs/REVISION                       the commit that it named last
//!     snapshots/COMMIT/NAME               a link to a blob
//!     trees/COMMIT.json                   the listing, if that library wrote it
//!     mxcast/COMMIT.json                  the listing, if mxcast did
//! ```
//!
//! Offline, that library refuses a snapshot that lacks a file of its own listing, and mxcast fetches
//! only some. So mxcast never writes to `trees`.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::listing::{Listing, is_hash};
use crate::Canceller;
use crate::output::{Existing, Output, Target};

#[derive(Clone)]
pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
    canceller: Canceller,
}

impl Cache {
    pub fn new(root: &Path, id: &str, canceller: &Canceller) -> Self {
        let name = format!("models--{}", id.replace('/', "--"));
        Self {
            folder: root.join(&name),
            locks: root.join(".locks").join(name),
            canceller: canceller.clone(),
        }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blob(&self, hash: &str) -> PathBuf {
        self.folder.join("blobs").join(hash)
    }

    fn reference(&self, revision: &str) -> PathBuf {
        self.folder.join("refs").join(revision)
    }

    fn listing_in(&self, subfolder: &str, commit: &str) -> PathBuf {
        self.folder.join(subfolder).join(format!("{commit}.json"))
    }

    /// The commit of a revision that has a snapshot.
    pub fn commit_of(&self, revision: &str) -> Option<String> {
        let named = fs::read_to_string(self.reference(revision)).unwrap_or(revision.to_owned());
        Some(named.trim().to_owned())
            .filter(|commit| is_hash(commit) && self.snapshot(commit).is_dir())
    }

    pub fn set_commit_of(&self, revision: &str, commit: &str) -> Result<()> {
        if revision == commit || self.commit_of(revision).is_some_and(|known| known == commit) {
            return Ok(());
        }
        replace(&self.canceller, &self.reference(revision), commit.as_bytes())
    }

    /// One that cannot be read is as good as none: it can be fetched again.
    pub fn listing(&self, commit: &str) -> Option<Listing> {
        ["mxcast", "trees"].into_iter().find_map(|subfolder| {
            let bytes = fs::read(self.listing_in(subfolder, commit)).ok()?;
            serde_json::from_slice::<Listing>(&bytes).ok()?.checked().ok()
        })
    }

    pub fn set_listing(&self, commit: &str, listing: &Listing) -> Result<()> {
        replace(&self.canceller, &self.listing_in("mxcast", commit), &serde_json::to_vec(listing)?)
    }

    /// Waits until no other process is fetching a blob, and keeps others waiting until it is dropped.
    /// Some network file systems have no locks, so nothing but saved work depends on them.
    pub fn lock(&self, hash: &str, before_waiting: impl FnOnce()) -> Result<File> {
        let path = self.locks.join(format!("{hash}.lock"));
        // Another user's lock file may not be writable, and locking does not need that.
        let file = open_to_write(&path).or_else(|error| File::open(&path).map_err(|_| error))?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            before_waiting();
            file.lock().with_context(|| format!("cannot lock {}", path.display()))?;
        }
        Ok(file)
    }

    /// Puts a blob into a snapshot.
    pub fn link(&self, commit: &str, name: &str, hash: &str) -> Result<()> {
        let link = self.snapshot(commit).join(name);
        let up = "../".repeat(1 + Path::new(name).iter().filter(|part| *part != ".").count());
        let blob = PathBuf::from(format!("{up}blobs/{hash}"));
        create_parent(&link)?;
        if link.read_link().is_ok_and(|old| old != blob) {
            fs::remove_file(&link).with_context(|| cannot_create(&link))?;
        }
        match std::os::unix::fs::symlink(blob, &link) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            linked => linked.with_context(|| cannot_create(&link)),
        }
    }
}

/// Keeps what the file holds.
pub fn open_to_write(path: &Path) -> Result<File> {
    create_parent(path)?;
    let opened = File::options().read(true).write(true).create(true).truncate(false).open(path);
    opened.with_context(|| cannot_create(path))
}

/// Other processes see the old content or the new, and never a part.
fn replace(canceller: &Canceller, path: &Path, content: &[u8]) -> Result<()> {
    create_parent(path)?;
    let output = Output::create(Target::file(path, &[], Existing::Replace)?, canceller)?;
    output.write_at(0, 0, content)?;
    Ok(output.commit()?)
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).with_context(|| cannot_create(path))
}

fn cannot_create(path: &Path) -> String {
    format!("cannot create {}", path.display())
}
