//! Quantizing tensors piece by piece, to the bytes that quantizing each one whole would give.

use std::collections::HashMap;

use mxcast::call::Op;
use mxcast::{Codec, FloatType, Format, Quantized, Recipe, ScaleRule, Scheme};

use super::effect::{self, Band};
use super::job::{Job, Measured};
use super::noise::{Noise, overflow_as};
use super::pieces::pieces_of_unit;
use super::plan::{Action, Step};
use super::rounding::Unrounded;
use super::unscaled;
use super::workers::batches;
use crate::Tensor;
use crate::error::{Result, ensure};
use crate::form::{CODES, Encoding, GLOBAL_SCALE, SCALES, Stacking, Units};
use crate::read::convention::ggml;
use crate::rect::{Rect, Runs, read_transposed, scales_in_row};
use crate::values::{ValueVec, Values, one_core};

/// A piece of a unit of a tensor.
#[derive(Clone, Copy)]
struct Task<'a> {
    index: usize,
    step: &'a Step<'a>,
    encoding: &'a Encoding,
    group: usize,
    units: Units,
    unit: usize,
    piece: Rect,
}

/// What a first pass finds in the pieces that share an `f32` scale.
#[derive(Clone, Copy, Default)]
struct Extent {
    amax: f32,
    has_non_finite: bool,
}

impl Task<'_> {
    /// The piece's place among all the units, laid one under the other.
    fn in_stack(&self) -> Rect {
        Rect { top: self.unit * self.units.rows + self.piece.top, ..self.piece }
    }

    /// Names the scale that the piece shares with others, if it does: by group, unit and row.
    fn shared_scale(&self) -> Option<(usize, usize, usize)> {
        let scheme = self.encoding.scheme;
        if self.encoding.is_gguf() {
            return None;
        } else if scheme.has_global_scale() {
            // Engines join an expert's projections, as they do a dense model's.
            let joined = match &self.encoding.stacking {
                Stacking::Experts(experts) => experts.projections.len(),
                _ => 1,
            };
            return Some((self.group, self.unit / joined, 0));
        }
        match scheme.block_shape() {
            (None, _) => Some((self.group, self.unit, 0)),
            (_, None) if self.piece.cols < self.units.cols => {
                Some((self.group, self.unit, self.piece.top))
            }
            _ => None,
        }
    }
}

impl Job<'_> {
    /// Quantizes these groups of steps, and returns what it measures for each of the plan's.
    pub(super) fn quantize(&self, groups: &[Vec<usize>]) -> Result<Vec<Measured>> {
        let mut totals = vec![Measured::default(); self.plan.steps.len()];
        let bytes = |index: &usize| self.plan.steps[*index].source.bytes();
        for batch in batches(groups, |group| group.iter().map(bytes).sum()) {
            let tasks = || batch.iter().flatten().flat_map(|&index| self.tasks(index));
            let mut extents = HashMap::<_, Extent>::new();
            let sharing = tasks().filter_map(|task| Some((task.shared_scale()?, task)));
            let scan = |(key, task): (_, Task<'_>)| Ok((key, self.extent(&task)?));
            for (key, found) in self.workers.map(sharing, scan)? {
                let extent = extents.entry(key).or_default();
                // The order of magnitudes is that of their bits, whatever the thread's float mode.
                extent.amax = f32::from_bits(extent.amax.to_bits().max(found.amax.to_bits()));
                extent.has_non_finite |= found.has_non_finite;
            }
            let done = self.workers.map(tasks(), |task| {
                let shared = task.shared_scale().map(|key| extents[&key]);
                Ok((task.index, self.encode(&task, shared)?))
            })?;
            done.into_iter().for_each(|(index, measured)| totals[index] += measured);
            batch.iter().flatten().try_for_each(|&at| self.check_fingerprint(at, &totals[at]))?;
        }
        self.plan.calibration.as_ref().map_or(Ok(()), |file| file.check_unchanged())?;
        Ok(totals)
    }

    fn check_fingerprint(&self, index: usize, total: &Measured) -> Result<()> {
        let step = &self.plan.steps[index];
        let weight = Tensor { checkpoint: self.plan.source, located: step.source };
        match (&self.plan.calibration, &step.statistics, total.non_finite) {
            (Some(file), Some(statistics), 0) => statistics.check_fingerprint(
                file,
                weight,
                total.magnitude / weight.elements() as f64,
            ),
            _ => Ok(()),
        }
    }

    fn tasks(&self, index: usize) -> impl Iterator<Item = Task<'_>> + Send {
        let step = &self.plan.steps[index];
        let (Action::Quantize { group }, Some(encoding)) = (step.action, step.form.encoding())
        else {
            unreachable!("only steps that quantize are grouped")
        };
        let units = encoding.units(&step.source.shape);
        (0..units.count).flat_map(move |unit| {
            pieces_of_unit(units, encoding.scheme).map(move |piece| Task {
                index,
                step,
                encoding,
                group,
                units,
                unit,
                piece,
            })
        })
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

    fn extent(&self, task: &Task<'_>) -> Result<Extent> {
        let (values, non_finite) = self.read(task)?;
        Ok(Extent { amax: values.all().amax()?, has_non_finite: non_finite > 0 })
    }

    fn encode(&self, task: &Task<'_>, shared: Option<Extent>) -> Result<Measured> {
        let &Task { step, encoding, units, piece, .. } = task;
        let (values, non_finite) = self.read(task)?;
        let values = values.all();
        let mut measured = Measured { non_finite, ..Measured::default() };
        let (mut matrices, mut decoded) = (Vec::new(), Vec::new());
        let bands = self.bands(task)?;
        let is_weighted = !bands.is_empty() && encoding.scale_rule == Some(ScaleRule::Search);
        let runs: Vec<_> = match is_weighted {
            true => bands
                .iter()
                .map(|band| (values.slice(band.elements.clone()), band.importance()))
                .collect(),
            false => {
                let tiled = values.chunks(units.tile_period.min(piece.rows) * piece.cols);
                tiled.map(|values| (values, None)).collect()
            }
        };
        for (values, importance) in runs {
            let quantized = self.encode_matrix(encoding, values, piece.cols, shared, importance)?;
            let decoding = Op::Dequantize { input: quantized.lend(), dtype: FloatType::F32 };
            let mut of_matrix = decoding.values_on(&one_core())?;
            overflow_as(encoding.original, &mut of_matrix);
            measured.noise += Noise::between(values, &of_matrix);
            matrices.push(quantized);
            if !bands.is_empty() {
                decoded.extend(of_matrix);
            }
        }
        if !bands.is_empty() {
            measured.magnitude = effect::magnitude(values);
            measured.effect = bands.iter().map(|band| band.effect(values, &decoded)).sum();
        }

        match encoding.is_gguf() {
            true => self.write_blocks(task, &matrices)?,
            false => self.write_parts(task, &matrices)?,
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

    fn write_parts(&self, task: &Task<'_>, matrices: &[Quantized]) -> Result<()> {
        let &Task { index, encoding, units, unit, piece, .. } = task;
        let (scheme, first_part) = (encoding.scheme, unit * encoding.parts_per_unit());
        let write = |part, runs, bytes: fn(&Quantized) -> &[u8]| match matrices {
            [only] => self.sink.write(index, first_part + part, runs, bytes(only)),
            all => {
                let joined: Vec<_> = all.iter().flat_map(bytes).copied().collect();
                self.sink.write(index, first_part + part, runs, &joined)
            }
        };
        write(CODES, piece.code_runs(scheme, units.cols)?, |matrix| matrix.codes())?;
        let scales = piece.of_scales(scheme, |row| units.scale_row(row, scheme.block_shape().0));
        let scale_bytes = scheme.scale_format().bits() as usize / 8;
        write(SCALES, scales.runs(scales_in_row(scheme, units.cols), scale_bytes), |matrix| {
            matrix.scales()
        })?;
        if let (Some(global), 0, 0) = (matrices[0].global_scale_buffer(), piece.top, piece.left) {
            self.sink.write(index, first_part + GLOBAL_SCALE, Runs::one(0, 4), global)?;
        }
        Ok(())
    }

    fn write_blocks(&self, task: &Task<'_>, matrices: &[Quantized]) -> Result<()> {
        let (&Task { index, encoding, units, .. }, mut blocks) = (task, Vec::new());
        matrices.iter().try_for_each(|matrix| ggml::pack(matrix, &mut blocks))?;
        let runs = ggml::runs(encoding.scheme, task.in_stack(), units.cols);
        self.sink.write(index, ggml::BLOCKS, runs, &blocks)
    }

    fn encode_matrix(
        &self,
        encoding: &Encoding,
        values: Values<'_>,
        cols: usize,
        shared: Option<Extent>,
        importance: Option<&[f32]>,
    ) -> Result<Quantized> {
        let (scheme, rows) = (encoding.scheme, values.len() / cols);
        let rule = encoding.scale_rule.expect("a plan has one");
        let round = |recipe| self.rounder.round(Unrounded { values, cols, recipe, importance });
        let recipe = match (shared, scheme) {
            (None, Scheme::Nvfp4) => return unscaled::mend(round(unscaled::recipe(rule))?, values),
            // Part of a row is quantized as a matrix that has the row's scale.
            (Some(_), Scheme::Fp8Row) => Recipe::new(Scheme::Fp8Tensor),
            (Some(_), Scheme::Fp8E5m2Row) => Recipe::new(Scheme::Fp8E5m2Tensor),
            _ => Recipe::new(scheme).scale_rule(rule),
        };
        match shared {
            // What shares an FP8 scale is one block, and all of it takes the NaN scale and zero codes.
            Some(Extent { has_non_finite: true, .. }) if !scheme.has_global_scale() => {
                let nan = (Codec::new(Format::F32).encode(f64::NAN) as u32).to_le_bytes();
                let layout = recipe.layout(rows, cols)?;
                Ok(Quantized::from_parts(layout, vec![0; layout.code_bytes()], nan.into())?)
            }
            _ => round(shared.map_or(recipe, |extent| recipe.global_scale_for(extent.amax))),
        }
    }
}
