//! The header of a GGUF file.
//!
//! ```text
//! "GGUF", version, tensors, keys │ each key and value │ each tensor's name, axes, type, offset │ data
//! ```
//!
//! The data, and each tensor in it, start at a multiple of the alignment. Axes go from the innermost.

mod metadata;
mod types;

use std::path::Path;

pub use self::metadata::Metadata;
use self::metadata::put_string;
use super::{CUT_SHORT, Cursor, Entry, bytes_of, check_data};
use crate::Result;
use crate::error::{bail, ensure, error};
use crate::read::store::Store;

const MAGIC: &[u8; 4] = b"GGUF";
const VERSION: u32 = 3;
const MAX_HEADER_BYTES: u64 = 100_000_000;
const MAX_AXES: u32 = 4;
// What a key with its value, and a tensor's description, take at the least.
const LEAST_KEY_BYTES: u64 = 13;
const LEAST_TENSOR_BYTES: u64 = 24;

pub struct Header {
    pub metadata: Metadata,
    /// In the order of their data.
    pub entries: Vec<Entry>,
}

/// Whether a file starts as a GGUF file does. Safetensors has no header long enough to be mistaken.
pub fn is_gguf(store: &dyn Store, file: &Path) -> Result<bool> {
    let mut first = [0; 4];
    if store.size(file)? >= 4 {
        store.read(file, 0, &mut first)?;
    }
    Ok(first == *MAGIC)
}

impl Header {
    pub fn read(store: &dyn Store, file: &Path) -> Result<Self> {
        ensure!(is_gguf(store, file)?, OtherFormat, "it is not a GGUF file");
        let cursor = &mut Cursor::new(store, file)?;
        cursor.skip(4)?;
        match cursor.u32()? {
            2..=VERSION => {}
            version if (1..=VERSION).contains(&version.swap_bytes()) => {
                bail!(OtherFormat, "it is a big-endian GGUF file, which mxcast does not read")
            }
            version => {
                bail!(OtherFormat, "it has GGUF version {version}, and mxcast reads 2 and 3")
            }
        }
        let (tensors, keys) = (cursor.u64()?, cursor.u64()?);
        let least = tensors.saturating_mul(LEAST_TENSOR_BYTES);
        check_fits_header(cursor, least.saturating_add(keys.saturating_mul(LEAST_KEY_BYTES)))?;
        let metadata = Metadata::read(cursor, keys)?;
        let mut entries = (0..tensors).map(|_| read_entry(cursor)).collect::<Result<Vec<_>>>()?;

        let alignment = metadata.alignment()?;
        let data_start = cursor.position.next_multiple_of(alignment);
        ensure!(
            entries.is_empty() || data_start <= cursor.file_bytes,
            Truncated,
            "{CUT_SHORT}: it ends before its tensors start"
        );
        // As in llama.cpp, anything may follow the last tensor.
        check_data(&mut entries, alignment, cursor.file_bytes.saturating_sub(data_start))?;
        entries.iter_mut().for_each(|entry| entry.start += data_start);
        Ok(Self { metadata, entries })
    }

    /// The header's bytes, up to where the data start. The entries' offsets count from there.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut out = [*MAGIC, VERSION.to_le_bytes()].concat();
        out.extend((self.entries.len() as u64).to_le_bytes());
        out.extend(self.metadata.count().to_le_bytes());
        self.metadata.write(&mut out);
        for Entry { name, dtype, shape, start, .. } in &self.entries {
            put_string(name, &mut out);
            out.extend((shape.len() as u32).to_le_bytes());
            out.extend(shape.iter().rev().flat_map(|&axis| (axis as u64).to_le_bytes()));
            out.extend(types::id_of(*dtype).expect("a plan keeps to GGUF's types").to_le_bytes());
            out.extend(start.to_le_bytes());
        }
        out.resize(out.len().next_multiple_of(self.metadata.alignment()? as usize), 0);
        Ok(out)
    }
}

fn read_entry(cursor: &mut Cursor<'_>) -> Result<Entry> {
    check_fits_header(cursor, LEAST_TENSOR_BYTES)?;
    let len = cursor.u64()?;
    let name = cursor.name("the name of a tensor", len)?;
    let axes = cursor.u32()?;
    ensure!(axes <= MAX_AXES, Malformed, "tensor {name} has {axes} axes, and GGUF allows 4");
    let mut shape = (0..axes).map(|_| Ok(cursor.u64()? as usize)).collect::<Result<Box<_>>>()?;
    shape.reverse();
    let id = cursor.u32()?;
    let dtype = types::dtype_of(id).ok_or_else(|| {
        error!(OtherFormat, "tensor {name} has ggml's type {id}, which this mxcast does not know")
    })?;
    let (start, bytes) = (cursor.u64()?, bytes_of(&name, dtype, &shape)?);
    Ok(Entry { name: name.into(), dtype, shape, start, bytes })
}

/// Fails unless the header can go on for so many more bytes.
fn check_fits_header(cursor: &Cursor<'_>, bytes: u64) -> Result<()> {
    let end = cursor.position.saturating_add(bytes);
    ensure!(
        end <= cursor.file_bytes,
        Truncated,
        "{CUT_SHORT} or damaged: its header would go on to byte {end}, and it has {}",
        cursor.file_bytes
    );
    ensure!(end <= MAX_HEADER_BYTES, Malformed, "its header takes more than the limit of 100 MB");
    Ok(())
}
