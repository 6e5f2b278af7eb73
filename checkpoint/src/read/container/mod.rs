//! Files of named tensors. Whatever its format, a file's header is read into the types here, and its
//! tensors are then ranges of bytes.

mod cursor;
pub mod gguf;
pub mod safetensors;

use std::collections::BTreeMap;
use std::path::Path;

pub use self::cursor::Cursor;
use crate::error::{bail, ensure, error};
use crate::read::store::Store;
use crate::{Dtype, Result};

pub const PYTORCH: &str = "a PyTorch pickle, which mxcast does not read; save it as safetensors";
pub const GGUF: &str = "a GGUF file, which mxcast reads only if that file itself is named";
const CUT_SHORT: &str = "it is cut short (truncated)";

/// A stored tensor, and where in its file it is.
#[derive(Debug)]
pub struct Entry {
    pub name: Box<str>,
    pub dtype: Dtype,
    pub shape: Box<[usize]>,
    pub start: u64,
    pub bytes: u64,
}

/// The header of a safetensors file.
pub struct Header {
    pub metadata: BTreeMap<String, String>,
    /// In the order of their data.
    pub entries: Vec<Entry>,
}

impl Header {
    pub fn read(store: &dyn Store, file: &Path) -> Result<Self> {
        let size = store.size(file)?;
        let mut first = [0; 32];
        let first = &mut first[..size.min(32) as usize];
        store.read(file, 0, first)?;
        safetensors::read_header(first, size, |offset, bytes| store.read(file, offset, bytes))
            .map_err(|error| {
                other_format(first).map_or(error, |what| error!(OtherFormat, "it is {what}"))
            })
    }
}

/// What a file that is not safetensors is, from its first bytes.
fn other_format(first: &[u8]) -> Option<&'static str> {
    match first {
        // A header's length can look like any signature.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => None,
        _ if first.starts_with(b"version https://git-lfs") => {
            Some("a Git LFS pointer, not the weights; fetch them with `git lfs pull`")
        }
        [b'G', b'G', b'U', b'F', ..] => Some(GGUF),
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => Some(PYTORCH),
        _ => None,
    }
}

/// Sorts the entries by their offsets, and returns where they end. Fails unless they follow one another
/// within the `present` bytes of data. Each is padded to a multiple of `alignment`, which the last need
/// not be.
fn check_data(entries: &mut [Entry], alignment: u64, present: u64) -> Result<u64> {
    entries.sort_unstable_by_key(|entry| (entry.start, entry.bytes));
    let padded = |end: u64| end.checked_next_multiple_of(alignment).unwrap_or(u64::MAX);
    let (mut end, mut last) = (0, "");
    for Entry { name, start, bytes, .. } in &*entries {
        ensure!(*start >= end, Malformed, "the offsets of tensors {last} and {name} overlap");
        ensure!(
            start.is_multiple_of(alignment),
            Malformed,
            "the offset of tensor {name} is not a multiple of {alignment}"
        );
        ensure!(
            *start == padded(end),
            Malformed,
            "the offsets of tensor {name} leave a gap before it"
        );
        (end, last) = (start.saturating_add(*bytes), name);
    }
    ensure!(
        end <= present,
        Truncated,
        "{CUT_SHORT}: by their offsets its tensors take {end} bytes, and {present} are there"
    );
    Ok(end)
}

/// The size of a stored tensor. Fails unless that is a whole number of bytes that a file could hold.
pub fn bytes_of(name: &str, dtype: Dtype, shape: &[usize]) -> Result<u64> {
    let (mut axes, (block, block_bytes)) = (shape.iter().filter(|&&axis| axis != 0), dtype.block());
    match axes.try_fold(dtype.bits() as u64, |bits, &axis| bits.checked_mul(axis as u64)) {
        None => bail!(Malformed, "tensor {name} has the shape {shape:?}, which overflows"),
        Some(_) if dtype.is_ggml_block() => {
            ensure!(
                shape.last().unwrap_or(&1).is_multiple_of(block),
                Malformed,
                "tensor {name} is {dtype} {shape:?}, but its rows must be whole blocks of {block}"
            );
            Ok((crate::form::elements(shape) / block * block_bytes) as u64)
        }
        Some(_) if shape.contains(&0) => Ok(0),
        Some(bits) if bits % 8 == 0 => Ok(bits / 8),
        Some(_) => {
            bail!(Malformed, "tensor {name} is {dtype} {shape:?}, which does not fill whole bytes")
        }
    }
}
