//! The header of one safetensors file.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use serde_json::json;

use crate::json::members;

/// The safetensors format's own limit.
const MAX_BYTES: u64 = 100_000_000;
const METADATA_KEY: &str = "__metadata__";

/// A tensor as a file holds it.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
}

impl Stored {
    /// Fails unless that is a whole number of bytes that a file could hold.
    fn bytes(&self) -> Result<u64> {
        let Self { name, dtype, shape } = self;
        let mut axes = shape.iter().filter(|&&axis| axis != 0);
        let bits =
            axes.try_fold(dtype.bitsize() as u64, |bits, &axis| bits.checked_mul(axis as u64));
        match bits {
            None => bail!("tensor {name} has the shape {shape:?}, which overflows"),
            Some(_) if shape.contains(&0) => Ok(0),
            Some(bits) if bits % 8 == 0 => Ok(bits / 8),
            Some(_) => bail!("tensor {name} is {dtype} {shape:?}, which does not fill whole bytes"),
        }
    }
}

/// A stored tensor, and where in its file it is.
#[derive(Clone, Debug)]
pub struct Entry {
    pub stored: Stored,
    pub start: u64,
    pub bytes: u64,
}

pub struct Header {
    pub metadata: BTreeMap<String, String>,
    /// In the order of their data.
    pub entries: Vec<Entry>,
}

impl Header {
    pub fn read(file: &File, file_bytes: u64) -> Result<Self> {
        let mut first = [0; 32];
        let first = &mut first[..file_bytes.min(32) as usize];
        file.read_exact_at(first, 0)?;
        Self::read_after(first, file, file_bytes)
            .map_err(|error| other_format(first).map_or(error, |what| anyhow!(what)))
    }

    fn read_after(first: &[u8], file: &File, file_bytes: u64) -> Result<Self> {
        let Some((len, rest)) = first.split_first_chunk() else {
            bail!("it is not a safetensors file: it has only {file_bytes} bytes");
        };
        let len = u64::from_le_bytes(*len);
        if len > MAX_BYTES {
            ensure!(
                rest.starts_with(b"{") || len < 1 << 40,
                "it is not a safetensors file: it does not start with a header's length"
            );
            bail!("its header takes {len} bytes, and the limit is 100 MB");
        }
        ensure!(len <= file_bytes - 8, "it is cut short: it ends inside its header");
        let mut text = vec![0; len as usize];
        file.read_exact_at(&mut text, 8)?;
        let (metadata, mut tensors) = parse(&text).context("its header is malformed")?;
        tensors.sort_by_key(|(_, info)| info.data_offsets);

        let (mut entries, mut end) = (Vec::<Entry>::new(), 0);
        for (name, TensorInfo { dtype, shape, data_offsets: (from, to) }) in tensors {
            let (stored, from, to) = (Stored { name, dtype, shape }, from as u64, to as u64);
            let (bytes, Stored { name, shape, .. }) = (stored.bytes()?, &stored);
            ensure!(
                to.checked_sub(from) == Some(bytes),
                "tensor {name} has the offsets {from} to {to}, but {dtype} {shape:?} takes {bytes} bytes"
            );
            if let Some(last) = entries.last().filter(|_| from < end) {
                bail!("the offsets of tensors {} and {name} overlap", last.stored.name);
            }
            ensure!(from == end, "the offsets of tensor {name} leave a gap before it");
            entries.push(Entry { stored, start: from.saturating_add(8 + len), bytes });
            end = to;
        }
        let present = file_bytes - 8 - len;
        ensure!(
            end <= present,
            "it is cut short: by their offsets its tensors take {end} bytes, and {present} are there"
        );
        ensure!(end == present, "it has {} bytes after its last tensor", present - end);
        Ok(Self { metadata, entries })
    }

    /// Lays these tensors out in order. Returns the header's bytes too.
    pub fn lay_out(
        metadata: BTreeMap<String, String>,
        tensors: Vec<Stored>,
    ) -> Result<(Self, Vec<u8>)> {
        let (mut object, mut entries, mut end) = (BTreeMap::new(), Vec::new(), 0_u64);
        for stored in tensors {
            let (start, bytes) = (end, stored.bytes()?);
            end = start.checked_add(bytes).context("the output's size overflows")?;
            object.insert(
                stored.name.clone(),
                json!({"data_offsets": [start, end], "dtype": stored.dtype, "shape": stored.shape}),
            );
            entries.push(Entry { stored, start, bytes });
        }
        if !metadata.is_empty() {
            object.insert(METADATA_KEY.to_owned(), json!(metadata));
        }
        let mut text = serde_json::to_vec(&object)?;
        text.resize(text.len().next_multiple_of(8), b' ');
        let len = text.len() as u64;
        ensure!(len <= MAX_BYTES, "the header would take {len} bytes, and the limit is 100 MB");
        entries.iter_mut().for_each(|entry| entry.start += 8 + len);
        Ok((Self { metadata, entries }, [&len.to_le_bytes()[..], &text].concat()))
    }
}

type Parsed = (BTreeMap<String, String>, Vec<(String, TensorInfo)>);

fn parse(text: &[u8]) -> Result<Parsed> {
    let (mut metadata, mut tensors) = (None, Vec::new());
    for (name, value) in members(str::from_utf8(text)?)? {
        if name == METADATA_KEY {
            metadata = serde_json::from_str(value).context(METADATA_KEY)?;
        } else {
            let info = serde_json::from_str(value).with_context(|| format!("tensor {name}"))?;
            tensors.push((name, info));
        }
    }
    Ok((metadata.unwrap_or_default(), tensors))
}

pub const PYTORCH: &str = "a PyTorch pickle, which mxcast does not read; save it as safetensors";
pub const GGUF: &str = "a GGUF file, which mxcast does not read; use the model's safetensors";

/// What a file that is not safetensors is, from its first bytes.
fn other_format(first: &[u8]) -> Option<String> {
    let what = match first {
        // A header's length can look like any signature.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => return None,
        _ if first.starts_with(b"version https://git-lfs") => {
            "a Git LFS pointer, not the weights; fetch them with `git lfs pull`"
        }
        [b'G', b'G', b'U', b'F', ..] => GGUF,
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => PYTORCH,
        _ => return None,
    };
    Some(format!("it is {what}"))
}
