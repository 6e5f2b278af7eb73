//! Reading a binary header whose length is known only once it has been read.

use std::path::Path;

use super::CUT_SHORT;
use crate::Result;
use crate::error::{ensure, error};
use crate::read::store::Store;

const READ_AHEAD: u64 = 64 << 10;

/// A place in a file. No length that the file states is believed until the file is that long.
pub struct Cursor<'a> {
    store: &'a dyn Store,
    file: &'a Path,
    pub file_bytes: u64,
    pub position: u64,
    buffer: Vec<u8>,
    buffer_start: u64,
}

impl<'a> Cursor<'a> {
    pub fn new(store: &'a dyn Store, file: &'a Path) -> Result<Self> {
        let file_bytes = store.size(file)?;
        Ok(Self { store, file, file_bytes, position: 0, buffer: Vec::new(), buffer_start: 0 })
    }

    pub fn skip(&mut self, bytes: u64) -> Result<()> {
        ensure!(
            bytes <= self.file_bytes - self.position,
            Truncated,
            "{CUT_SHORT}: {bytes} bytes should follow byte {}, and it has {}",
            self.position,
            self.file_bytes
        );
        self.position += bytes;
        Ok(())
    }

    /// The next bytes. The caller sets a limit on how many.
    pub fn take(&mut self, bytes: u64) -> Result<&[u8]> {
        let start = self.position;
        self.skip(bytes)?;
        if self.position > self.buffer_start + self.buffer.len() as u64 {
            self.buffer.resize(bytes.max(READ_AHEAD).min(self.file_bytes - start) as usize, 0);
            self.buffer_start = start;
            self.store.read(self.file, start, &mut self.buffer)?;
        }
        Ok(&self.buffer[(start - self.buffer_start) as usize..][..bytes as usize])
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.take(4).map(bytemuck::pod_read_unaligned)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.take(8).map(bytemuck::pod_read_unaligned)
    }

    /// A name of this length. `what` is the subject of a message about it.
    pub fn name(&mut self, what: &str, bytes: u64) -> Result<String> {
        ensure!(
            bytes <= u16::MAX.into(),
            Malformed,
            "{what} takes {bytes} bytes, which is too long"
        );
        let name = str::from_utf8(self.take(bytes)?);
        Ok(name.map_err(|cause| error!(Malformed, "{what} is not UTF-8: {cause}"))?.to_owned())
    }
}
