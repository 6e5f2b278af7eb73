//! Statistics of a model's activations: mxcast's own file, or llama.cpp's importance matrix.

mod factors;
mod imatrix;
mod matching;
mod names;
mod norms;
mod own;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fmt, fs, io};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub use self::factors::StoredFactors;
pub use self::matching::{Channels, Matcher, Statistics};
pub use self::own::{VERSION_KEY, metadata_for};
use crate::Result;
use crate::error::{Context, ensure};
use crate::read::container::gguf;
use crate::read::store::{Disk, Store};

/// What a model's layers saw as it ran: the file that `python -m mxcast.calibrate` writes, or an
/// importance matrix of llama.cpp's, in its GGUF form or its older one.
///
/// [`QuantizeOptions::calibration`](crate::QuantizeOptions::calibration) takes it. Values are read as
/// they are needed, and a clone shares the open file.
#[derive(Clone)]
pub struct Calibration(Arc<File>);

struct File {
    path: PathBuf,
    store: Disk,
    is_imatrix: bool,
    /// By the weight's name.
    records: BTreeMap<String, Record>,
    sha256: OnceLock<String>,
}

/// The most values of one statistic of one weight. 1024 experts with 65536 inputs each would fit.
const MAX_VALUES: usize = 1 << 26;

/// A run of `f32` in the file.
#[derive(Clone, Copy)]
pub struct Floats {
    start: u64,
    len: usize,
}

/// The statistics of one weight, or of each of a stack's matrices in turn.
struct Record {
    importance: Floats,
    sensitivity: Option<Floats>,
    /// Each input's mean squared error in NVFP4.
    input_noise: Option<Floats>,
    /// For each matrix, or else for none.
    factors: Vec<Option<StoredFactors>>,
    /// The tokens that each matrix saw. In an imatrix these are what its sums are divided by, and one
    /// may stand for all the matrices, however many there are.
    counts: Vec<f64>,
    /// Over all the matrices.
    input_amax: Option<f32>,
    /// The mean of the weight's magnitudes.
    fingerprint: Option<f32>,
}

impl Calibration {
    /// Opens a file, and checks all its values.
    ///
    /// # Errors
    /// If it is none of the three kinds or is damaged, or a statistic is negative, NaN or Inf.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, store) = (path.as_ref().to_owned(), Disk::default());
        let (records, sha256) = Default::default();
        let mut file = File { path, store, is_imatrix: true, records, sha256 };
        file.read_records().context(|| format!("cannot read {}", file.path.display()))?;
        Ok(Self(Arc::new(file)))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0.path
    }

    /// Whether it has the layers' largest activations.
    pub(crate) fn has_input_amax(&self) -> bool {
        !self.0.is_imatrix
    }

    /// What tells it from any other, wherever it lies.
    pub(crate) fn summary(&self) -> Result<Value> {
        let File { path, is_imatrix, sha256, .. } = &*self.0;
        if sha256.get().is_none() {
            let mut digest = Sha256::new();
            fs::File::open(path)
                .and_then(|mut file| io::copy(&mut file, &mut digest))
                .reading(path)?;
            sha256.get_or_init(|| format!("{:x}", digest.finalize()));
        }
        Ok(json!({"kind": if *is_imatrix { "imatrix" } else { "mxcast" }, "sha256": sha256.get()}))
    }

    pub(crate) fn read(&self, floats: Floats) -> Result<Vec<f32>> {
        self.0.read(floats).reading(self.path())
    }

    pub(crate) fn check_unchanged(&self) -> Result<()> {
        self.0.store.check_unchanged(self.path())
    }
}

impl File {
    fn read_records(&mut self) -> Result<()> {
        self.records = if gguf::is_gguf(&self.store, &self.path)? {
            imatrix::read_gguf(self)?
        } else if imatrix::is_older(self)? {
            imatrix::read_older(self)?
        } else {
            self.is_imatrix = false;
            own::read(self)?
        };
        ensure!(!self.records.is_empty(), Malformed, "it has no statistics");
        for (name, record) in &self.records {
            self.read_checked(record.importance, "importance", name)?;
            if let Some(sensitivity) = record.sensitivity {
                self.read_checked(sensitivity, "sensitivity", name)?;
            }
            if let Some(noise) = record.input_noise {
                self.read_checked(noise, "input_noise", name)?;
            }
        }
        Ok(())
    }

    fn read(&self, Floats { start, len }: Floats) -> Result<Vec<f32>> {
        self.read_at(start, len)
    }

    fn read_at<T: bytemuck::Pod>(&self, start: u64, len: usize) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec(len);
        self.store.read(&self.path, start, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    fn read_checked(&self, floats: Floats, what: &str, weight: &str) -> Result<Vec<f32>> {
        check_size(floats.len, what, weight)?;
        let values = self.read(floats)?;
        let bad = values.iter().find(|value| !(0.0..=f32::MAX).contains(*value));
        ensure!(
            bad.is_none(),
            Malformed,
            "the {what} of {weight} holds {}, and must be finite and not negative",
            bad.unwrap_or(&0.0)
        );
        Ok(values)
    }
}

fn check_size(len: usize, what: &str, weight: &str) -> Result<()> {
    ensure!(
        len <= MAX_VALUES,
        Malformed,
        "the {what} of {weight} has {len} values, and the limit is {MAX_VALUES}"
    );
    Ok(())
}

impl Floats {
    pub fn slice(self, first: usize, len: usize) -> Self {
        Self { start: self.start + 4 * first as u64, len }
    }
}

impl From<&crate::read::container::Entry> for Floats {
    fn from(entry: &crate::read::container::Entry) -> Self {
        Self { start: entry.start, len: entry.bytes as usize / 4 }
    }
}

impl fmt::Debug for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Calibration").field("path", &self.0.path).finish_non_exhaustive()
    }
}
