//! What a conversion will do to each tensor, worked out from the headers before anything is written.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use mxcast::{Format, ScaleRule};

use super::draft::Draft;
use super::job::{Job, Measured};
use super::{Noise, Workers};
use crate::FloatType;
use crate::config::Config;
use crate::error::{Result, bail};
use crate::form::{Encoding, Form};
use crate::observer::Observer;
use crate::output::{Existing, Output, Target};
use crate::policy::{Activations, Kept, TensorRecipe, Verdict};
use crate::read::calibration::{Calibration, Statistics};
use crate::read::convention::{Located, record};
use crate::read::store::Disk;
use crate::read::{Checkpoint, ENTRY_POINTS, Folder, SideFiles, Tensor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Copy,
    Decode,
    /// The steps of one group share a global scale, if their scheme has one.
    Quantize {
        group: usize,
    },
    ToQ8 {
        from: FloatType,
        is_embedding_or_head: bool,
    },
    Drop,
}

pub struct Step<'a> {
    pub source: &'a Located,
    /// As it is to be.
    pub form: Form,
    pub action: Action,
    pub kept: Option<Kept>,
    pub statistics: Option<Box<Statistics>>,
    /// NVFP4's global scale for the layer's activations.
    pub input_scale: Option<f32>,
}

impl<'a> Step<'a> {
    pub fn new(source: &'a Located, form: Form, action: Action) -> Self {
        Self { source, form, action, kept: None, statistics: None, input_scale: None }
    }

    pub fn copy(source: &'a Located) -> Self {
        Self::new(source, source.form.clone(), Action::Copy)
    }

    pub fn is_quantized_anew(&self) -> bool {
        matches!(self.action, Action::Quantize { .. })
    }

    /// Whether statistics may change its rounding. A rule that fixes the scales of NVFP4 or MX asks for plain
    /// rounding.
    pub fn takes_statistics(&self) -> bool {
        let may = |to: &Encoding| {
            to.scale_rule == Some(ScaleRule::Search) || to.scheme.scale_format() == Format::F32
        };
        self.form.encoding().is_some_and(may)
    }

    /// Whether any of its matrices is rounded with error feedback.
    pub fn takes_feedback(&self) -> bool {
        self.takes_statistics() && self.statistics.as_ref().is_some_and(|of| of.has_factors())
    }
}

/// What becomes of a tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Fate {
    /// The tensor is quantized.
    Quantized(TensorRecipe),
    /// The tensor is quantized to ggml's Q8_0, in a GGUF file.
    Q8_0,
    /// The tensor is not quantized, for this reason. If the model is being requantized, it may be decoded.
    Kept(Kept),
    /// The tensor is decoded, with the rest of its checkpoint.
    Decoded,
    /// The tensor is plain already, in a checkpoint that is being decoded.
    Copied,
    /// Only a quantized model has a use for it, as for the scale of a layer's activations.
    Dropped,
}

/// A conversion that is ready to run. [`Plan::quantize`] and [`Plan::dequantize`] make one.
///
/// The files that it writes depend on nothing but the checkpoint and the arguments of those two.
pub struct Plan<'a> {
    pub(super) source: &'a Checkpoint,
    /// In the order of the source's tensors.
    pub(super) steps: Vec<Step<'a>>,
    pub(super) allows_non_finite: bool,
    pub(super) verdicts: Vec<Verdict>,
    pub(super) calibration: Option<Calibration>,
    /// The groups of steps that a budget may move to 8 bits.
    pub(super) movable: Vec<Vec<usize>>,
    draft: Draft,
    side_files: SideFiles,
}

impl<'a> Plan<'a> {
    pub(super) fn new(
        source: &'a Checkpoint,
        steps: Vec<Step<'a>>,
        side_files: SideFiles,
        config: Option<&Config>,
        activations: Activations,
    ) -> Result<Self> {
        let mut draft = Draft::of_tensors(source, &steps, activations)?;
        if let Some(folder) = &source.folder {
            draft.add_folder(source, folder, &side_files, config)?;
        }
        Ok(Self { draft, side_files, ..Self::without_files(source, steps) })
    }

    /// A plan whose results stay in memory.
    pub(super) fn without_files(source: &'a Checkpoint, steps: Vec<Step<'a>>) -> Self {
        let (verdicts, calibration, movable, draft, side_files) = Default::default();
        Self {
            source,
            steps,
            allows_non_finite: false,
            verdicts,
            calibration,
            movable,
            draft,
            side_files,
        }
    }

    /// The steps in the order of the files, so that a disk reads straight on.
    pub(super) fn order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.steps.len()).collect();
        order.sort_by_key(|&index| self.steps[index].source.place());
        order
    }

    /// The steps that quantize, in the groups that share a global scale. Each is at the place of its first.
    pub(super) fn groups(&self) -> Vec<Vec<usize>> {
        let (mut groups, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
        for index in self.order() {
            if let Action::Quantize { group } = self.steps[index].action {
                let place = *places.entry(group).or_insert(groups.len());
                groups.resize(groups.len().max(place + 1), Vec::new());
                groups[place].push(index);
            }
        }
        groups
    }

    /// Each of the source's tensors, in the order of their names, and what becomes of it.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = (Tensor<'a>, Fate)> + Clone {
        self.steps.iter().map(|step| {
            let fate = match (step.action, step.kept, &step.form) {
                (Action::Drop, ..) => Fate::Dropped,
                (Action::ToQ8 { .. }, ..) => Fate::Q8_0,
                (_, Some(reason), _) => Fate::Kept(reason),
                (Action::Quantize { .. }, _, Form::Quantized(to)) => Fate::Quantized(to.into()),
                (Action::Decode, ..) => Fate::Decoded,
                _ => Fate::Copied,
            };
            (Tensor { checkpoint: self.source, located: step.source }, fate)
        })
    }

    /// Which engines will load the result, if it is a quantized model.
    pub fn verdicts(&self) -> &[Verdict] {
        &self.verdicts
    }

    /// The size of the files that are read.
    pub fn input_bytes(&self) -> u64 {
        self.draft.source_bytes
    }

    /// The exact size of the files that are written.
    pub fn output_bytes(&self) -> u64 {
        self.draft.files().map(|(_, bytes)| bytes).sum()
    }

    /// The files of a model's folder that are copied as they are: those that loaders read, READMEs and
    /// licences.
    pub fn files_copied(&self) -> &[PathBuf] {
        &self.side_files.carried
    }

    /// The files of a model's folder that are not copied, such as its weights in other formats or a
    /// trainer's logs. A name that ends in a slash is that of a whole subfolder.
    pub fn files_left_out(&self) -> &[PathBuf] {
        &self.side_files.left_out
    }

    /// Makes the checks of [`Plan::write`] on the output's path, and writes nothing.
    ///
    /// # Errors
    /// If the output exists and may not be replaced, or is one of the inputs.
    pub fn check_output(
        &self,
        path: impl AsRef<Path>,
        existing: Existing,
        observer: &dyn Observer,
    ) -> Result<()> {
        self.target(path.as_ref(), existing, observer).map(drop)
    }

    /// Writes the new checkpoint: a file for a file, and a folder for a model. It appears whole, or
    /// not at all. Memory does not grow with the size of a tensor, except that error feedback holds a
    /// whole matrix and its factors.
    ///
    /// # Errors
    /// Those of [`Plan::check_output`], and if reading or writing fails, a weight is NaN or Inf and
    /// that is not allowed, a decoded value overflows its type, the calibration is of other weights, an
    /// input changes meanwhile, or the workers are cancelled.
    pub fn write(
        &self,
        path: impl AsRef<Path>,
        existing: Existing,
        workers: &Workers,
        observer: &dyn Observer,
    ) -> Result<Outcome<'a>> {
        self.write_to(self.target(path.as_ref(), existing, observer)?, workers, observer)
    }

    pub(super) fn write_to(
        &self,
        target: Target,
        workers: &Workers,
        observer: &dyn Observer,
    ) -> Result<Outcome<'a>> {
        let writer = self.draft.start(Output::create(target, &workers.canceller)?)?;
        // Last of all that can fail early, because it may be a download of hours.
        let inputs: Vec<_> = self.draft.copied_files().chain(self.source.shard_paths()).collect();
        self.source.store.expect_contents(&inputs)?;
        let measured = Job::new(self, &writer, workers, observer).run()?;
        writer.finish(self.source, &self.steps, workers)?;
        let total_effect = measured.iter().map(|measured| measured.effect).sum();
        Ok(Outcome { source: self.source, measured, total_effect })
    }

    fn target(&self, path: &Path, existing: Existing, observer: &dyn Observer) -> Result<Target> {
        let source = self.source;
        let shards: Vec<_> = source.shard_paths().collect();
        let mut inputs = shards.clone();
        inputs.extend(self.calibration.as_ref().map(|file| file.path().to_owned()));
        if source.folder.is_none() {
            return Ok(Target::file(path, &inputs, existing)?.made_from(shards));
        }
        let names: Vec<_> = self.draft.files().map(|(name, _)| name.to_owned()).collect();
        inputs.extend(names.iter().map(|name| source.path.join(name)));
        inputs.push(source.path.clone());
        let stale = |names: &_| stale_weights(path, names);
        let target = Target::folder(path, names, &inputs, existing, stale, observer)?;
        Ok(target.made_from(vec![source.path.clone()]))
    }
}

impl fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("source", &self.source.path).finish_non_exhaustive()
    }
}

/// The files of an earlier output that the new one does not replace, and that a loader would take for
/// its weights. They may go only if mxcast wrote them.
fn stale_weights(path: &Path, names: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let names: HashSet<_> = names.iter().map(PathBuf::as_path).collect();
    let is_stale = |name: &&str| !names.contains(Path::new(name)) && path.join(name).exists();
    let store = Disk::default();
    let has_record = |shard: &String| {
        let header = crate::read::container::Header::read(&store, &path.join(shard));
        header.is_ok_and(|header| record::is_in(&header.metadata))
    };
    let old = Folder::open(&store, path, &()).ok().map(|(folder, _)| folder);
    let mut ours: Vec<_> = old.iter().flat_map(Folder::weight_files).filter(is_stale).collect();
    if !ours.is_empty() && !old.iter().flat_map(|old| &old.shards).any(has_record) {
        ours.clear();
    }
    let mut misleading = ENTRY_POINTS.into_iter().filter(is_stale);
    if let Some(name) = misleading.find(|name| !ours.contains(name)) {
        bail!(
            OutputRefused,
            "{} would stay and be loaded with the new files; remove it, or choose another folder",
            path.join(name).display()
        );
    }
    Ok(ours.into_iter().map(PathBuf::from).collect())
}

/// What a conversion measured as it ran.
#[derive(Debug)]
pub struct Outcome<'a> {
    source: &'a Checkpoint,
    measured: Vec<Measured>,
    total_effect: f64,
}

impl Outcome<'_> {
    /// The error that quantizing gave the tensor of this name, if it was quantized.
    pub fn noise(&self, name: &str) -> Option<Noise> {
        Some(self.of(name)?.noise).filter(|noise| noise.elements() > 0)
    }

    /// A tensor's share, from 0 to 1, of the error that the tensors with statistics give the model's
    /// output, if it has any. This is an estimate, to second order, from the calibration's statistics.
    pub fn error_share(&self, name: &str) -> Option<f64> {
        let effect = self.of(name)?.effect;
        (effect > 0.0).then(|| effect / self.total_effect)
    }

    /// The error that rounding the activations to NVFP4 adds, as a multiple of that which the weights give.
    /// It is estimated as the [shares](Self::error_share) are, if activations are static and the calibration
    /// file is of version 2.
    pub fn activation_error(&self) -> Option<f64> {
        let effect: f64 = self.measured.iter().map(|measured| measured.activation_effect).sum();
        (effect > 0.0 && self.total_effect > 0.0).then(|| effect / self.total_effect)
    }

    fn of(&self, name: &str) -> Option<&Measured> {
        let index = self.source.tensors.binary_search_by(|tensor| (*tensor.name).cmp(name)).ok()?;
        Some(&self.measured[index])
    }
}
