//! Carrying out a plan.

use std::ops::AddAssign;

use mxcast::{Format, Scheme};

use super::draft::chunks;
use super::noise::Noise;
use super::pieces::pieces;
use super::plan::{Action, Plan, Step};
use super::workers::{Workers, batches};
use crate::error::{Result, ensure};
use crate::form::{CODES, rows_and_cols};
use crate::observer::{Observer, warning};
use crate::prose::count;
use crate::q8;
use crate::read::convention::Located;
use crate::rect::{Rect, Runs};
use crate::values::Values;

pub struct Job<'a> {
    pub plan: &'a Plan<'a>,
    pub sink: &'a dyn Sink,
    pub workers: &'a Workers,
    pub observer: &'a dyn Observer,
}

/// Takes the bytes of each step's stored parts, in any order and from any thread.
pub trait Sink: Sync {
    fn write(&self, step: usize, part: usize, runs: Runs, bytes: &[u8]) -> Result<()>;
}

/// For a job that only measures.
impl Sink for () {
    fn write(&self, _: usize, _: usize, _: Runs, _: &[u8]) -> Result<()> {
        Ok(())
    }
}

/// What converting a tensor found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measured {
    pub noise: Noise,
    /// NaN and Inf that were quantized.
    pub non_finite: usize,
    /// How much the weights' error moves the model's output, where there are statistics.
    pub effect: f64,
    /// How much the error of static activations moves the model's output.
    pub activation_effect: f64,
}

impl AddAssign for Measured {
    fn add_assign(&mut self, other: Self) {
        self.noise += other.noise;
        self.non_finite += other.non_finite;
        self.effect += other.effect;
        self.activation_effect += other.activation_effect;
    }
}

impl<'a> Job<'a> {
    pub fn new(
        plan: &'a Plan<'a>,
        sink: &'a dyn Sink,
        workers: &'a Workers,
        observer: &'a dyn Observer,
    ) -> Self {
        Self { plan, sink, workers, observer }
    }

    /// Writes every tensor, and returns what it found for each step.
    pub fn run(&self) -> Result<Vec<Measured>> {
        let (steps, order) = (&self.plan.steps, self.plan.order());
        self.observer.start(steps.iter().map(|step| step.source.bytes()).sum());
        let those_that = |action| -> Vec<_> {
            order.iter().copied().filter(|&index| steps[index].action == action).collect()
        };
        let bytes = |&index: &usize| steps[index].source.bytes();

        let mut totals = self.quantize(&self.plan.groups())?;
        for &index in &order {
            totals[index].noise += self.write_q8(index)?;
        }
        self.write_input_scales()?;
        batches(&those_that(Action::Decode), bytes).try_for_each(|some| self.decode(some))?;
        batches(&those_that(Action::Copy), bytes).try_for_each(|some| self.copy(some))?;
        self.warn_of_non_finite(&totals);
        Ok(totals)
    }

    /// Does only the quantizing, for what that finds.
    pub fn measure(&self) -> Result<Vec<Measured>> {
        let quantized = self.plan.steps.iter().filter(|step| step.is_quantized_anew());
        self.observer.start(quantized.map(|step| step.source.bytes()).sum());
        self.quantize(&self.plan.groups())
    }

    fn write_input_scales(&self) -> Result<()> {
        for (index, step) in self.plan.steps.iter().enumerate() {
            let Some(scale) = step.input_scale else { continue };
            for part in step.input_scale_parts() {
                self.sink.write(index, part, Runs::one(0, 4), &scale.to_le_bytes())?;
            }
        }
        Ok(())
    }

    /// Does nothing unless the step is one to Q8_0.
    fn write_q8(&self, index: usize) -> Result<Noise> {
        let Step { source: tensor, action: Action::ToQ8 { from, .. }, .. } = self.plan.steps[index]
        else {
            return Ok(Noise::default());
        };
        let (shape, file) =
            (rows_and_cols(&tensor.shape), self.plan.source.file_of(tensor).display());
        let noises = self.workers.map(pieces(shape, None, false), |piece| {
            let values = self
                .plan
                .source
                .read_values(tensor, piece, from, &*self.workers.device)?
                .into_f32();
            let (name, all) = (&tensor.name, Values::from(&values[..]));
            ensure!(
                all.count_non_finite() == 0,
                NonFinite,
                "tensor {name} of {file} holds NaN or Inf"
            );
            let blocks = q8::encode(&values);
            let noise = Noise::between(all, &q8::decode(&blocks));
            ensure!(
                noise.non_finite_mismatches() == 0,
                Overflow,
                "tensor {name} of {file} has values too large for Q8_0"
            );
            self.sink.write(index, CODES, q8::runs(piece, shape.1), &blocks)?;
            self.observer.advance(tensor.bytes_of_elements(piece.elements()));
            Ok(noise)
        })?;
        Ok(noises.into_iter().sum())
    }

    fn decode(&self, batch: &[usize]) -> Result<()> {
        let tasks = batch.iter().flat_map(|&index| {
            let tensor = self.plan.steps[index].source;
            let is_transposed = tensor.form.encoding().is_some_and(|from| from.is_transposed());
            pieces(rows_and_cols(&tensor.shape), tensor.form.scheme(), is_transposed)
                .map(move |piece| (index, piece))
        });
        self.workers.map(tasks, |(index, piece)| self.decode_piece(index, piece)).map(drop)
    }

    fn decode_piece(&self, index: usize, piece: Rect) -> Result<()> {
        let (source, tensor) = (self.plan.source, self.plan.steps[index].source);
        let float = self.plan.steps[index].form.float().expect("it is decoded to a float type");
        let values = source.read_values(tensor, piece, float, &*self.workers.device)?;
        let (bytes, infinities) = (values.all().bytes(), values.all().count_infinities());
        ensure!(
            infinities == 0 || infinities == self.stored_infinities(tensor, piece)?,
            Overflow,
            "tensor {} of {} has values too large for {float}",
            tensor.name,
            source.file_of(tensor).display()
        );
        let runs = piece.runs(rows_and_cols(&tensor.shape).1, float.size());
        self.sink.write(index, CODES, runs, bytes)?;
        self.observer.advance(tensor.bytes_of_elements(piece.elements()));
        Ok(())
    }

    /// Of the elements' formats only E5M2 has Inf, which another tool may have stored.
    fn stored_infinities(&self, tensor: &Located, piece: Rect) -> Result<usize> {
        if tensor.form.scheme().and_then(Scheme::element_format) != Some(Format::E5m2) {
            return Ok(0);
        }
        Ok(Values::from(&self.plan.source.read_f32(tensor, piece)?[..]).count_infinities())
    }

    fn copy(&self, batch: &[usize]) -> Result<()> {
        let tasks = batch.iter().flat_map(|&index| {
            let parts = self.plan.steps[index].source.parts.iter().enumerate();
            parts.flat_map(move |(part, at)| chunks(at.bytes).map(move |runs| (index, part, runs)))
        });
        let copied = self.workers.map(tasks, |(index, part, runs)| {
            let bytes = self.plan.source.read_runs(self.plan.steps[index].source, part, runs)?;
            self.sink.write(index, part, runs, &bytes)?;
            self.observer.advance(runs.len as u64);
            Ok(())
        });
        copied.map(drop)
    }

    fn warn_of_non_finite(&self, totals: &[Measured]) {
        for (step, total) in self.plan.steps.iter().zip(totals) {
            if total.non_finite > 0 {
                warning!(
                    self.observer,
                    NonFinite,
                    "tensor {} has NaN or Inf in {}, whose blocks will decode to NaN",
                    step.source.name,
                    count(total.non_finite, "element")
                );
            }
        }
    }
}
