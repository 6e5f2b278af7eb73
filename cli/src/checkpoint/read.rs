//! Reading tensors piece by piece, from any number of threads.

use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail};
use mxcast::{Codec, Format, Layout, Quantized, Scheme, Value, bf16, f16};
use safetensors::Dtype;

use super::pieces::Runs;
use super::{CODES, Checkpoint, GLOBAL_SCALE, Piece, SCALES};
use crate::engine::Engine;

const CHUNK_BYTES: usize = 1 << 19;
/// Runs that lie closer than this are read with what is between them, which costs less than a call.
const NEAR_BYTES: usize = 4096;

/// Some of the bytes of one of a tensor's stored parts.
#[derive(Clone, Copy)]
pub struct Chunk {
    pub(super) part: usize,
    pub(super) runs: Runs,
}

impl Checkpoint {
    fn read<T: bytemuck::Pod>(&self, name: &str, part: usize, runs: Runs) -> Result<Vec<T>> {
        let (part, Runs { start, len, stride, count }) = (&self.parts[name][part], runs);
        let shard = &self.shards[part.shard];
        let read = |first_run: usize, bytes: &mut [u8]| {
            let at = part.entry.start + start + (first_run * stride) as u64;
            let context = || format!("cannot read tensor {name} of {}", shard.path.display());
            shard.file.read_exact_at(bytes, at).with_context(context)
        };
        let mut values = bytemuck::zeroed_vec(len * count / size_of::<T>());
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        if count == 1 || stride > NEAR_BYTES {
            bytes.chunks_mut(len).enumerate().try_for_each(|(index, run)| read(index, run))?;
        } else {
            let (at_once, mut slab) = (CHUNK_BYTES / NEAR_BYTES, Vec::new());
            for (index, runs) in bytes.chunks_mut(at_once * len).enumerate() {
                slab.resize((runs.len() / len - 1) * stride + len, 0);
                read(index * at_once, &mut slab)?;
                for (run, row) in runs.chunks_mut(len).zip(slab.chunks(stride)) {
                    run.copy_from_slice(&row[..len]);
                }
            }
        }
        Ok(values)
    }

    /// A piece of a plain tensor whose type is `T`.
    pub fn values<T: Value>(&self, name: &str, piece: Piece) -> Result<Vec<T>> {
        self.read(name, CODES, piece.values::<T>())
    }

    /// A piece of a quantized tensor, decoded.
    pub fn decoded<T: Value>(&self, name: &str, piece: Piece, engine: &Engine) -> Result<Vec<T>> {
        let tensor = &self.tensors[name];
        let Some(scheme) = tensor.form.scheme() else { bail!("tensor {name} is not quantized") };
        let decode = |piece| engine.dequantize::<T>(&self.quantized(name, scheme, piece)?);
        if !tensor.is_transposed() {
            return decode(piece);
        }
        let (height, mut values) = (tensor.shape[1], Vec::with_capacity(piece.elements()));
        let (mut row, end) = (piece.first_row, piece.first_row + piece.rows);
        while row < end {
            let (matrix, top) = (row / height, row % height);
            let rows = (height - top).min(end - row);
            let stored = decode(Piece {
                rows: piece.cols,
                cols: rows,
                first_row: matrix * piece.matrix_cols + piece.first_col,
                first_col: top,
                matrix_cols: height,
            })?;
            append_transposed(&stored, rows, &mut values);
            row += rows;
        }
        Ok(values)
    }

    fn quantized(&self, name: &str, scheme: Scheme, piece: Piece) -> Result<Quantized> {
        let layout = Layout::new(scheme, piece.rows, piece.cols)?;
        let codes = self.read(name, CODES, piece.codes(scheme)?)?;
        let scale_type = self.parts[name][SCALES].entry.stored.dtype;
        let mut scales =
            self.read(name, SCALES, piece.scales(scheme, scale_type.bitsize() / 8)?)?;
        if scheme.scale_format() == Format::F32 {
            scales = as_f32_bytes(scales, scale_type);
        }
        Ok(if scheme.has_global_scale() {
            let global = self.read(name, GLOBAL_SCALE, Runs::one(0, 4))?;
            Quantized::from_nvfp4_parts(layout, codes, scales, global)?
        } else {
            Quantized::from_parts(layout, codes, scales)?
        })
    }

    /// All of a tensor's stored bytes.
    pub fn chunks(&self, name: &str) -> impl Iterator<Item = Chunk> + Send {
        self.parts[name].iter().enumerate().flat_map(|(index, part)| {
            let bytes = part.entry.bytes;
            (0..bytes).step_by(CHUNK_BYTES).map(move |start| Chunk {
                part: index,
                runs: Runs::one(start, (bytes - start).min(CHUNK_BYTES as u64) as usize),
            })
        })
    }

    pub fn chunk(&self, name: &str, chunk: Chunk) -> Result<Vec<u8>> {
        self.read(name, chunk.part, chunk.runs)
    }

    /// Whether a tensor has the same form and bytes in another checkpoint.
    pub fn is_stored_alike(&self, other: &Self, name: &str) -> Result<bool> {
        let [ours, theirs] =
            [self, other].map(|side| side.parts[name].iter().map(|part| &part.entry.stored));
        if self.tensors[name] != other.tensors[name] || !ours.eq(theirs) {
            return Ok(false);
        }
        for chunk in self.chunks(name) {
            if self.chunk(name, chunk)? != other.chunk(name, chunk)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Other tools keep FP8's scales in narrower types, each of which widens exactly.
fn as_f32_bytes(scales: Vec<u8>, dtype: Dtype) -> Vec<u8> {
    let halves = scales.as_chunks().0.iter();
    let wide: Vec<f32> = match dtype {
        Dtype::F16 => halves.map(|&half| f16::from_le_bytes(half).into()).collect(),
        Dtype::BF16 => halves.map(|&half| bf16::from_le_bytes(half).into()).collect(),
        Dtype::F8_E8M0 => {
            let codec = Codec::new(Format::E8m0fnu);
            scales.iter().map(|&code| codec.decode(code.into()) as f32).collect()
        }
        _ => return scales,
    };
    bytemuck::cast_slice(&wide).to_vec()
}

/// Appends the columns of a matrix as rows.
fn append_transposed<T: Value>(matrix: &[T], cols: usize, out: &mut Vec<T>) {
    /// So many rows stay in the first-level cache while their columns are gathered.
    const BAND: usize = 32;
    let (start, rows) = (out.len(), matrix.len() / cols);
    out.resize(start + matrix.len(), T::default());
    for (index, band) in matrix.chunks(BAND * cols).enumerate() {
        for (col, line) in out[start..].chunks_mut(rows).enumerate() {
            for (value, row) in line[index * BAND..].iter_mut().zip(band.chunks_exact(cols)) {
                *value = row[col];
            }
        }
    }
}
