//! The header of a safetensors file.

use std::collections::BTreeMap;
use std::io::{self, Write};

use safetensors::tensor::TensorInfo;
use serde::Serialize;

use super::{CUT_SHORT, Entry, Header, bytes_of, check_data};
use crate::error::{Context, bail, ensure, error};
use crate::{Dtype, Result, json};

/// The format's own limit.
const MAX_BYTES: u64 = 100_000_000;
pub const METADATA_KEY: &str = "__metadata__";

/// `first` is the start of the file, and `read` fills a buffer from an offset.
pub fn read_header(
    first: &[u8],
    file_bytes: u64,
    read: impl Fn(u64, &mut [u8]) -> Result<()>,
) -> Result<Header> {
    let Some((len, rest)) = first.split_first_chunk() else {
        bail!(Truncated, "{CUT_SHORT}, or is no safetensors file: it has only {file_bytes} bytes");
    };
    let len = u64::from_le_bytes(*len);
    if len > MAX_BYTES {
        ensure!(
            rest.starts_with(b"{") || len < 1 << 40,
            OtherFormat,
            "it is not a safetensors file: it does not start with a header's length"
        );
        bail!(Malformed, "its header takes {len} bytes, and the limit is 100 MB");
    }
    ensure!(len <= file_bytes - 8, Truncated, "{CUT_SHORT}: it ends inside its header");
    let mut text = vec![0; len as usize];
    read(8, &mut text)?;
    let mut header = parse(&text)?;
    let present = file_bytes - 8 - len;
    let after = present - check_data(&mut header.entries, 1, present)?;
    ensure!(after == 0, Malformed, "it has {after} bytes after its last tensor");
    header.entries.iter_mut().for_each(|entry| entry.start += 8 + len);
    Ok(header)
}

/// The entries' offsets still count from the header's end.
fn parse(text: &[u8]) -> Result<Header> {
    let text = str::from_utf8(text)
        .map_err(|cause| error!(Malformed, "its header is malformed: {cause}"))?;
    let (mut metadata, mut entries) = (None, Vec::new());
    json::for_each_member("its header", text, |name, value| {
        let place = || "its header is malformed";
        if name == METADATA_KEY {
            metadata = json::parse(METADATA_KEY, value).context(place)?;
            return Ok(());
        }
        let TensorInfo { dtype, shape, data_offsets: (from, to) } =
            json::parse(format_args!("tensor {name}"), value).context(place)?;
        let (dtype, start) = (Dtype::of(dtype), from as u64);
        let bytes = bytes_of(&name, dtype, &shape)?;
        ensure!(
            (to as u64).checked_sub(start) == Some(bytes),
            Malformed,
            "tensor {name} has the offsets {from} to {to}, but {dtype} {shape:?} takes {bytes} bytes"
        );
        entries.push(Entry { name: name.into(), dtype, shape: shape.into(), start, bytes });
        Ok(())
    })?;
    Ok(Header { metadata: metadata.unwrap_or_default(), entries })
}

/// Writes a header's JSON. The entries come in the order of their names, with offsets that count from
/// the header's end.
pub fn write_json(
    mut out: impl Write,
    metadata: &BTreeMap<String, String>,
    entries: impl Iterator<Item = Entry>,
) -> io::Result<()> {
    use serde::ser::{SerializeMap, Serializer};
    #[derive(Serialize)]
    struct Info<'a> {
        data_offsets: [u64; 2],
        dtype: safetensors::Dtype,
        shape: &'a [usize],
    }
    let mut serializer = serde_json::Serializer::new(&mut out);
    let mut object = serializer.serialize_map(None)?;
    let mut metadata = Some(metadata).filter(|metadata| !metadata.is_empty());
    for Entry { name, dtype, shape, start, bytes } in entries {
        if let Some(metadata) = metadata.take_if(|_| *name > *METADATA_KEY) {
            object.serialize_entry(METADATA_KEY, metadata)?;
        }
        let dtype = dtype.in_safetensors().expect("GGUF's types stay in GGUF files");
        let info = Info { data_offsets: [start, start + bytes], dtype, shape: &shape };
        object.serialize_entry(&name, &info)?;
    }
    metadata.map_or(Ok(()), |metadata| object.serialize_entry(METADATA_KEY, metadata))?;
    Ok(object.end()?)
}

/// What goes before and after JSON of this length: the header's length, and spaces that align the data.
pub fn framing(json_bytes: u64) -> Result<([u8; 8], &'static [u8])> {
    let len = json_bytes.next_multiple_of(8);
    ensure!(
        len <= MAX_BYTES,
        InvalidRequest,
        "the header would take {len} bytes, and the limit is 100 MB"
    );
    Ok((len.to_le_bytes(), &b"       "[..(len - json_bytes) as usize]))
}
