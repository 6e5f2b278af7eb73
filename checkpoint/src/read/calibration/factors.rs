//! The factors for error feedback, which are by far the most of a calibration file.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use mxcast::bf16;
use mxcast::feedback::{Factor, Feedback};

use super::{Calibration, File};
use crate::error::{Context, ensure, error};
use crate::read::container::Entry;
use crate::{Dtype, Result};

/// Where a factor's tensors start in the file.
#[derive(Clone, Copy)]
pub struct StoredFactor {
    order: u64,
    pivots: u64,
    coefficients: u64,
    len: usize,
    wave: NonZeroUsize,
}

/// The factors of one matrix's inputs, and perhaps of its outputs.
#[derive(Clone, Copy)]
pub struct StoredFactors {
    pub inputs: StoredFactor,
    pub outputs: Option<StoredFactor>,
}

/// A matrix's factors, in memory.
pub struct Factors {
    inputs: Tensors,
    outputs: Option<Tensors>,
}

struct Tensors {
    order: Vec<u32>,
    pivots: Vec<f32>,
    coefficients: Vec<bf16>,
    wave: NonZeroUsize,
}

impl StoredFactor {
    /// The factor of this number, which must be of `len` channels. -1 stands for none.
    pub(super) fn find(
        file: &File,
        entries: &HashMap<&str, &Entry>,
        number: i64,
        len: usize,
    ) -> Result<Option<Self>> {
        if number == -1 {
            return Ok(None);
        }
        let start = |what: &str, dtype, shape: &[usize]| {
            super::own::entry(entries, &format!("factor.{number}.{what}"), dtype, shape)
                .map(|entry| entry.start)
        };
        let wave = file.read_at::<i64>(start("wave", Dtype::I64, &[])?, 1)?[0];
        let wave = usize::try_from(wave).ok().and_then(NonZeroUsize::new);
        Ok(Some(Self {
            order: start("order", Dtype::I32, &[len])?,
            pivots: start("pivots", Dtype::F32, &[len])?,
            coefficients: start(
                "coefficients",
                Dtype::BF16,
                &[len.saturating_mul(len.saturating_sub(1)) / 2],
            )?,
            len,
            wave: wave.ok_or_else(|| error!(Malformed, "factor.{number}.wave is not positive"))?,
        }))
    }

    fn read(self, file: &File) -> Result<Tensors> {
        let Self { order, pivots, coefficients, len, wave } = self;
        Ok(Tensors {
            order: file.read_at(order, len)?,
            pivots: file.read_at(pivots, len)?,
            coefficients: file.read_at(coefficients, len * len.saturating_sub(1) / 2)?,
            wave,
        })
    }
}

impl StoredFactors {
    pub fn read(self, calibration: &Calibration) -> Result<Factors> {
        let file = &*calibration.0;
        let outputs = self.outputs.map(|stored| stored.read(file)).transpose();
        let read = || {
            Ok::<_, crate::Error>(Factors { inputs: self.inputs.read(file)?, outputs: outputs? })
        };
        read().reading(&file.path)
    }
}

impl Factors {
    pub fn feedback(&self) -> Result<Feedback<'_>> {
        let malformed = |cause| error!(Malformed, "{cause}");
        ensure!(self.inputs.wave.get() == 1, Malformed, "the factor of a layer's inputs has waves");
        let along_rows = self.inputs.factor().and_then(Feedback::new).map_err(malformed)?;
        let Some(outputs) = &self.outputs else { return Ok(along_rows) };
        Ok(along_rows.between_rows(outputs.factor().map_err(malformed)?, outputs.wave))
    }
}

impl Tensors {
    fn factor(&self) -> mxcast::Result<Factor<'_>> {
        Factor::new(&self.order, &self.pivots, &self.coefficients)
    }
}
