//! Writing a file: the header first, then pieces at the offsets that it fixed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io::{Seek, SeekFrom, Write};

use anyhow::{Context, Result, bail, ensure};
use mxcast::{Quantized, Value};
use serde_json::json;

use super::read::MAX_HEADER_BYTES;
use super::{Piece, Reader, Tensor, manifest};
use crate::output::Output;

pub struct Writer {
    output: Output,
    data_start: u64,
    data_bytes: u64,
    /// Where in the data each part of each tensor starts.
    parts: HashMap<(String, usize), u64>,
}

impl Writer {
    /// Starts a file of these tensors, with the metadata of `source`. The bytes depend on nothing else.
    pub fn new(
        output: Output,
        tensors: &BTreeMap<String, Tensor>,
        source: &Reader,
    ) -> Result<Self> {
        let mut stored = Vec::new();
        for (name, tensor) in tensors {
            let parts = tensor.stored(name).with_context(|| format!("tensor {name}"))?;
            stored.extend(parts.into_iter().enumerate().map(|(index, part)| (name, index, part)));
        }
        // Wider types first keep every tensor aligned, for readers that map the file.
        stored.sort_by_key(|(_, _, part)| Reverse(part.dtype.bitsize().max(8)));

        let (mut header, mut owners, mut parts, mut end) =
            (BTreeMap::new(), HashMap::new(), HashMap::new(), 0_u64);
        for (name, index, part) in &stored {
            if let Some(other) = owners.insert(&part.name, name) {
                bail!(
                    "tensors {other} and {name} would both be stored as {}; leave one out with --exclude",
                    part.name
                );
            }
            let start = end;
            end = part
                .bytes()
                .and_then(|bytes| start.checked_add(bytes))
                .context("the output's size overflows")?;
            header.insert(
                &*part.name,
                json!({"dtype": part.dtype, "shape": part.shape, "data_offsets": [start, end]}),
            );
            parts.insert((name.to_string(), *index), start);
        }
        let mut metadata = source.metadata.clone();
        manifest::put(&mut metadata, tensors)?;
        if !metadata.is_empty() {
            header.insert("__metadata__", json!(metadata));
        }

        let mut text = serde_json::to_vec(&header)?;
        text.resize(text.len().next_multiple_of(8), b' ');
        let len = text.len() as u64;
        ensure!(
            len <= MAX_HEADER_BYTES,
            "the header would take {len} bytes, which is more than safetensors allows"
        );
        output.write(|mut file| {
            file.write_all(&len.to_le_bytes()).and_then(|()| file.write_all(&text))
        })?;
        Ok(Self { output, data_start: 8 + len, data_bytes: end, parts })
    }

    fn write(&self, name: &str, part: usize, offset: u64, bytes: &[u8]) -> Result<()> {
        let start = self.data_start + self.parts[&(name.to_owned(), part)] + offset;
        self.output
            .write(|mut file| file.seek(SeekFrom::Start(start)).and_then(|_| file.write_all(bytes)))
    }

    pub fn values<T: Value>(&self, name: &str, piece: Piece, values: &[T]) -> Result<()> {
        self.write(name, 0, piece.value_offset::<T>(), bytemuck::cast_slice(values))
    }

    pub fn quantized(&self, name: &str, piece: Piece, quantized: &Quantized) -> Result<()> {
        self.quantized_at(name, piece.quantized_offsets(quantized.layout().scheme())?, quantized)
    }

    pub fn whole(&self, name: &str, quantized: &Quantized) -> Result<()> {
        self.quantized_at(name, [0, 0], quantized)
    }

    fn quantized_at(
        &self,
        name: &str,
        [codes, scales]: [u64; 2],
        quantized: &Quantized,
    ) -> Result<()> {
        self.write(name, 0, codes, quantized.codes())?;
        self.write(name, 1, scales, quantized.scales())?;
        quantized.global_scale_buffer().map_or(Ok(()), |global| self.write(name, 2, 0, global))
    }

    /// Copies a tensor as it is stored.
    pub fn copy(&self, name: &str, source: &Reader) -> Result<()> {
        source.chunks(name).try_for_each(|chunk| {
            let (part, offset, bytes) = chunk?;
            self.write(name, part, offset, &bytes)
        })
    }

    /// Makes the file appear, and returns its size.
    pub fn finish(self) -> Result<u64> {
        self.output.commit()?;
        Ok(self.data_start + self.data_bytes)
    }
}
