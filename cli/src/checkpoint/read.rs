//! Reading a file's header, and then its tensors piece by piece.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use mxcast::{Layout, Quantized, Scheme, Value};
use safetensors::tensor::Metadata;

use super::{Form, Piece, Tensor, manifest};

/// The safetensors format's own limit.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;
const COPY_BYTES: usize = 4 << 20;

pub struct Reader {
    file: File,
    pub path: PathBuf,
    pub bytes: u64,
    pub tensors: BTreeMap<String, Tensor>,
    /// The header's metadata, without mxcast's own.
    pub(super) metadata: BTreeMap<String, String>,
    /// Where in the file each tensor's stored parts are.
    parts: HashMap<String, Vec<Range<u64>>>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(path: &Path) -> Result<Self> {
        let status = std::fs::metadata(path)?;
        ensure!(!status.is_dir(), "it is a folder; name one safetensors file");
        ensure!(status.is_file(), "it is not a regular file");
        let (mut file, bytes) = (File::open(path)?, status.len());
        let (header, data_start) = read_header(&mut file, bytes)?;

        let mut metadata = header
            .metadata()
            .iter()
            .flatten()
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        let (mut tensors, mut parts) = (manifest::take(&mut metadata)?, HashMap::new());
        let mut unclaimed = header.tensors();
        let range =
            |(start, end): (usize, usize)| data_start + start as u64..data_start + end as u64;
        for (name, tensor) in &tensors {
            let mut ranges = Vec::new();
            for part in tensor.stored(name).with_context(|| format!("tensor {name}"))? {
                let found = unclaimed
                    .remove(&part.name)
                    .with_context(|| format!("tensor {} is missing", part.name))?;
                ensure!(
                    (found.dtype, &found.shape) == (part.dtype, &part.shape),
                    "tensor {} is {} {:?}, but the metadata calls for {} {:?}",
                    part.name,
                    found.dtype,
                    found.shape,
                    part.dtype,
                    part.shape,
                );
                ranges.push(range(found.data_offsets));
            }
            parts.insert(name.clone(), ranges);
        }
        for (name, found) in unclaimed {
            let plain = Tensor { shape: found.shape.clone(), form: Form::Plain(found.dtype) };
            ensure!(
                tensors.insert(name.clone(), plain).is_none(),
                "tensor {name} is there both plain and quantized"
            );
            parts.insert(name, vec![range(found.data_offsets)]);
        }
        Ok(Self { file, path: path.to_owned(), bytes, tensors, metadata, parts })
    }

    fn read<T: bytemuck::Pod>(
        &self,
        name: &str,
        part: usize,
        offset: u64,
        len: usize,
    ) -> Result<Vec<T>> {
        let (mut file, mut values) = (&self.file, bytemuck::zeroed_vec(len));
        file.seek(SeekFrom::Start(self.parts[name][part].start + offset))
            .and_then(|_| file.read_exact(bytemuck::cast_slice_mut(&mut values)))
            .with_context(|| format!("cannot read tensor {name} of {}", self.path.display()))?;
        Ok(values)
    }

    /// A piece of a plain tensor whose type is `T`.
    pub fn values<T: Value>(&self, name: &str, piece: Piece) -> Result<Vec<T>> {
        self.read(name, 0, piece.value_offset::<T>(), piece.rows * piece.cols)
    }

    /// A piece of a tensor that is quantized to `scheme`.
    pub fn quantized(&self, name: &str, scheme: Scheme, piece: Piece) -> Result<Quantized> {
        let (layout, [codes, scales]) =
            (Layout::new(scheme, piece.rows, piece.cols)?, piece.quantized_offsets(scheme)?);
        let codes = self.read(name, 0, codes, layout.code_bytes())?;
        let scales = self.read(name, 1, scales, layout.scale_bytes())?;
        Ok(match scheme.has_global_scale() {
            true => Quantized::from_nvfp4_parts(layout, codes, scales, self.read(name, 2, 0, 4)?)?,
            false => Quantized::from_parts(layout, codes, scales)?,
        })
    }

    /// A tensor's stored bytes, in chunks, each with the number of its part and its offset there.
    pub fn chunks(&self, name: &str) -> impl Iterator<Item = Result<(usize, u64, Vec<u8>)>> {
        self.parts[name].iter().enumerate().flat_map(move |(part, range)| {
            let len = range.end - range.start;
            (0..len).step_by(COPY_BYTES).map(move |offset| {
                Ok((
                    part,
                    offset,
                    self.read(name, part, offset, (len - offset).min(COPY_BYTES as u64) as usize)?,
                ))
            })
        })
    }
}

/// The header, and where the data starts.
fn read_header(file: &mut File, bytes: u64) -> Result<(Metadata, u64)> {
    let mut prefix = [0; 8];
    ensure!(bytes >= 8, "it is not a safetensors file: it has only {bytes} bytes");
    file.read_exact(&mut prefix)?;
    let len = u64::from_le_bytes(prefix);
    ensure!(
        len <= MAX_HEADER_BYTES,
        "it is not a safetensors file: it does not start with a header's length"
    );
    ensure!(len <= bytes - 8, "it is cut short: it ends inside its header");
    let mut text = vec![0; len as usize];
    file.read_exact(&mut text)?;
    let header: Metadata =
        serde_json::from_slice(&text).context("its safetensors header is malformed")?;
    match (header.data_len() as u64, bytes - 8 - len) {
        (needed, present) if needed > present => {
            bail!("it is cut short: its tensors take {needed} bytes, and {present} are there")
        }
        (needed, present) if needed < present => {
            bail!("it has {} bytes after its last tensor", present - needed)
        }
        _ => Ok((header, 8 + len)),
    }
}
