//! Fetching a file, or a range of one.

use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use ring::digest;

use super::cache::open_to_write;
use super::http::Client;
use super::listing::Listed;
use super::retry::{Failure, Retry, retrying};

/// A file on the server.
pub struct Source<'a> {
    pub client: &'a Client,
    /// Below the endpoint.
    pub path: String,
    pub listed: &'a Listed,
}

impl Source<'_> {
    /// Bytes that no hash vouches for.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.receive(range, |_, chunk| {
            bytes.extend_from_slice(chunk);
            Ok(())
        })?;
        Ok(bytes)
    }

    /// Creates `blob`, going on from where any earlier try stopped, once its hash is right. It tells
    /// `advance` of the bytes that it gains or loses.
    pub fn download(&self, blob: &Path, advance: &dyn Fn(i64)) -> Result<()> {
        let (path, size) = (blob.with_added_extension("incomplete"), self.listed.size());
        let cannot_write = || format!("cannot write {}", path.display());
        loop {
            let file = open_to_write(&path)?;
            let resumed = file.metadata()?.len().min(size);
            file.set_len(resumed).with_context(cannot_write)?;
            advance(resumed as i64);
            self.receive(resumed..size, |offset, chunk| {
                self.client.opener.canceller.check()?;
                advance(chunk.len() as i64);
                file.write_all_at(chunk, offset).with_context(cannot_write)
            })?;
            // The file is hashed as it lies, which also covers what other runs wrote into it.
            if has_hash(&file, self.listed)? {
                return file
                    .sync_all()
                    .and_then(|()| fs::rename(&path, blob))
                    .with_context(cannot_write);
            }
            fs::remove_file(&path).with_context(cannot_write)?;
            if resumed == 0 {
                bail!("it arrived damaged: its hash is not the listing's");
            }
            advance(-(size as i64));
        }
    }

    /// Hands over each byte of the range once, in order, with its offset in the file.
    fn receive(
        &self,
        range: Range<u64>,
        mut take: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut missing = range;
        retrying(&self.client.opener, || {
            let before = missing.start;
            self.receive_once(&mut missing, &mut take).map_err(|failure| {
                let got_further = missing.start > before && failure.retry != Retry::Never;
                if got_further {
                    Failure::new(Retry::AfterProgress, failure.error)
                } else {
                    failure
                }
            })
        })
    }

    fn receive_once(
        &self,
        missing: &mut Range<u64>,
        take: &mut impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<(), Failure> {
        if missing.is_empty() {
            return Ok(());
        }
        let size = self.listed.size();
        let mut answer =
            self.client.get(&self.path, Some(&*missing).filter(|range| **range != (0..size)))?;
        let mut offset = answer.start_in(size)?;
        if offset > missing.start {
            return Err(anyhow!("the server sent another part of it than was asked for").into());
        }
        while !missing.is_empty() {
            let cut_off = || anyhow!("it arrived damaged: it ends after {offset} of {size} bytes");
            let chunk = answer.next_chunk()?.ok_or_else(|| Failure::new(Retry::Soon, cut_off()))?;
            let place = |at: u64| (at - offset).min(chunk.len() as u64) as usize;
            let wanted = &chunk[place(missing.start)..place(missing.end)];
            take(missing.start, wanted)?;
            missing.start += wanted.len() as u64;
            offset += chunk.len() as u64;
        }
        Ok(())
    }
}

/// Reads a file from its position on. Git hashes a file with its size in front.
pub fn has_hash(mut file: &File, listed: &Listed) -> Result<bool> {
    let is_sha256 = listed.hash().len() == 2 * digest::SHA256_OUTPUT_LEN;
    let algorithm = if is_sha256 { &digest::SHA256 } else { &digest::SHA1_FOR_LEGACY_USE_ONLY };
    let (mut hash, mut buffer) = (digest::Context::new(algorithm), vec![0; 1 << 18]);
    if listed.lfs_sha256.is_none() {
        hash.update(format!("blob {}\0", listed.size()).as_bytes());
    }
    while let len @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..len]);
    }
    let hex: String = hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(hex.eq_ignore_ascii_case(listed.hash()))
}
