//! Quantizing tensors piece by piece, to the bytes that quantizing each one whole would give.

use std::collections::{BTreeMap, HashMap};

use mxcast::call::Op;
use mxcast::cpu::Cpu;
use mxcast::feedback::Feedback;
use mxcast::{Codec, FloatType, Format, Quantized, Recipe, ScaleRule, Scheme};

use super::effect::{self, Band};
use super::job::{Job, Measured};
use super::noise::{Noise, overflow_as};
use super::rounding::{Nearest, Rounder, Rounding, Unrounded, WithFeedback};
use super::task::{Pass, SharedScale, Task};
use super::unscaled;
use super::workers::batches;
use crate::Tensor;
use crate::error::{Context, Result, ensure};
use crate::form::Encoding;
use crate::read::calibration::{Calibration, StoredFactors};
use crate::rect::read_transposed;
use crate::values::{ValueVec, Values, one_core};

/// What a first pass finds in the pieces that share an `f32` scale.
#[derive(Clone, Copy, Default)]
struct Extent {
    amax: f32,
    has_non_finite: bool,
    /// Whether error feedback will move their values.
    needs_headroom: bool,
}

impl Job<'_> {
    /// Quantizes these groups of steps, and returns what it measures for each of the plan's.
    pub(super) fn quantize(&self, groups: &[Vec<usize>]) -> Result<Vec<Measured>> {
        let mut totals = vec![Measured::default(); self.plan.steps.len()];
        let bytes = |index: &usize| self.plan.steps[*index].source.bytes();
        for batch in batches(groups, |group| group.iter().map(bytes).sum()) {
            let tasks = || {
                batch
                    .iter()
                    .flatten()
                    .flat_map(|&index| Task::all_of(self.plan, index, Pass::Round))
            };
            let extents = self.scan(batch)?;
            let encode = |task: Task<'_>, cpu| {
                let shared = task.shared_scale().map(|key| extents[&key]);
                Ok((task.index, self.encode(&task, shared, cpu)?))
            };
            let small = tasks().filter(|task| !task.is_large());
            let mut done = self.workers.map(small, |task| encode(task, one_core()))?;
            done.extend(
                self.workers.map_in_turn(tasks().filter(Task::is_large).collect(), encode)?,
            );
            done.into_iter().for_each(|(index, measured)| totals[index] += measured);
        }
        self.plan.calibration.as_ref().map_or(Ok(()), |file| file.check_unchanged())?;
        Ok(totals)
    }

    /// The first pass finds the extents of shared scales, and refuses weights that were not the calibrated ones.
    fn scan(&self, groups: &[Vec<usize>]) -> Result<HashMap<SharedScale, Extent>> {
        let tasks =
            groups.iter().flatten().flat_map(|&index| Task::all_of(self.plan, index, Pass::Scan));
        let wanted =
            |task: &Task<'_>| task.shared_scale().is_some() || task.step.statistics.is_some();
        let found = self.workers.map(tasks.filter(wanted), |task| {
            let (values, non_finite) = self.read(&task)?;
            let magnitude = task.step.statistics.as_ref().map(|_| effect::magnitude(values.all()));
            Ok((task, values.all().amax()?, non_finite > 0, magnitude))
        })?;
        let (mut extents, mut magnitudes) =
            (HashMap::<_, Extent>::new(), BTreeMap::<_, f64>::new());
        for (task, amax, has_non_finite, magnitude) in found {
            if let Some(key) = task.shared_scale() {
                let extent = extents.entry(key).or_default();
                // The order of magnitudes is that of their bits, whatever the thread's float mode.
                extent.amax = f32::from_bits(extent.amax.to_bits().max(amax.to_bits()));
                extent.has_non_finite |= has_non_finite;
                extent.needs_headroom |=
                    task.encoding.scheme.has_global_scale() && task.step.takes_feedback();
            }
            *magnitudes.entry(task.index).or_default() += magnitude.unwrap_or(0.0);
        }
        for (index, sum) in magnitudes.into_iter().filter(|(_, sum)| sum.is_finite()) {
            let step = &self.plan.steps[index];
            let weight = Tensor { checkpoint: self.plan.source, located: step.source };
            if let (Some(file), Some(statistics)) = (&self.plan.calibration, &step.statistics) {
                statistics.check_fingerprint(file, weight, sum / weight.elements() as f64)?;
            }
        }
        Ok(extents)
    }

    /// A piece's values, and how many of them are NaN or Inf.
    fn read(&self, task: &Task<'_>) -> Result<(ValueVec, usize)> {
        let (source, tensor, units) = (self.plan.source, task.step.source, task.units);
        let (rect, dtype) = (task.in_stack(), task.encoding.original);
        let read = |rect| source.read_values(tensor, rect, dtype, &*self.workers.device);
        let values = match units.transposed_rows {
            Some(height) => read_transposed(rect, (height, units.cols), dtype, read)?,
            None => read(rect)?,
        };
        let non_finite = values.all().count_non_finite();
        ensure!(
            non_finite == 0 || self.plan.allows_non_finite,
            NonFinite,
            "tensor {} of {} holds NaN or Inf",
            tensor.name,
            source.file_of(tensor).display()
        );
        Ok((values, non_finite))
    }

    fn encode(&self, task: &Task<'_>, shared: Option<Extent>, cpu: Cpu) -> Result<Measured> {
        let &Task { step, encoding, units, piece, .. } = task;
        let (values, non_finite) = self.read(task)?;
        let (values, bands) = (values.all(), self.bands(task)?);
        let stored = self.factors(task, &bands);
        let factors = stored.map(|(stored, file)| stored.read(file)).transpose()?;
        let nearest = Nearest(&*self.workers.device);
        let rounder: &dyn Rounder = match factors.as_ref().zip(stored) {
            Some((factors, (_, file))) => {
                let feedback =
                    factors.feedback().in_tensor(&step.source.name).reading(file.path())?;
                &WithFeedback { cpu, feedback, otherwise: nearest }
            }
            None => &nearest,
        };
        let is_weighted = !bands.is_empty() && encoding.scale_rule == Some(ScaleRule::Search);
        let runs: Vec<_> = match is_weighted {
            true => bands
                .iter()
                .map(|band| (values.slice(band.elements.clone()), band.importance.as_deref()))
                .collect(),
            false => {
                let tiled = values.chunks(units.tile_period.min(piece.rows) * piece.cols);
                tiled.map(|values| (values, None)).collect()
            }
        };

        let mut measured = Measured { non_finite, ..Measured::default() };
        let (mut matrices, mut decoded, mut losses) = (Vec::new(), Vec::new(), None);
        for (values, importance) in runs {
            let round =
                |recipe| rounder.round(Unrounded { values, cols: piece.cols, recipe, importance });
            let quantized;
            (quantized, losses) = encode_matrix(encoding, (values, piece.cols), shared, round)?;
            let decoding = Op::Dequantize { input: quantized.lend(), dtype: FloatType::F32 };
            let mut of_matrix = decoding.values_on(&cpu)?;
            overflow_as(encoding.original, &mut of_matrix);
            measured.noise += Noise::between(values, &of_matrix);
            matrices.push(quantized);
            if !bands.is_empty() && losses.is_none() {
                decoded.extend(of_matrix);
            }
        }
        measured.effect = match losses.zip(stored) {
            Some((losses, (stored, _))) => {
                bands[0].effect_of_losses(&losses, stored.outputs.is_some())
            }
            None => bands.iter().map(|band| band.effect(values, &decoded)).sum(),
        };
        if step.input_scale.is_some() {
            measured.activation_effect =
                bands.iter().map(|band| band.activation_effect(values)).sum();
        }

        match encoding.is_gguf() {
            true => task.write_blocks(self.sink, &matrices)?,
            false => task.write_parts(self.sink, &matrices)?,
        }
        self.observer.advance(step.source.bytes_of_elements(piece.elements()));
        Ok(measured)
    }

    /// A piece's bands, or none if its tensor has no statistics.
    fn bands(&self, task: &Task<'_>) -> Result<Vec<Band>> {
        match (&self.plan.calibration, &task.step.statistics) {
            (Some(file), Some(statistics)) => Band::all_of(task.in_stack(), statistics, file),
            _ => Ok(Vec::new()),
        }
    }

    /// The factors by which a piece is rounded, if it has any, and their file.
    fn factors(&self, task: &Task<'_>, bands: &[Band]) -> Option<(StoredFactors, &Calibration)> {
        let mut factors = bands.first().filter(|_| task.step.takes_feedback())?.factors?;
        if task.piece.rows != task.step.statistics.as_ref()?.rows {
            factors.outputs = None;
        }
        Some((factors, self.plan.calibration.as_ref()?))
    }
}

/// Has `round` take the recipe that gives some rows their scales.
fn encode_matrix(
    encoding: &Encoding,
    (values, cols): (Values<'_>, usize),
    shared: Option<Extent>,
    round: impl Fn(Recipe) -> Result<Rounding>,
) -> Result<Rounding> {
    let (scheme, rule) = (encoding.scheme, encoding.scale_rule.expect("a plan has one"));
    let recipe = match (shared, scheme) {
        (None, Scheme::Nvfp4) => {
            let (matrix, losses) = round(unscaled::recipe(rule))?;
            return Ok((unscaled::mend(matrix, values)?, losses));
        }
        // Part of a row is quantized as a matrix that has the row's scale.
        (Some(_), Scheme::Fp8Row) => Recipe::new(Scheme::Fp8Tensor),
        (Some(_), Scheme::Fp8E5m2Row) => Recipe::new(Scheme::Fp8E5m2Tensor),
        _ => Recipe::new(scheme).scale_rule(rule),
    };
    match shared {
        // What shares an FP8 scale is one block, and all of it takes the NaN scale and zero codes.
        Some(Extent { has_non_finite: true, .. }) if !scheme.has_global_scale() => {
            let nan = (Codec::new(Format::F32).encode(f64::NAN) as u32).to_le_bytes();
            let layout = recipe.layout(values.len() / cols, cols)?;
            Ok((Quantized::from_parts(layout, vec![0; layout.code_bytes()], nan.into())?, None))
        }
        Some(Extent { amax, needs_headroom: true, .. }) => {
            round(recipe.global_scale_for((Feedback::HEADROOM * amax).min(f32::MAX)))
        }
        _ => round(shared.map_or(recipe, |extent| recipe.global_scale_for(extent.amax))),
    }
}
