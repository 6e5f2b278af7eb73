//! Finding each weight's statistics, and refusing those of another model.

use std::collections::{BTreeMap, HashMap};

use super::{Calibration, Floats, Record, StoredFactors, names};
use crate::Result;
use crate::error::ensure;
use crate::read::Checkpoint;

/// How far a weight's mean magnitude may be from the one that was recorded, as a share of that.
const TOLERANCE: f64 = 0.01;
/// The tolerance for a weight that is decoded first. FP4 turns small values into zero.
const DECODED_TOLERANCE: f64 = 0.1;

/// What is known of the matrices of one weight, each of which has a row for each output.
#[derive(Clone)]
pub struct Statistics {
    /// Of each matrix.
    pub rows: usize,
    /// `None` for one that saw no token.
    pub matrices: Vec<Option<Channels>>,
    pub input_amax: Option<f32>,
    fingerprint: Option<f32>,
}

#[derive(Clone, Copy)]
pub struct Channels {
    pub importance: Floats,
    pub sensitivity: Option<Floats>,
    /// Whether the sensitivity is of the weight's rows as they stand. If not, only its mean holds.
    pub has_own_rows: bool,
    pub input_noise: Option<Floats>,
    pub factors: Option<StoredFactors>,
    /// What turns the importance into a sum over tokens, so that an expert counts by its use.
    pub to_sum: f64,
}

impl Channels {
    /// For a weight that has these inputs, and other rows or another order of them.
    pub fn forget_rows(&mut self) {
        self.has_own_rows = false;
        self.factors.iter_mut().for_each(|factors| factors.outputs = None);
    }
}

/// A weight's matrices, and its record if that is of this weight and no other.
type Found<'a> = (Vec<Option<Channels>>, Option<&'a Record>);

/// A calibration file, and the checkpoint that it is meant for.
pub struct Matcher<'a> {
    pub(super) calibration: &'a Calibration,
    pub(super) source: &'a Checkpoint,
    /// mxcast's records by llama.cpp's names, and then by expert.
    renamed: HashMap<String, BTreeMap<Option<usize>, &'a Record>>,
}

impl<'a> Matcher<'a> {
    pub fn new(calibration: &'a Calibration, source: &'a Checkpoint) -> Result<Self> {
        let (file, mut renamed) = (&*calibration.0, HashMap::<_, BTreeMap<_, _>>::new());
        if source.is_gguf() {
            for (name, record) in &file.records {
                if let Some((layer, expert)) = names::in_llama_cpp(name) {
                    renamed.entry(layer).or_default().insert(expert, record);
                }
            }
        }
        let matcher = Self { calibration, source, renamed };
        if file.is_imatrix {
            matcher.check_against_norms()?;
        }
        Ok(matcher)
    }

    /// The start of every message about statistics that do not fit.
    pub fn misfit(&self) -> String {
        misfit(self.calibration, self.source)
    }

    /// The statistics of a weight that has so many matrices of this shape, if there are any.
    pub fn find(&self, name: &str, shape: [usize; 3]) -> Result<Option<Statistics>> {
        let [count, rows, cols] = shape;
        let Some((matrices, whole)) = self.look_up(name, count, cols)? else { return Ok(None) };
        let own = matrices.iter().flatten().filter(|channels| channels.has_own_rows);
        for outputs in own.filter_map(|channels| channels.sensitivity) {
            ensure!(
                outputs.len == rows,
                OtherModel,
                "{}: it has {} outputs for {name}, which has {rows}",
                self.misfit(),
                outputs.len
            );
        }
        let input_amax = whole.and_then(|record| record.input_amax);
        let fingerprint = whole.and_then(|record| record.fingerprint);
        Ok(Some(Statistics { rows, matrices, input_amax, fingerprint }))
    }

    /// For a weight that is stored rearranged: the statistics of its inputs alone. They are those of the
    /// stored weight of this name, or for a stack, of one for each matrix.
    pub fn find_inputs(&self, names: &[String], shape: [usize; 3]) -> Result<Option<Statistics>> {
        let ([count, rows, cols], mut matrices) = (shape, Vec::new());
        let each = count / names.len();
        for name in names {
            matrices.extend(self.look_up(name, each, cols)?.map_or(vec![None; each], |of| of.0));
        }
        matrices.iter_mut().flatten().for_each(Channels::forget_rows);
        let is_found = matrices.len() == count && matrices.iter().any(Option::is_some);
        Ok(is_found.then_some(Statistics { rows, matrices, input_amax: None, fingerprint: None }))
    }

    fn look_up(&self, name: &str, count: usize, cols: usize) -> Result<Option<Found<'a>>> {
        let records = &self.calibration.0.records;
        let alike = names::with_same_inputs(name);
        let (matrices, whole) = if let Some(record) = alike.iter().find_map(|at| records.get(at)) {
            (self.matrices(name, record, Some(count), cols)?, Some(record))
        } else if let Some(experts) = alike.iter().find_map(|at| self.renamed.get(at)) {
            let mut matrices = Vec::new();
            for (&expert, record) in experts {
                matrices.resize(expert.unwrap_or(0).min(count), None);
                matrices.extend(self.matrices(name, record, expert.map(|_| 1), cols)?);
            }
            if !experts.contains_key(&None) {
                matrices.resize(matrices.len().max(count), None);
            }
            let is_own = count == 1 && self.renamed.contains_key(name);
            if !is_own || !names::keeps_its_rows(name) {
                matrices.iter_mut().flatten().for_each(Channels::forget_rows);
            }
            (matrices, experts.get(&None).copied().filter(|_| is_own))
        } else {
            let (layer, expert) = names::in_llama_cpp(name).unwrap_or_default();
            let alike = names::with_same_inputs(&layer);
            let Some(record) = alike.iter().find_map(|layer| records.get(layer)) else {
                return Ok(None);
            };
            let all = self.matrices(name, record, expert.map_or(Some(count), |_| None), cols)?;
            (expert.map_or(all.clone(), |at| all.get(at).copied().into_iter().collect()), None)
        };
        ensure!(
            matrices.len() == count,
            OtherModel,
            "{}: it has another number of experts for {name}",
            self.misfit()
        );
        Ok(Some((matrices, whole)))
    }

    /// A record's matrices, which must have `cols` inputs each, and be `count` if that is given.
    fn matrices(
        &self,
        name: &str,
        record: &Record,
        count: Option<usize>,
        cols: usize,
    ) -> Result<Vec<Option<Channels>>> {
        let (len, is_imatrix) = (record.importance.len, self.calibration.0.is_imatrix);
        let shares_count = is_imatrix && record.counts.len() == 1;
        let found = match shares_count {
            true => count.unwrap_or((len / cols).max(1)),
            false => record.counts.len(),
        };
        ensure!(
            found.checked_mul(cols) == Some(len),
            OtherModel,
            "{}: it has {} inputs for {name}, which has {cols}",
            self.misfit(),
            len as f64 / found as f64
        );
        let channels = |index: usize| {
            let tokens = record.counts[if shares_count { 0 } else { index }];
            let of_matrix = |all: Floats| all.slice(index * (all.len / found), all.len / found);
            let importance = of_matrix(record.importance);
            // With no count of its own, an idle expert is marked by means that are all one.
            let has_mean_of_one = |&sum: &f32| f64::from(sum) == tokens;
            let is_idle = tokens == 0.0
                || shares_count
                    && found > 1
                    && self.calibration.read(importance)?.iter().all(has_mean_of_one);
            let to_sum = if is_imatrix { 1.0 } else { tokens };
            Ok((!is_idle).then_some(Channels {
                importance,
                sensitivity: record.sensitivity.map(of_matrix),
                has_own_rows: true,
                input_noise: record.input_noise.map(of_matrix),
                factors: record.factors.get(index).copied().flatten(),
                to_sum,
            }))
        };
        (0..found).map(channels).collect()
    }
}

impl Statistics {
    pub fn has_factors(&self) -> bool {
        self.matrices.iter().flatten().any(|channels| channels.factors.is_some())
    }

    /// Fails unless the weight whose magnitudes have this mean is the one that was calibrated.
    pub fn check_fingerprint(
        &self,
        calibration: &Calibration,
        weight: crate::Tensor<'_>,
        mean: f64,
    ) -> Result<()> {
        let Some(recorded) = self.fingerprint.map(f64::from) else { return Ok(()) };
        let tolerance = if weight.scheme().is_some() { DECODED_TOLERANCE } else { TOLERANCE };
        ensure!(
            (mean - recorded).abs() <= tolerance * recorded,
            OtherModel,
            "{}: the mean magnitude of {} was {recorded:.3e}, and here it is {mean:.3e}",
            misfit(calibration, weight.checkpoint),
            weight.name()
        );
        Ok(())
    }
}

fn misfit(calibration: &Calibration, source: &Checkpoint) -> String {
    let (calibration, source) = (calibration.path().display(), source.path.display());
    format!("{calibration} has the statistics of another model than {source}")
}
