//! One commit of a model, read as though it were all in the cache. What is not there is fetched when
//! it is needed: a safetensors file's header by itself, and any other file whole.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering};

use anyhow::{Context, Result, anyhow, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rayon::prelude::*;

use super::cache::Cache;
use super::for_library;
use super::http::Client;
use super::listing::{Listed, Listing};
use super::transfer::{Source, has_hash};
use crate::Error;
use crate::observer::warning;
use crate::read::Opener;
use crate::read::store::{Disk, Node, Store};

const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
const FILES_AT_ONCE: usize = 8;
/// Safetensors allows no longer header. A file that claims one is refused when it is opened.
const MOST_HEADER_BYTES: u64 = 100_000_000;
/// Enough to tell what kind of file it is, and how long its header.
const FIRST_BYTES: u64 = 32;

pub struct Snapshot {
    id: String,
    revision: String,
    commit: String,
    cache: Cache,
    /// Or why the network is not used.
    client: Result<Client, String>,
    /// By their paths in the cache.
    files: BTreeMap<PathBuf, RemoteFile>,
    disk: Disk,
    opener: Opener,
}

struct RemoteFile {
    name: String,
    listed: Listed,
    /// Set once the cache is known to hold it.
    cached: OnceLock<()>,
    /// The file's start, up to the end of its header, if that was fetched by itself.
    header: OnceLock<Result<Vec<u8>, Error>>,
}

impl Snapshot {
    pub fn new(
        [id, revision, commit]: [&str; 3],
        listing: Listing,
        cache: Cache,
        client: Result<Client, String>,
        opener: &Opener,
    ) -> Self {
        let folder = cache.snapshot(commit);
        let files = listing.files.into_iter().map(|(name, listed)| {
            (
                folder.join(&name),
                RemoteFile { name, listed, cached: OnceLock::new(), header: OnceLock::new() },
            )
        });
        let [id, revision, commit] = [id, revision, commit].map(str::to_owned);
        Self {
            id,
            revision,
            commit,
            cache,
            client,
            files: files.collect(),
            disk: Disk::default(),
            opener: opener.clone(),
        }
    }

    fn file(&self, path: &Path) -> Result<&RemoteFile, Error> {
        let missing = || io::Error::new(io::ErrorKind::NotFound, "the model has no such file");
        Ok(self.files.get(path).ok_or_else(missing)?)
    }

    fn is_cached(&self, path: &Path) -> bool {
        let Some(file) = self.files.get(path) else { return false };
        if file.cached.get().is_none()
            && is_whole(path, &file.listed)
            && self.disk.size(path).is_ok()
        {
            file.cached.get_or_init(|| ());
        }
        file.cached.get().is_some()
    }

    fn source<'a>(&'a self, file: &'a RemoteFile) -> Result<Source<'a>> {
        let client =
            self.client.as_ref().map_err(|why| anyhow!("it is not in the cache, and {why}"))?;
        let name = utf8_percent_encode(&file.name, IN_A_PATH);
        let path = format!("{}/resolve/{}/{name}", self.id, self.commit);
        Ok(Source { client, path, listed: &file.listed })
    }

    fn header<'a>(&'a self, file: &'a RemoteFile) -> Result<&'a [u8], Error> {
        let fetch = || {
            let (source, size) = (self.source(file)?, file.listed.size());
            let mut start = source.read(0..FIRST_BYTES.min(size))?;
            let len = start.first_chunk().map(|&len| u64::from_le_bytes(len));
            if let Some(len) = len.filter(|&len| len <= MOST_HEADER_BYTES && 8 + len <= size) {
                start.extend(source.read(start.len() as u64..8 + len)?);
            }
            Ok(start)
        };
        file.header.get_or_init(|| fetch().map_err(for_library)).as_deref().map_err(Error::clone)
    }

    fn download(&self, path: &Path, file: &RemoteFile, advance: &dyn Fn(i64)) -> Result<()> {
        let (source, name, hash) = (self.source(file)?, &file.name, file.listed.hash());
        let _lock = self.cache.lock(hash, || {
            warning!(self.opener.observer, Waiting, "waiting for another download of {name}");
        })?;
        // A file in a link's place may be the user's own work.
        ensure!(
            path.is_symlink() || !path.exists() || is_whole(path, &file.listed),
            "{} is not the Hub's file; remove it, or name its folder as the input",
            path.display()
        );
        let blob = self.cache.blob(hash);
        if is_whole(&blob, &file.listed) {
            advance(file.listed.size() as i64);
        } else {
            if blob.exists() {
                warning!(
                    self.opener.observer,
                    Cache,
                    "the cached {name} is damaged; fetching it again"
                );
            }
            source.download(&blob, advance)?;
        }
        self.cache.link(&self.commit, name, hash)?;
        ensure!(self.is_cached(path), "it changed in the cache meanwhile");
        Ok(())
    }

    /// The work was planned from a header that no hash vouched for. Now that one does, they must agree.
    fn check_header(&self, path: &Path, file: &RemoteFile) -> Result<()> {
        let Some(Ok(header)) = file.header.get() else { return Ok(()) };
        let mut checked = vec![0; header.len()];
        self.disk.read(path, 0, &mut checked)?;
        ensure!(checked == *header, "its header arrived damaged; run the command again");
        Ok(())
    }

    fn download_all(&self, paths: &[PathBuf]) -> Result<()> {
        let files = paths.iter().map(|path| Ok((&**path, self.file(path)?)));
        let files: Vec<_> = files.collect::<Result<_>>()?;
        let missing: Vec<_> = files.iter().filter(|(path, _)| !self.is_cached(path)).collect();
        let total = missing.iter().map(|(_, file)| file.listed.size()).sum();
        let done = AtomicI64::new(0);
        let advance = |bytes| {
            let done = done.fetch_add(bytes, Ordering::Relaxed) + bytes;
            self.opener.observer.fetched(&self.id, done as u64, total);
        };
        let in_file = |file: &RemoteFile| format!("file {}", file.name);
        several_at_once(&missing, |(path, file)| {
            self.download(path, file, &advance).with_context(|| in_file(file))
        })?;
        for (path, file) in files {
            self.check_header(path, file).with_context(|| in_file(file))?;
        }
        // Only now, so that other tools are not sent from a whole snapshot to one with files missing.
        self.cache.set_commit_of(&self.revision, &self.commit)
    }
}

/// Hashing a large file again would take as long as converting it, so its size has to do.
fn is_whole(path: &Path, listed: &Listed) -> bool {
    let has_hash = || File::open(path).is_ok_and(|file| has_hash(&file, listed).unwrap_or(false));
    fs::metadata(path).is_ok_and(|status| status.len() == listed.size())
        && (listed.lfs_sha256.is_some() || has_hash())
}

/// Starts no further item once one has failed.
fn several_at_once<T: Sync>(
    items: &[T],
    work: impl Fn(&T) -> Result<()> + Send + Sync,
) -> Result<()> {
    let threads = rayon::ThreadPoolBuilder::new().num_threads(FILES_AT_ONCE).build()?;
    threads.install(|| items.iter().par_bridge().try_for_each(work))
}

impl Store for Snapshot {
    fn list(&self, folder: &Path) -> Result<Vec<(PathBuf, Node)>, Error> {
        let from_folder = self.files.range(folder.to_owned()..);
        let below = from_folder.map_while(|(path, _)| path.strip_prefix(folder).ok());
        let entry = |path: &Path| {
            let mut names = path.iter();
            Some((
                names.next()?.into(),
                if names.next().is_some() { Node::Folder } else { Node::File },
            ))
        };
        let mut entries: Vec<_> = below.filter_map(entry).collect();
        entries.dedup();
        Ok(entries)
    }

    fn size(&self, path: &Path) -> Result<u64, Error> {
        Ok(self.file(path)?.listed.size())
    }

    fn read(&self, path: &Path, offset: u64, bytes: &mut [u8]) -> Result<(), Error> {
        let file = self.file(path)?;
        if self.is_cached(path) {
            return self.disk.read(path, offset, bytes);
        }
        if !file.name.ends_with(".safetensors") {
            self.download(path, file, &|_| ()).map_err(for_library)?;
            return self.disk.read(path, offset, bytes);
        }
        let end = offset + bytes.len() as u64;
        match self.header(file)?.get(offset as usize..end as usize) {
            Some(in_header) => bytes.copy_from_slice(in_header),
            None => {
                let fetched = self.source(file).and_then(|source| source.read(offset..end));
                bytes.copy_from_slice(&fetched.map_err(for_library)?);
            }
        }
        Ok(())
    }

    fn expect_headers(&self, paths: &[PathBuf]) -> Result<(), Error> {
        let fetch = |path: &PathBuf| {
            let file = self.file(path)?;
            if !self.is_cached(path) {
                self.header(file).with_context(|| format!("file {}", file.name))?;
            }
            Ok(())
        };
        several_at_once(paths, fetch).map_err(for_library)
    }

    fn expect_contents(&self, paths: &[PathBuf]) -> Result<(), Error> {
        self.download_all(paths)
            .with_context(|| format!("cannot fetch {}", self.id))
            .map_err(for_library)
    }

    fn check_unchanged(&self, path: &Path) -> Result<(), Error> {
        self.disk.check_unchanged(path)
    }
}
